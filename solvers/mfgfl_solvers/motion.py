"""The dynamics and costs that every engine follows."""

from typing import Any, NamedTuple

from mfgfl_solvers.runtime.arrays import Floats

# Channels of a mean field, an array of shape (step, channel, weight).
MEAN_GRADIENT = 0
SERVER = 1
# A social planner's has two more: P, what a push to all clients costs, and what moving w̄ costs through ε.
PUSH_PRICE = 2
SPREAD_PRICE = 3


class Costs(NamedTuple):
    """q, q_T, ρ, ε and ε_T"""

    running: float
    terminal: float
    effort: float
    spread: float
    terminal_spread: float = 0.0

    def rate(self, loss: Any, departure_squared: Any, offset_squared: Any) -> Any:
        """The running cost q F + ρ/2 |Λ − Λ_ref|² + ε/2 |w − w̄|², or its mean or integral from theirs."""
        return self.running * loss + self.effort / 2 * departure_squared + self.spread / 2 * offset_squared

    def at_the_end(self, loss: Any, offset_squared: Any) -> Any:
        """The terminal cost q_T F + ε_T/2 |w − w̄|²."""
        return self.terminal * loss + self.terminal_spread / 2 * offset_squared


class Motion(NamedTuple):
    """dw = −[Λ (∇L + μ_prox (w − anchor)) + β m + κ (w − w̄)] dt + sqrt(σ² + Λ² s²) dW, in steps of `dt`."""

    dt: float
    steps: int
    round_steps: int
    """Clients are averaged after every so many steps. It is `steps` if they never are."""
    coupling: float
    consensus: float
    proximal: float
    noise_variance: Floats
    """(type, weight): σ²"""
    influence: Floats
    """(type,): the weights of the types in m and w̄"""

    def averages_before(self, step: int) -> bool:
        return 0 < step < self.steps and step % self.round_steps == 0
