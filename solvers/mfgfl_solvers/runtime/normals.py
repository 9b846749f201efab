"""Normal random numbers by Box and Muller's transform, √(−2 ln u) (sin θ, cos θ), in arithmetic that vectorises.

Numba leaves `log`, `sin` and `cos` as scalar calls, so they are series here. They are in single precision, whose
error of 1e-7 no sample could show, and which doubles the lanes.
"""

import math
from typing import Any

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.loops import use_widest_registers
from mfgfl_solvers.runtime.streams import draw

_BITS_OF_ROOT_HALF = np.float32(math.sqrt(0.5)).view(np.int32)
_HALF, _ONE, _TWO = map(np.float32, (0.5, 1, 2))
_LN_2 = np.float32(math.log(2))
# Coefficients of the even powers, from the second on.
_ARTANH = tuple(np.float32(1 / order) for order in (3, 5, 7))
_SINE = tuple(np.float32(1 / math.factorial(order)) for order in (3, 5, 7, 9))
_COSINE = tuple(np.float32(1 / math.factorial(order)) for order in (2, 4, 6, 8))


@kernel(inline=True)
def _log(value: Any) -> Any:
    bits = np.float32(value).view(np.int32)
    exponent = np.int32(bits - _BITS_OF_ROOT_HALF) >> 23
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    ratio = (mantissa - _ONE) / (mantissa + _ONE)
    square = ratio * ratio
    series = _ONE + square * (_ARTANH[0] + square * (_ARTANH[1] + square * _ARTANH[2]))
    return _TWO * ratio * series + np.float32(np.int32(exponent)) * _LN_2


@kernel(inline=True)
def _alternating(terms: Any, square: Any) -> Any:
    return _ONE - square * (terms[0] - square * (terms[1] - square * (terms[2] - square * terms[3])))


@kernel()
def fill_normals(stream: int, normals: Floats) -> None:
    """An even number of them, determined by the stream alone."""
    use_widest_registers()
    pairs = normals.size // 2
    first, second = normals[:pairs], normals[pairs:]
    for i in range(pairs):
        bits = draw(stream, i)
        radius = np.sqrt(-_TWO * _log((np.float32(bits & (2**40 - 1)) + _HALF) * np.float32(2.0**-40)))
        # An angle within ±π/4, where the series are short.
        angle = (np.float32(np.int32((bits >> 40) & (2**23 - 1)) - 2**22) + _HALF) * np.float32(math.pi * 2.0**-24)
        sine = angle * _alternating(_SINE, angle * angle)
        cosine = _alternating(_COSINE, angle * angle)
        # Doubling the angle covers half the circle, and the sign bit picks which half.
        radius = -radius if bits < 0 else radius
        first[i] = radius * _TWO * sine * cosine
        second[i] = radius * (cosine * cosine - sine * sine)


@kernel()
def fill_mirrored_normals(stream: int, count: int, normals: Floats, spare: Floats) -> None:
    """Each odd entry is minus the one before. Both arrays need room for `count` rounded up to a multiple of 4.

    Such a sample has no error in its mean. That error would move the server, and every cloud with it.
    """
    use_widest_registers()
    pairs = (count + 1) // 2
    fill_normals(stream, spare[: pairs + pairs % 2])
    for i in range(pairs):
        normals[2 * i] = spare[i]
        normals[2 * i + 1] = -spare[i]
