"""argmin L*(w), by Newton's method or L-BFGS, whatever the units of the features and the targets."""

from typing import NamedTuple

import numpy as np

from mfgfl_solvers.models.risk import Risk
from mfgfl_solvers.runtime.arrays import Floats

# Separable classes have no optimum, so the searches must end somewhere.
_NEWTON_STEPS = 60
_QUASI_NEWTON_STEPS = 500
_MOST_NEWTON_WEIGHTS = 100
_TOLERANCE = 1e-9


class Optimum(NamedTuple):
    weights: Floats
    risk: float
    is_reached: bool
    """Whether the search ended at a stationary point. If not, the least risk may be well below `risk`."""


def hessian_at(risk: Risk, weights: Floats) -> Floats:
    hessian = risk.gradients(np.tile(weights, (weights.size, 1)), np.eye(weights.size))
    return (hessian + hessian.T) / 2


@np.errstate(all="ignore")
def find_optimum(risk: Risk, start: Floats) -> Optimum:
    """A local search from `start`."""
    # A perfect fit has a risk of mere rounding, against which no gain would count as small.
    rounding = 1e-15 * np.nan_to_num(abs(risk.values(np.zeros((1, start.size)))[0]), posinf=0.0)
    search = _newton if start.size <= _MOST_NEWTON_WEIGHTS else _quasi_newton
    return search(risk, np.array(start, float), rounding)


def _newton(risk: Risk, weights: Floats, rounding: float) -> Optimum:
    value = float(risk.values(weights[None])[0])
    gain = np.inf
    for _ in range(_NEWTON_STEPS):
        gradient = risk.gradients(weights[None])[0]
        hessian = hessian_at(risk, weights)
        if not (np.isfinite(hessian).all() and hessian.any()):
            return Optimum(weights, value, not gradient.any())
        scale = np.sqrt(np.where(np.diag(hessian) != 0, np.abs(np.diag(hessian)), 1.0))
        curvatures, axes = np.linalg.eigh(hessian / np.outer(scale, scale))
        step = -axes @ (gradient / scale @ axes / np.abs(curvatures).clip(1e-15 * curvatures.max())) / scale
        gain = -0.5 * gradient @ step
        for length in 0.5 ** np.arange(40 if gain > 1e-15 * abs(value) else 0):
            if (trial := float(risk.values((weights + length * step)[None])[0])) < value:
                weights = weights + length * step
                value = trial
                break
        else:
            break
    return Optimum(weights, value, bool(gain <= _TOLERANCE * abs(value) + rounding))


def _quasi_newton(risk: Risk, start: Floats, rounding: float) -> Optimum:
    from scipy.optimize import minimize

    # The Hessian's rows, seen through a few random signs, give each weight its unit.
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (8, start.size))
    sizes = np.sqrt(np.mean(risk.gradients(np.tile(start, (len(signs), 1)), signs) ** 2, axis=0))
    size = abs(float(risk.values(start[None])[0])) + rounding or 1.0
    scale = np.sqrt(size / np.maximum(sizes, np.median(sizes) or 1.0))

    def objective(offset: Floats) -> tuple[float, Floats]:
        point = (start + scale * offset)[None]
        return risk.values(point)[0] / size, risk.gradients(point)[0] * scale / size

    options = {"maxiter": _QUASI_NEWTON_STEPS, "ftol": 1e-15, "gtol": 1e-10}
    found = minimize(objective, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
    return Optimum(start + scale * found.x, found.fun * size, bool(found.jac @ found.jac < _TOLERANCE**1.5))
