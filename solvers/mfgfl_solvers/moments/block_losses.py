"""Some clients' losses in the form that the moments' steps take: the fit A z to ∇L, and the noise's covariance Q.

For quadratic losses both are tables. For other regressions they are summed over the rows in each step (`row_fits.py`),
and for other formulas they are found by cubature. A quadratic loss's `form` is its matrix in z = (w − origin, 1):
L = ½ zᵀ form z.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from mfgfl_solvers.models.formula_model import FormulaModel, LossChange, LossFunction, table_part
from mfgfl_solvers.models.model import Model, exact_batch
from mfgfl_solvers.moments.cubature import fit_gradient
from mfgfl_solvers.moments.row_fits import NO_ROWS, ClientRows, client_rows
from mfgfl_solvers.moments.scope import is_tabulated, link_of, needs_cubature
from mfgfl_solvers.runtime.arrays import Floats, Integers


class BlockLosses:
    """A phase lasts from one of the clients' faults to the next. Tables are (phase, …, client)."""

    def __init__(self, model: Model, clients: Integers, origin: Floats, dt: float) -> None:
        self._model = model
        self._clients = clients
        self._origin = origin
        self._dt = dt
        self._table = table_part(model)
        size = origin.size
        changes = model.changes if isinstance(model, FormulaModel) else []
        flips_at = self._table.table.flips_at[clients] if self._table else np.full(clients.size, np.inf)
        steps = [0, *flips_at, *(change.step for change in changes if change.client in clients)]
        self.phase_starts = np.unique([step for step in steps if 0 <= step < math.inf]).astype(np.int64)
        formulas = [self._formulas_at(step) for step in self.phase_starts]
        trains_on_rows = [[own is None for own in row] for row in formulas]
        version = np.where(trains_on_rows, flips_at <= self.phase_starts[:, None], NO_ROWS)
        self._by_cubature = np.array([[own is not None and needs_cubature(own) for own in row] for row in formulas])
        self._is_tabulated = bool(self._table and is_tabulated(self._table, size))
        batch = self._table.batching.size if self._table else 0
        self._noise_scale = dt * self._table.noise_scale**2 / batch if self._table and batch else 0.0
        # The last term is the constant one.
        self.noise_terms = np.column_stack(np.tril_indices(size + 1))
        if not (self._is_tabulated and batch):
            self.noise_terms = self.noise_terms[len(self.noise_terms) - bool(changes) :].copy()
        of_rows: Callable[[int, int], tuple[Floats, Floats]] = functools.cache(self._of_rows)
        tables = [
            [of_rows(k, version[phase, k]) if own is None else self._of_formula(own) for k, own in enumerate(row)]
            for phase, row in enumerate(formulas)
        ]
        self.forms, self.noise = (
            np.moveaxis(np.array([[pair[part] for pair in row] for row in tables]), 1, -1).copy() for part in (0, 1)
        )
        self.gradient = self.forms * (np.arange(size + 1) < size)[:, None, None]
        self.rows = None if self._is_tabulated else self._client_rows(version)
        self.uses_cubature = bool(self._by_cubature.any())
        self.worst_miss = np.zeros(clients.size)
        """Under cubature: how far the gradient has been from its linear fit, as a share of that fit's change."""

    def refit(self, step: int, moments: Floats, least_curvature: float) -> None:
        """Put the fits at S (row, column, client) in the tables, for the clients whose formulas need cubature."""
        phase = np.searchsorted(self.phase_starts, step, side="right") - 1
        size = self._origin.size
        if not (own := np.flatnonzero(self._by_cubature[phase])).size:
            return
        moments = np.moveaxis(moments[..., own], -1, 0)
        offsets = moments[:, :size, size]

        def at(function: Callable[..., Floats], points: Floats) -> Floats:
            batch = exact_batch(np.repeat(self._clients[own], points.shape[1]), step)
            values = function(points.reshape(-1, size), batch)
            return values.reshape(*points.shape[:2], *values.shape[1:])

        covariances = moments[:, :size, :size] - offsets[:, :, None] * offsets[:, None]
        fit = fit_gradient(functools.partial(at, self._model.gradients), self._origin + offsets, covariances)
        constant = fit.gradient[..., None] - fit.hessian @ offsets[..., None]
        self.gradient[phase][:size, :, own] = np.moveaxis(np.concatenate([fit.hessian, constant], axis=2), 0, -1)
        noise = self._dt * np.einsum("p,kpij->ijk", fit.weights, at(self._model.gradient_covariances, fit.points))
        self.noise[phase][:, -1, own] = noise[np.tril_indices(size)]
        change = np.linalg.norm(fit.probes @ fit.hessian, axis=2) + least_curvature * np.linalg.norm(fit.probes, axis=2)
        misses = np.linalg.norm(fit.misses, axis=2) / change
        self.worst_miss[own] = np.maximum(self.worst_miss[own], misses.max(axis=1))

    def _formulas_at(self, step: int) -> list[LossChange | None]:
        """Each client's formula at this step, or None where it trains on its rows."""
        if not isinstance(self._model, FormulaModel):
            return [None] * self._clients.size
        in_force = self._model.change_in_force(exact_batch(self._clients, step))
        changes = [self._model.changes[index] if index >= 0 else None for index in in_force]
        return [change if change and change.formula else None for change in changes]

    def _no_noise(self) -> Floats:
        return np.zeros((self._origin.size * (self._origin.size + 1) // 2, len(self.noise_terms)))

    def _of_formula(self, change: LossChange) -> tuple[Floats, Floats]:
        """One client's entries of `forms` and `noise`. They are zeros where `refit` supplies the fit."""
        noise = self._no_noise()
        size = self._origin.size
        if needs_cubature(change) or change.formula is None:
            return np.zeros((size + 1, size + 1)), noise
        noise[:, -1] = np.diag(change.gradient_noise**2)[np.tril_indices(size)]
        return formula_form(change.formula, self._origin), noise

    def _of_rows(self, place: int, version: int) -> tuple[Floats, Floats]:
        """Likewise. Where the rows are summed in each step, the form is the penalty's alone."""
        assert self._table
        table = self._table.table
        client = self._clients[place]
        noise = self._no_noise()
        form = penalty_form(self._table.predictor.penalty, self._origin)
        if not self._is_tabulated:
            return form, noise
        rows = slice(*table.starts[client : client + 2])
        features = table.features[rows].astype(float)
        targets = table.targets[version, rows].astype(float)
        if self._noise_scale:
            a, b = self.noise_terms.T
            by_pair = _rows_noise(features, targets, self._origin)[np.tril_indices(self._origin.size)]
            noise = self._noise_scale * (by_pair[:, a, b] + by_pair[:, b, a]) * np.where(a == b, 0.5, 1.0)
        return form + rows_form(features, targets, np.full(len(targets), 1 / len(targets)), self._origin), noise

    def _client_rows(self, version: Integers) -> ClientRows | None:
        if self._table is None or (link := link_of(self._table)) is None:
            return None
        table = self._table.table
        rows = [table.every_row[table.starts[client] : table.starts[client + 1]] for client in self._clients]
        shares = np.concatenate([np.full(own.size, 1 / own.size) for own in rows])
        return client_rows(link, table, rows, shares, version.astype(np.int64), self._origin, self._noise_scale)


def formula_form(formula: LossFunction, origin: Floats) -> Floats:
    form = np.diag(np.append(np.full(origin.size, formula.curvature_by_weight()), 2 * formula.value_at(origin[None])))
    form[-1, :-1] = form[:-1, -1] = formula.gradient_at(origin[None])[0]
    return form


def penalty_form(penalty: Floats, origin: Floats) -> Floats:
    shifted = np.column_stack([np.eye(origin.size), origin])
    return shifted.T @ ((penalty[:, None] if penalty.size else 0.0) * shifted)


def rows_form(features: Floats, targets: Floats, shares: Floats, origin: Floats) -> Floats:
    errors = _error_maps(features, targets, origin)
    return errors.T @ (shares[:, None] * errors)


def _rows_noise(features: Floats, targets: Floats, origin: Floats) -> Floats:
    """(i, j, a, b): one row's gradient has the covariance Σ noise[i, j, a, b] z_a z_b."""
    errors = _error_maps(features, targets, origin)
    size = origin.size
    mean = (features.T @ errors).reshape(-1) / len(errors)
    covariance = np.zeros((size * (size + 1),) * 2)
    for first in range(0, len(errors), 4096):
        part = slice(first, first + 4096)
        deviations = (features[part, :, None] * errors[part, None]).reshape(-1, mean.size) - mean
        covariance += deviations.T @ deviations / len(errors)
    return covariance.reshape(size, size + 1, size, size + 1).swapaxes(1, 2)


def _error_maps(features: Floats, targets: Floats, origin: Floats) -> Floats:
    """A row's error is this times z, and its gradient is its features times the error."""
    return np.column_stack([features, features @ origin - targets])
