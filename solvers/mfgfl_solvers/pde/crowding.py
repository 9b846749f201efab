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

DensityCost = Callable[[Floats, Lattice, Floats], Floats]
"""From times, a lattice and the densities (time, node) on it, to costs (time, node)."""


class DensityCosts(NamedTuple):
    running: DensityCost | None
    terminal: DensityCost | None
    duration: float
    floor: float
    """The mass that is spread over the box to give the far tails a density."""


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
        return cubic_matrix(self.times, times) @ self.table[:-1]

    def moved_to(self, lattice: Lattice, times: Floats) -> "Crowding":
        table = np.vstack([self.running_at(times), self.table[-1]]).reshape(-1, *self.lattice.shape)
        for old, new in zip(self.lattice.axes, lattice.axes, strict=True):
            table = _resampled(np.moveaxis(table, 1, -1), old, new)
        return Crowding(lattice, times, table.reshape(len(table), -1))


class Crowd(NamedTuple):
    """What a policy's own density makes of the costs."""

    crowding: Crowding
    densities: Floats
    """(knot + 1, node): all types' mixed, as the costs received them."""
    paid: Floats
    """By type, if the pass was tallied."""


def _resampled(costs: Floats, old: Floats, new: Floats) -> Floats:
    """Along the last axis. Beyond a wall a cost goes on at the gentlest of its last slopes, which a floor makes 0."""
    resampled = costs @ cubic_matrix(old, new).T
    slopes = np.diff(costs) / np.diff(old)
    for last, beyond in (
        (slopes[..., :4], np.minimum(new - old[0], 0)),
        (slopes[..., -4:], np.maximum(new - old[-1], 0)),
    ):
        gentlest = np.clip(0.0, last.min(axis=-1), last.max(axis=-1))
        resampled += gentlest[..., None] * beyond
    return resampled


def usual_floor(lattice: Lattice) -> float:
    """About the size of the ripples on a lattice that resolves the density."""
    return max(max(lattice.shape) ** -3.0, 1e-12)


def floored_densities(masses: Floats, lattice: Lattice, floor: float) -> Floats:
    """From masses (time, node). The far tails are ripples and zeros, which have no logarithm.

    So a density is a smooth, rising function of its mass, which tends to the floor below and to the mass above.
    """
    least = floor / lattice.size
    positive = (masses + np.sqrt(masses**2 + least**2)) / 2
    floored = np.sqrt(positive**2 + least**2)
    return floored / (floored.sum(axis=-1, keepdims=True) * lattice.spacing.prod())


def crowding_of(costs: DensityCosts, lattice: Lattice, times: Floats, densities: Floats) -> Crowding:
    """From the mixed densities (knot + 1, node), whose last row is the final time's."""
    table = np.zeros_like(densities)
    if costs.running:
        table[:-1] = costs.running(costs.duration * times, lattice, densities[:-1])
    if costs.terminal:
        table[-1:] = costs.terminal(np.array([costs.duration]), lattice, densities[-1:])
    return Crowding(lattice, times, table)


def first_knots(count: int) -> Floats:
    """Closer at both ends, where a start opens and where clients stop caring about the future."""
    return np.sin(np.linspace(0, np.pi / 2, count)) ** 2


def fitted_knots(crowding: Crowding, densities: Floats, count: int) -> Floats:
    """Knots whose intervals would all have the same error, which goes as length⁵ × the cost's fourth derivative."""
    times = crowding.times
    if times.size < 5:
        return first_knots(count)
    derivative = crowding.table[:-1]
    for order in range(1, 5):
        derivative = np.diff(derivative, axis=0) / (times[order:] - times[:-order])[:, None]
    felt = np.vecdot(np.abs(derivative), densities[2:-3])
    # An interval takes the worst of the derivatives that span it.
    by_interval = np.lib.stride_tricks.sliding_window_view(np.pad(felt, 3, "edge"), 4).max(axis=1)
    shares = by_interval**0.2 * np.diff(times)
    # A quarter stay where they are, which also serves a cost that is constant in time.
    shares = 3 * shares / (shares.sum() or 1.0) + 1 / shares.size
    return np.interp(np.linspace(0, shares.sum(), count), np.append(0, np.cumsum(shares)), times)


def cubic_weights(knots: Floats, places: Floats) -> tuple[Integers, Floats]:
    """For each place, the first of the four nearest knots, and Lagrange's weights (place, 4). Outside, the end's."""
    count = min(4, knots.size)
    places = np.clip(places, knots[0], knots[-1])
    first = np.clip(np.searchsorted(knots, places) - 2, 0, knots.size - count)
    near = knots[first + np.arange(count)[:, None]]
    weights = np.ones((count, places.size))
    for own, other in np.argwhere(~np.eye(count, dtype=bool)):
        weights[own] *= (places - near[other]) / (near[own] - near[other])
    return first, weights.T.copy()


def cubic_matrix(knots: Floats, places: Floats) -> Floats:
    first, weights = cubic_weights(knots, places)
    matrix = np.zeros((places.size, knots.size))
    np.put_along_axis(matrix, first[:, None] + np.arange(weights.shape[1]), weights, axis=1)
    return matrix
