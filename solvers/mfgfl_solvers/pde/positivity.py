"""Making signed masses a distribution.

`make_positive` is for the fixed grid's ripples, which are small and everywhere. `mend` is for a window's negative
masses, which lie beside a peak that is narrower than a cell.
"""

from itertools import combinations_with_replacement

import numpy as np

from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.elementary import larger, smaller

_NEGLIGIBLE_MASS = 1e-13
_TILTS = 2
_MENDING_SWEEPS = 3


def make_positive(masses: Floats, lattice: Lattice) -> None:
    """In place, on rows (cloud, node). Each keeps its mass and, if the lattice can hold them, its mean and covariance.

    Cutting the negative ripples off would widen a cloud. So what is left is multiplied by the quadratic that brings
    those moments back.
    """
    rippled = np.flatnonzero(masses.min(axis=1) < -_NEGLIGIBLE_MASS)
    rows = masses[rippled]
    np.maximum(masses, 0.0, out=masses)
    if rippled.size:
        places = (lattice.positions - (lattice.low + lattice.high)[:, None] / 2) / (lattice.high - lattice.low)[:, None]
        terms = np.array([one * other for one, other in combinations_with_replacement([places[0] ** 0, *places], 2)])
        wanted = rows @ terms.T
        for _ in range(_TILTS):
            np.maximum(rows, 0.0, out=rows)
            gram = np.stack([rows @ (term * terms).T for term in terms], axis=1)
            tilt = np.linalg.solve(gram + 1e-13 * np.eye(len(terms)), (wanted - gram[:, 0])[..., None])[..., 0]
            tilt[:, 0] += 1
            rows *= tilt @ terms
        masses[rippled] = np.maximum(rows, 0.0, out=rows)
    masses /= masses.sum(axis=1, keepdims=True)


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
