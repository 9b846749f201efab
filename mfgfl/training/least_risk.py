"""The least risk, above which excess risk is measured, and how near to it noise lets a run come."""

import numpy as np

from mfgfl.problem.client_losses import ClientLosses
from mfgfl.training.trainer import Trainer
from mfgfl.warnings import Code
from mfgfl_solvers.models.model import exact_batch
from mfgfl_solvers.models.optimum import Optimum, find_optimum, hessian_at
from mfgfl_solvers.runtime.arrays import Floats

_MOST_WEIGHTS = 700
_QUICK_SECONDS = 0.1


def least_risk(trainer: Trainer, best_model: Floats) -> tuple[Optimum, list[str]]:
    """Descends from the best model that any run reached. Warns unless that finds the global minimum."""
    is_double = trainer.game.training.precision == "float64"
    losses = trainer.losses if is_double else ClientLosses(trainer.game, trainer.population)
    optimum = find_optimum(losses.risk, best_model)
    doubt = Code.UNCERTAIN_OPTIMUM(
        "Excess risk is measured from the least risk that was found, which may not be the global minimum."
    )
    return optimum, [] if _is_convex(trainer) and optimum.is_reached else [doubt]


def known_least_risk(trainer: Trainer, near: Floats) -> float | None:
    """The least risk, sought from the weights `near`. None unless it is certain, and quick to find."""
    is_quick = near.size * trainer.scorer.seconds_per_model() < _QUICK_SECONDS
    if not (is_quick and _is_convex(trainer) and np.isfinite(near).all()):
        return None
    optimum, doubts = least_risk(trainer, near)
    return None if doubts else optimum.risk


def estimation_error(trainer: Trainer, optimum: Floats) -> float | None:
    """tr(H⁻¹Σ) / 2: an efficient estimator's excess risk, times the number of rows that it has drawn.

    H is the risk's Hessian at the optimum, and Σ the covariance of one row's gradient. The answer is None unless the
    risk is that of the training rows, is convex, and has few enough weights.
    """
    rows = trainer.losses.clean_rows
    shares = trainer.population.shares
    is_training_risk = trainer.losses.risk is trainer.losses.clients_risk
    if not (rows and is_training_risk and _is_convex(trainer) and optimum.size <= _MOST_WEIGHTS):
        return None
    covariance = np.zeros((optimum.size,) * 2)
    mean = trainer.losses.risk.gradients(optimum[None])[0]
    for client in np.flatnonzero(shares):
        batch = exact_batch(np.array([client]))
        away = rows.gradients(optimum[None], batch)[0] - mean
        covariance += shares[client] * (rows.row_covariances(optimum[None], batch)[0] + np.outer(away, away))
    hessian = hessian_at(trainer.losses.risk, optimum)
    # The features' units must not decide which directions count as flat, as softmax has some.
    scales = np.sqrt(np.where(np.diag(hessian) > 0, np.diag(hessian), 1.0))
    units = np.outer(scales, scales)
    return float(np.sum(np.linalg.pinv(hessian / units, 1e-10, hermitian=True) * covariance / units) / 2)


def _is_convex(trainer: Trainer) -> bool:
    game = trainer.game
    if game.data and not game.cost.target:
        return game.data.model in ("linear", "logistic", "softmax")
    formulas = [game.cost.target] if game.cost.target else trainer.losses.formulas
    curvatures = [formula.curvature_by_weight() for formula in formulas]
    return all(own is not None and np.min(own) >= 0 for own in curvatures)
