"""Masses on a lattice whose axes need not be the weights', and their marginals."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.pde.cloud import entry_count
from mfgfl_solvers.pde.deposit import deposit, new_stencils
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.positivity import mend
from mfgfl_solvers.runtime.arrays import Floats

_IGNORED_MASS = 1e-14
# A marginal's lattice reaches every node that is heavier.
_HELD_MASS = 1e-8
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
        offsets = node_offsets(self.masses.shape)
        masses = self.masses.copy()
        mend(masses.reshape(-1), len(masses))

        def mean_and_root(own: Floats) -> tuple[Floats, Floats]:
            mean = offsets @ own.ravel()
            variances, turn = np.linalg.eigh((offsets * own.ravel()) @ offsets.T - np.outer(mean, mean))
            return mean, (turn * np.sqrt(np.maximum(variances, _LEAST_VARIANCE))) @ turn.T

        mean, root = mean_and_root(self.masses)
        new_mean, new_root = mean_and_root(masses)
        axes = self.axes @ root @ np.linalg.inv(new_root)
        return TiltedMasses(self.centre + self.axes @ mean - axes @ new_mean, axes, masses)

    def along(self, directions: Floats) -> UprightMasses:
        """The joint law of `directions @ w`, on about as fine a lattice."""
        points = max(self.masses.shape)
        middle = (points - 1) / 2
        strides = directions @ self.axes
        is_occupied = np.abs(self.masses.ravel()) > _IGNORED_MASS
        masses = self.masses.ravel()[is_occupied]
        offsets = strides @ node_offsets(self.masses.shape).compress(is_occupied, axis=1)
        extent = np.abs(offsets * (np.abs(masses) > _HELD_MASS)).max(axis=1, initial=0.0)
        spacing = np.maximum(np.linalg.norm(strides, axis=1), extent / (middle - 1))
        no_noise = np.zeros((entry_count(len(directions)), masses.size))
        result = np.empty((points,) * len(directions))
        deposit(masses, offsets / spacing[:, None] + middle, no_noise, points, new_stencils(points), result.reshape(-1))
        mended = mend(result.reshape(-1), points)
        return UprightMasses(directions @ self.centre - middle * spacing, spacing, result, mended)


def density_on_lattice(masses: Floats, origin: Floats, spacing: Floats, lattice: Lattice) -> Floats:
    """From upright masses by time and type. Each of their cells is shared among the lattice's that it overlaps."""
    density = np.empty((*masses.shape[:2], *lattice.shape))
    for index in np.ndindex(masses.shape[:2]):
        mass = masses[index]
        for axis, nodes in enumerate(lattice.axes):
            edges = np.concatenate([[-np.inf], (nodes[1:] + nodes[:-1]) / 2, [np.inf]])
            places = np.clip((edges - origin[index][axis]) / spacing[index][axis] + 0.5, 0, len(mass))
            cells = np.fmin(places, len(mass) - 1).astype(int)
            along = np.moveaxis(mass, 0, -1)
            below = np.cumsum(along, axis=-1)[..., cells] - (cells + 1 - places) * along[..., cells]
            mass = np.maximum(np.diff(below), 0)
        density[index] = mass / lattice.spacing.prod()
    return density
