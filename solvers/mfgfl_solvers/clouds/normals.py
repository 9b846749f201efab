"""Normal random numbers by Box and Muller's transform, in arithmetic that vectorises.

Numba leaves `log`, `sin` and `cos` as scalar calls, so they are series here, good to 1e-9.
"""

import math

import numpy as np

from mfgfl_solvers.arrays import Floats
from mfgfl_solvers.jit import kernel
from mfgfl_solvers.streams import draw

_BITS_OF_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))


@kernel(inline=True)
def _log(value: float) -> float:
    bits = np.float64(value).view(np.int64)
    exponent = (bits - _BITS_OF_ROOT_HALF) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    series = 1 + square * (1 / 3 + square * (1 / 5 + square * (1 / 7 + square * (1 / 9 + square * (1 / 11)))))
    return float(2 * ratio * series + exponent * math.log(2))


@kernel(inline=True)
def _sine_and_cosine(angle: float) -> tuple[float, float]:
    """For an angle within ±π/4."""
    square = angle * angle
    sine = 1 - square * (1 / 6 - square * (1 / 120 - square * (1 / 5040 - square * (1 / 362880))))
    cosine = 1 - square * (1 / 2 - square * (1 / 24 - square * (1 / 720 - square * (1 / 40320 - square / 3628800))))
    return angle * sine, cosine


@kernel()
def fill_normals(stream: int, normals: Floats) -> None:
    """An even number of them, determined by the stream alone."""
    pairs = normals.size // 2
    first, second = normals[:pairs], normals[pairs:]
    for i in range(pairs):
        bits = draw(stream, i)
        radius = math.sqrt(-2 * _log(((bits & (2**40 - 1)) + 0.5) * 2.0**-40))
        sine, cosine = _sine_and_cosine((((bits >> 40) & (2**23 - 1)) + 0.5) * (math.pi * 2.0**-24) - math.pi / 4)
        # Doubling the angle covers half the circle, and the sign bit picks which half.
        radius = -radius if bits < 0 else radius
        first[i], second[i] = radius * 2 * sine * cosine, radius * (cosine * cosine - sine * sine)


@kernel()
def fill_mirrored_normals(stream: int, count: int, normals: Floats, spare: Floats) -> None:
    """Each odd entry is minus the one before. Both arrays need room for `count` rounded up to a multiple of 4.

    Such a sample has no error in its mean. That error would move the server, and every cloud with it.
    """
    pairs = (count + 1) // 2
    fill_normals(stream, spare[: pairs + pairs % 2])
    for i in range(pairs):
        normals[2 * i], normals[2 * i + 1] = spare[i], -spare[i]
