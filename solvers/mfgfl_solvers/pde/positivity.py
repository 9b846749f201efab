"""Making signed masses a distribution."""

from itertools import combinations_with_replacement

import numpy as np

from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.runtime.arrays import Floats

_NEGLIGIBLE_MASS = 1e-13
_TILTS = 2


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
