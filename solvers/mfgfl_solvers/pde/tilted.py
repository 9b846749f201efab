"""Masses on a lattice whose axes need not be the weights', and their marginals."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.pde.cloud import entry_count
from mfgfl_solvers.pde.deposit import deposit, new_stencils
from mfgfl_solvers.pde.mending import mend
from mfgfl_solvers.runtime.arrays import Floats

_IGNORED_MASS, _HELD_MASS = 1e-14, 1e-8
# That of a mass spread over one cell.
_LEAST_VARIANCE = 1 / 12


class UprightMasses(NamedTuple):
    """Node i is at origin + i · spacing along each axis. No mass is negative."""

    origin: Floats
    spacing: Floats
    masses: Floats
    mended: float
    """How much negative mass was filled in: a sign of detail that is finer than a cell."""


@cache
def node_offsets(shape: tuple[int, ...]) -> Floats:
    """(axis, node): each node's place, counted from the lattice's middle."""
    return np.indices(shape).reshape(len(shape), -1) - (np.array(shape)[:, None] - 1) / 2


@dataclass(frozen=True)
class TiltedMasses:
    """The node with the offsets j from the middle is at centre + axes @ j."""

    centre: Floats
    axes: Floats
    masses: Floats

    def mended(self) -> "TiltedMasses":
        """With no negative mass. Filling those in widens a cloud, so the axes shrink to keep its two moments."""
        if self.masses.min() >= 0:
            return self
        masses, offsets = self.masses.copy(), node_offsets(self.masses.shape)
        mend(masses.reshape(-1), len(masses))

        def mean_and_root(own: Floats) -> tuple[Floats, Floats]:
            mean = offsets @ own.ravel()
            variances, turn = np.linalg.eigh((offsets * own.ravel()) @ offsets.T - np.outer(mean, mean))
            return mean, (turn * np.sqrt(np.maximum(variances, _LEAST_VARIANCE))) @ turn.T

        (mean, root), (new_mean, new_root) = mean_and_root(self.masses), mean_and_root(masses)
        axes = self.axes @ root @ np.linalg.inv(new_root)
        return TiltedMasses(self.centre + self.axes @ mean - axes @ new_mean, axes, masses)

    def along(self, directions: Floats) -> UprightMasses:
        """The joint law of `directions @ w`, on about as fine a lattice."""
        points, count, masses = max(self.masses.shape), len(directions), self.masses.ravel()
        middle, strides, occupied = (points - 1) / 2, directions @ self.axes, np.abs(masses) > _IGNORED_MASS
        masses, offsets = masses[occupied], (strides @ node_offsets(self.masses.shape)).compress(occupied, axis=1)
        extent = np.abs(offsets * (np.abs(masses) > _HELD_MASS)).max(axis=1, initial=0.0)
        spacing = np.maximum(np.linalg.norm(strides, axis=1), extent / (middle - 1))
        result, no_noise = np.empty(points**count), np.zeros((entry_count(count), masses.size))
        deposit(masses, offsets / spacing[:, None] + middle, no_noise, points, new_stencils(points, count), result)
        mended = mend(result, points)
        return UprightMasses(
            directions @ self.centre - middle * spacing, spacing, result.reshape((points,) * count), mended
        )
