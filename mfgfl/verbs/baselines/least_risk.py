"""The least risk, above which excess risk is measured."""

import numpy as np
from scipy.optimize import minimize

from mfgfl.problem.pooled_risk import PooledRisk
from mfgfl.training.trainer import Trainer
from mfgfl_solvers.runtime.arrays import Floats


def least_risk(trainer: Trainer, best_model: Floats) -> tuple[float, list[str]]:
    """Descends from the best model that any run reached. Warns unless that finds the global minimum."""
    game, federation = trainer.game, trainer.population.federation

    def risk(weights: Floats) -> float:
        return float(trainer.scorer.risk(weights[None])[0])

    reached = risk(best_model)
    if game.data and federation and not game.cost.target:
        pooled = PooledRisk(game.data, federation)
        floor, is_global = pooled(pooled.optimum(best_model))[0], game.data.model != "mlp"
    else:
        found = minimize(risk, best_model, method="BFGS")
        floor = float(found.fun) if found.success else reached
        losses = [game.cost.target] if game.cost.target else [client.loss for client in game.client]
        is_global = found.success and all(getattr(loss, "kind", "") == "quadratic" for loss in losses)
    caution = "Excess risk is measured from the least risk that was found, which may not be the global minimum."
    return float(np.fmin(floor, reached)), [caution] * (not is_global)
