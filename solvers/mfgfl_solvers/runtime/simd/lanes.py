"""A vector register as a value in kernels.

LLVM's own vectoriser gives up on rows as short as ten classes, and on `exp`. Loads and stores here are masked
at a row's end, so no array needs padding.
"""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from mfgfl_solvers.runtime.jit import REGISTER_BITS

_INT32 = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, dtype: Any, registers: int = 1) -> None:
        self.dtype, self.count = dtype, registers * REGISTER_BITS // dtype.bitwidth
        self.llvm = ir.VectorType(ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), self.count)
        self.suffix = f"v{self.count}f{dtype.bitwidth}"
        super().__init__(f"Lanes({self.count} x {dtype})")

    def call(self, builder: Any, name: str, *values: Any, returns: Any = None, **options: Any) -> Any:
        """Call one of LLVM's intrinsics, such as "fmuladd", on this type."""
        signature = ir.FunctionType(returns or self.llvm, [value.type for value in values])
        full_name = f"llvm.{name}.{self.suffix}" + ".p0" * name.startswith("masked")
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), values, **options)

    def repeat(self, builder: Any, scalar: Any) -> Any:
        empty = ir.VectorType(scalar.type, self.count)(ir.Undefined)
        first = builder.insert_element(empty, scalar, _INT32(0))
        return builder.shuffle_vector(first, empty, ir.VectorType(_INT32, self.count)(None))

    def constant(self, value: float) -> Any:
        return self.llvm([value] * self.count)

    def mask(self, builder: Any, width: Any, column: Any) -> Any:
        """Which lanes, from `column` on, lie inside a row of this width."""
        inside = self.repeat(builder, builder.trunc(builder.sub(width, column), _INT32))
        return builder.icmp_signed("<", inside.type(list(range(self.count))), inside)

    def read(self, builder: Any, address: Any, mask: Any, filling: Any) -> Any:
        pointer = builder.bitcast(address, self.llvm.as_pointer())
        return self.call(builder, "masked.load", pointer, _INT32(1), mask, filling)

    def write(self, builder: Any, address: Any, mask: Any, value: Any) -> None:
        pointer = builder.bitcast(address, self.llvm.as_pointer())
        self.call(builder, "masked.store", value, pointer, _INT32(1), mask, returns=ir.VoidType())


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.llvm)


def as_lanes(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    return value if kind == lanes else lanes.repeat(builder, context.cast(builder, value, kind, lanes.dtype))


def _define_arithmetic(operation: Any, name: str) -> None:
    @type_callable(operation)
    def result_type(context: Any) -> Any:
        return lambda left, right: next((side for side in (left, right) if isinstance(side, Lanes)), None)

    @lower_builtin(operation, Lanes, Lanes)
    @lower_builtin(operation, Lanes, types.Number)
    @lower_builtin(operation, types.Number, Lanes)
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sides = zip(values, signature.args, strict=True)
        return getattr(builder, name)(*(as_lanes(context, builder, *side, signature.return_type) for side in sides))


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
_define_arithmetic(operator.truediv, "fdiv")


def _define_function(function: Any, name: str, operands: int = 1) -> None:
    @type_callable(function)
    def result_type(context: Any) -> Any:
        return lambda first, second=None: first if isinstance(first, Lanes) else None

    @lower_builtin(function, *[Lanes] * operands)
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return signature.return_type.call(builder, name, *values)


@type_callable(operator.neg)
def _negation_type(context: Any) -> Any:
    return lambda operand: operand if isinstance(operand, Lanes) else None


lower_builtin(operator.neg, Lanes)(lambda context, builder, signature, values: builder.fneg(*values))
_define_function(abs, "fabs")
_define_function(math.sqrt, "sqrt")
_define_function(math.copysign, "copysign", operands=2)


def _locate(context: Any, builder: Any, kind: Any, matrix: Any, row: Any, column: Any) -> tuple[Any, Any]:
    array = context.make_array(kind)(context, builder, matrix)
    start = cgutils.pointer_add(builder, array.data, builder.mul(row, builder.extract_value(array.strides, 0)))
    return builder.gep(start, [column]), Lanes(kind.dtype).mask(builder, builder.extract_value(array.shape, 1), column)


@intrinsic
def lane_count(typing: Any, array: Any) -> Any:
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, Lanes(array.dtype).count)


@intrinsic
def load(typing: Any, matrix: Any, row: Any, column: Any, filling: Any) -> Any:
    """`matrix[row, column:]` as far as the lanes reach, with `filling` past the end. The row must be contiguous."""
    lanes = Lanes(matrix.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rest = as_lanes(context, builder, values[3], types.float64, lanes)
        return lanes.read(builder, *_locate(context, builder, matrix, *values[:3]), rest)

    return lanes(matrix, types.intp, types.intp, types.float64), generate


@intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes.write(builder, *_locate(context, builder, matrix, *values[:3]), values[3])

    return types.none(matrix, types.intp, types.intp, lanes), generate


@intrinsic
def one_hot(typing: Any, lanes: Any, position: Any) -> Any:
    """Lanes of the same type that hold 1 at `position`, which may lie outside them, and else 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wanted = lanes.repeat(builder, builder.trunc(values[1], _INT32))
        found = builder.icmp_signed("==", wanted.type(list(range(lanes.count))), wanted)
        return builder.select(found, lanes.constant(1.0), lanes.constant(0.0))

    return lanes(lanes, types.intp), generate


@intrinsic
def lane_sum(typing: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        scalar = lanes.llvm.element
        return lanes.call(builder, "vector.reduce.fadd", scalar(-0.0), *values, returns=scalar, fastmath=("reassoc",))

    return lanes.dtype(lanes), generate


@intrinsic
def lane_max(typing: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        largest, half = values[0], lanes.count // 2
        while half:
            partners = ir.VectorType(_INT32, lanes.count)([lane ^ half for lane in range(lanes.count)])
            other = builder.shuffle_vector(largest, largest, partners)
            largest, half = builder.select(builder.fcmp_ordered(">", largest, other), largest, other), half // 2
        return builder.extract_element(largest, _INT32(0))

    return lanes.dtype(lanes), generate
