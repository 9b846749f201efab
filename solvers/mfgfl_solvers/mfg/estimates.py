"""The figures whose error is estimated, their scale, and what three grids say of that error."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.pde import tally
from mfgfl_solvers.pde.passes import ForwardPass
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.pde.statistics import mean_and_std, policy_cost
from mfgfl_solvers.runtime.arrays import Floats

_LEAST_ORDER = 0.7


@dataclass(frozen=True, eq=False)
class Estimates:
    """The figures whose error is estimated, or their errors, or the errors allowed."""

    cost: Floats
    """(type,)"""
    final_mean: Floats
    final_std: Floats
    """Both (type, weight)."""

    def __iter__(self) -> Iterator[Floats]:
        return iter((self.cost, self.final_mean, self.final_std))

    def __add__(self, other: "Estimates") -> "Estimates":
        return Estimates(*map(np.add, self, other))

    def __sub__(self, other: "Estimates") -> "Estimates":
        return Estimates(*map(np.subtract, self, other))

    def __mul__(self, factor: float) -> "Estimates":
        return Estimates(*(factor * own for own in self))

    def __abs__(self) -> "Estimates":
        return Estimates(*map(np.abs, self))

    def at_least(self, other: "Estimates") -> "Estimates":
        return Estimates(*map(np.maximum, self, other))

    def at_most(self, other: "Estimates") -> "Estimates":
        return Estimates(*map(np.minimum, self, other))

    def share_of(self, allowed: "Estimates") -> float:
        """The largest ratio of an error to its tolerance."""
        return float(np.max([(own / limit).max() for own, limit in zip(self, allowed, strict=True)]))


def total(parts: Iterable[Estimates]) -> Estimates:
    return reduce(Estimates.__add__, parts, Estimates(*np.zeros(3)))


def estimates_of(problem: GridProblem, flow: ForwardPass) -> Estimates:
    final = flow.tallies[-1]
    offset = final[..., tally.OFFSET]
    std = np.sqrt(np.maximum(final[..., tally.OFFSET_SQUARED] - offset**2, 0))
    return Estimates(policy_cost(problem, flow), flow.field[-1, SERVER] + offset, std)


def scale_of(problem: GridProblem, flow: ForwardPass) -> Estimates:
    """What an error is large or small beside, in any units: the size of the cost's parts, and a quarter of the box.

    The parts count by their sizes and swings, since their sum may be near 0 by chance.
    """
    loss = flow.tallies[:, :, -1, tally.LOSS]
    loss_weight = problem.costs.running * problem.duration + problem.costs.terminal
    start_swing = np.abs(problem.tables[0, -1] - loss[0, 0]) @ np.abs(problem.start_mass)
    parts = np.abs(policy_cost(problem, flow) - flow.paid_for_density) + np.abs(flow.paid_for_density)
    swing = np.ptp(loss) + start_swing
    if swing <= 1e-12 * np.ptp(problem.tables[0, -1]):  # The clients rest in one point.
        swing = np.ptp(problem.tables[0, -1])
    cost = max(parts.max(), loss_weight * swing, 1e-100)
    if flow.crowd:
        masses = flow.crowd.densities * problem.lattice.spacing.prod()
        swings = mean_and_std(masses, flow.crowd.crowding.table)[1]
        cost = max(cost, problem.duration * swings[:-1].max(initial=0.0) + swings[-1])
    length = np.broadcast_to((problem.lattice.high - problem.lattice.low) / 4, problem.lowest_rate.shape)
    return Estimates(np.full(len(length), cost), length, length)


def remaining_error(by_grid: list[Estimates], ratio: float, most_order: float, scale: Estimates) -> Estimates:
    """On the last of three grids, whose spacings fall by `ratio`. `scale` makes costs and lengths comparable.

    If errors fall as the spacing to some order, the changes still to come are a geometric series. Its first term is
    taken from whichever of the two observed changes gives the larger. Two grids give the least that three could.
    """
    *coarse, middle, fine = by_grid
    later = abs(fine - middle)
    earlier = abs(middle - coarse[0]) if coarse else later * ratio**most_order
    fall = max(earlier.share_of(scale), 1e-300) / max(later.share_of(scale), 1e-300)
    order = min(max(math.log(fall, ratio), _LEAST_ORDER), most_order)
    return pooled(later.at_least(earlier * ratio**-order)) * (1.5 / (ratio**order - 1))


def pooled(changes: Estimates) -> Estimates:
    """One figure's change can vanish by luck, so none is taken to be far below the largest of its kind."""
    in_moments = np.maximum(changes.final_mean, changes.final_std).max(axis=0)
    return changes.at_least(Estimates(changes.cost.max(), in_moments, in_moments) * 0.4)
