"""The players of a game: a population's clients, or clusters of them.

Clusters minimise Σ_k p_k |g_k − c(k)|², where p_k is a client's influence, g_k joins its gradients at the start and at
the optimum, and c(k) is its cluster's centre.
"""

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.game.interactions import spread_weight
from mfgfl.problem.client_losses import ClientLosses
from mfgfl.problem.participation import averaging_weights, sampler_of
from mfgfl.problem.population import Population
from mfgfl.warnings import Code, CodedWarning
from mfgfl_solvers.models.model import exact_batch
from mfgfl_solvers.models.optimum import find_optimum
from mfgfl_solvers.motion import Costs, Motion
from mfgfl_solvers.runtime.arrays import Floats, Integers

SAME_TIME = 1e-10
"""Two times that differ by less than this share of the horizon differ only by rounding."""
# Beyond this, the clients of a shared plan are one type, since they all have the same numbers.
MOST_COPIES_OF_SHARED_RATES = 10**6
_K_MEANS_RESTARTS = 5
_MOST_K_MEANS_PASSES = 100


@dataclass(frozen=True)
class Clustering:
    names: tuple[str, ...]
    members: tuple[Integers, ...]
    """Each type's clients."""
    error: float | None = None
    """The share of the variance of the clients' gradients that lies within types, and is therefore lost."""
    warnings: tuple[CodedWarning, ...] = ()


class ClientTypes:
    """Arrays are (type,) or (type, weight)."""

    shared_times: int | None = None
    """In one weight of a separable game: the number of even times that every weight saves."""

    def __init__(self, game: Game, population: Population) -> None:
        self.game = game
        self.population = population
        self.parameters = population.parameters
        self.client_influence = _client_influence(game, population)
        self.clustering = _grouping(game, population, self.client_influence)
        self.names = self.clustering.names
        self.members = self.clustering.members
        self.clients = np.concatenate(self.members)
        """In order of type."""
        self.shares = np.array([population.shares[clients].sum() for clients in self.members])
        self.influence = np.array([self.client_influence[clients].sum() for clients in self.members])
        self._leaders = leaders = np.array([clients[0] for clients in self.members])
        """Each type's first client, whose noise and bounds all its members share."""
        self.general_noise = population.general_noise and population.general_noise.of(leaders)
        self.lowest_rate = population.lowest_rate[leaders]
        self.highest_rate = population.highest_rate[leaders]
        cost = game.cost
        spread = cost.spread + spread_weight(cost.interaction)
        self.costs = Costs(cost.running, cost.terminal, cost.effort, spread, spread_weight(cost.terminal_interaction))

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


def _client_influence(game: Game, population: Population) -> Floats:
    """The weight that sampling and averaging together give each client in the server's model."""
    sampler, seats = sampler_of(game.training, population.sizes, game.fleet_size)
    weights = averaging_weights(game, population.sizes) / population.sizes.max()
    weights[population.candidates] *= sampler.expected_seats(seats)
    return weights / weights.sum()


def _grouping(game: Game, population: Population, influence: Floats) -> Clustering:
    federation = population.federation
    clients = population.candidates if federation else np.arange(len(population.names))
    count = game.data.types if game.data else None
    if not count and game.control.shared and clients.size * game.round_count > MOST_COPIES_OF_SHARED_RATES:
        count = 1 + len(population.singled_out)
    if federation and count and count < clients.size:
        return _clusters(game, count, population, influence)
    return Clustering(tuple(population.names[client] for client in clients), tuple(clients[:, None]))


def _clusters(game: Game, types: int, population: Population, influence: Floats) -> Clustering:
    """A client with a fault or with settings of its own stays a type of its own."""
    clients = population.candidates
    is_alone = np.isin(clients, population.singled_out)
    alone = int(is_alone.sum())
    if types <= alone:
        raise InputError(
            f"data.types: {alone} clients have a fault or settings of their own, and each stays a type. "
            f"Ask for at least {alone + 1}."
        )
    losses = ClientLosses(game, population)
    assert losses.clean_rows
    optimum = find_optimum(losses.clients_risk, population.start_mean)
    points = (np.tile(point, (clients.size, 1)) for point in (population.start_mean, optimum.weights))
    gradients = np.hstack([losses.clean_rows.gradients(point, exact_batch(clients)) for point in points])
    weights = influence[clients]
    labels, lost = _k_means(gradients[~is_alone], weights[~is_alone], types - alone)
    variance = weights @ ((gradients - weights @ gradients) ** 2).sum(axis=1)
    groups = [clients[~is_alone][labels == label] for label in np.unique(labels)] + list(clients[is_alone, None])
    groups.sort(key=lambda group: -influence[group].sum())
    names = (population.names[group[0]] + (f" and {group.size - 1} more" * (group.size > 1)) for group in groups)
    doubt = Code.UNSETTLED_CLUSTERS(
        "The pooled optimum was not reached, so clients are grouped by their gradients at the start and near it."
    )
    error = float(lost / variance) if variance > 0 else 0.0
    return Clustering(tuple(names), tuple(groups), error, () if optimum.is_reached else (doubt,))


def _k_means(points: Floats, weights: Floats, count: int) -> tuple[Integers, float]:
    """Lloyd's algorithm with weighted points, from k-means++ starts. Returns labels and the weighted squared error."""
    generator = np.random.default_rng(0)
    best = (np.zeros(len(points), np.int64), np.inf)
    for _ in range(_K_MEANS_RESTARTS):
        centres = _spread_out_centres(points, weights, count, generator)
        labels = np.full(len(points), -1)
        for _ in range(_MOST_K_MEANS_PASSES):
            previous = labels
            labels = ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
            if np.array_equal(previous, labels):
                break
            totals = np.zeros_like(centres)
            mass = np.bincount(labels, weights, len(centres))
            np.add.at(totals, labels, weights[:, None] * points)
            np.divide(totals, mass[:, None], out=centres, where=mass[:, None] > 0)
        error = float(weights @ ((points - centres[labels]) ** 2).sum(axis=1))
        best = min(best, (labels, error), key=lambda outcome: outcome[1])
    return best


def _spread_out_centres(points: Floats, weights: Floats, count: int, generator: np.random.Generator) -> Floats:
    chosen: list[int] = []
    odds = weights
    nearest = np.full(len(points), np.inf)
    while len(chosen) < count and odds.sum() > 0:
        chosen.append(generator.choice(len(points), p=odds / odds.sum()))
        nearest = np.minimum(nearest, ((points - points[chosen[-1]]) ** 2).sum(axis=1))
        odds = weights * nearest
    return points[chosen]
