"""The players of a game: a population's clients, or clusters of them."""

import copy
from functools import cached_property

import numpy as np

from mfgfl.game.game import Game
from mfgfl.game.interactions import spread_weight
from mfgfl.problem.clustering import Clustering, cluster_clients, singled_out
from mfgfl.problem.participation import averaging_weights, sampler_of
from mfgfl.problem.population import Population
from mfgfl_solvers.motion import Costs, Motion
from mfgfl_solvers.runtime.arrays import Floats, Integers

SAME_TIME = 1e-10
"""Two times that differ by less than this share of the horizon differ only by rounding."""
# Beyond this, the clients of a shared plan are one type, since they all have the same numbers.
MOST_COPIES_OF_SHARED_RATES = 10**6


class ClientTypes:
    """Arrays are (type,) or (type, weight)."""

    shared_times: int | None = None
    """In one weight of a separable game: the number of even times that every weight saves."""

    def __init__(self, game: Game, population: Population) -> None:
        self.game = game
        self.population = population
        self.parameters = population.parameters
        self.client_influence = client_influence(game, population)
        self.clustering = _grouping(game, population, self.client_influence)
        self.names = self.clustering.names
        self.members = self.clustering.members
        self.clients = np.concatenate(self.members)
        """In order of type."""
        self.shares = np.array([population.shares[clients].sum() for clients in self.members])
        self.influence = np.array([self.client_influence[clients].sum() for clients in self.members])
        self._leaders = leaders = np.array([clients[0] for clients in self.members])
        self.general_noise = population.general_noise and population.general_noise.of(leaders)
        self.lowest_rate = population.lowest_rate[leaders]
        self.highest_rate = population.highest_rate[leaders]
        cost = game.cost
        spreads = cost.spread + spread_weight(cost.interaction), spread_weight(cost.terminal_interaction)
        self.costs = Costs(cost.running, cost.terminal, cost.effort, *spreads)

    @cached_property
    def noise(self) -> Floats:
        """σ's typical size, whatever its form. The dynamics take σ from `motion` and `general_noise`."""
        return self.population.typical_noise(self.game.duration)[self._leaders]

    def playing(self, game: Game) -> "ClientTypes":
        """The same players under other [solver] and [grid] settings."""
        types = copy.copy(self)
        types.game = game
        return types

    def motion(self, steps: int) -> Motion:
        game = self.game
        in_rounds = game.dynamics.aggregation == "rounds"
        return Motion(
            dt=game.duration / steps,
            steps=steps,
            round_steps=steps // game.round_count if in_rounds else steps,
            coupling=0.0 if in_rounds else game.dynamics.coupling,
            consensus=0.0 if in_rounds else game.dynamics.consensus,
            proximal=game.training.proximal_strength if in_rounds else 0.0,
            noise_variance=self.population.noise[self._leaders] ** 2,
            influence=self.influence,
        )

    def client_motion(self, steps: int) -> Motion:
        """With a row for each of `clients`. Clustered clients then keep their own rows, and share only their rates."""
        noise = self.population.noise[self.clients]
        influence = self.client_influence[self.clients]
        return self.motion(steps)._replace(noise_variance=noise**2, influence=influence)

    @property
    def data_sha256(self) -> str:
        return self.population.federation.sha256 if self.population.federation else ""

    @property
    def type_of_client(self) -> Integers:
        """−1 for a client with no training rows."""
        kinds = np.full(len(self.population.names), -1)
        for kind, clients in enumerate(self.members):
            kinds[clients] = kind
        return kinds


def client_influence(game: Game, population: Population) -> Floats:
    """The weight that sampling and averaging together give each client in the server's model."""
    sampler, seats = sampler_of(game.training, population.sizes, game.fleet_size)
    weights = averaging_weights(game, population.sizes) / population.sizes.max()
    weights[population.candidates] *= sampler.expected_seats(seats)
    return weights / weights.sum()


def _grouping(game: Game, population: Population, influence: Floats) -> Clustering:
    federation = population.federation
    clients = np.flatnonzero(population.sizes > 0) if federation else np.arange(len(population.names))
    count = game.data.types if game.data else None
    if not count and game.control.shared and clients.size * game.round_count > MOST_COPIES_OF_SHARED_RATES:
        count = 1 + len(singled_out(population))
    if federation and count and count < clients.size:
        return cluster_clients(game, count, population, influence)
    return Clustering(tuple(population.names[client] for client in clients), tuple(clients[:, None]))
