"""Comparisons, `exp` and `log1p` for kernels, on numbers and on packs alike, so that a formula serves both."""

import math
from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic

from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import PackType

# e^-60 is nothing beside 1 in either precision, and its products stay clear of slow denormals.
_LARGEST_EXPONENT = 60.0


@intrinsic
def if_greater(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """In one instruction. A comparison with NaN is false."""
    given = (left, right, then, otherwise)
    result = next((kind for kind in given if isinstance(kind, PackType)), types.float64)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = zip(values, given, strict=True)
        if isinstance(result, PackType):
            cast = [result.converted(context, builder, value, kind) for value, kind in operands]
        else:
            cast = [context.cast(builder, value, kind, result) for value, kind in operands]
        return builder.select(builder.fcmp_ordered(">", *cast[:2]), *cast[2:])

    return result(*given), generate


@kernel(inline=True)
def larger(first: Any, second: Any) -> Any:
    return if_greater(first, second, first, second)


@kernel(inline=True)
def smaller(first: Any, second: Any) -> Any:
    return if_greater(second, first, first, second)


@kernel(inline=True)
def clip(value: Any, low: Any, high: Any) -> Any:
    return smaller(larger(value, low), high)


@intrinsic
def bounded_exp(typing: Any, operand: Any) -> Any:
    """e^x to the last digit or two. In a pack, x is held within ±60. NaN stays NaN."""
    return _for_pack_or_number(operand, _exp_of_pack, math.exp)


@intrinsic
def small_log1p(typing: Any, operand: Any) -> Any:
    """ln(1 + x) for x in [0, 1], to the last digit or two."""
    return _for_pack_or_number(operand, _log1p_of_pack, math.log1p)


def _for_pack_or_number(operand: Any, of_pack: Callable[..., Any], of_number: Callable[[float], float]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if isinstance(operand, PackType):
            return of_pack(operand, builder, *values)
        return context.get_function(of_number, signature)(builder, values)

    return (operand(operand), generate) if isinstance(operand, PackType | types.Float) else None


def _exp_of_pack(pack: PackType, builder: Any, rest: Any) -> Any:
    """2ⁿ times a Taylor series."""
    degree, mantissa, bias = (7, 23, 127) if pack.dtype.bitwidth == 32 else (13, 52, 1023)
    for side, bound in (("<", -_LARGEST_EXPONENT), (">", _LARGEST_EXPONENT)):
        rest = builder.select(builder.fcmp_ordered(side, rest, pack.constant(bound)), pack.constant(bound), rest)
    power = pack.call(builder, "rint", builder.fmul(rest, pack.constant(1 / math.log(2))))
    # The first part of ln 2 is short, so that its product with n is exact.
    for part in (0.693359375, -2.1219444005469058e-4):
        rest = pack.call(builder, "fmuladd", power, pack.constant(-part), rest)
    series = _polynomial(pack, builder, rest, [1 / math.factorial(order) for order in range(degree + 1)])
    # Adding 2^mantissa leaves n + bias in the lowest bits, from where it is shifted into the exponent.
    biased = builder.bitcast(builder.fadd(power, pack.constant(2.0**mantissa + bias)), pack.integers)
    shifted = builder.shl(biased, pack.integers([mantissa] * pack.count))
    return builder.fmul(series, builder.bitcast(shifted, pack.llvm))


def _log1p_of_pack(pack: PackType, builder: Any, value: Any) -> Any:
    """The series of 2 artanh(x / (2 + x)), whose terms fall ninefold at least."""
    terms = 8 if pack.dtype.bitwidth == 32 else 17
    ratio = builder.fdiv(value, builder.fadd(value, pack.constant(2.0)))
    series = _polynomial(pack, builder, builder.fmul(ratio, ratio), [2 / (2 * term + 1) for term in range(terms)])
    return builder.fmul(ratio, series)


def _polynomial(pack: PackType, builder: Any, value: Any, coefficients: list[float]) -> Any:
    """Estrin's scheme, whose products do not wait for each other. Horner's adds the two largest terms, for accuracy."""
    terms = [pack.constant(coefficient) for coefficient in coefficients[2:]]
    power = value
    while len(terms) > 1:
        unpaired = terms[-1:] if len(terms) % 2 else []
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [pack.call(builder, "fmuladd", odd, power, even) for even, odd in pairs] + unpaired
        power = builder.fmul(power, power)
    (total,) = terms
    for coefficient in reversed(coefficients[:2]):
        total = pack.call(builder, "fmuladd", total, value, pack.constant(coefficient))
    return total
