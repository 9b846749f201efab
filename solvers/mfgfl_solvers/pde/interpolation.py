"""Multilinear interpolation of lattice functions at a block of points."""

import math
from typing import Any, NamedTuple

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.extremes import clip
from mfgfl_solvers.runtime.simd.octets import OCTET_SIZE, load_octet, store_octet, transpose_octets
from mfgfl_solvers.runtime.simd.packs import (
    PACK_SIZE,
    Pack,
    Row,
    load,
    load_neighbours,
    packed_zeros,
    row_from,
    store_before,
)
from mfgfl_solvers.runtime.simd.registers import use_widest_registers

BLOCK = 512
_POINTS_AT_ONCE = 32


class Cells(NamedTuple):
    """Where a block's points lie."""

    corner: Any
    """(point,): the node below, as an unsigned integer."""
    fraction: Floats
    """(weight, point)"""
    octets: Floats
    """Room for `blend_channels`."""


def new_cells(weights: int) -> Cells:
    return Cells(np.zeros(BLOCK, np.uint32), packed_zeros(weights, BLOCK), packed_zeros(_POINTS_AT_ONCE * OCTET_SIZE))


@kernel()
def locate(frame: Floats, points: Floats, begin: int, count: int, extrapolate: bool, cells: Cells) -> None:
    """For `points[:, begin : begin + count]`. Outside the box a function goes on linearly, or stays constant."""
    use_widest_registers()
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
    for i in range(count, min(count + PACK_SIZE, BLOCK)):  # `blend` reads whole packs.
        corner[i] = 0


@kernel(inline=True)
def _between(low: Pack, high: Pack, fraction: Pack) -> Pack:
    return low + fraction * (high - low)


@kernel(inline=True)
def _along_row(table: Floats, offset: int, cells: Cells, index: int) -> Pack:
    low, high = load_neighbours(row_from(table, offset), row_from(cells.corner, 0), index)
    return _between(low, high, load(row_from(cells.fraction[-1], 0), index))


@kernel(inline=True)
def _across_plane(table: Floats, offset: int, row: int, cells: Cells, index: int) -> Pack:
    low, high = _along_row(table, offset, cells, index), _along_row(table, offset + row, cells, index)
    return _between(low, high, load(row_from(cells.fraction[-2], 0), index))


@kernel()
def blend(frame: Floats, table: Floats, cells: Cells, count: int, out: Floats) -> None:
    weights, row = frame.shape[1], int(frame[2, -1])
    for index in range(0, count, PACK_SIZE):
        if weights == 1:
            value = _along_row(table, 0, cells, index)
        else:
            value = _across_plane(table, 0, row, cells, index)
            if weights == 3:
                far = _across_plane(table, row * int(frame[2, 1]), row, cells, index)
                value = _between(value, far, load(row_from(cells.fraction[0], 0), index))
        store_before(row_from(out, 0), index, count, value)


@kernel(inline=True)
def _octet_along_row(table: Row, place: int, fraction: float) -> Pack:
    return _between(load_octet(table, place), load_octet(table, place + OCTET_SIZE), fraction)


@kernel(inline=True)
def _octet_across_plane(table: Row, place: int, row: int, along: float, across: float) -> Pack:
    return _between(_octet_along_row(table, place, along), _octet_along_row(table, place + row, along), across)


@kernel()
def blend_channels(frame: Floats, tables: Floats, cells: Cells, count: int, out: Floats, begin: int) -> None:
    """`blend` for tables (octet, node, channel), into `out[channel, begin:]`, whose rows are padded to whole octets."""
    weights, row = frame.shape[1], int(frame[2, -1]) * OCTET_SIZE
    plane, middle = row * int(frame[2, weights // 2]), max(weights - 2, 0)
    for first in range(0, count, _POINTS_AT_ONCE):
        corner, along = row_from(cells.corner, first), row_from(cells.fraction[-1], first)
        across, through = row_from(cells.fraction[middle], first), row_from(cells.fraction[0], first)
        points = min(_POINTS_AT_ONCE, count - first)
        for channel in range(0, len(out), OCTET_SIZE):
            table = row_from(tables[channel // OCTET_SIZE, 0], 0)
            for i in range(points):
                place = corner[i] * OCTET_SIZE
                if weights == 1:
                    value = _octet_along_row(table, place, along[i])
                else:
                    value = _octet_across_plane(table, place, row, along[i], across[i])
                    if weights == 3:
                        far = _octet_across_plane(table, place + plane, row, along[i], across[i])
                        value = _between(value, far, through[i])
                store_octet(row_from(cells.octets, 0), i * OCTET_SIZE, value)
            for i in range(0, points, OCTET_SIZE):
                source, target = row_from(cells.octets, i * OCTET_SIZE), row_from(out[channel], begin + first + i)
                transpose_octets(source, target, out.shape[1], len(out) - channel)


@kernel()
def interpolate(frame: Floats, tables: Floats, points: Floats, cells: Cells, out: Floats) -> None:
    """`tables` (channel, node) at `points` (weight, point), constant outside the box, into (channel, point)."""
    for begin in range(0, points.shape[1], BLOCK):
        count = min(BLOCK, points.shape[1] - begin)
        locate(frame, points, begin, count, False, cells)
        for channel in range(tables.shape[0]):
            blend(frame, tables[channel], cells, count, out[channel, begin:])


@kernel()
def interpolate_by_kind(
    frame: Floats, tables: Floats, kinds: Integers, points: Floats, cells: Cells, room: Floats, out: Floats
) -> None:
    """Each of `points` (point, weight) in its own of `tables` (kind, weight, node). `room` is (2, weight, BLOCK)."""
    places, values, begin = room[0], room[1], 0
    while begin < kinds.size:
        count = 1
        while count < min(BLOCK, kinds.size - begin) and kinds[begin + count] == kinds[begin]:
            count += 1
        own, results = points[begin:], out[begin:]
        for axis in range(len(places)):
            for i in range(count):
                places[axis, i] = 0.0 if math.isnan(own[i, axis]) else own[i, axis]
        locate(frame, places, 0, count, False, cells)
        for axis in range(len(places)):
            blend(frame, tables[kinds[begin], axis], cells, count, values[axis])
            for i in range(count):
                results[i, axis] = values[axis, i]
        begin += count
