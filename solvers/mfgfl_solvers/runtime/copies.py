"""Random numbers for many copies of one client, whose mean has almost no sampling error.

Each copy alone draws what a real client would. Together they use every row equally often, and their noise comes in
mirrored pairs. Copies of one client share a stream.
"""

from typing import NamedTuple

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.streams import add_noise, draw

_STRIDE_BITS = 11
_NO_COPIES = np.empty(0, np.int64)


class Copies(NamedTuple):
    index: Integers  # type: ignore[assignment]
    """(point,): which copy each point is."""
    strides: Floats
    """Fractions j / count in lowest terms. The multiples of each visit every 1 / count of the unit interval once."""


def copies_of(index: Integers, count: int) -> Copies:
    coprime = np.flatnonzero(np.gcd(np.arange(count), count) == 1)
    return Copies(index, np.resize(np.random.default_rng(0).permutation(coprime), 2**_STRIDE_BITS) / count)


@kernel(inline=True)
def shared_uniform(stream: int, position: int, copy: int, strides: Floats) -> float:
    """In [0, 1). The copies' values are evenly spaced, in a random order."""
    bits = draw(stream, position)
    value = (bits & (2**53 - 1)) * 2.0**-53 + copy * strides[(bits >> 53) & (2**_STRIDE_BITS - 1)]
    return value - np.floor(value)


def add_normals(streams: Integers, copies: Copies | None, step: int, deviations: Floats, out: Floats) -> None:
    """`deviations` and `out` are (point, weight)."""
    _add_normals(streams, _NO_COPIES if copies is None else copies.index, step, deviations, out)


@kernel()
def _add_normals(streams: Integers, copy_index: Integers, step: int, deviations: Floats, out: Floats) -> None:
    for point in range(streams.size):
        stream = streams[point]
        sign = 1.0
        if copy_index.size:
            pair, is_mirror = divmod(copy_index[point], 2)
            stream = draw(stream, -1 - pair)
            sign = -1.0 if is_mirror else 1.0
        add_noise(stream, step, sign, deviations[point], out[point])
