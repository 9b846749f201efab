"""Multilinear interpolation of functions on a lattice, at many points.

Along one axis f(x) = f_j + t (f_{j+1} − f_j), where node j is below x and t is the fraction of the cell between them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.elementary import clip
from mfgfl_solvers.runtime.simd.loops import use_widest_registers
from mfgfl_solvers.runtime.simd.packs import (
    PACK_SIZE,
    Pack,
    load,
    load_neighbours,
    packed_zeros,
    row_from,
    store,
    store_before,
)

BLOCK = 512
"""So many points are worked on at a time, while they are in the nearest cache."""


class Cells(NamedTuple):
    """One thread's room, for where a block's points lie."""

    corner: Any
    """(point,): the node below, as an unsigned integer."""
    fraction: Floats
    """(weight, point)"""


def new_cells(weights: int) -> Cells:
    return Cells(np.zeros(BLOCK, np.uint32), packed_zeros(weights, BLOCK))


@kernel()
def interpolate(
    frame: Floats, tables: Floats, points: Floats, count: int, extrapolate: bool, cells: Cells, out: Floats
) -> None:
    """`tables` (channel, node) at the first `count` of `points` (weight, point), into `out` (channel, point).

    `frame` is the lattice's. Outside its box a function goes on linearly with `extrapolate`, and else stays constant.
    """
    for begin in range(0, count, BLOCK):
        size = min(BLOCK, count - begin)
        _locate(frame, points, begin, size, extrapolate, cells)
        for channel in range(len(tables)):
            _blend(frame, tables[channel], cells, size, out[channel, begin:])


@kernel()
def interpolate_by_kind(
    frame: Floats, tables: Floats, kinds: Integers, points: Floats, cells: Cells, room: Floats, out: Floats
) -> None:
    """Each of `points` (point, weight) in its own of `tables` (kind, weight, node). `room` is (2, weight, BLOCK)."""
    places = room[0]
    values = room[1]
    begin = 0
    while begin < kinds.size:
        count = 1
        while count < min(BLOCK, kinds.size - begin) and kinds[begin + count] == kinds[begin]:
            count += 1
        given = points[begin:]
        for axis in range(len(places)):
            for i in range(count):
                places[axis, i] = 0.0 if math.isnan(given[i, axis]) else given[i, axis]
        interpolate(frame, tables[kinds[begin]], places, count, False, cells, values)
        results = out[begin:]
        for axis in range(len(places)):
            for i in range(count):
                results[i, axis] = values[axis, i]
        begin += count


def interpolated(tables: Floats, lattice: Lattice, points: Floats, extrapolate: bool = False) -> Floats:
    """From (..., node) to (..., point), for `points` (weight, point)."""
    by_channel = np.ascontiguousarray(tables).reshape(-1, tables.shape[-1])
    weights, count = points.shape
    out = np.empty((len(by_channel), count))
    interpolate(lattice.frame, by_channel, np.ascontiguousarray(points), count, extrapolate, new_cells(weights), out)
    return out.reshape(*tables.shape[:-1], count)


def resampled(table: Floats, own: Lattice, other: Lattice) -> Floats:
    """From (..., node of its own lattice) to (..., node of the other)."""
    if np.array_equal(own.frame, other.frame):
        return table[..., : own.size]
    return interpolated(table, own, other.positions)


def unbiased(tables: Floats, lattice: Lattice) -> Floats:
    """Tables (..., node) whose interpolation is right on average. Their nodes may be padded.

    A chord lies above a curve by a twelfth of the second difference on average, so the nodes give that back.
    """
    by_channel = np.ascontiguousarray(tables).reshape(-1, tables.shape[-1])
    result = by_channel.copy()
    for stride, points in zip(lattice.strides.tolist(), lattice.shape, strict=True):
        _subtract_bias(by_channel, lattice.size, stride, points, result)
    return result.reshape(tables.shape)


@kernel()
def _subtract_bias(tables: Floats, nodes: int, stride: int, points: int, result: Floats) -> None:
    """Along one axis, at all nodes but those on its walls."""
    use_widest_registers()
    for channel in range(len(tables)):
        for begin in range(0, nodes, points * stride):
            below = tables[channel, begin:]
            here = below[stride:]
            above = here[stride:]
            target = result[channel, begin + stride :]
            for i in range((points - 2) * stride):
                target[i] -= (below[i] - 2 * here[i] + above[i]) * (1 / 12)


@kernel(inline=True)
def _locate(frame: Floats, points: Floats, begin: int, count: int, extrapolate: bool, cells: Cells) -> None:
    use_widest_registers()
    corner = cells.corner
    overhang = np.inf if extrapolate else 0.0
    for axis in range(frame.shape[1]):
        low = frame[0, axis]
        spacing = frame[1, axis]
        nodes = frame[2, axis]
        cells_a_length = 1 / spacing
        position = points[axis, begin:]
        fraction = cells.fraction[axis]
        carry = np.uint32(nodes if axis else 0)
        for i in range(count):
            place = (position[i] - low) * cells_a_length
            below = np.int32(clip(place, 0.0, nodes - 2))
            fraction[i] = clip(place - below, -overhang, 1 + overhang)
            corner[i] = corner[i] * carry + np.uint32(below)
    for i in range(count, min(count + PACK_SIZE, BLOCK)):  # `_blend` reads whole packs.
        corner[i] = 0


@kernel(inline=True)
def _blend(frame: Floats, table: Floats, cells: Cells, count: int, out: Floats) -> None:
    weights = frame.shape[1]
    row_length = int(frame[2, -1])
    for index in range(0, count, PACK_SIZE):
        if weights == 1:
            value = _along_row(table, 0, cells, index)
        else:
            value = _across_plane(table, 0, row_length, cells, index)
            if weights == 3:
                next_plane = _across_plane(table, row_length * int(frame[2, 1]), row_length, cells, index)
                value = _between(value, next_plane, load(row_from(cells.fraction[0], 0), index))
        if index + PACK_SIZE <= count:  # A masked store is slow on some processors.
            store(row_from(out, 0), index, value)
        else:
            store_before(row_from(out, 0), index, count, value)


@kernel(inline=True)
def _across_plane(table: Floats, offset: int, row_length: int, cells: Cells, index: int) -> Pack:
    low = _along_row(table, offset, cells, index)
    high = _along_row(table, offset + row_length, cells, index)
    return _between(low, high, load(row_from(cells.fraction[-2], 0), index))


@kernel(inline=True)
def _along_row(table: Floats, offset: int, cells: Cells, index: int) -> Pack:
    low, high = load_neighbours(row_from(table, offset), row_from(cells.corner, 0), index)
    return _between(low, high, load(row_from(cells.fraction[-1], 0), index))


@kernel(inline=True)
def _between(low: Pack, high: Pack, fraction: Pack) -> Pack:
    return low + fraction * (high - low)
