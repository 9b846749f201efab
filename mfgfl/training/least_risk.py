"""The least risk, above which excess risk is measured."""

import numpy as np

from mfgfl.problem.client_losses import ClientLosses
from mfgfl.training.trainer import Trainer
from mfgfl.warnings import Code
from mfgfl_solvers.models.optimum import find_optimum
from mfgfl_solvers.runtime.arrays import Floats


def least_risk(trainer: Trainer, best_model: Floats) -> tuple[float, list[str]]:
    """Descends from the best model that any run reached. Warns unless that finds the global minimum."""
    is_double = trainer.game.training.precision == "float64"
    optimum = find_optimum(
        (trainer.losses if is_double else ClientLosses(trainer.game, trainer.population)).risk, best_model
    )
    doubt = Code.UNCERTAIN_OPTIMUM(
        "Excess risk is measured from the least risk that was found, which may not be the global minimum."
    )
    return optimum.risk, [doubt] * (not (_is_convex(trainer) and optimum.is_reached))


def known_least_risk(trainer: Trainer, near: Floats) -> float | None:
    """None unless it is certain, and quick to find."""
    if not (_is_convex(trainer) and np.isfinite(near).all() and near.size * trainer.scorer.seconds_per_model() < 0.1):
        return None
    risk, doubts = least_risk(trainer, near)
    return None if doubts else risk


def _is_convex(trainer: Trainer) -> bool:
    game = trainer.game
    if game.data and not game.cost.target:
        return game.data.model in ("linear", "logistic", "softmax")
    curvatures = [
        formula.curvature_by_weight()
        for formula in ([game.cost.target] if game.cost.target else trainer.losses.formulas)
    ]
    return all(own is not None and np.min(own) >= 0 for own in curvatures)
