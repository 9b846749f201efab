"""The first two moments of W_k, a client's random weight in the server's average, which is 0 when it is not drawn.

Clients with the same odds and averaging weight are alike, so covariances are kept by pairs of such classes. A
table's clients differ in their whole number of rows, so there are few classes even among thousands of clients.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mfgfl_solvers.federated.cohorts import Participation
from mfgfl_solvers.federated.round import Fleet, fill_shares
from mfgfl_solvers.federated.samplers import BySize, BySizeWithoutReplacement
from mfgfl_solvers.runtime.arrays import Floats, Integers

_LEAST_COHORTS, _MOST_COHORTS, _SEATS_WANTED = 2000, 30_000, 2e5


class CohortWeights(NamedTuple):
    """Cov(W_k, W_l) is `between[kind[k], kind[l]]`, plus `own[k]` if k = l. Arrays are by candidate."""

    mean: Floats
    noise: Floats
    """E Σ p², over the seats of a client, each of which has its own batches."""
    own: Floats
    kind: Integers
    between: Floats

    def covariance_times(self, by_client: Floats) -> Floats:
        """Σ_l Cov(W_k, W_l) by_client[l], for matrices."""
        totals = np.zeros((len(self.between), by_client[0].size))
        np.add.at(totals, self.kind, by_client.reshape(len(by_client), -1))
        return (self.between @ totals)[self.kind].reshape(by_client.shape) + self.own[:, None, None] * by_client


def cohort_weights(participation: Participation, fleet: Fleet) -> CohortWeights:
    """Exact if everyone takes part. Otherwise W_k is a ratio with no closed form, and cohorts are drawn once."""
    sampler, candidates, seats = participation.sampler, participation.candidates, participation.seats
    weights, may_repeat = fleet.averaging_weights[candidates], isinstance(sampler, BySize)
    if seats == candidates.size and not (participation.stragglers or may_repeat):
        mean = weights / weights.sum()
        return CohortWeights(mean, mean**2, np.zeros(seats), np.zeros(seats, np.int64), np.zeros((1, 1)))
    _, kind, sizes = np.unique(np.column_stack([sampler.odds, weights]), False, True, True, axis=0)
    kind = kind.ravel()  # NumPy 2.0.0 gives a column.
    count = int(np.clip(_SEATS_WANTED / max(seats, sizes.size / 10), _LEAST_COHORTS, _MOST_COHORTS))
    drawn = participation.draw(np.ones_like(fleet.full_steps), np.arange(count), 0, 1).at(0)
    shares, places = np.empty(drawn.members.shape), np.searchsorted(candidates, drawn.members)
    fill_shares(fleet.averaging_weights, drawn.members, drawn.steps, shares)
    kinds, cohorts = kind[places], np.arange(count)[:, None]

    def by_class(values: ArrayLike, of: Integers = kinds) -> Floats:
        return np.bincount(of.ravel(), np.ravel(values), sizes.size) / count

    totals = np.bincount((cohorts * sizes.size + kinds).ravel(), shares.ravel(), count * sizes.size).reshape(count, -1)
    mean, noise = totals.mean(axis=0), by_class(shares**2)
    squares, covariance = noise, (totals - mean).T @ (totals - mean) / count
    if may_repeat:
        pairs, pair_of = np.unique(cohorts * kind.size + places, return_inverse=True)
        squares = by_class(np.bincount(pair_of.ravel(), shares.ravel()) ** 2.0, kind[pairs % kind.size])
    # A class's total varies by its clients' variances, and by the covariances of their pairs.
    variance = squares / sizes - (mean / sizes) ** 2
    between = covariance / np.outer(sizes, sizes)
    np.fill_diagonal(between, (np.diag(covariance) - sizes * variance) / np.maximum(sizes * (sizes - 1), 1))
    if not isinstance(sampler, BySizeWithoutReplacement):
        # How often a class should have been drawn is known, which removes most of the error of the mean.
        seen = by_class((shares > 0).astype(float))
        mean *= np.bincount(kind, sampler.expected_seats(seats)) / np.where(seen > 0, seen, 1.0)
    return CohortWeights(
        (mean / mean.sum() / sizes)[kind], (noise / sizes)[kind], (variance - np.diag(between))[kind], kind, between
    )
