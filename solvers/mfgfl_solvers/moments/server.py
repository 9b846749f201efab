"""The law of a real run's server from round to round, and its adjoint.

A client's round moves it by D_k z plus noise of covariance N_k, with z = (w − origin, 1). Its weight W_k in the
server's average is random, and is 0 when it is not drawn. So with S = E z zᵀ, the cohort's mean move is

    Δ = Σ E W_k D_k z + scatter,    Cov(scatter) = Σ Cov(W_k, W_l) D_k S D_lᵀ + Σ E W_k² N_k.

The server's rule is linear in (w, m, Δ), so it maps their mean and covariance exactly to those of the next (w, m).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mfgfl_solvers.federated.cohorts import Participation
from mfgfl_solvers.federated.forms import momentum_step, step_form
from mfgfl_solvers.federated.round import FederatedProblem, Fleet, shares_of
from mfgfl_solvers.federated.samplers import BySize, BySizeWithoutReplacement
from mfgfl_solvers.moments.clients import BlockRun, ClientMoments, Stage, StageObjective, matrices_at
from mfgfl_solvers.moments.normal_risk import second_moment
from mfgfl_solvers.motion import Motion
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.work import how_many_fit

_LEAST_COHORTS = 2000
_MOST_COHORTS = 30_000
_SEATS_WANTED = 2e5


class CohortWeights(NamedTuple):
    """The first two moments of the W_k. Cov(W_k, W_l) is `between[kind[k], kind[l]]`, plus `own[k]` if k = l.

    Clients with the same odds and averaging weight are of one kind. A table's clients differ only in their whole
    number of rows, so there are few kinds even among thousands of clients.
    """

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
    sampler = participation.sampler
    candidates = participation.candidates
    seats = participation.seats
    weights = fleet.averaging_weights[candidates]
    may_repeat = isinstance(sampler, BySize)
    if seats == candidates.size and not (participation.stragglers or may_repeat):
        mean = weights / weights.sum()
        return CohortWeights(mean, mean**2, np.zeros(seats), np.zeros(seats, np.int64), np.zeros((1, 1)))
    traits = np.column_stack([sampler.odds, weights])
    _, kind, sizes = np.unique(traits, return_inverse=True, return_counts=True, axis=0)
    kind = kind.ravel()  # NumPy 2.0.0 gives a column.
    count = how_many_fit(_SEATS_WANTED, max(seats, sizes.size / 10), _LEAST_COHORTS, _MOST_COHORTS)
    drawn = participation.draw(np.ones_like(fleet.full_steps), np.arange(count), 0, 1).at(0)
    shares = shares_of(fleet, drawn)
    places = np.searchsorted(candidates, drawn.members)
    kinds = kind[places]
    cohorts = np.arange(count)[:, None]

    def by_kind(values: ArrayLike, of: Integers = kinds) -> Floats:
        return np.bincount(of.ravel(), np.ravel(values), sizes.size) / count

    totals = np.bincount((cohorts * sizes.size + kinds).ravel(), shares.ravel(), count * sizes.size).reshape(count, -1)
    mean = totals.mean(axis=0)
    noise = by_kind(shares**2)
    squares = noise
    covariance = (totals - mean).T @ (totals - mean) / count
    if may_repeat:
        pairs, pair_of = np.unique(cohorts * kind.size + places, return_inverse=True)
        squares = by_kind(np.bincount(pair_of.ravel(), shares.ravel()) ** 2.0, kind[pairs % kind.size])
    # A kind's total varies by its clients' variances, and by the covariances of their pairs.
    variance = squares / sizes - (mean / sizes) ** 2
    between = covariance / np.outer(sizes, sizes)
    np.fill_diagonal(between, (np.diag(covariance) - sizes * variance) / np.maximum(sizes * (sizes - 1), 1))
    if not isinstance(sampler, BySizeWithoutReplacement):
        # How often a kind should have been drawn is known, which removes most of the error of the mean.
        seen = by_kind((shares > 0).astype(float))
        mean *= np.bincount(kind, sampler.expected_seats(seats)) / np.where(seen > 0, seen, 1.0)
    return CohortWeights(
        (mean / mean.sum() / sizes)[kind], (noise / sizes)[kind], (variance - np.diag(between))[kind], kind, between
    )


class ServerLaw(NamedTuple):
    """The mean and covariance of (w − origin, m), or of (w − origin, m, Δ), or the gradients in those two."""

    mean: Floats
    covariance: Floats

    def of_weights(self) -> tuple[Floats, Floats]:
        size = self.mean.size // 2
        return self.mean[:size], self.covariance[:size, :size]

    def mapped(self, matrix: Floats) -> "ServerLaw":
        """The law of matrix · x. With the transposed matrix, this takes gradients back through the same map."""
        return ServerLaw(matrix @ self.mean, matrix @ self.covariance @ matrix.T)

    def gradient_in_map(self, matrix: Floats, of_mapped: "ServerLaw") -> Floats:
        return 2 * of_mapped.covariance @ matrix @ self.covariance + np.outer(of_mapped.mean, self.mean)


class RoundLaw(NamedTuple):
    """A round's outcome, and then what its adjoint needs."""

    end: ServerLaw
    square_drift: Floats
    """(client,): E |w_k − w|², should it take part."""
    start: ServerLaw
    with_move: ServerLaw
    """The law of (w − origin, m, Δ), before the server steps."""
    appending_move: Floats
    """The linear part of the map from `start` to `with_move`."""
    step: float
    beta: float
    stage: Stage
    runs: list[BlockRun]
    moves: Floats
    covarying_moves: Floats
    """(client, weight, column): D_k, and Σ_l Cov(W_k, W_l) D_l."""


class RunClosure:
    """For plain or proximal local SGD, with the same steps for all. Clients are the participation's candidates."""

    def __init__(self, problem: FederatedProblem, participation: Participation, rounds: int, origin: Floats) -> None:
        fleet = problem.fleet
        candidates = participation.candidates
        form = step_form(problem)
        assert form is not None
        self._size = origin.size
        self._weights = cohort_weights(participation, fleet)
        noise = np.zeros((candidates.size, origin.size))
        if fleet.noise.size:
            noise = fleet.noise[candidates] ** 2 / fleet.step
        steps = fleet.clock_steps
        motion = Motion(fleet.step, rounds * steps, steps, 0.0, 0.0, form.proximal, noise, self._weights.mean)
        general_noise = problem.kicks.noise if problem.kicks else None
        self.clients = ClientMoments(problem.model, candidates, motion, general_noise, origin)

    def first_law(self, deviations: Floats) -> ServerLaw:
        return ServerLaw(np.zeros(2 * self._size), np.diag(np.append(deviations**2, np.zeros(self._size))))

    def forward(
        self, index: int, law: ServerLaw, rates: Floats, step: float, beta: float, keeps_tape: bool = False
    ) -> RoundLaw:
        """`rates` are (client, weight or 1)."""
        size = self._size
        delta = slice(2 * size, None)
        start = second_moment(*law.of_weights())
        rates = np.broadcast_to(rates, (1, len(rates), size))
        stage = Stage(index, start, rates, np.zeros(self.clients.motion.round_steps + 1))
        runs = self.clients.forward(stage, keeps_tape=keeps_tape)
        transfer, covariance = matrices_at(runs, -1)
        moves = transfer[:, :size] - np.eye(size, size + 1)
        noise = covariance[:, :size, :size]

        mean_move = np.tensordot(self._weights.mean, moves, 1)
        covarying = self._weights.covariance_times(moves)
        moved = moves @ start
        scatter = np.tensordot(moved, covarying, ([0, 2], [0, 2])) + np.tensordot(self._weights.noise, noise, 1)
        appending_move = np.eye(3 * size, 2 * size)
        appending_move[delta, :size] = mean_move[:, :size]
        with_move = law.mapped(appending_move)
        with_move.mean[delta] += mean_move[:, size]
        with_move.covariance[delta, delta] += (scatter + scatter.T) / 2

        end = with_move.mapped(_server_map(size, step, beta))
        drift = np.einsum("kij,kij->k", moved, moves) + np.einsum("kii->k", noise)
        return RoundLaw(end, drift, law, with_move, appending_move, step, beta, stage, runs, moves, covarying)

    def backward(self, taken: RoundLaw, of_end: ServerLaw) -> tuple[ServerLaw, Floats, float, float]:
        """The derivatives in the round's start, its rates (client, weight), its step and its momentum."""
        size = self._size
        weights = self._weights
        w = slice(size)
        delta = slice(2 * size, None)
        server_map = _server_map(size, taken.step, taken.beta)
        of_map = taken.with_move.gradient_in_map(server_map, of_end)
        # The map is affine in the step and in β, so the change from adding 1 to either is its derivative.
        of_step = np.vdot(of_map, _server_map(size, taken.step + 1, taken.beta) - server_map)
        of_beta = np.vdot(of_map, _server_map(size, taken.step, taken.beta + 1) - server_map)

        of_with_move = of_end.mapped(server_map.T)
        of_appending = taken.start.gradient_in_map(taken.appending_move, of_with_move)
        of_mean_move = np.column_stack([of_appending[delta, w], of_with_move.mean[delta]])
        of_scatter = of_with_move.covariance[delta, delta]
        pulled = of_scatter @ taken.covarying_moves
        of_ends = np.zeros((2, size + 1, size + 1, weights.mean.size))
        of_ends[0, w] = np.moveaxis(weights.mean[:, None, None] * of_mean_move + 2 * pulled @ taken.stage.start, 0, -1)
        of_ends[1, w, w] = of_scatter[..., None] * weights.noise

        no_costs = np.zeros(weights.mean.size)
        of_averages = np.zeros((2, self.clients.motion.round_steps + 1, size + 1, size + 1))
        objective = StageObjective(taken.runs[0].field, no_costs, of_averages, of_ends)
        of_rates, of_moment = self.clients.backward(taken.stage, taken.runs, objective)
        of_moment += np.tensordot(taken.moves, pulled, ([0, 1], [0, 1]))
        of_moment = (of_moment + of_moment.T) / 2
        of_start = of_with_move.mapped(taken.appending_move.T)
        of_start.mean[w] += 2 * of_moment[w] @ np.append(taken.start.mean[w], 1.0)
        of_start.covariance[w, w] += of_moment[w, w]
        return of_start, of_rates[0], float(of_step), float(of_beta)


def _server_map(size: int, step: float, beta: float) -> Floats:
    """The matrix from (w, m, Δ) to the next (w, m), found by applying the server's rule to the identity."""
    weights, momentum, move = np.eye(3 * size).reshape(3, size, -1)
    return np.concatenate(momentum_step(weights, momentum, move, step, beta))
