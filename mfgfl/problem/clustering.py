"""Grouping a table's clients into fewer types, by k-means on their gradients at the start and at the optimum."""

from dataclasses import dataclass

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.problem.client_losses import ClientLosses
from mfgfl.problem.population import Population
from mfgfl.warnings import Code, CodedWarning
from mfgfl_solvers.models.model import exact_batch
from mfgfl_solvers.models.optimum import find_optimum
from mfgfl_solvers.runtime.arrays import Floats, Integers

_RESTARTS = 5
_MOST_PASSES = 100


@dataclass(frozen=True)
class Clustering:
    names: tuple[str, ...]
    members: tuple[Integers, ...]
    """Each type's clients."""
    error: float | None = None
    """The share of the variance of the clients' gradients that lies within types, and is therefore lost."""
    warnings: tuple[CodedWarning, ...] = ()


def singled_out(population: Population) -> set[int]:
    """The clients with a fault or with settings of their own."""
    return {*population.overridden, *(client for client, _ in population.faults)}


def cluster_clients(game: Game, types: int, population: Population, influence: Floats) -> Clustering:
    """A client with a fault or with settings of its own stays a type of its own."""
    clients = np.flatnonzero(population.sizes > 0)
    named = singled_out(population)
    is_alone = np.array([client in named for client in clients])
    count = types - int(is_alone.sum())
    if count < 1:
        raise InputError(
            f"data.types: {is_alone.sum()} clients have a fault or settings of their own, and each stays a type. "
            f"Ask for at least {is_alone.sum() + 1}."
        )
    signatures, is_at_optimum = _signatures(ClientLosses(game, population), population.start_mean, clients)
    weights = influence[clients]
    labels, lost = _k_means(signatures[~is_alone], weights[~is_alone], count)
    groups = [clients[~is_alone][labels == label] for label in np.unique(labels)] + list(clients[is_alone, None])
    groups.sort(key=lambda group: -influence[group].sum())
    total = weights @ ((signatures - weights @ signatures) ** 2).sum(axis=1)
    names = (population.names[group[0]] + (f" and {group.size - 1} more" * (group.size > 1)) for group in groups)
    doubt = Code.UNSETTLED_CLUSTERS(
        "The pooled optimum was not reached, so clients are grouped by their gradients at the start and near it."
    )
    return Clustering(
        tuple(names), tuple(groups), float(lost / total) if total > 0 else 0.0, (doubt,) * (not is_at_optimum)
    )


def _signatures(losses: ClientLosses, start: Floats, clients: Integers) -> tuple[Floats, bool]:
    rows = losses.clean_rows
    optimum = find_optimum(losses.clients_risk, start)
    assert rows
    points = (np.tile(point, (clients.size, 1)) for point in (start, optimum.weights))
    return np.hstack([rows.gradients(point, exact_batch(clients)) for point in points]), optimum.is_reached


def _k_means(points: Floats, weights: Floats, count: int) -> tuple[Integers, float]:
    """Lloyd's algorithm with weighted points, from k-means++ starts. Returns labels and the weighted squared error."""
    generator = np.random.default_rng(0)
    best = (np.zeros(len(points), np.int64), np.inf)
    for _ in range(_RESTARTS):
        centres = _spread_out_centres(points, weights, count, generator)
        labels = np.full(len(points), -1)
        for _ in range(_MOST_PASSES):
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
