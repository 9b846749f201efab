"""Many copies of a game's clients, for the simulations that take real steps on their losses."""

import numpy as np

from mfgfl.problem.client_losses import ClientLosses
from mfgfl.problem.client_types import ClientTypes
from mfgfl_solvers.particles.copied_run import ClientCost
from mfgfl_solvers.runtime.arrays import Floats


def first_model(types: ClientTypes) -> Floats:
    """The mean start. A network's is the initialisation that `train` draws for `training.seed`."""
    game = types.game
    population = types.population
    return np.random.default_rng(game.training.seed).normal(population.start_mean, population.initial_deviations)


def mirrored_starts(types: ClientTypes, groups: int, count: int, generator: np.random.Generator) -> Floats:
    """(weight, group, copy), in mirrored pairs like the copies' noise."""
    pairs = generator.standard_normal((len(types.parameters), groups, (count + 1) // 2, 1)) * [1, -1]
    normals = pairs.reshape(len(pairs), groups, -1)[..., :count]
    return first_model(types)[:, None, None] + types.population.start_std[:, None, None] * normals


def client_cost(types: ClientTypes, losses: ClientLosses) -> ClientCost:
    return ClientCost(types.costs, losses.risk, types.game.cost.personal, types.population.reference_rate)
