"""The least risk, above which excess risk is measured."""

from mfgfl.problem.client_losses import ClientLosses
from mfgfl.training.trainer import Trainer
from mfgfl.warnings import Code
from mfgfl_solvers.models.optimum import find_optimum
from mfgfl_solvers.runtime.arrays import Floats


def least_risk(trainer: Trainer, best_model: Floats) -> tuple[float, list[str]]:
    """Descends from the best model that any run reached. Warns unless that finds the global minimum."""
    game = trainer.game
    optimum = find_optimum(ClientLosses(game, trainer.population).risk, best_model)
    if game.data and not game.cost.target:
        is_convex = game.data.model in ("linear", "logistic", "softmax")
    else:
        formulas = [game.cost.target] if game.cost.target else trainer.losses.formulas
        is_convex = all(formula.curvature_by_weight() is not None for formula in formulas)
    doubt = Code.UNCERTAIN_OPTIMUM(
        "Excess risk is measured from the least risk that was found, which may not be the global minimum."
    )
    return optimum.risk, [doubt] * (not (is_convex and optimum.is_reached))
