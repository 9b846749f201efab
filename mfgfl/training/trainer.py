"""Preparing a game for training once, and then running it with any seeds and schedule."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.problem.client_losses import ClientLosses
from mfgfl.problem.population import Population, load_population
from mfgfl.progress import part_of
from mfgfl.training.budget import require_feasible_run, seconds_per_round
from mfgfl.training.schedules import Schedule, user_schedule
from mfgfl.training.scoring import Scorer
from mfgfl.training.setup import run_setup
from mfgfl_solvers.federated.algorithms.qfedavg import NegativeLoss
from mfgfl_solvers.federated.cohorts import Cohorts
from mfgfl_solvers.federated.compiled_rounds import has_compiled_rounds, run_compiled_rounds
from mfgfl_solvers.federated.rates import RateTable
from mfgfl_solvers.federated.round import FederatedProblem, RunState, run_round
from mfgfl_solvers.federated.rules import RoundWork
from mfgfl_solvers.runtime.arrays import Floats, Integers

_SEATS_DRAWN_AT_ONCE = 2**18
_WEIGHTS_AT_ONCE = 2**20

Seeds = Sequence[int] | Integers


@dataclass(frozen=True)
class Trajectory:
    server: Floats
    """(round, weight), from round 0. It ends early, on a row that is not finite, if the model overflowed."""
    steps: Integers
    """(round,): the local steps taken so far by all clients."""


class Trainer:
    """Holds no state of a run."""

    def __init__(self, game: Game, population: Population | None = None) -> None:
        self.game, self.population = game, population or load_population(game)
        self.losses = ClientLosses(game, self.population, game.training.precision)
        self.setup = run_setup(game, self.population, self.losses)
        self._round_seconds, self._python_seconds = seconds_per_round(self.setup, len(self.population.parameters))
        require_feasible_run(game, self.setup, len(self.population.parameters), self.seconds(1))
        self.start_deviations = np.hypot(self.population.start_std, self.population.initial_deviations)

    @functools.cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.game, self.population, self.losses)

    def seconds(self, runs: int) -> float:
        """A rough estimate, for one thread."""
        return self.game.round_count * (runs * self._round_seconds + self._python_seconds)

    def start(self, seed: int) -> Floats:
        if not self.start_deviations.any():
            return self.population.start_mean
        return np.random.default_rng(seed).normal(self.population.start_mean, self.start_deviations)

    def seeds(self, purpose: int, count: int) -> Integers:
        """Derived from `training.seed`, and different for each purpose."""
        return np.random.default_rng([self.game.training.seed, purpose]).integers(2**53, size=count)

    def cohorts(self, seeds: Seeds, first_round: int, rounds: int) -> Cohorts:
        return self.setup.participation.draw(self.setup.problem.fleet.full_steps, np.array(seeds), first_round, rounds)

    def schedule(self, given: Any) -> Schedule:
        """From any form of Λ that `train` takes, but a result."""
        if isinstance(given, Schedule):
            return given
        return user_schedule(given, self.game.round_count, self.setup.names, self.setup.fixed_rates)

    def problem_under(self, schedule: Schedule) -> FederatedProblem:
        return self.setup.problem._replace(algorithm=schedule.algorithm or self.setup.problem.algorithm)

    def run(
        self,
        seed: int,
        schedule: Any = None,
        *,
        rounds: int | None = None,
        report: Callable[[float], None] | None = None,
    ) -> Trajectory:
        """Train without scoring, for the first `rounds` of the game's."""
        rounds = self.game.round_count if rounds is None else min(rounds, self.game.round_count)
        path, steps = self._run_block([seed], self.schedule(schedule), rounds, report or _ignore, None)
        last = min(np.flatnonzero(~np.isfinite(path[:, 0]).all(axis=1)), default=rounds)
        return Trajectory(path[: last + 1, 0].astype(float, copy=False), steps[: last + 1].cumsum())

    def run_many(
        self,
        seeds: Seeds,
        schedule: Any = None,
        *,
        report: Callable[[float], None] | None = None,
        observe: Callable[[RoundWork], None] | None = None,
    ) -> Floats:
        """The server (seed, round, weight) of what `run` gives for each seed. It is not finite from an overflow on."""
        rounds, weights, schedule = self.game.round_count, len(self.population.parameters), self.schedule(schedule)
        has_state = self.problem_under(schedule).first_state(np.zeros((1, 1))).of_client_rule is not None
        rows = len(self.setup.names) if has_state else self.setup.participation.seats
        length, paths = max(1, _WEIGHTS_AT_ONCE // (rows * weights)), np.empty((len(seeds), rounds + 1, weights))
        for first in range(0, len(seeds), length):
            block = seeds[first : first + length]
            report_block = part_of(report or _ignore, first / len(seeds), (first + len(block)) / len(seeds))
            path, _ = self._run_block(block, schedule, rounds, report_block, observe)
            paths[first : first + length] = path.swapaxes(0, 1)
        return paths

    @np.errstate(all="ignore")  # An overflow is reported as divergence.
    def _run_block(
        self,
        seeds: Seeds,
        schedule: Schedule,
        rounds: int,
        report: Callable[[float], None],
        observe: Callable[[RoundWork], None] | None,
    ) -> tuple[Floats, Integers]:
        """The server (round, replica, weight), and each round's local steps."""
        path = np.full((rounds + 1, len(seeds), len(self.population.parameters)), np.nan, self.game.training.precision)
        path[0] = [self.start(seed) for seed in seeds] if self.start_deviations.any() else self.population.start_mean
        problem, steps, done = self.problem_under(schedule), np.zeros(rounds + 1, np.int64), 0
        state, at_once = (
            problem.first_state(path[0].copy()),
            _SEATS_DRAWN_AT_ONCE // (len(seeds) * self.setup.participation.seats),
        )
        while True:
            count = min(rounds - done, max(1, at_once))
            cohorts = self.cohorts(seeds, done, count)
            if schedule.leaves_at is not None:
                cohorts.steps[np.arange(done, done + count)[:, None, None] >= schedule.leaves_at[cohorts.members]] = 0

            def report_rounds(more: int, done: int = done) -> None:
                report((done + more) / max(rounds, 1))

            try:
                state, count = self._run_rounds(problem, state, cohorts, schedule, path[done:], report_rounds, observe)
            except NegativeLoss as error:
                client, loss, round_index = error.args
                raise InputError(
                    f"training.q: q-FFL raises each loss to the power q, but that of {self.setup.names[client]!r} is "
                    f"negative ({loss:.3g}) in round {round_index + 1}."
                ) from None
            steps[done + 1 : done + count + 1] = cohorts.steps[:count].sum(axis=(1, 2))
            done += count
            if done == rounds or not np.isfinite(path[done]).all(axis=1).any():
                return path, steps
            report_rounds(count)

    def _run_rounds(
        self,
        problem: FederatedProblem,
        state: RunState,
        cohorts: Cohorts,
        schedule: Schedule,
        path: Floats,
        report: Callable[[int], None],
        observe: Callable[[RoundWork], None] | None,
    ) -> tuple[RunState, int]:
        rates = schedule.rates
        if isinstance(rates, RateTable) and has_compiled_rounds(problem):
            seconds = self._round_seconds * len(state.server)
            return run_compiled_rounds(problem, state, cohorts, rates, path, seconds, report, observe)
        for index in range(len(cohorts.members)):
            cohort = cohorts.at(index)
            rate_function = rates.in_round(cohort.round_index) if isinstance(rates, RateTable) else rates
            state, work = run_round(problem, state, cohort, rate_function)
            path[index + 1] = state.server
            if observe:
                observe(work)
            if not np.isfinite(state.server).all(axis=1).any():
                return state, index + 1
            report(index + 1)
        return state, len(cohorts.members)


def _ignore(share: float) -> None:
    """Reports no progress."""
