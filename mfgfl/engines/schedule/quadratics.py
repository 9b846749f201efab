"""Quadratic losses as matrices in z = (w − the start's mean, 1)."""

import numpy as np

from mfgfl.game.game import Game
from mfgfl.game.losses import Formula
from mfgfl.problem.client_types import ClientTypes, losses_in_force, penalty_of
from mfgfl_solvers.motion import Motion
from mfgfl_solvers.planning.moments import QuadraticLosses
from mfgfl_solvers.runtime.arrays import Floats


def trained_losses(game: Game) -> list[Formula | None]:
    return [*(client.loss for client in game.client), *(fault.loss for fault in game.fault)]


def game_formulas(game: Game) -> list[Formula]:
    return [loss for loss in (game.cost.target, *trained_losses(game)) if loss]


def is_quadratic(types: ClientTypes) -> bool:
    data = types.game.data
    is_linear_model = data is None or data.model == "linear"
    return is_linear_model and all(formula.curvature_by_weight() is not None for formula in game_formulas(types.game))


def quadratic_losses(types: ClientTypes, motion: Motion) -> QuadraticLosses:
    game, population = types.game, types.population
    flipped_targets = population.federation.flipped_targets() if population.federation else np.empty(0)
    seat_of = {client: seat for seat, client in enumerate(types.clients.tolist())}
    faults = [(client, fault) for client, fault in population.faults if client in seat_of]

    def form(client: int, formula: Formula | None, flipped: bool) -> tuple[Floats, Floats]:
        if formula is None:
            return _of_rows(types, client, flipped, flipped_targets)
        noise = np.full(len(types.parameters), 0.0 if game.data else game.client[client].gradient_noise)
        return _of_formula(formula, population.start_mean, noise)

    forms = [form(client, None if game.data else game.client[client].loss, False) for client in seat_of]
    forms += [form(client, fault.loss, True) for client, fault in faults]
    loss, noise = map(np.array, zip(*forms, strict=True))
    risk = np.tensordot(population.shares[types.clients], loss[: types.clients.size], axes=1)
    if game.cost.target:
        risk = _of_formula(game.cost.target, population.start_mean, 0 * population.start_mean)[0]
    return QuadraticLosses(
        loss, noise, risk, losses_in_force(len(seat_of), [(seat_of[c], f.time) for c, f in faults], motion)
    )


def _of_formula(formula: Formula, origin: Floats, gradient_noise: Floats) -> tuple[Floats, Floats]:
    loss = np.diag(np.append(np.full(origin.size, formula.curvature_by_weight()), 2 * formula.value_at(origin[None])))
    loss[-1, :-1] = loss[:-1, -1] = formula.gradient_at(origin[None])[0]
    noise = np.zeros((origin.size, origin.size, *loss.shape))
    noise[..., -1, -1] = np.diag(gradient_noise**2)
    return loss, noise


def _of_rows(types: ClientTypes, client: int, flipped: bool, flipped_targets: Floats) -> tuple[Floats, Floats]:
    game, origin, federation = types.game, types.population.start_mean, types.population.federation
    assert federation
    rows = federation.train.of(client)
    features, targets = (
        federation.train.features[rows],
        (flipped_targets if flipped else federation.train.targets)[rows],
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
