"""The losses of clients who train on formulas, from the start or from a fault on.

A step's gradient is ∇L(w) + s(w) ξ / √dt, with a standard normal ξ for each weight.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from mfgfl_solvers.models.model import Batch, Model
from mfgfl_solvers.models.table_model import TableModel
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.copies import add_normals
from mfgfl_solvers.runtime.streams import draw_each

# The best for a central difference.
_DIFFERENCE_STEP = np.finfo(float).eps ** (1 / 3)


class LossFunction(Protocol):
    """Of points (n, weight)."""

    def value_at(self, points: Floats) -> Floats: ...

    def gradient_at(self, points: Floats) -> Floats: ...

    def noise_at(self, points: Floats) -> Floats | None:
        """The loss's own gradient noise s(w), if it has one."""

    def curvature_by_weight(self) -> Any:
        """The second derivatives, if they are constant, or None."""


def gradient_noise_at(formula: LossFunction | None, constant_noise: Floats | float, points: Floats) -> Floats:
    """s(w), from a client's `gradient_noise` and the formula's own, which are independent."""
    own = formula.noise_at(points) if formula else None
    return np.broadcast_to(constant_noise, points.shape) if own is None else np.hypot(constant_noise, own)


class LossChange(NamedTuple):
    """From a step of the game's clock on, a client trains on a formula, or with None on its rows."""

    client: int
    step: float
    formula: LossFunction | None
    gradient_noise: Floats

    def noise_at(self, points: Floats) -> Floats:
        return gradient_noise_at(self.formula, self.gradient_noise, points)


class FormulaModel:
    def __init__(
        self, changes: Sequence[LossChange], clients: int, rows: TableModel | None, step_length: float
    ) -> None:
        """`changes` are in order of time, and those at −∞ are the clients' own losses."""
        self.changes = changes
        self.rows = rows
        self._first = np.full(clients, -1)
        for index, change in enumerate(changes):
            if change.step == -math.inf:
                self._first[change.client] = index
        self._later = [(index, change) for index, change in enumerate(changes) if change.step > -math.inf]
        # A gradient's error of s / √dt gives a step of Λ dt the game's variance, Λ² s² dt.
        self._noise_scale = 1 / math.sqrt(step_length)

    def change_in_force(self, batch: Batch) -> Integers:
        """(point,): an index of `changes`, or −1 for a client's own rows."""
        found = self._first[batch.clients]
        for index, change in self._later:
            found[(batch.clients == change.client) & (batch.clock >= change.step)] = index
        return found

    def losses(self, weights: Floats, batch: Batch) -> Floats:
        rows = self._rows_for(batch)
        out = rows.losses(weights, batch) if rows else np.empty(len(weights))
        for _, formula, own in self._groups(batch):
            out[own] = formula.value_at(weights[own].astype(float))
        return out

    def gradients(self, weights: Floats, batch: Batch) -> Floats:
        rows = self._rows_for(batch)
        out = rows.gradients(weights, batch) if rows else np.empty_like(weights)
        deviations = np.zeros(weights.shape)
        for change, formula, own in self._groups(batch):
            points = weights[own].astype(float)
            out[own] = formula.gradient_at(points)
            if batch.streams is not None:
                deviations[own] = change.noise_at(points)
        self._add_errors(deviations, batch, out)
        return out

    def hessian_products(self, weights: Floats, directions: Floats, batch: Batch) -> Floats:
        rows = self._rows_for(batch)
        out = rows.hessian_products(weights, directions, batch) if rows else np.empty_like(weights)
        for change, formula, own in self._groups(batch):
            points = weights[own].astype(float)
            out[own] = central_difference(formula.gradient_at, points, directions[own])
            if batch.streams is not None and formula.noise_at(points[:1]) is not None:
                errors = np.zeros(points.shape)
                self._add_errors(np.array(directions[own], float), batch.part(own), errors)
                # One weight at a time, since the noise has no symmetric derivative to exploit.
                for weight, axis in enumerate(np.eye(points.shape[1])):
                    out[own, weight] += np.vecdot(central_difference(change.noise_at, points, axis[None]), errors)
        return out

    def gradient_covariances(self, weights: Floats, batch: Batch) -> Floats:
        size = weights.shape[1]
        rows = self._rows_for(batch)
        out = rows.gradient_covariances(weights, batch) if rows else np.empty((len(weights), size, size))
        for change, _, own in self._groups(batch):
            out[own] = (self._noise_scale * change.noise_at(weights[own]))[..., None] ** 2 * np.eye(size)
        return out

    def _rows_for(self, batch: Batch) -> TableModel | None:
        in_force = np.unique(self.change_in_force(batch)) if self.rows else ()
        return self.rows if any(index < 0 or not self.changes[index].formula for index in in_force) else None

    def _add_errors(self, deviations: Floats, batch: Batch, out: Floats) -> None:
        if batch.streams is not None and deviations.any():
            streams = draw_each(batch.streams, batch.purpose)
            add_normals(streams, batch.copies, batch.step, deviations * self._noise_scale, out)

    def _groups(self, batch: Batch) -> Iterator[tuple[LossChange, LossFunction, Any]]:
        """Each formula in force, with its points."""
        in_force = self.change_in_force(batch)
        order = np.argsort(in_force, kind="stable")
        edges = np.searchsorted(in_force[order], np.arange(len(self.changes) + 1)).tolist()
        for change, first, last in zip(self.changes, edges, edges[1:], strict=False):
            if change.formula and last > first:
                points = order[first:last]
                is_range = points[-1] - points[0] == points.size - 1
                yield change, change.formula, slice(points[0], points[-1] + 1) if is_range else points


def table_part(model: Model) -> TableModel | None:
    """The rows that the clients train on, where no formula takes their place."""
    if isinstance(model, FormulaModel):
        return model.rows
    return model if isinstance(model, TableModel) else None


def central_difference(function: Callable[[Floats], Floats], points: Floats, directions: Floats) -> Floats:
    """Along each direction, by central differences, since a user's loss comes with no second derivative."""
    lengths = np.abs(directions).max(axis=1, keepdims=True)
    sizes = np.abs(points).max(axis=1, keepdims=True)
    distance = _DIFFERENCE_STEP * np.where(sizes > 0, np.maximum(sizes, 1e-3), 1.0)
    reach = distance / np.where(lengths > 1e-250, lengths, 1.0)
    return (function(points + reach * directions) - function(points - reach * directions)) / (2 * reach)
