"""Laying masses on a window's nodes so that each keeps its own mean and covariance.

A mass is shared by the weights of cubic interpolation, averaged over its noise. Some of those weights are negative:
that is the price of adding no diffusion. Sums over such masses are accurate even for a peak narrower than a cell, and
`mending.py` turns them into a density. Lengths are in cells, and a window has `points` nodes along each axis.
"""

import math
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.pde.cloud import entry_of_axes
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.elementary import bounded_exp
from mfgfl_solvers.runtime.simd.extremes import clip, larger, smaller
from mfgfl_solvers.runtime.simd.lanes import lane_count, load, store
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE
from mfgfl_solvers.runtime.simd.registers import use_widest_registers
from mfgfl_solvers.runtime.views import matrix

# Up to this variance a few nodes do. Beyond it a sampled bell has the right moments to 2e-5.
_NARROW_VARIANCE = 0.75
_BELL_RADIUS = 5.2
# A mass times its variance. Half a window's nodes lie so far out that a narrow stencil does for them.
_NEGLIGIBLE_SPREAD = 2e-8
# With a larger squared correlation, the corners of a bell's square are too low for `bounded_exp`.
_ROUND_ENOUGH = 0.6
_QUEUED_LINES = 256
_NUMBERS = 3
# The rows of a queue. A line's nodes are start + stride · place, and four rows at the end hold narrow lines' shares.
_MASS, _CENTRE, _VARIANCE, _START, _STRIDE, _FOUR = range(6)


class Stencils(NamedTuple):
    """One thread's room."""

    shares: Floats
    """One mass's along three axes, and then the shares' numbers."""
    lines: Floats
    """A queue of masses that have one axis left to spread along."""
    nodes: Integers


def new_stencils(points: int, weights: int) -> Stencils:
    room = _QUEUED_LINES + max(points, 4) ** (weights - 1) + PACK_SIZE
    shares = np.tile(np.arange(2.0 * points + PACK_SIZE), (4, 1))
    return Stencils(shares, np.zeros((_FOUR + 4, room)), np.zeros((2, room), np.int64))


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
        away = load(shares, _NUMBERS, i, 0.0) - centre
        store(shares, row, i, height * bounded_exp(fall * away * away))


@kernel(inline=True)
def _bell_radius(variance: float, points: int) -> int:
    return int(smaller(_BELL_RADIUS * math.sqrt(variance) + 1, points - 1.0))


@kernel(inline=True)
def _bell_nodes(centre: float, variance: float, points: int) -> tuple[int, int, float]:
    """The first node, their number, and the centre as counted from the first."""
    centre, radius = clip(centre, 0.0, points - 1.0), _bell_radius(variance, points)
    first = max(int(centre) - radius + 1, 0)
    return first, min(int(centre) + radius + 1, points) - first, centre - first


@kernel(inline=True)
def _stencil(centre: float, variance: float, points: int, shares: Floats, row: int) -> tuple[int, int]:
    """Fill a row of `shares`, and return their first node and their number."""
    if variance > _NARROW_VARIANCE:
        first, width, centre = _bell_nodes(centre, variance, points)
        _bell(centre, variance, width, shares, row)
        return first, width
    first, (shares[row, 0], shares[row, 1], shares[row, 2], shares[row, 3]) = _cubic(centre, variance, points)
    return first, 4


@kernel(inline=True)
def _queue_lines(
    mass: float, start: int, across: tuple[float, float, int], along: tuple[float, float, int], slope: float,
    points: int, shares: Floats, lines: Floats, queued: int,
) -> int:  # fmt: skip
    """Spread a mass across lines, and return the queue's new length. An axis is a centre, a variance and a stride."""
    first, width = _stencil(across[0], across[1], points, shares, 1)
    for i in range(0, width, lane_count(shares)):
        place = load(shares, _NUMBERS, i, 0.0) + first
        store(lines, _MASS, queued + i, mass * load(shares, 1, i, 0.0))
        store(lines, _CENTRE, queued + i, along[0] + slope * (place - across[0]))
        store(lines, _VARIANCE, queued + i, 0.0 * place + along[1])
        store(lines, _START, queued + i, start + across[2] * place)
        store(lines, _STRIDE, queued + i, 0.0 * place + along[2])
    return queued + width


@kernel()
def _empty_queue(lines: Floats, nodes: Integers, queued: int, points: int, shares: Floats, result: Floats) -> None:
    """The narrow lines' shares and nodes are found first, in a loop that vectorises."""
    use_widest_registers()
    mass, centre, variance, start, stride = (
        lines[_MASS],
        lines[_CENTRE],
        lines[_VARIANCE],
        lines[_START],
        lines[_STRIDE],
    )
    one, two, three, four = lines[_FOUR], lines[_FOUR + 1], lines[_FOUR + 2], lines[_FOUR + 3]
    firsts, strides = nodes[0], nodes[1]
    for i in range(queued):
        own, (below, parts) = mass[i], _cubic(centre[i], variance[i], points)
        one[i], two[i], three[i], four[i] = own * parts[0], own * parts[1], own * parts[2], own * parts[3]
        firsts[i], strides[i] = np.int32(start[i] + below * stride[i]), np.int32(stride[i])
    for i in range(queued):
        node, step, parts = firsts[i], strides[i], (one[i], two[i], three[i], four[i])
        if variance[i] > _NARROW_VARIANCE:
            first, width = _stencil(centre[i], variance[i], points, shares, 2)
            for place in range(width):
                result[np.uint64(int(start[i]) + (first + place) * step)] += mass[i] * shares[2, place]
        else:
            for place in range(4):
                result[np.uint64(node + place * step)] += parts[place]


@kernel(inline=True)
def _add_round_bell(mass: float, centres: Floats, covariances: Floats, i: int, shares: Floats, plane: Floats) -> None:
    """For two wide axes. Each row is the one before times a ratio, and so is that ratio, which spares most of `exp`."""
    down, along, shared = covariances[0, i], covariances[1, i], covariances[2, i]
    top, rows, row_centre = _bell_nodes(centres[0, i], down, len(plane))
    left, columns, column_centre = _bell_nodes(centres[1, i], along, len(plane))
    scale = 1 / (down * along - shared * shared)
    height, bend = mass * math.sqrt(scale) / (2 * math.pi), math.exp(-along * scale)
    for column in range(0, columns, lane_count(shares)):
        away = smaller(load(shares, _NUMBERS, column, 0.0), columns - 1.0) - column_centre
        exponent = (down * away + 2 * shared * row_centre) * away + along * row_centre**2
        root = bounded_exp(-0.125 * scale * exponent)
        ratio = bounded_exp(scale * (shared * away + along * (row_centre - 0.5)))
        part = height * (root * root) * (root * root)
        for row in range(top, top + rows):
            store(plane[:, : left + columns], row, left + column, load(plane, row, left + column, 0.0) + part)
            part, ratio = part * ratio, ratio * bend


@kernel(inline=True)
def _regression(covariance: float, larger_variance: float) -> float:
    return clip(covariance / larger_variance, -1.0, 1.0) if larger_variance > 0 else 0.0


@kernel()
def deposit(
    masses: Floats, centres: Floats, covariances: Floats, points: int, stencils: Stencils, result: Floats
) -> None:
    """`centres` is (weight, mass) and `covariances` (entry, mass). The edge takes what falls outside.

    A mass spreads along the axis of its largest variance first, and from each node there by its conditional law.
    """
    weights, strides, shares, queued = len(centres), (points * points, points, 1), stencils.shares, 0
    lines = stencils.lines
    for i in range(result.size):
        result[i] = 0.0
    for i in range(masses.size):
        if queued >= _QUEUED_LINES:
            _empty_queue(lines, stencils.nodes, queued, points, shares, result)
            queued = 0
        if weights == 1:
            lines[_MASS, queued], lines[_CENTRE, queued], lines[_VARIANCE, queued] = (
                masses[i],
                centres[0, i],
                covariances[0, i],
            )
            lines[_START, queued], lines[_STRIDE, queued], queued = 0, 1, queued + 1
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
        if weights == 2 and inner_variance > larger(_NARROW_VARIANCE, (1 - _ROUND_ENOUGH) * covariances[inner, i]):
            _add_round_bell(masses[i], centres, covariances, i, shares, matrix(result, 0, points, points, points))
            continue
        # Of two weights, the outer one takes the middle's part in a single plane.
        first, width = _stencil(centres[outer, i], variance, points, shares, 0) if weights == 3 else (0, 1)
        for plane in range(width):
            mass, start, slope = masses[i], 0, to_inner
            across = centres[outer, i], variance, strides[3 - weights + outer]
            along = centres[inner, i], inner_variance, strides[3 - weights + inner]
            if weights == 3:
                mass, start, slope = mass * shares[0, plane], (first + plane) * strides[outer], onward
                away = first + plane - centres[outer, i]
                across = centres[middle, i] + to_middle * away, middle_variance, strides[middle]
                along = along[0] + to_inner * away, along[1], along[2]
            queued = _queue_lines(mass, start, across, along, slope, points, shares, lines, queued)
    _empty_queue(lines, stencils.nodes, queued, points, shares, result)


@kernel()
def blur(masses: Floats, variance: float, stride: int, points: int, stencils: Stencils, result: Floats) -> None:
    """Give every mass the same variance along one axis. What passes the edge is lost."""
    use_widest_registers()
    shares, radius = stencils.shares[0], 2
    if variance > _NARROW_VARIANCE:
        radius = _bell_radius(variance, points)
        _bell(float(radius), variance, 2 * radius + 1, stencils.shares, 0)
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
