"""Laying masses on a window's nodes so that each keeps its own mean and covariance.

A mass is shared by the weights of cubic interpolation, averaged over its noise. Some of those weights are negative:
that is the price of adding no diffusion. Sums over such masses are accurate even for a peak narrower than a cell, and
`mend` turns them into a density. Lengths are in cells, and a window has `points` nodes along each axis.
"""

import math

import numpy as np

from mfgfl_solvers.pde.cloud import entry_of_axes
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.elementary import bounded_exp
from mfgfl_solvers.runtime.simd.extremes import clip, larger, smaller
from mfgfl_solvers.runtime.simd.lanes import lane_count, load, store
from mfgfl_solvers.runtime.simd.registers import use_widest_registers

# Up to this variance a few nodes do. Beyond it a sampled bell has the right moments to 2e-5.
_NARROW_VARIANCE = 0.75
_BELL_RADIUS = 5.2
# A mass times its variance. Half a window's nodes lie so far out that a narrow stencil does for them.
_NEGLIGIBLE_SPREAD = 2e-8
_MENDING_SWEEPS = 3


def new_stencils(points: int) -> Floats:
    """Room for one mass's shares along three axes, and then the shares' numbers."""
    return np.tile(np.arange(2.0 * points), (4, 1))


@kernel(inline=True)
def _cubic(centre: float, variance: float, points: int) -> tuple[int, tuple[float, float, float, float]]:
    """The first of four nodes, and the shares that give them a normal's first three moments."""
    centre = clip(centre, 1.0, points - 2.0)
    below = min(int(centre), points - 3)
    mean = centre - below
    square = mean * mean + variance
    last = mean * (square + 2 * variance - 1) * (1 / 6)
    return below - 1, (0.5 * (square - mean) - last, 1 - square + 3 * last, 0.5 * (square + mean) - 3 * last, last)


@kernel(inline=True)
def _bell(centre: float, variance: float, width: int, shares: Floats, row: int) -> None:
    """`centre` counts from the first share."""
    fall, height = -0.5 / variance, 1 / math.sqrt(2 * math.pi * variance)
    for i in range(0, width, lane_count(shares)):
        away = load(shares, 3, i, 0.0) - centre
        store(shares, row, i, height * bounded_exp(fall * away * away))


@kernel(inline=True)
def _bell_radius(variance: float, points: int) -> int:
    return int(smaller(_BELL_RADIUS * math.sqrt(variance) + 1, points - 1.0))


@kernel(inline=True)
def _stencil(centre: float, variance: float, points: int, shares: Floats, row: int) -> tuple[int, int]:
    """Fill a row of `shares`, and return their first node and their number."""
    if variance > _NARROW_VARIANCE:
        centre, radius = clip(centre, 0.0, points - 1.0), _bell_radius(variance, points)
        first = max(int(centre) - radius + 1, 0)
        width = min(int(centre) + radius + 1, points) - first
        _bell(centre - first, variance, width, shares, row)
        return first, width
    first, (shares[row, 0], shares[row, 1], shares[row, 2], shares[row, 3]) = _cubic(centre, variance, points)
    return first, 4


@kernel(inline=True)
def _add_line(
    mass: float, centre: float, variance: float, start: int, stride: int, points: int, shares: Floats, result: Floats
) -> None:
    if variance > _NARROW_VARIANCE:
        first, width = _stencil(centre, variance, points, shares, 2)
        for i in range(width):
            result[np.uint64(start + (first + i) * stride)] += mass * shares[2, i]
    else:  # The usual case, unrolled.
        first, four = _cubic(centre, variance, points)
        for i in range(4):
            result[np.uint64(start + (first + i) * stride)] += mass * four[i]


@kernel(inline=True)
def _regression(covariance: float, larger_variance: float) -> float:
    return clip(covariance / larger_variance, -1.0, 1.0) if larger_variance > 0 else 0.0


@kernel()
def deposit(masses: Floats, centres: Floats, covariances: Floats, points: int, shares: Floats, result: Floats) -> None:
    """`centres` is (weight, mass) and `covariances` (entry, mass). The edge takes what falls outside.

    A mass spreads along the axis of its largest variance first, and from each node there by its conditional law.
    """
    weights, strides = len(centres), (points * points, points, 1)
    for i in range(result.size):
        result[i] = 0.0
    for i in range(masses.size):
        if weights == 1:
            _add_line(masses[i], centres[0, i], covariances[0, i], 0, 1, points, shares, result)
            continue
        outer = 0
        for axis in range(1, weights):
            outer = axis if covariances[axis, i] > covariances[outer, i] else outer
        middle, inner = (1 - outer, 1 - outer) if weights == 2 else (int(outer == 0), 2 - int(outer == 2))
        variance = covariances[outer, i]
        to_middle = _regression(covariances[entry_of_axes(outer, middle, weights), i], variance)
        to_inner = _regression(covariances[entry_of_axes(outer, inner, weights), i], variance)
        middle_variance = larger(covariances[middle, i] - to_middle**2 * variance, 0.0)
        inner_variance, onward = larger(covariances[inner, i] - to_inner**2 * variance, 0.0), 0.0
        if weights == 3:
            shared = covariances[entry_of_axes(middle, inner, 3), i] - to_middle * to_inner * variance
            if inner_variance > middle_variance:
                middle, to_middle, middle_variance, inner, to_inner, inner_variance = (
                    inner, to_inner, inner_variance, middle, to_middle, middle_variance,
                )  # fmt: skip
            onward = _regression(shared, middle_variance)
            inner_variance = larger(inner_variance - onward**2 * middle_variance, 0.0)
        if abs(masses[i]) * variance < _NEGLIGIBLE_SPREAD:
            variance, middle_variance = smaller(variance, _NARROW_VARIANCE), smaller(middle_variance, _NARROW_VARIANCE)
            inner_variance = smaller(inner_variance, _NARROW_VARIANCE)
        first, width = _stencil(centres[outer, i], variance, points, shares, 0)
        stride = strides[3 - weights + inner]
        for plane in range(width):
            mass, away = masses[i] * shares[0, plane], first + plane - centres[outer, i]
            start, centre = (first + plane) * strides[3 - weights + outer], centres[inner, i] + to_inner * away
            if weights == 2:
                _add_line(mass, centre, inner_variance, start, stride, points, shares, result)
                continue
            middle_centre = centres[middle, i] + to_middle * away
            first_row, rows = _stencil(middle_centre, middle_variance, points, shares, 1)
            for row in range(first_row, first_row + rows):
                part, own = mass * shares[1, row - first_row], centre + onward * (row - middle_centre)
                _add_line(part, own, inner_variance, start + row * strides[middle], stride, points, shares, result)


@kernel()
def blur(masses: Floats, variance: float, stride: int, points: int, stencils: Floats, result: Floats) -> None:
    """Give every mass the same variance along one axis. What passes the edge is lost."""
    use_widest_registers()
    shares, radius = stencils[0], 2
    if variance > _NARROW_VARIANCE:
        radius = _bell_radius(variance, points)
        _bell(float(radius), variance, 2 * radius + 1, stencils, 0)
    else:  # With a normal's fourth moment too.
        shares[0] = shares[4] = variance * (3 * variance - 1) / 24
        shares[1] = shares[3] = variance / 2 - 4 * shares[0]
        shares[2] = 1 - 2 * (shares[0] + shares[1])
    for i in range(result.size):
        result[i] = 0.0
    for tap in range(-radius, radius + 1):
        share, length = shares[radius + tap], (points - abs(tap)) * stride
        for begin in range(0, masses.size, points * stride):
            source, target = masses[begin + max(-tap, 0) * stride :], result[begin + max(tap, 0) * stride :]
            for i in range(length):
                target[i] += share * source[i]


@kernel()
def mend(masses: Floats, points: int) -> float:
    """Fill each negative mass from its neighbours, so that a peak keeps its own, and return how much there was."""
    negative = 0.0
    for i in range(masses.size):
        negative -= smaller(masses[i], 0.0)
    for _ in range(_MENDING_SWEEPS):
        for i in range(masses.size):
            if masses[i] < 0:
                offered = _take_from_neighbours(masses, i, points, 0.0)
                if offered > 0:
                    part = smaller(-masses[i] / offered, 1.0)
                    masses[i] += part * _take_from_neighbours(masses, i, points, part)
    total = 0.0
    for i in range(masses.size):
        masses[i] = larger(masses[i], 0.0)
        total += masses[i]
    for i in range(masses.size):
        masses[i] /= total
    return negative


@kernel()
def _take_from_neighbours(masses: Floats, node: int, points: int, part: float) -> float:
    """Returns the positive mass that they had."""
    total, stride = 0.0, 1
    while stride < masses.size:
        place = node // stride % points
        for side in (-1, 1):
            if 0 <= place + side < points and masses[node + side * stride] > 0:
                total += masses[node + side * stride]
                masses[node + side * stride] *= 1 - part
        stride *= points
    return total
