"""What an algorithm is made of: a rule for the clients and a rule for the server, each with explicit state.

Rules work on many independent runs at once, so every array starts with the axis `replica`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mfgfl_solvers.federated.cohorts import Cohort
from mfgfl_solvers.models.model import Batch, Model
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel


class RoundWork(NamedTuple):
    """What the cohort brings back."""

    cohort: Cohort
    server: Floats
    """(replica, weight): w, from which the clients started."""
    ends: Floats
    """(replica, seat, weight): w_k."""
    shares: Floats
    """(replica, seat): p_k, a seat's weight in the average. A dropped seat has 0, and the others sum to 1."""
    losses: Callable[[], Floats]
    """Computes (replica, seat): each client's loss at w."""
    rate_sums: Callable[[], Floats]
    """Computes (replica, seat, weight or 1): ηΛ, summed over a client's steps."""

    def mean_move(self, shares: Floats | None = None) -> Floats:
        """(replica, weight): Δ = Σ p_k (w_k − w), or the same sum with other `shares`."""
        out = np.empty(self.server.shape)
        sum_moves(self.shares if shares is None else shares, self.ends, self.server, out)
        return out


class StepForm(NamedTuple):
    """The local steps that the compiled rounds can take. A zero switches its part off."""

    proximal: float = 0.0
    inner_step: float = 0.0
    first_order: bool = False


class MomentumForm(NamedTuple):
    """The server's steps that the compiled rounds and the forecast can take: m ← β m + Δ, and w ← w + s m.

    Both arrays are by round, and their last entries hold from then on.
    """

    steps: Floats
    momenta: Floats

    def at(self, round_index: int) -> tuple[float, float]:
        index = min(round_index, self.steps.size - 1)
        return self.steps[index], self.momenta[index]


class ClientRule(ABC):
    def init(self, server: Floats, averaging_weights: Floats) -> Any:
        """The state before the first round, from the server (replica, weight) and a_k (client,)."""
        return None

    @abstractmethod
    def direction(self, model: Model, batch: Batch, weights: Floats, server: Floats) -> Floats:
        """What a local step subtracts ηΛ times. Arrays have a row for each seat that is still at work."""

    def corrections(self, state: Any, cohort: Cohort) -> Floats | None:
        """(replica, seat, weight): added to each of a round's directions."""
        return None

    def update(self, state: Any, work: RoundWork) -> Any:
        """The state after a round. It may reuse the arrays of the old one."""
        return state

    def step_form(self) -> StepForm | None:
        """The same `direction` for the compiled rounds. With None, the rule runs in NumPy."""
        return None


class ServerRule(ABC):
    def init(self, server: Floats) -> Any:
        """The state before the first round, from the server (replica, weight)."""
        return None

    @abstractmethod
    def update(self, state: Any, work: RoundWork) -> tuple[Floats, Any]:
        """The server's new weights, and the new state."""

    def momentum_form(self) -> MomentumForm | None:
        """The same `update` for the compiled rounds and the forecast. The state must then be m."""
        return None


class Algorithm(NamedTuple):
    client: ClientRule
    server: ServerRule


@kernel(reorder=True)
def sum_moves(shares: Floats, ends: Floats, server: Floats, out: Floats) -> None:
    for replica in range(len(out)):
        total, start = out[replica], server[replica]
        for index in range(total.size):
            total[index] = 0.0
        for seat in range(shares.shape[1]):
            share, end = shares[replica, seat], ends[replica, seat]
            if share != 0:  # A dropped seat's row may hold anything.
                for index in range(total.size):
                    total[index] += share * (end[index] - start[index])
