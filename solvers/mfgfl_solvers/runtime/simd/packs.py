"""The one vector type of the kernels, for loops that LLVM does not vectorise well by itself.

A pack is two registers of a row's numbers, so that one half's arithmetic hides the other's latency. It takes + − × /,
`abs`, `math.sqrt` and `math.copysign`. Nothing here checks a bound. `load` and `store` need rows that are padded to
whole packs, and `load_before` and `store_before` serve those that are not.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import REGISTER_BITS, kernel

Pack = Any
Row = Any
"""The address of a row's entry 0, or a contiguous array with one axis."""

_CACHE_LINE = 64
_INT32 = ir.IntType(32)


class PackType(types.Type):
    """A pack as Numba sees it. The methods write LLVM's instructions."""

    def __init__(self, dtype: Any, registers: int = 2) -> None:
        self.dtype = dtype
        self.count = registers * REGISTER_BITS // dtype.bitwidth
        self.llvm = ir.VectorType(ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), self.count)
        self.integers = ir.VectorType(ir.IntType(dtype.bitwidth), self.count)
        super().__init__(f"Pack({self.count} x {dtype})")

    def call(self, builder: Any, name: str, *values: Any, returns: Any = None, **options: Any) -> Any:
        """Call one of LLVM's intrinsics, such as "fmuladd", on this type."""
        signature = ir.FunctionType(returns or self.llvm, [value.type for value in values])
        full_name = f"llvm.{name}.v{self.count}f{self.dtype.bitwidth}" + ".p0" * name.startswith("masked")
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), values, **options)

    def constant(self, value: float) -> Any:
        return self.llvm([value] * self.count)

    def repeat(self, builder: Any, number: Any) -> Any:
        first = builder.insert_element(ir.VectorType(number.type, self.count)(ir.Undefined), number, _INT32(0))
        return _shuffled(builder, first, first, [0] * self.count)

    def converted(self, context: Any, builder: Any, value: Any, kind: Any) -> Any:
        """A pack as it is, or a number in every lane."""
        return value if kind == self else self.repeat(builder, context.cast(builder, value, kind, self.dtype))

    def lanes_where(self, builder: Any, comparison: str, number: Any) -> Any:
        """The mask of the lanes whose index compares so with the number."""
        numbers = self.repeat(builder, builder.trunc(number, self.integers.element))
        return builder.icmp_signed(comparison, self.integers(list(range(self.count))), numbers)

    def read_first(self, builder: Any, address: Any, count: Any, filling: Any) -> Any:
        mask = self.lanes_where(builder, "<", count)
        return self.call(builder, "masked.load", _pointer_to(builder, address, self.llvm), _INT32(1), mask, filling)

    def write_first(self, builder: Any, address: Any, count: Any, pack: Any) -> None:
        """Before AVX-512, a masked store can cost as much as ten plain ones, so there the count is cut into halves."""
        if REGISTER_BITS == 512:
            mask = self.lanes_where(builder, "<", count)
            pointer = _pointer_to(builder, address, self.llvm)
            self.call(builder, "masked.store", pack, pointer, _INT32(1), mask, returns=ir.VoidType())
        else:
            _write_by_halves(builder, address, count, pack)


def _write_by_halves(builder: Any, address: Any, count: Any, vector: Any) -> None:
    size = vector.type.count
    with builder.if_else(builder.icmp_signed(">=", count, count.type(size))) as (if_whole, if_part):
        with if_whole:
            _write(builder, address, vector)
        with if_part:
            while size := size // 2:
                low, high = (_shuffled(builder, vector, vector, range(start, start + size)) for start in (0, size))
                has_low = builder.icmp_signed(">=", count, count.type(size))
                with builder.if_then(has_low):
                    _write(builder, address, low)
                written = builder.select(has_low, count.type(size), count.type(0))
                address = builder.gep(address, [written])
                count = builder.sub(count, written)
                vector = builder.select(has_low, high, low)


def _shuffled(builder: Any, left: Any, right: Any, order: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INT32, len(order))(list(order)))


def _pointer_to(builder: Any, address: Any, kind: Any) -> Any:
    return builder.bitcast(address, kind.as_pointer())


def _read(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(_pointer_to(builder, address, kind), align=1)


def _write(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, _pointer_to(builder, address, vector.type), align=1)


@register_model(PackType)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pack: PackType) -> None:
        super().__init__(manager, pack, pack.llvm)


def _define(operation: Any, instruction: str, *signatures: tuple[Any, ...]) -> None:
    """Teach Numba an operation on packs. A number beside a pack stands for a pack of that number."""

    @type_callable(operation)
    def result_type(context: Any) -> Any:
        return lambda first, second=None: next((kind for kind in (first, second) if isinstance(kind, PackType)), None)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pack = signature.return_type
        operands = [pack.converted(context, builder, *given) for given in zip(values, signature.args, strict=True)]
        if hasattr(builder, instruction):
            return getattr(builder, instruction)(*operands)
        return pack.call(builder, instruction, *operands)

    for kinds in signatures:
        lower_builtin(operation, *kinds)(generate)


_PAIRS = (PackType, PackType), (PackType, types.Number), (types.Number, PackType)
_define(operator.add, "fadd", *_PAIRS)
_define(operator.sub, "fsub", *_PAIRS)
_define(operator.mul, "fmul", *_PAIRS)
_define(operator.truediv, "fdiv", *_PAIRS)
_define(math.copysign, "copysign", *_PAIRS)
_define(operator.neg, "fneg", (PackType,))
_define(abs, "fabs", (PackType,))
_define(math.sqrt, "sqrt", (PackType,))

_DOUBLES = PackType(types.float64)
PACK_SIZE: int = _DOUBLES.count
"""Of doubles. A pack holds twice as many singles."""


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


def _entry(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """The address of `row[index]`, for an intrinsic whose first two arguments those are."""
    kind = signature.args[0]
    start = context.make_array(kind)(context, builder, values[0]).data if isinstance(kind, types.Array) else values[0]
    return builder.gep(start, [values[1]])


@intrinsic
def row_from(typing: Any, array: Any, start: Any) -> Any:
    """The row whose entry 0 is `array[start]`, which may lie outside the array."""
    return types.CPointer(array.dtype)(array, types.intp), _entry


@intrinsic
def pack_size(typing: Any, array: Any) -> Any:
    """`PACK_SIZE`, for an array of either precision."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, PackType(array.dtype).count)


@intrinsic
def load(typing: Any, row: Any, index: Any) -> Any:
    pack = PackType(row.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _read(builder, _entry(context, builder, signature, values), pack.llvm)

    return pack(row, types.intp), generate


@intrinsic
def store(typing: Any, row: Any, index: Any, pack: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _write(builder, _entry(context, builder, signature, values), values[2])

    return types.none(row, types.intp, pack), generate


@intrinsic
def load_before(typing: Any, row: Any, index: Any, end: Any, filling: Any) -> Any:
    """Nothing is read from `end` on, and those lanes hold the number `filling`."""
    pack = PackType(row.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _entry(context, builder, signature, values)
        return pack.read_first(builder, address, builder.sub(values[2], values[1]), pack.repeat(builder, values[3]))

    return pack(row, types.intp, types.intp, row.dtype), generate


@intrinsic
def store_before(typing: Any, row: Any, index: Any, end: Any, pack: Any) -> Any:
    """Nothing is written from `end` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _entry(context, builder, signature, values)
        pack.write_first(builder, address, builder.sub(values[2], values[1]), values[3])

    return types.none(row, types.intp, types.intp, pack), generate


@kernel(inline=True)
def copy_packs(source: Row, target: Row, begin: int, end: int) -> None:
    for index in range(begin, end, PACK_SIZE):
        store(target, index, load(source, index))


@intrinsic
def load_neighbours(typing: Any, row: Any, places: Any, index: Any) -> Any:
    """The packs `row[p]` and `row[p + 1]` for the unsigned places p from `index` on. Pairs load faster than gathers."""
    result = types.UniTuple(_DOUBLES, 2)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start, all_places, first = values
        parts = []
        for lane in range(PACK_SIZE):
            place = builder.load(builder.gep(all_places, [builder.add(first, first.type(lane))]))
            address = builder.gep(start, [builder.zext(place, first.type)])
            parts.append(_read(builder, address, ir.VectorType(ir.DoubleType(), 2)))
        while len(parts) > 2:
            joined = range(2 * parts[0].type.count)
            parts = [_shuffled(builder, *pair, joined) for pair in zip(parts[::2], parts[1::2], strict=True)]
        sides = [_shuffled(builder, parts[0], parts[1], range(side, 2 * PACK_SIZE, 2)) for side in (0, 1)]
        return context.make_tuple(builder, result, sides)

    return result(row, places, types.intp), generate


@intrinsic
def filled(typing: Any, value: Any) -> Any:
    """A pack of doubles that all equal the value."""
    return _DOUBLES(types.float64), lambda context, builder, signature, values: _DOUBLES.repeat(builder, values[0])


@intrinsic
def one_hot(typing: Any, pack: Any, lane: Any) -> Any:
    """A pack of the same type that holds 1 in this lane, if it has such a one, and else 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(pack.lanes_where(builder, "==", values[1]), pack.constant(1.0), pack.constant(0.0))

    return pack(pack, types.intp), generate


@intrinsic
def where_set(typing: Any, bits: Any, index: Any, pack: Any) -> Any:
    """The pack, with 0 where the bits from `index` on are clear. `bits` is a row of bytes, lowest bit first."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        byte = builder.lshr(values[1], values[1].type(3))
        word = _read(builder, builder.gep(values[0], [byte]), ir.IntType(pack.count))
        mask = builder.bitcast(word, ir.VectorType(ir.IntType(1), pack.count))
        return builder.select(mask, values[2], pack.constant(0.0))

    return pack(bits, types.intp, pack), generate


@intrinsic
def lane_sum(typing: Any, pack: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        number = pack.llvm.element
        return pack.call(builder, "vector.reduce.fadd", number(-0.0), *values, returns=number, fastmath=("reassoc",))

    return pack.dtype(pack), generate


@intrinsic
def lane_max(typing: Any, pack: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (largest,) = values
        while half := largest.type.count // 2:
            low, high = (_shuffled(builder, largest, largest, range(start, start + half)) for start in (0, half))
            largest = builder.select(builder.fcmp_ordered(">", low, high), low, high)
        return builder.extract_element(largest, _INT32(0))

    return pack.dtype(pack), generate
