"""`exp` and `log1p` for kernels, on numbers and on lanes alike, so that a formula is written once for both."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mfgfl_solvers.runtime.simd.lanes import Lanes

# e^-60 is nothing beside 1 in either precision, and its products stay clear of slow denormals.
_LARGEST_EXPONENT = 60.0


@intrinsic
def bounded_exp(typing: Any, operand: Any) -> Any:
    """e^x to the last digit or two. In lanes, x is held within ±60. NaN stays NaN."""
    return _for_lanes_or_number(operand, _exp_of_lanes, math.exp)


@intrinsic
def small_log1p(typing: Any, operand: Any) -> Any:
    """ln(1 + x) for x in [0, 1], to the last digit or two."""
    return _for_lanes_or_number(operand, _log1p_of_lanes, math.log1p)


def _for_lanes_or_number(operand: Any, of_lanes: Callable[..., Any], of_number: Callable[[float], float]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if isinstance(operand, Lanes):
            return of_lanes(operand, builder, *values)
        return context.get_function(of_number, signature)(builder, values)

    return (operand(operand), generate) if isinstance(operand, Lanes | types.Float) else None


def _exp_of_lanes(lanes: Lanes, builder: Any, rest: Any) -> Any:
    """2ⁿ times a Taylor series."""
    bits = lanes.dtype.bitwidth
    degree, mantissa, bias = (7, 23, 127) if bits == 32 else (13, 52, 1023)
    for side, bound in (("<", -_LARGEST_EXPONENT), (">", _LARGEST_EXPONENT)):
        rest = builder.select(builder.fcmp_ordered(side, rest, lanes.constant(bound)), lanes.constant(bound), rest)
    power = lanes.call(builder, "rint", builder.fmul(rest, lanes.constant(1 / math.log(2))))
    # The first part of ln 2 is short, so that its product with n is exact.
    for part in (0.693359375, -2.1219444005469058e-4):
        rest = lanes.call(builder, "fmuladd", power, lanes.constant(-part), rest)
    series = _polynomial(lanes, builder, rest, [1 / math.factorial(order) for order in range(degree + 1)])
    # Adding 2^mantissa leaves n + bias in the lowest bits, from where it is shifted into the exponent.
    integers = ir.VectorType(ir.IntType(bits), lanes.count)
    biased = builder.bitcast(builder.fadd(power, lanes.constant(2.0**mantissa + bias)), integers)
    return builder.fmul(series, builder.bitcast(builder.shl(biased, integers([mantissa] * lanes.count)), lanes.llvm))


def _log1p_of_lanes(lanes: Lanes, builder: Any, value: Any) -> Any:
    """The series of 2 artanh(x / (2 + x)), whose terms fall ninefold at least."""
    terms = 8 if lanes.dtype.bitwidth == 32 else 17
    ratio = builder.fdiv(value, builder.fadd(value, lanes.constant(2.0)))
    series = _polynomial(lanes, builder, builder.fmul(ratio, ratio), [2 / (2 * term + 1) for term in range(terms)])
    return builder.fmul(ratio, series)


def _polynomial(lanes: Lanes, builder: Any, value: Any, coefficients: list[float]) -> Any:
    total = lanes.constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = lanes.call(builder, "fmuladd", total, value, lanes.constant(coefficient))
    return total
