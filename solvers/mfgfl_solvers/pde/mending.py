"""Turning a window's signed masses into a density."""

from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.elementary import larger, smaller

_MENDING_SWEEPS = 3


@kernel()
def mend(masses: Floats, points: int) -> float:
    """Fill each negative mass from its neighbours, so that a peak keeps its own, and return how much there was."""
    negative = 0.0
    for i in range(masses.size):
        negative -= smaller(masses[i], 0.0)
    for _ in range(_MENDING_SWEEPS):
        for i in range(masses.size):
            if masses[i] < 0:
                offered = _take_from_neighbours(masses, i, points, 0.0)
                if offered > 0:
                    part = smaller(-masses[i] / offered, 1.0)
                    masses[i] += part * _take_from_neighbours(masses, i, points, part)
    total = 0.0
    for i in range(masses.size):
        masses[i] = larger(masses[i], 0.0)
        total += masses[i]
    for i in range(masses.size):
        masses[i] /= total
    return negative


@kernel()
def _take_from_neighbours(masses: Floats, node: int, points: int, part: float) -> float:
    """Returns the positive mass that they had."""
    total = 0.0
    stride = 1
    while stride < masses.size:
        place = node // stride % points
        for side in (-1, 1):
            if 0 <= place + side < points and masses[node + side * stride] > 0:
                total += masses[node + side * stride]
                masses[node + side * stride] *= 1 - part
        stride *= points
    return total
