"""Multilinear interpolation of lattice functions at a block of points."""

from typing import Any, NamedTuple

import numpy as np

from mfgfl_solvers.arrays import Floats
from mfgfl_solvers.jit import kernel
from mfgfl_solvers.simd.extremes import clip

BLOCK = 512


class Cells(NamedTuple):
    """Where a block's points lie."""

    corner: Any
    """(point,): the node below. Unsigned, so that indexing by it needs no check for negative indices."""
    fraction: Floats
    """(weight, point)"""


def new_cells(weights: int) -> Cells:
    return Cells(np.zeros(BLOCK, np.uint32), np.zeros((weights, BLOCK)))


@kernel()
def locate(frame: Floats, points: Floats, begin: int, count: int, extrapolate: bool, cells: Cells) -> None:
    """For `points[:, begin : begin + count]`. Outside the box a function goes on linearly, or stays constant."""
    corner, overhang = cells.corner, np.inf if extrapolate else 0.0
    for axis in range(frame.shape[1]):
        low, per_cell, nodes = frame[0, axis], 1 / frame[1, axis], frame[2, axis]
        position, fraction = points[axis, begin:], cells.fraction[axis]
        carry = np.uint32(nodes if axis else 0)
        for i in range(count):
            place = (position[i] - low) * per_cell
            below = np.int32(clip(place, 0.0, nodes - 2))
            fraction[i] = clip(place - below, -overhang, 1 + overhang)
            corner[i] = corner[i] * carry + np.uint32(below)


@kernel(inline=True)
def _between(low: float, high: float, fraction: float) -> float:
    return low + fraction * (high - low)


@kernel(inline=True)
def _along_row(row: Floats, corner: Any, fraction: float) -> float:
    return _between(row[corner], row[corner + np.uint64(1)], fraction)


@kernel()
def blend(frame: Floats, table: Floats, cells: Cells, count: int, out: Floats) -> None:
    weights, corner = frame.shape[1], cells.corner
    inner = cells.fraction[weights - 1]
    if weights == 1:
        for i in range(count):
            out[i] = _along_row(table, corner[i], inner[i])
        return
    row = int(frame[2, weights - 1])
    next_row, middle = table[row:], cells.fraction[weights - 2]
    if weights == 2:
        for i in range(count):
            out[i] = _between(
                _along_row(table, corner[i], inner[i]), _along_row(next_row, corner[i], inner[i]), middle[i]
            )
        return
    plane = row * int(frame[2, 1])
    next_plane, next_both, outer = table[plane:], table[plane + row :], cells.fraction[0]
    for i in range(count):
        at, along = corner[i], inner[i]
        near = _between(_along_row(table, at, along), _along_row(next_row, at, along), middle[i])
        far = _between(_along_row(next_plane, at, along), _along_row(next_both, at, along), middle[i])
        out[i] = _between(near, far, outer[i])


@kernel()
def interpolate(frame: Floats, tables: Floats, points: Floats, cells: Cells, out: Floats) -> None:
    """`tables` (channel, node) at `points` (weight, point), constant outside the box, into (channel, point)."""
    for begin in range(0, points.shape[1], BLOCK):
        count = min(BLOCK, points.shape[1] - begin)
        locate(frame, points, begin, count, False, cells)
        for channel in range(tables.shape[0]):
            blend(frame, tables[channel], cells, count, out[channel, begin:])
