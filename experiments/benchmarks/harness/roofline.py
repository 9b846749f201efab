"""The least time that a sweep's loops could take, from their operations and bytes and this core's peak rates."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numba
import numpy as np

from harness.timing import best_seconds
from mfgfl_solvers.runtime.arrays import Floats

# For one node and axis, counted in mfgfl_solvers.pde for a game with no κ, μ, ε or gradient noise.
# A fused multiply-add, a comparison or a minimum is one operation, and a mask is free.
_BACKWARD_OPERATIONS = {"differences": 4, "best rate": 10, "hamiltonian": 11, "sum": 2}
_FORWARD_OPERATIONS = {"outflows": 12, "settle": 4, "moments": 3}
_BACKWARD_DIVISIONS = 1
# The arrays that a step must stream: gradient and policy for each axis, and then the value in and out with the
# loss, or the mass in and out.
_ARRAYS_AN_AXIS, _BACKWARD_ARRAYS, _FORWARD_ARRAYS = 2, 3, 2

_CHAIN_LENGTH = 8
_CHAIN_OPERATIONS = 6 * _CHAIN_LENGTH + 7
_NUMBERS_IN_FIRST_CACHE = 1024
_NUMBERS_A_MEASUREMENT = 2 * 10**7

_compiled = numba.njit(fastmath={"contract"}, error_model="numpy", nogil=True)


class Limits(NamedTuple):
    """Seconds a node and step, were each the only limit."""

    arithmetic: float
    division: float
    traffic: float


def sweep_limits(weights: int, nodes: int, backward_passes: float) -> Limits:
    """`nodes` counts every type's. Bytes move as fast as in a plain loop over as much memory as one step uses."""
    operations = weights * (backward_passes * sum(_BACKWARD_OPERATIONS.values()) + sum(_FORWARD_OPERATIONS.values()))
    backward_arrays, forward_arrays = (weights * _ARRAYS_AN_AXIS + own for own in (_BACKWARD_ARRAYS, _FORWARD_ARRAYS))
    return Limits(
        operations * _seconds_a_number(_multiply_and_add, _NUMBERS_IN_FIRST_CACHE) / _CHAIN_OPERATIONS,
        weights * backward_passes * _BACKWARD_DIVISIONS * _seconds_a_number(_divide, _NUMBERS_IN_FIRST_CACHE),
        (backward_passes * backward_arrays + forward_arrays) * _seconds_a_number(_stream, nodes * forward_arrays),
    )


def arithmetic_in_threads(threads: int) -> None:
    """A fixed amount of arithmetic that needs no memory and no meeting, shared out. Nothing scales better."""
    passes = 10 * _NUMBERS_A_MEASUREMENT // _NUMBERS_IN_FIRST_CACHE // threads
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(threads):
            pool.submit(_multiply_and_add, np.ones(_NUMBERS_IN_FIRST_CACHE), 1e-9, passes)


def _seconds_a_number(loop: Callable[[Floats, float, int], None], size: int) -> float:
    # Whole vectors on a cache line's boundary, as the best case has them.
    size, spare = size - size % 256, np.ones(size + 8)
    numbers, passes = spare[-spare.ctypes.data % 64 // 8 :][:size], max(_NUMBERS_A_MEASUREMENT // size, 1)
    return best_seconds([lambda: loop(numbers, 1e-9, passes)], 5)[0] / (size * passes)


@_compiled
def _multiply_and_add(numbers: Floats, small: float, passes: int) -> None:
    """Independent chains, half of them plain additions, which some processors run beside the multiplications."""
    for _ in range(passes):
        for i in range(numbers.size):
            a = d = numbers[i]
            b, c, e, f = a + small, a - small, a + 1.0, a - 1.0
            for _ in range(_CHAIN_LENGTH):
                a, b, c = a * small + 1.0, b * small + 1.0, c * small + 1.0
                d, e, f = d + small, e + small, f + small
            numbers[i] = (a * b + c) + (d * e + f) * small


@_compiled
def _divide(numbers: Floats, small: float, passes: int) -> None:
    for _ in range(passes):
        for i in range(numbers.size):
            numbers[i] = small / numbers[i]


@_compiled
def _stream(numbers: Floats, small: float, passes: int) -> None:
    """Three arrays are read for each that is written, as in the sweep."""
    size = numbers.size // 4
    a, b, c, out = numbers[:size], numbers[size : 2 * size], numbers[2 * size : 3 * size], numbers[3 * size :]
    for _ in range(passes):
        for i in range(size):
            out[i] = a[i] * b[i] + (c[i] + small)
