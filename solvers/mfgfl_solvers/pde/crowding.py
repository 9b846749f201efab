"""Costs that depend on the clients' mixed density, tabulated on a lattice.

The running cost is taken at a few times, the knots, and is cubic in time between them. That keeps the fixed point
over it small.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.runtime.arrays import Floats, Integers

DensityCost = Callable[[Floats, Floats, Floats], Floats]
"""From times, points (point, weight) and the densities (time, point) there, to costs (time, point)."""

# Both errors fall as the cube of the spacing, so that an estimate from several grids sees them.
_KNOTS_A_CELL, _KNOT_POWER = 0.8, 0.75
_FLOOR_POWER, _LEAST_FLOOR = -3.0, 1e-12
# Knots are closer at first, where a narrow start opens.
_GRADING = 1.5


class DensityCosts(NamedTuple):
    running: DensityCost | None
    terminal: DensityCost | None
    duration: float


@dataclass(frozen=True, eq=False)
class Crowding:
    """What the clients' density costs at each node."""

    lattice: Lattice
    times: Floats
    """The knots, as shares of the horizon. There are none without a running cost."""
    table: Floats
    """(knot + 1, node). The last row is the terminal cost."""

    def running_at(self, times: Floats) -> Floats:
        """(time, node)"""
        if not self.times.size:
            return np.zeros((times.size, self.lattice.size))
        return _cubic_matrix(self.times, times) @ self.table[:-1]

    def moved_to(self, lattice: Lattice, times: Floats) -> "Crowding":
        table = np.vstack([self.running_at(times), self.table[-1]]).reshape(-1, *self.lattice.shape)
        for old, new in zip(self.lattice.axes, lattice.axes, strict=True):
            table = np.tensordot(table, _cubic_matrix(old, new), (1, 1))
        return Crowding(lattice, times, table.reshape(len(table), -1))


def knot_count(lattice: Lattice) -> int:
    return max(round(_KNOTS_A_CELL * max(lattice.shape) ** _KNOT_POWER), 4)


def knot_steps(lattice: Lattice, steps: int) -> Integers:
    """From 0 to `steps`."""
    shares = np.linspace(0, 1, knot_count(lattice)) ** _GRADING
    return np.unique(np.rint(shares * steps).astype(np.int64))


def crowding_of(costs: DensityCosts, lattice: Lattice, times: Floats, masses: Floats) -> Crowding:
    """From the mixed masses (knot + 1, node), whose last row is the final time's.

    The far tails are ripples and zeros, which have no logarithm. So the density has a smooth floor.
    """
    floor = max(max(lattice.shape) ** _FLOOR_POWER, _LEAST_FLOOR) / lattice.size
    densities = np.sqrt(masses * masses + floor**2) / lattice.spacing.prod()
    table, points = np.zeros_like(masses), lattice.positions.T
    if costs.running:
        table[:-1] = costs.running(costs.duration * times, points, densities[:-1])
    if costs.terminal:
        table[-1:] = costs.terminal(np.array([costs.duration]), points, densities[-1:])
    return Crowding(lattice, times, table)


def cubic_weights(knots: Floats, places: Floats) -> tuple[Integers, Floats]:
    """For each place, the first of the four nearest knots, and Lagrange's weights (place, 4). Outside, the end's."""
    count, places = min(4, knots.size), np.clip(places, knots[0], knots[-1])
    first = np.clip(np.searchsorted(knots, places) - 2, 0, knots.size - count)
    near, weights = knots[first + np.arange(count)[:, None]], np.ones((count, places.size))
    for own, other in np.argwhere(~np.eye(count, dtype=bool)):
        weights[own] *= (places - near[other]) / (near[own] - near[other])
    return first, weights.T.copy()


def _cubic_matrix(knots: Floats, places: Floats) -> Floats:
    (first, weights), matrix = cubic_weights(knots, places), np.zeros((places.size, knots.size))
    np.put_along_axis(matrix, first[:, None] + np.arange(weights.shape[1]), weights, axis=1)
    return matrix
