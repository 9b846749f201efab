"""A game's [training] as the problem that a round runs on."""

import math
from dataclasses import dataclass, replace
from importlib import import_module

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.game.training_settings import Training
from mfgfl.game.user_algorithm import UserAlgorithm
from mfgfl.problem.client_losses import ClientLosses
from mfgfl.problem.participation import averaging_weights, participation_of
from mfgfl.problem.population import Population, client_noise
from mfgfl.training.privacy import made_private, private_mean, require_separate_seats
from mfgfl_solvers.federated.algorithms.fedavgm import ServerMomentum
from mfgfl_solvers.federated.cohorts import Participation
from mfgfl_solvers.federated.kicks import Kicks
from mfgfl_solvers.federated.round import Constants, FederatedProblem, Fleet
from mfgfl_solvers.federated.rules import Algorithm, ServerRule
from mfgfl_solvers.runtime.arrays import Floats, Integers


@dataclass(frozen=True)
class RunSetup:
    """The clients of a run, their round, and how they are drawn. Under `centralized`, one client holds all rows."""

    names: tuple[str, ...]
    problem: FederatedProblem
    participation: Participation
    fixed_rates: Floats
    """(client, weight): the Λ that min = max fixes, or NaN."""

    @property
    def candidate_names(self) -> tuple[str, ...]:
        """Of the clients that can train."""
        return tuple(self.names[client] for client in self.participation.candidates)


def run_setup(game: Game, population: Population, losses: ClientLosses) -> RunSetup:
    training = game.training
    model = losses.model(training.step, game.sgd_steps)
    names = population.names
    sizes = population.sizes
    noise = population.noise
    general_noise = population.general_noise
    lowest = population.lowest_rate
    highest = population.highest_rate
    if training.algorithm == "centralized":
        if (rows := losses.clean_rows) is None:
            raise InputError('training.algorithm: "centralized" pools the rows of a table, and this game has none.')
        model = replace(rows, table=rows.table._replace(starts=rows.table.starts[[0, -1]], flips_at=np.full(1, np.inf)))
        names = ("all",)
        sizes = sizes.sum()[None]
        noise, general_noise = client_noise(game, 1, noise.shape[1], ())
        lowest, highest = (np.full(noise.shape, value) for value in (game.control.min, game.control.max))
        applicable = {key: value for key, value in training.given().items() if key not in training.inapplicable()}
        training = Training(**applicable)
    fleet = Fleet(
        averaging_weights=averaging_weights(game, sizes),
        full_steps=_full_steps(training, sizes if population.layout else np.ones_like(sizes)),
        noise=noise * math.sqrt(training.step) if noise.any() else np.empty((len(names), 0)),
        step=training.base_rate,
        clock_steps=training.steps_per_round,
    )
    participation = participation_of(training, sizes, bool(fleet.full_steps.max() > 1), game.fleet_size)
    kicks = Kicks(general_noise, training.step) if general_noise else None
    algorithm = algorithm_of(training)
    if game.privacy:
        algorithm = made_private(algorithm, private_mean(game, participation), training.algorithm_name)
        require_separate_seats(algorithm.client, len(population.parameters))
    problem = FederatedProblem(model, algorithm, {"server_step": [training.server_step]}, fleet, kicks)
    is_fixed = lowest == highest
    fixed_rates = np.where(is_fixed, lowest, np.nan) if is_fixed.any() else np.broadcast_to(np.nan, is_fixed.shape)
    return RunSetup(names, problem, participation, fixed_rates)


def algorithm_of(training: Training) -> Algorithm:
    if isinstance(training.algorithm, UserAlgorithm):
        if training.algorithm.function is None:
            raise InputError(
                f"training.algorithm: {training.algorithm_name} has rules in Python, which a file cannot hold. "
                'Give them to the game, with game.updated({"training.algorithm": yours}), and pass that game too.'
            )
        return training.algorithm.function
    rules = import_module(f"mfgfl_solvers.federated.algorithms.{training.traits.rules_of or training.algorithm}")
    return rules.build(**training.rule_settings)


def algorithm_under(constants: Constants, algorithm: Algorithm) -> Algorithm:
    """A server that only averages gains momentum where the constants have some."""
    if "server_momentum" in constants and type(algorithm.server) is ServerRule:
        return replace(algorithm, server=ServerMomentum())
    return algorithm


def _full_steps(training: Training, rows: Floats) -> Integers:
    if training.epochs is None or training.takes_one_full_step:
        return np.full(rows.size, training.steps_per_round, np.int64)
    batches = np.ceil(rows / training.batch_rows) if training.batch_rows else np.ones_like(rows)
    return np.minimum(training.epochs * batches, 2.0**62).astype(np.int64)
