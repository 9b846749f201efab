"""Quadratic losses as matrices in z = (w − origin, 1): L = ½ zᵀ form z."""

import numpy as np

from mfgfl_solvers.models.formula_model import LossFunction
from mfgfl_solvers.runtime.arrays import Floats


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


def rows_noise(features: Floats, targets: Floats, origin: Floats) -> Floats:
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
