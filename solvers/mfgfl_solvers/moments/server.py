"""The law of a real run's server from round to round, and its adjoint.

A client's round moves it by D_k z plus noise of covariance N_k, with z = (w − origin, 1), so the cohort's mean move
is Δ = Σ W_k (D_k z + noise). The state is (w − origin, m), and a round is m ← β m + Δ and then w ← w + s m.
"""

from typing import NamedTuple

import numpy as np

from mfgfl_solvers.federated.cohorts import Participation
from mfgfl_solvers.federated.round import FederatedProblem
from mfgfl_solvers.moments.clients import BlockRun, ClientMoments, Stage, matrices_at
from mfgfl_solvers.moments.cohort_weights import cohort_weights
from mfgfl_solvers.moments.normal_risk import second_moment
from mfgfl_solvers.motion import Motion
from mfgfl_solvers.runtime.arrays import Floats


class ServerLaw(NamedTuple):
    """Of (w − origin, m), or the adjoints of both."""

    mean: Floats
    covariance: Floats

    def of_weights(self) -> tuple[Floats, Floats]:
        size = self.mean.size // 2
        return self.mean[:size], self.covariance[:size, :size]


class RoundLaw(NamedTuple):
    end: ServerLaw
    square_drift: Floats
    """(client,): E |w_k − w|², should it take part."""
    start: ServerLaw
    middle: ServerLaw
    """Once m has changed, and before w does."""
    gathering: Floats
    stepping: Floats
    """The two linear maps of the state."""
    stage: Stage
    runs: list[BlockRun]
    moves: Floats
    covarying_moves: Floats
    """(client, weight, column): D_k, and Σ_l Cov(W_k, W_l) D_l."""


class RunClosure:
    """For plain or proximal local SGD, with the same steps for all. Clients are the participation's candidates."""

    def __init__(self, problem: FederatedProblem, participation: Participation, rounds: int, origin: Floats) -> None:
        fleet, candidates, form = problem.fleet, participation.candidates, problem.algorithm.client.step_form()
        assert form is not None
        self._weights, steps = cohort_weights(participation, fleet), fleet.clock_steps
        noise = (
            fleet.noise[candidates] ** 2 / fleet.step if fleet.noise.size else np.zeros((candidates.size, origin.size))
        )
        motion = Motion(fleet.step, rounds * steps, steps, 0.0, 0.0, form.proximal, noise, self._weights.mean)
        general_noise = problem.kicks.noise if problem.kicks else None
        self.clients, self._size = ClientMoments(problem.model, candidates, motion, general_noise, origin), origin.size

    def first_law(self, deviations: Floats) -> ServerLaw:
        return ServerLaw(np.zeros(2 * self._size), np.diag(np.append(deviations**2, np.zeros(self._size))))

    def forward(
        self, index: int, law: ServerLaw, rates: Floats, step: float, beta: float, keeps_tape: bool = False
    ) -> RoundLaw:
        """`rates` are (client, weight or 1)."""
        size, weights, (offset, covariance) = self._size, self._weights, law.of_weights()
        start, rates = second_moment(offset, covariance), np.broadcast_to(rates, (1, len(rates), size))
        stage = Stage(index, start, rates, np.zeros(self.clients.motion.round_steps + 1))
        runs = self.clients.forward(stage, keeps_tape=keeps_tape)
        transfer, spread = matrices_at(runs, -1)
        moves, noise = transfer[:, :size] - np.eye(size, size + 1), spread[:, :size, :size]
        mean_move, covarying, moved = (
            np.tensordot(weights.mean, moves, 1),
            weights.covariance_times(moves),
            moves @ start,
        )
        scatter = np.tensordot(moved, covarying, ([0, 2], [0, 2])) + np.tensordot(weights.noise, noise, 1)
        gathering, stepping = np.eye(2 * size), np.eye(2 * size)
        gathering[size:] *= beta
        gathering[size:, :size], stepping[:size, size:] = mean_move[:, :size], step * np.eye(size)
        middle = ServerLaw(gathering @ law.mean, gathering @ law.covariance @ gathering.T)
        middle.mean[size:] += mean_move[:, size]
        middle.covariance[size:, size:] += (scatter + scatter.T) / 2
        end = ServerLaw(stepping @ middle.mean, stepping @ middle.covariance @ stepping.T)
        drift = np.einsum("kij,kij->k", moved, moves) + np.einsum("kii->k", noise)
        return RoundLaw(end, drift, law, middle, gathering, stepping, stage, runs, moves, covarying)

    def backward(self, taken: RoundLaw, of_end: ServerLaw) -> tuple[ServerLaw, Floats, float, float]:
        """The derivatives in the round's start, its rates (client, weight), its step and its momentum."""
        size, weights, start, (offset, _) = self._size, self._weights, taken.start, taken.start.of_weights()
        w, m = slice(size), slice(size, None)
        of_stepping = 2 * of_end.covariance @ taken.stepping @ taken.middle.covariance + np.outer(
            of_end.mean, taken.middle.mean
        )
        of_mean, of_covariance = taken.stepping.T @ of_end.mean, taken.stepping.T @ of_end.covariance @ taken.stepping
        of_gathering = 2 * of_covariance @ taken.gathering @ start.covariance + np.outer(of_mean, start.mean)
        of_mean_move, of_scatter = np.column_stack([of_gathering[m, w], of_mean[m]]), of_covariance[m, m]
        pulled, ends = of_scatter @ taken.covarying_moves, np.zeros((2, size + 1, size + 1, weights.mean.size))
        ends[0, w] = np.moveaxis(weights.mean[:, None, None] * of_mean_move + 2 * pulled @ taken.stage.start, 0, -1)
        ends[1, w, w] = of_scatter[..., None] * weights.noise
        times = self.clients.motion.round_steps + 1
        of_rates, of_moment = self.clients.backward(
            taken.stage,
            taken.runs,
            taken.runs[0].field,
            0 * weights.mean,
            np.zeros((2, times, size + 1, size + 1)),
            ends,
        )
        of_moment += np.tensordot(taken.moves, pulled, ([0, 1], [0, 1]))
        of_moment = (of_moment + of_moment.T) / 2
        of_start = ServerLaw(taken.gathering.T @ of_mean, taken.gathering.T @ of_covariance @ taken.gathering)
        of_start.mean[w] += 2 * of_moment[w] @ np.append(offset, 1.0)
        of_start.covariance[w, w] += of_moment[w, w]
        return of_start, of_rates[0], float(np.trace(of_stepping[w, m])), float(np.trace(of_gathering[m, m]))
