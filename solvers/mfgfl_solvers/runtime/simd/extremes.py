"""Comparisons of one instruction each, for numbers and for lanes alike. A comparison with NaN is false."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.lanes import Lanes, as_lanes


@intrinsic
def if_greater(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    given = (left, right, then, otherwise)
    result = next((kind for kind in given if isinstance(kind, Lanes)), types.float64)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convert = as_lanes if isinstance(result, Lanes) else lambda _, *rest: context.cast(*rest)
        cast = [convert(context, builder, value, kind, result) for value, kind in zip(values, given, strict=True)]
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
