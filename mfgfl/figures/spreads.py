"""Where a type's clients are, and which rates they use, from its density.

A mean ± a deviation would fill the gap between two peaks, and reach past the bounds on the rate.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mfgfl.figures.time_axis import averagings, through_averagings
from mfgfl.results.feedback import FeedbackEquilibrium
from mfgfl_solvers.runtime.arrays import Floats

_PLACES = 201
_TAIL_MASS = 1e-3
_NEGLIGIBLE_SHARE_OF_PEAK = 1e-4


class DensestShares(NamedTuple):
    """A mesh (time, place) that follows the cloud. The contour `share` = 0.9 encloses its densest 90% at each time."""

    time: Floats
    place: Floats
    share: Floats


def densest_shares(result: FeedbackEquilibrium, kind: int, weight: int) -> DensestShares:
    places, shares = np.empty((2, result.time.size, _PLACES))
    for saved in range(result.time.size):
        (nodes,), masses = result.marginal(saved, kind, [weight])
        edges = nodes[0] + (nodes[1] - nodes[0]) * (np.arange(nodes.size + 1) - 0.5)
        low, high = np.interp([_TAIL_MASS, 1 - _TAIL_MASS], np.cumsum([0, *masses]) / masses.sum(), edges)
        places[saved] = np.linspace(low, high, _PLACES)
        heights = np.interp(places[saved], nodes, masses)
        order = np.argsort(-heights)
        shares[saved, order] = _shares_before(heights[order])
    shares[:, [0, -1]] = 1
    time, places = through_averagings(result, places, result.server[:, weight, None])
    _, shares = through_averagings(result, shares, np.roll(shares, -1, axis=0))
    return DensestShares(np.broadcast_to(time[:, None], places.shape), places, shares)


def rate_quantiles(result: FeedbackEquilibrium, kind: int, weight: int, levels: Sequence[float]) -> Floats:
    """(time, level)"""
    result, weight = result.part_with(weight)
    quantiles = np.empty((result.time.size, len(levels)))
    for saved in range(result.time.size):
        nodes, masses = result.marginal(saved, kind, range(len(result.axes)))
        matters = masses > _NEGLIGIBLE_SHARE_OF_PEAK * masses.max()
        rates = interpolated(result.policy[saved, kind, weight], result.axes, nodes)[matters]
        order = np.argsort(rates)
        quantiles[saved] = np.interp(levels, _shares_before(masses[matters][order]), rates[order])
    # There the density is the one before the averaging, but the rate is the one after it, which all clients share.
    ends = averagings(result)
    quantiles[ends] = result.mean_rate[ends, kind, weight, None]
    return quantiles


def _shares_before(masses: Floats) -> Floats:
    """Half of an entry's own mass counts, or bands would jump from one cell to the next."""
    return (np.cumsum(masses) - masses / 2) / masses.sum()


def interpolated(values: Floats, axes: Sequence[Floats], places: Sequence[Floats]) -> Floats:
    """Values on one grid, at the nodes of another. Linear, so they keep within their bounds."""
    for axis, (nodes, wanted) in enumerate(zip(axes, places, strict=True)):
        position = np.interp(wanted, nodes, np.arange(nodes.size))
        below = np.minimum(position.astype(int), nodes.size - 2)
        lower, upper = values.take(below, axis), values.take(below + 1, axis)
        values = lower + (upper - lower) * (position - below).reshape(-1, *[1] * (values.ndim - 1 - axis))
    return values
