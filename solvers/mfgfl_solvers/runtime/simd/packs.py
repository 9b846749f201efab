"""Packs of doubles, two registers wide, so that one half's arithmetic hides the other's latency.

Nothing here checks a bound or masks a tail. Rows are padded to whole packs, and aligned to cache lines.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.lanes import Lanes

Pack = Any
Row = Any
"""The address of a row's entry 0."""

_PACK = Lanes(types.float64, registers=2)
PACK_SIZE: int = _PACK.count
_CACHE_LINE = 64


def whole_packs(size: Any) -> Any:
    return -(-size // PACK_SIZE) * PACK_SIZE


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    """An array that starts a cache line and shares none, so that neither vector loads nor threads collide."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 3 * _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % _CACHE_LINE)


def packed_zeros(*shape: int) -> Floats:
    """With the last axis padded."""
    return aligned_zeros((*shape[:-1], whole_packs(shape[-1])), float)


def packed(rows: Floats) -> Floats:
    """A padded copy."""
    result = packed_zeros(*rows.shape)
    result[..., : rows.shape[-1]] = rows
    return result


@intrinsic
def row_from(typing: Any, array: Any, start: Any) -> Any:
    """The row whose entry 0 is `array[start]`, which may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])

    return types.CPointer(array.dtype)(array, types.intp), generate


def _address(builder: Any, row: Any, index: Any, pointee: Any = _PACK.llvm) -> Any:
    return builder.bitcast(builder.gep(row, [index]), pointee.as_pointer())


@intrinsic
def load(typing: Any, row: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(builder, *values), align=8)

    return _PACK(row, types.intp), generate


@intrinsic
def store(typing: Any, row: Any, index: Any, pack: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(builder, *values[:2]), align=8)

    return types.none(row, types.intp, pack), generate


@kernel(inline=True)
def copy_packs(source: Row, target: Row, begin: int, end: int) -> None:
    for index in range(begin, end, PACK_SIZE):
        store(target, index, load(source, index))


@intrinsic
def filled(typing: Any, value: Any) -> Any:
    return _PACK(types.float64), lambda context, builder, signature, values: _PACK.repeat(builder, values[0])


@intrinsic
def where_set(typing: Any, bits: Any, index: Any, pack: Any) -> Any:
    """The pack, with 0 where the bits from `index` on are clear. `bits` is a row of bytes, lowest bit first."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        byte = builder.lshr(values[1], values[1].type(3))
        word = builder.load(_address(builder, values[0], byte, ir.IntType(PACK_SIZE)), align=1)
        mask = builder.bitcast(word, ir.VectorType(ir.IntType(1), PACK_SIZE))
        return builder.select(mask, values[2], _PACK.constant(0.0))

    return _PACK(bits, types.intp, pack), generate


@intrinsic
def store_before(typing: Any, row: Any, index: Any, end: Any, pack: Any) -> Any:
    """For a row that has no padding: nothing is written from `end` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _PACK.write(builder, builder.gep(values[0], [values[1]]), _PACK.mask(builder, values[2], values[1]), values[3])

    return types.none(row, types.intp, types.intp, pack), generate


@intrinsic
def load_neighbours(typing: Any, row: Any, places: Any, index: Any) -> Any:
    """The packs `row[p]` and `row[p + 1]` for the unsigned places p from `index` on. Pairs load faster than gathers."""
    result = types.UniTuple(_PACK, 2)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def shuffled(left: Any, right: Any, order: range) -> Any:
            return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), len(order))(list(order)))

        first, parts = builder.gep(values[1], [values[2]]), []
        for lane in range(PACK_SIZE):
            place = builder.zext(builder.load(builder.gep(first, [values[2].type(lane)])), values[2].type)
            parts.append(builder.load(_address(builder, values[0], place, ir.VectorType(ir.DoubleType(), 2)), align=8))
        while len(parts) > 2:
            parts = [
                shuffled(*pair, range(2 * pair[0].type.count)) for pair in zip(parts[::2], parts[1::2], strict=True)
            ]
        sides = [shuffled(parts[0], parts[1], range(side, 2 * PACK_SIZE, 2)) for side in (0, 1)]
        return context.make_tuple(builder, result, sides)

    return result(row, places, types.intp), generate
