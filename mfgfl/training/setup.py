"""A game's [training] as the problem that a round runs on."""

import math
from dataclasses import dataclass, replace
from importlib import import_module

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.game.training_settings import ALGORITHMS, Training
from mfgfl.problem.client_losses import ClientLosses
from mfgfl.problem.noise import client_noise
from mfgfl.problem.participation import averaging_weights, participation_of
from mfgfl.problem.population import Population
from mfgfl_solvers.federated.cohorts import Participation
from mfgfl_solvers.federated.kicks import Kicks
from mfgfl_solvers.federated.round import FederatedProblem, Fleet
from mfgfl_solvers.federated.rules import Algorithm
from mfgfl_solvers.runtime.arrays import Floats, Integers


@dataclass(frozen=True)
class RunSetup:
    """Under `centralized`, it has one client, who holds all rows."""

    names: tuple[str, ...]
    problem: FederatedProblem
    participation: Participation
    fixed_rates: Floats
    """(client, weight): the Λ that min = max fixes, or NaN."""


def run_setup(game: Game, population: Population, losses: ClientLosses) -> RunSetup:
    training, model = game.training, losses.model(game.training.step, game.sgd_steps)
    names, sizes, noise, general_noise = population.names, population.sizes, population.noise, population.general_noise
    lowest, highest = population.lowest_rate, population.highest_rate
    if training.algorithm == "centralized":
        if (rows := losses.clean_rows) is None:
            raise InputError('training.algorithm: "centralized" pools the rows of a table, and this game has none.')
        model = replace(rows, table=rows.table._replace(starts=rows.table.starts[[0, -1]], flips_at=np.full(1, np.inf)))
        names, sizes = ("all",), sizes.sum()[None]
        noise, general_noise = client_noise(game, 1, noise.shape[1], ())
        lowest, highest = (np.full(noise.shape, value) for value in (game.control.min, game.control.max))
        training = Training(
            **{key: value for key, value in training.given().items() if key not in training.inapplicable()}
        )
    fleet = Fleet(
        averaging_weights=averaging_weights(training, sizes),
        full_steps=_full_steps(training, sizes if population.layout else np.ones_like(sizes)),
        noise=noise * math.sqrt(training.step) if noise.any() else np.empty((len(names), 0)),
        # After one step of 1/L, q-FedAvg's L (w − w_k) is the gradient that q-FedSGD sends.
        step=1 / training.lipschitz if training.algorithm == "qfedsgd" and training.lipschitz else training.step,
        clock_steps=training.steps_per_round,
    )
    participation = participation_of(training, sizes, can_stop_early=bool(fleet.full_steps.max() > 1))
    problem = FederatedProblem(
        model, algorithm_of(training), fleet, Kicks(general_noise, training.step) if general_noise else None
    )
    return RunSetup(names, problem, participation, np.where(lowest == highest, lowest, np.nan))


def algorithm_of(training: Training) -> Algorithm:
    settings = ALGORITHMS[training.algorithm]
    values = dict(training) | {"lipschitz": training.lipschitz or 1 / training.step}
    rules = import_module(f"mfgfl_solvers.federated.algorithms.{settings.rules_of or training.algorithm}")
    return rules.build(**{key: values[key] for key in ("server_step", *settings.keys)})


def _full_steps(training: Training, rows: Floats) -> Integers:
    if training.epochs is None or training.takes_one_full_step:
        return np.full(rows.size, training.steps_per_round, np.int64)
    batches = np.ceil(rows / training.batch_rows) if training.batch_rows else np.ones_like(rows)
    return np.minimum(training.epochs * batches, 2.0**62).astype(np.int64)
