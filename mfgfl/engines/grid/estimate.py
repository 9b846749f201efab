"""How far a solve's costs and final moments may be off, from the same figures on three grids."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats

# Where a rate meets an end of its box the errors change sign from grid to grid, and can be small by luck. So no
# higher order is believed than the scheme is sure to have there, and the estimate has a margin.
_LEAST_ORDER, _MOST_ORDER = 0.7, {"monotone": 2.0, "high_order": 3.0, "euler": 1.0}
_MARGIN = {"monotone": 1.25, "high_order": 1.5, "euler": 1.25}


class Figures(NamedTuple):
    """The figures whose error is estimated, or their errors, or the errors allowed."""

    cost: Floats
    """(type,)"""
    final_mean: Floats
    final_std: Floats
    """Both (type, weight)."""

    def gap(self, other: "Figures") -> "Figures":
        return Figures(*(np.abs(own - theirs) for own, theirs in zip(self, other, strict=True)))

    def plus(self, other: "Figures") -> "Figures":
        return Figures(*map(np.add, self, other))

    def times(self, factor: float) -> "Figures":
        return Figures(*(factor * own for own in self))

    def share_of(self, allowed: "Figures") -> float:
        """The largest."""
        return float(np.max([np.max(own / limit) for own, limit in zip(self, allowed, strict=True)]))


class Estimate(NamedTuple):
    error: Figures
    """On the finest grid."""
    order: float


def estimate_error(by_grid: Sequence[Figures], ratio: float, scheme: str, scale: Figures) -> Estimate:
    """The last three grids' spacings fall by `ratio`. `scale` makes costs and lengths comparable.

    If errors fall as the spacing to some order, the changes still to come are a geometric series. Its first term is
    taken from whichever of the two observed changes gives the larger.
    """
    coarse, middle, fine = by_grid[-3:]
    earlier, later = middle.gap(coarse), fine.gap(middle)
    fall = max(earlier.share_of(scale), 1e-300) / max(later.share_of(scale), 1e-300)
    order = min(max(math.log(fall, ratio), _LEAST_ORDER), _MOST_ORDER[scheme])
    change = Figures(*map(np.maximum, later, earlier.times(ratio**-order)))
    return Estimate(change.times(_MARGIN[scheme] / (ratio**order - 1)), order)
