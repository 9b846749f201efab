"""Quadratic losses as matrices in z = (w − the start's mean, 1)."""

import numpy as np

from mfgfl.engines.schedule.roster import Roster, Spell
from mfgfl.game.losses import Formula
from mfgfl.problem.client_types import penalty_of
from mfgfl_solvers.motion import Motion
from mfgfl_solvers.planning.moments import QuadraticLosses
from mfgfl_solvers.runtime.arrays import Floats


def is_quadratic(roster: Roster) -> bool:
    data = roster.types.game.data
    is_linear_model = data is None or data.model == "linear"
    return is_linear_model and all(formula.curvature_by_weight() is not None for formula in roster.formulas)


def quadratic_losses(roster: Roster, motion: Motion) -> QuadraticLosses:
    game, population = roster.types.game, roster.types.population
    flipped_targets = population.federation.flipped_targets() if population.federation else np.empty(0)
    forms = [
        _of_formula(spell.formula, population.start_mean, spell.gradient_noise)
        if spell.formula
        else _of_rows(roster, spell, flipped_targets)
        for spell in roster.spells
    ]
    loss, noise = map(np.array, zip(*forms, strict=True))
    risk = np.tensordot(population.shares[roster.clients], loss[: roster.clients.size], axes=1)
    if game.cost.target:
        risk = _of_formula(game.cost.target, population.start_mean, 0 * population.start_mean)[0]
    return QuadraticLosses(loss, noise, risk, roster.spell_of(motion))


def _of_formula(formula: Formula, origin: Floats, gradient_noise: Floats) -> tuple[Floats, Floats]:
    loss = np.diag(np.append(np.full(origin.size, formula.curvature_by_weight()), 2 * formula.value_at(origin[None])))
    loss[-1, :-1] = loss[:-1, -1] = formula.gradient_at(origin[None])[0]
    noise = np.zeros((origin.size, origin.size, *loss.shape))
    noise[..., -1, -1] = np.diag(gradient_noise**2)
    return loss, noise


def _of_rows(roster: Roster, spell: Spell, flipped_targets: Floats) -> tuple[Floats, Floats]:
    game, origin, federation = roster.types.game, roster.types.population.start_mean, roster.types.population.federation
    assert federation
    rows = federation.train.of(roster.clients[spell.seat])
    features, targets = (
        federation.train.features[rows],
        (flipped_targets if spell.flipped else federation.train.targets)[rows],
    )
    # A row's error is this times z, and its gradient is its features times the error.
    errors = np.column_stack([features, features @ origin - targets])
    gradients = (features[:, :, None] * errors[:, None]).reshape(len(errors), -1)
    deviations = gradients - gradients.mean(axis=0)
    batch = game.training.batch_rows
    covariance = deviations.T @ deviations * (game.training.step / batch / len(errors) if batch else 0.0)
    shifted = np.column_stack([np.eye(origin.size), origin])
    loss = errors.T @ errors / len(errors) + shifted.T @ (penalty_of(game, federation)[:, None] * shifted)
    return loss, covariance.reshape(*shifted.shape, *shifted.shape).swapaxes(1, 2)
