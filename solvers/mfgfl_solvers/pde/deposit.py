"""Laying masses on a window's nodes so that each keeps its own mean and covariance.

A mass with the law N(x, C) gives node j the share E φ_j(x + ξ), with ξ ~ N(0, C), where φ_j is the node's weight in
cubic interpolation. For a wide C that is the normal density at the node. Along several axes a mass spreads along the
one of its largest variance first, and from each node there by its conditional law.

Some of a narrow law's shares are negative: that is the price of adding no diffusion. Sums over such masses are accurate
even for a peak narrower than a cell, and `positivity.py` turns them into a density. Lengths are in cells, and a window
has `points` nodes along each axis.
"""

import math
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.pde.cloud import entry_of_axes
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.elementary import bounded_exp, clip, if_greater, larger, smaller
from mfgfl_solvers.runtime.simd.loops import use_widest_registers
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, load, row_from, store

# Up to this variance four nodes do. Beyond it a sampled bell has the right moments to 2e-5.
_NARROW_VARIANCE = 0.75
_BELL_RADIUS = 5.2
# A mass times its variance. Half a window's nodes lie so far out that a narrow stencil does for them.
_NEGLIGIBLE_SPREAD = 2e-8
# Lighter masses, far out in the tails, do not limit the noise that all masses share.
_LIGHT_MASS = 1e-7
# With a larger squared correlation, the corners of a bell's square are too low for `bounded_exp`.
_ROUND_ENOUGH = 0.6
# The rows of the stencils: a mass's shares along three axes, and the numbers 0, 1, 2, …
_OUTER, _MIDDLE, _INNER, _NUMBERS = range(4)


class _Law(NamedTuple):
    """A normal law along one axis, whose nodes are `stride` apart in the window."""

    mean: float
    variance: float
    stride: int


def new_stencils(points: int) -> Floats:
    """One thread's room."""
    return np.tile(np.arange(2.0 * points + PACK_SIZE), (4, 1))


@kernel()
def deposit(masses: Floats, means: Floats, covariances: Floats, points: int, stencils: Floats, result: Floats) -> None:
    """`means` is (weight, mass) and `covariances` (entry, mass). The edge takes what falls outside."""
    for node in range(result.size):
        result[node] = 0.0
    for i in range(masses.size):
        if len(means) == 1:
            _add_line(masses[i], 0, _law_along(0, means, covariances, i, points), points, stencils, result)
        elif len(means) == 2:
            _add_in_two_axes(masses[i], means, covariances, i, points, stencils, result)
        else:
            _add_in_three_axes(masses[i], means, covariances, i, points, stencils, result)


@kernel(inline=True)
def _add_in_two_axes(
    mass: float, means: Floats, covariances: Floats, i: int, points: int, stencils: Floats, result: Floats
) -> None:
    down = _law_along(0, means, covariances, i, points)
    along = _law_along(1, means, covariances, i, points)
    covariance = covariances[2, i]
    outer, inner = (along, down) if along.variance > down.variance else (down, along)
    slope, given_outer = _conditional(inner, outer, covariance)
    most = _most_variance(mass, outer)
    is_round = smaller(given_outer.variance, most) > larger(_NARROW_VARIANCE, (1 - _ROUND_ENOUGH) * inner.variance)
    if is_round and down.mean + _bell_radius(down.variance, points) < points - 1:
        _add_round_bell(mass, down, along, covariance, points, stencils, result)
    else:
        _add_plane(mass, 0, _capped(outer, most), _capped(given_outer, most), slope, points, stencils, result)


@kernel(inline=True)
def _add_in_three_axes(
    mass: float, means: Floats, covariances: Floats, i: int, points: int, stencils: Floats, result: Floats
) -> None:
    widest = int(covariances[1, i] > covariances[0, i])
    if covariances[2, i] > covariances[widest, i]:
        widest = 2
    second = (widest + 1) % 3
    third = (widest + 2) % 3
    outer = _law_along(widest, means, covariances, i, points)
    middle = _law_along(second, means, covariances, i, points)
    inner = _law_along(third, means, covariances, i, points)
    middle_slope, middle = _conditional(middle, outer, covariances[entry_of_axes(widest, second, 3), i])
    inner_slope, inner = _conditional(inner, outer, covariances[entry_of_axes(widest, third, 3), i])
    covariance = covariances[entry_of_axes(second, third, 3), i] - middle_slope * inner_slope * outer.variance
    if inner.variance > middle.variance:
        middle, inner = inner, middle
        middle_slope, inner_slope = inner_slope, middle_slope
    slope, inner = _conditional(inner, middle, covariance)
    most = _most_variance(mass, outer)
    first, width = _fill_stencil(_capped(outer, most), points, stencils, _OUTER)
    for j in range(width):
        away = first + j - outer.mean
        across = _shifted(_capped(middle, most), middle_slope * away)
        along = _shifted(_capped(inner, most), inner_slope * away)
        start = (first + j) * outer.stride
        _add_plane(mass * stencils[_OUTER, j], start, across, along, slope, points, stencils, result)


@kernel(inline=True)
def _add_plane(
    mass: float, start: int, across: _Law, along: _Law, slope: float, points: int, stencils: Floats, result: Floats
) -> None:
    """`along` is the law at the mean of `across`, and its own mean moves with the `slope`."""
    first, width = _fill_stencil(across, points, stencils, _MIDDLE)
    for j in range(width):
        line = _shifted(along, slope * (first + j - across.mean))
        _add_line(mass * stencils[_MIDDLE, j], start + (first + j) * across.stride, line, points, stencils, result)


@kernel(inline=True)
def _add_line(mass: float, start: int, law: _Law, points: int, stencils: Floats, result: Floats) -> None:
    if law.variance > _NARROW_VARIANCE:
        first, width = _fill_bell(law, points, stencils, _INNER)
        for j in range(width):
            result[np.uint64(start + (first + j) * law.stride)] += mass * stencils[_INNER, j]
    else:
        first, shares = _cubic_shares(law, points)
        for j in range(4):
            result[np.uint64(start + (first + j) * law.stride)] += mass * shares[j]


@kernel(inline=True)
def _add_round_bell(
    mass: float, down: _Law, along: _Law, covariance: float, points: int, stencils: Floats, result: Floats
) -> None:
    """For two wide axes. Each row is the one before times a ratio, and so is that ratio, which spares most of `exp`.

    A row's last pack adds zeros to the nodes that follow, so the bell may not reach the window's last row.
    """
    top, rows, row_mean = _bell_nodes(down, points)
    left, columns, column_mean = _bell_nodes(along, points)
    precision = 1 / (down.variance * along.variance - covariance**2)
    height = mass * math.sqrt(precision) / (2 * math.pi)
    ratio_of_ratios = math.exp(-along.variance * precision)
    for column in range(0, columns, PACK_SIZE):
        numbers = load(row_from(stencils[_NUMBERS], 0), column)
        away = numbers - column_mean
        square = (down.variance * away + 2 * covariance * row_mean) * away + along.variance * row_mean**2
        fourth_root = if_greater(columns, numbers, bounded_exp(-0.125 * precision * square), 0.0)
        part = height * (fourth_root * fourth_root) * (fourth_root * fourth_root)
        ratio = bounded_exp(precision * (covariance * away + along.variance * (row_mean - 0.5)))
        for row in range(top, top + rows):
            nodes = row_from(result, row * points + left)
            store(nodes, column, load(nodes, column) + part)
            part = part * ratio
            ratio = ratio * ratio_of_ratios


@kernel(inline=True)
def _law_along(axis: int, means: Floats, covariances: Floats, i: int, points: int) -> _Law:
    later_axes = len(means) - 1 - axis
    return _Law(means[axis, i], covariances[axis, i], (1, points, points * points)[later_axes])


@kernel(inline=True)
def _conditional(law: _Law, wider: _Law, covariance: float) -> tuple[float, _Law]:
    """The slope of a regression on a wider axis, and the law that is left at that axis's mean."""
    slope = clip(covariance / wider.variance, -1.0, 1.0) if wider.variance > 0 else 0.0
    return slope, _Law(law.mean, larger(law.variance - slope**2 * wider.variance, 0.0), law.stride)


@kernel(inline=True)
def _shifted(law: _Law, shift: float) -> _Law:
    return _Law(law.mean + shift, law.variance, law.stride)


@kernel(inline=True)
def _most_variance(mass: float, widest: _Law) -> float:
    return _NARROW_VARIANCE if abs(mass) * widest.variance < _NEGLIGIBLE_SPREAD else np.inf


@kernel(inline=True)
def _capped(law: _Law, most_variance: float) -> _Law:
    return _Law(law.mean, smaller(law.variance, most_variance), law.stride)


@kernel(inline=True)
def _fill_stencil(law: _Law, points: int, stencils: Floats, row: int) -> tuple[int, int]:
    """Fill a row with a law's shares, and return their first node and their number."""
    if law.variance > _NARROW_VARIANCE:
        return _fill_bell(law, points, stencils, row)
    first, shares = _cubic_shares(law, points)
    for j in range(4):
        stencils[row, j] = shares[j]
    return first, 4


@kernel(inline=True)
def _cubic_shares(law: _Law, points: int) -> tuple[int, tuple[float, float, float, float]]:
    """The first of four nodes, and the shares that give them the law's first three moments."""
    place = clip(law.mean, 1.0, points - 2.0)
    below = min(int(place), points - 3)
    mean = place - below
    square = mean * mean + law.variance
    last = mean * (square + 2 * law.variance - 1) * (1 / 6)
    return below - 1, (0.5 * (square - mean) - last, 1 - square + 3 * last, 0.5 * (square + mean) - 3 * last, last)


@kernel(inline=True)
def _fill_bell(law: _Law, points: int, stencils: Floats, row: int) -> tuple[int, int]:
    first, width, mean = _bell_nodes(law, points)
    height = 1 / math.sqrt(2 * math.pi * law.variance)
    for j in range(0, width, PACK_SIZE):
        away = load(row_from(stencils[_NUMBERS], 0), j) - mean
        store(row_from(stencils[row], 0), j, height * bounded_exp(-0.5 / law.variance * away * away))
    return first, width


@kernel(inline=True)
def _bell_nodes(law: _Law, points: int) -> tuple[int, int, float]:
    """The first node, their number, and the mean as counted from the first."""
    mean = clip(law.mean, 0.0, points - 1.0)
    radius = _bell_radius(law.variance, points)
    first = max(int(mean) - radius + 1, 0)
    return first, min(int(mean) + radius + 1, points) - first, mean - first


@kernel(inline=True)
def _bell_radius(variance: float, points: int) -> int:
    return int(smaller(_BELL_RADIUS * math.sqrt(variance) + 1, points - 1.0))


@kernel()
def split_off_shared_variance(masses: Floats, covariances: Floats, weights: int, room: Floats) -> float:
    """Take from the masses' covariances the most variance that they all have in every direction, and return it.

    One `blur` of the window by that variance is much cheaper than a wide stencil for each mass. It is found from
    Gershgorin's bound on the least eigenvalue.
    """
    use_widest_registers()
    shared = np.inf
    for axis in range(weights):
        variance = covariances[axis]
        for i in range(masses.size):
            room[i] = variance[i] if abs(masses[i]) > _LIGHT_MASS else np.inf
        for other in range(weights):
            if other != axis:
                covariance = covariances[entry_of_axes(axis, other, weights)]
                for i in range(masses.size):
                    room[i] -= abs(covariance[i])
        for i in range(masses.size):
            shared = smaller(room[i], shared)
    shared = larger(shared, 0.0)
    for axis in range(weights):
        variance = covariances[axis]
        for i in range(masses.size):
            variance[i] = larger(variance[i] - shared, 0.0)
    return shared


@kernel()
def blur(masses: Floats, variance: float, stride: int, points: int, stencils: Floats, result: Floats) -> None:
    """Give every mass the same variance along one axis. What passes the edge is lost."""
    use_widest_registers()
    shares = stencils[_OUTER]
    if variance > _NARROW_VARIANCE:
        radius = _bell_radius(variance, points)
        for j in range(2 * radius + 1):
            shares[j] = math.exp(-0.5 * (j - radius) ** 2 / variance) / math.sqrt(2 * math.pi * variance)
    else:  # Five shares have a normal's fourth moment too.
        radius = 2
        shares[0] = shares[4] = variance * (3 * variance - 1) / 24
        shares[1] = shares[3] = variance / 2 - 4 * shares[0]
        shares[2] = 1 - 2 * (shares[0] + shares[1])
    for node in range(result.size):
        result[node] = 0.0
    for jump in range(-radius, radius + 1):
        share = shares[radius + jump]
        for begin in range(0, masses.size, points * stride):
            source = masses[begin + max(-jump, 0) * stride :]
            target = result[begin + max(jump, 0) * stride :]
            for i in range((points - abs(jump)) * stride):
                target[i] += share * source[i]
