"""Games of one weight whose answers follow from closed forms and ordinary differential equations.

Nothing here uses mfgfl. An answer is the cost, the final mean and the final standard deviation, each by type.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.integrate import solve_bvp, solve_ivp
from scipy.optimize import brentq

ADDITIVE = [{"loss": {"kind": "linear", "slope": -1.0}}]
"""A client whose drift is its rate."""


@dataclass(frozen=True)
class Regulator:
    """dw = (Λ + κ (w̄ − w)) dt + σ dW, with quadratic costs and an entropy. The density stays normal."""

    horizon: float
    noise: float
    mean: float
    std: float
    most_rate: float = 12.0
    consensus: float = 0.0
    running: float = 1.0
    terminal: float = 0.0
    spread: float = 0.0
    terminal_spread: float = 0.0
    entropy: float = 0.0

    def tables(self) -> dict:
        cost = {"running": self.running, "terminal": self.terminal, "effort": 1.0, "spread": self.spread}
        return {
            "horizon": self.horizon,
            "client": ADDITIVE,
            "start": {"mean": self.mean, "std": self.std},
            "dynamics": {"noise": self.noise, "coupling": 0.0, "consensus": self.consensus},
            "control": {"min": -self.most_rate, "max": self.most_rate, "reference": 0.0},
            "cost": cost
            | {
                "target": {"kind": "quadratic"},
                "interaction": {"kind": "entropy", "weight": self.entropy},
                "terminal_interaction": {"kind": "spread", "weight": self.terminal_spread},
            },
        }

    def answer(self) -> np.ndarray:
        """The rate is −p − P (w − m). With the variance V, an entropy γ log μ is a spread of weight −γ / V."""

        def slopes(_, state, entropy):
            gain, log_variance, price, mean, _ = state
            variance = np.exp(log_variance)
            paid = self.running * (mean**2 + variance) + price**2 + (gain**2 + self.spread) * variance
            return np.array(
                [
                    gain**2 + 2 * self.consensus * gain - self.running - self.spread + entropy / variance,
                    self.noise**2 / variance - 2 * (gain + self.consensus),
                    self.consensus * price - self.running * mean,
                    -price,
                    (paid - entropy * (np.log(2 * np.pi * np.e) + log_variance)) / 2,
                ]
            )

        def ends(first, last):
            starts = first[1] - 2 * np.log(self.std), first[3] - self.mean, first[4]
            return np.array(
                [last[0] - self.terminal - self.terminal_spread, last[2] - self.terminal * last[3], *starts]
            )

        times = self.horizon * np.sin(np.linspace(0, np.pi / 2, 400)) ** 2
        states = np.outer([1 + self.spread**0.5, 2 * np.log(self.std), 0, 0, 0], np.ones(times.size))
        # The entropy is raised in stages, each from the last one's solution.
        for entropy in self.entropy * np.append(0, np.geomspace(1e-3, 1, 16 if self.entropy else 1)):
            with np.errstate(all="ignore"):
                found = solve_bvp(
                    lambda t, y, own=entropy: slopes(t, y, own), ends, times, states, tol=1e-8, max_nodes=10**5
                )
            assert found.success, found.message
            states = found.sol(times)
        _, log_variance, _, mean, paid = found.y[:, -1]
        variance = np.exp(log_variance)
        paid += (self.terminal * (mean**2 + variance) + self.terminal_spread * variance) / 2
        return np.array([[paid], [mean], [variance**0.5]])


@dataclass(frozen=True)
class FixedRate:
    """Descent of ½ (w − c)² at the rate 1, where c is `fault_center` for a while, with an entropy."""

    horizon: float
    noise: float
    mean: float
    std: float
    entropy: float = 0.0
    fault: tuple[float, ...] = ()
    """When it begins and ends."""
    fault_center: float = 0.0

    def tables(self) -> dict:
        centers = zip(self.fault, (self.fault_center, 0.0), strict=False)
        return {
            "horizon": self.horizon,
            "client": [{"name": "a", "loss": {"kind": "quadratic"}}],
            "start": {"mean": self.mean, "std": self.std},
            "dynamics": {"noise": self.noise, "coupling": 0.0},
            "control": {"min": 1.0, "max": 1.0},
            "cost": {"interaction": {"kind": "entropy", "weight": self.entropy}},
            "fault": [{"client": "a", "time": t, "loss": {"kind": "quadratic", "center": c}} for t, c in centers],
        }

    def answer(self) -> np.ndarray:
        def variance(time):
            return self.std**2 * np.exp(-2 * time) - self.noise**2 / 2 * np.expm1(-2 * time)

        def slopes(time, state, center):
            entropy = np.log(2 * np.pi * np.e * max(variance(time), 1e-300))
            return center - state[0], (state[0] ** 2 + variance(time) - self.entropy * entropy) / 2

        state = self.mean, 0.0
        for index, span in enumerate(pairwise([0.0, *self.fault, self.horizon])):
            center = self.fault_center * (index == 1)
            state = solve_ivp(slopes, span, state, args=(center,), rtol=1e-10, atol=1e-12).y[:, -1]
        mean, paid = state
        return np.array([[paid + (mean**2 + variance(self.horizon)) / 2], [mean], [variance(self.horizon) ** 0.5]])


@dataclass(frozen=True)
class Herding:
    """The only cost besides the effort is −w · pull(m) at time 1. So the rate is pull(m), and m = start + pull(m)."""

    noise: float
    mean: float
    std: float
    slope: float
    """pull(m) = slope · reach · tanh(m / reach)"""
    reach: float

    def pull(self, mean):
        return self.slope * self.reach * np.tanh(mean / self.reach)

    def tables(self) -> dict:
        def reward(points, density, volume):
            return -points[:, 0] * self.pull(volume * points[:, 0] @ density)

        return {
            "client": ADDITIVE,
            "start": {"mean": self.mean, "std": self.std},
            "dynamics": {"noise": self.noise, "coupling": 0.0},
            "control": {"min": -5.0, "max": 5.0, "reference": 0.0},
            "cost": {"running": 0.0, "terminal": 0.0, "effort": 1.0, "terminal_interaction": reward},
        }

    def answer(self) -> np.ndarray:
        """The equilibrium on the side of a positive start, which is stable and the least costly."""
        mean = brentq(lambda m: self.mean + self.pull(m) - m, 0, 10, xtol=1e-14)
        pull = self.pull(mean)
        return np.array([[pull**2 / 2 - mean * pull], [mean], [np.hypot(self.std, self.noise)]])


@dataclass(frozen=True)
class WavyTarget:
    """The effort Λ² / 2 and a final cost height · cos(frequency · w). Then exp(−v / σ²) solves a heat equation."""

    horizon: float
    noise: float
    mean: float
    std: float
    height: float
    frequency: float

    def target(self, weights):
        return self.height * np.cos(self.frequency * weights)

    def tables(self) -> dict:
        return {
            "horizon": self.horizon,
            "client": ADDITIVE,
            "start": {"mean": self.mean, "std": self.std},
            "dynamics": {"noise": self.noise, "coupling": 0.0},
            "control": {"min": -4.0, "max": 4.0, "reference": 0.0},
            "cost": {"running": 0.0, "effort": 1.0, "target": {"value": lambda w: self.target(w[:, 0])}},
        }

    def answer(self) -> np.ndarray:
        nodes = np.linspace(-9, 9, 1801)
        start = np.exp(-((nodes - self.mean) ** 2) / (2 * self.std**2))
        start /= start.sum()
        kernel = np.exp(-(np.subtract.outer(nodes, nodes) ** 2) / (2 * self.noise**2 * self.horizon))
        tilted = kernel * np.exp(-self.target(nodes) / self.noise**2)
        value = -(self.noise**2) * np.log(tilted.sum(axis=1) / kernel.sum(axis=1))
        final = start / tilted.sum(axis=1) @ tilted
        mean = final @ nodes
        return np.array([[start @ value], [mean], [np.sqrt(final @ (nodes - mean) ** 2)]])
