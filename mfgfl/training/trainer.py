"""Preparing a game for training once, and then running it with any seeds and schedule."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.game.user_algorithm import explaining_rules
from mfgfl.problem.client_losses import ClientLosses
from mfgfl.problem.population import Population, load_population
from mfgfl.progress import part_of
from mfgfl.results.result import Origin
from mfgfl.training.budget import require_feasible_run, round_work
from mfgfl.training.privacy import guarantee, made_private
from mfgfl.training.schedules import Schedule, user_schedule
from mfgfl.training.scoring import Scorer
from mfgfl.training.setup import algorithm_under, run_setup
from mfgfl_solvers.federated.algorithms.qfedavg import NegativeLoss
from mfgfl_solvers.federated.cohorts import Cohorts
from mfgfl_solvers.federated.compiled_rounds import has_compiled_rounds, run_compiled_rounds
from mfgfl_solvers.federated.private_mean import PrivateMean
from mfgfl_solvers.federated.round import FederatedProblem, RateTable, run_round
from mfgfl_solvers.federated.rules import RoundWork, keeps_state
from mfgfl_solvers.federated.run_state import RunState
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.work import Work

_SEATS_DRAWN_AT_ONCE = 2**18
_WEIGHTS_AT_ONCE = 2**20

Seeds = Sequence[int] | Integers


class SeedsFor(IntEnum):
    """Each purpose has seeds of its own, so that nothing is judged on the runs that it was fitted to."""

    TUNING_BASELINES = 0
    SCORING_BASELINES = 1
    FORECASTING = 2
    CHECKING_A_FORECAST = 3
    PLAN_GRADIENTS = 4
    JUDGING_PLANS = 5
    CONFIRMING_A_PLAN = 6
    TUNING_A_SWEPT_STEP = 8
    TUNING = 10
    TESTING_A_TUNING = 11


@dataclass(frozen=True)
class Trajectory:
    server: Floats
    """(round, weight), from round 0. It ends early, on a row that is not finite, if the model overflowed."""
    steps: Integers
    """(round,): the local steps taken so far by all clients."""


class Trainer:
    """Runs one game. It keeps no state of a run, so it serves any number of them."""

    def __init__(self, game: Game, population: Population | None = None) -> None:
        self.game = game
        self.population = population or load_population(game)
        self.losses = ClientLosses(game, self.population, game.training.precision)
        self.setup = run_setup(game, self.population, self.losses)
        weights = len(self.population.parameters)
        self._round_work = round_work(self.setup, weights)
        self.work = self._round_work.repeated(game.round_count)
        """The time of training, by the number of runs."""
        require_feasible_run(game, self.setup, weights, self.work.seconds())
        self.start_deviations = np.hypot(self.population.start_std, self.population.initial_deviations)

    @functools.cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.game, self.population, self.losses)

    @property
    def origin(self) -> Origin:
        federation = self.population.federation
        return Origin.of(self.game, federation.sha256 if federation else "")

    def scored_work(self, models: int) -> Work:
        """The time of training and of scoring so many models in each run, by the number of runs."""
        return self.work + Work(each=models * self.scorer.seconds_per_model())

    def risk_limit(self, seed: int | None = None) -> float:
        """The risk above which a run has diverged. It goes by the start of this seed, or of the game's own."""
        return self.scorer.risk_limit(self.start(self.game.training.seed if seed is None else seed))

    def start(self, seed: int) -> Floats:
        if not self.start_deviations.any():
            return self.population.start_mean
        return np.random.default_rng(seed).normal(self.population.start_mean, self.start_deviations)

    @property
    def fixed_start(self) -> Floats | None:
        """The first weights, or None if each seed draws its own."""
        return None if self.start_deviations.any() else self.population.start_mean

    def generator(self, purpose: SeedsFor) -> np.random.Generator:
        """Derived from `training.seed` and the purpose."""
        return np.random.default_rng([self.game.training.seed, purpose])

    def seeds(self, purpose: SeedsFor, count: int) -> Integers:
        return self.generator(purpose).integers(2**53, size=count)

    def cohorts(self, seeds: Seeds, first_round: int, rounds: int) -> Cohorts:
        return self.setup.participation.draw(self.setup.problem.fleet.full_steps, np.array(seeds), first_round, rounds)

    def schedule(self, given: Any) -> Schedule:
        """Takes any form of Λ that `train` does, except a result. `replay.fitting` takes those too."""
        if isinstance(given, Schedule):
            return given
        return user_schedule(given, self.game.round_count, self.setup.names, self.setup.fixed_rates)

    def problem_under(self, schedule: Schedule) -> FederatedProblem:
        problem = self.setup.problem
        algorithm = algorithm_under(schedule.constants, schedule.algorithm or problem.algorithm)
        if isinstance(mean := problem.algorithm.aggregator, PrivateMean):
            algorithm = made_private(algorithm, mean, "a baseline")
        return problem._replace(algorithm=algorithm, constants={**problem.constants, **schedule.constants})

    def guarantee(self, schedule: Schedule) -> dict[str, Any]:
        """The fields of a `PrivateResult`."""
        return guarantee(self.game, self.setup.participation, self.problem_under(schedule))

    def run(
        self,
        seed: int,
        schedule: Any = None,
        *,
        rounds: int | None = None,
        report: Callable[[float], None] = lambda share: None,
        observe: Callable[[RoundWork], None] | None = None,
    ) -> Trajectory:
        """Train without scoring, for the first `rounds` of the game's."""
        rounds = self.game.round_count if rounds is None else min(rounds, self.game.round_count)
        path, steps = self._run_block([seed], self.schedule(schedule), rounds, report, observe)
        last = min(np.flatnonzero(~np.isfinite(path[:, 0]).all(axis=1)), default=rounds)
        return Trajectory(path[: last + 1, 0].astype(float, copy=False), steps[: last + 1].cumsum())

    def run_many(
        self,
        seeds: Seeds,
        schedule: Any = None,
        *,
        report: Callable[[float], None] = lambda share: None,
        observe: Callable[[RoundWork], None] | None = None,
        kept_rounds: Integers | None = None,
    ) -> Floats:
        """The server (seed, round, weight) of what `run` gives for each seed. It is not finite from an overflow on."""
        rounds = self.game.round_count
        weights = len(self.population.parameters)
        schedule = self.schedule(schedule)
        has_state = keeps_state(self.problem_under(schedule).algorithm.client)
        clients_in_memory = len(self.setup.names) if has_state else self.setup.participation.seats
        length = max(1, _WEIGHTS_AT_ONCE // (clients_in_memory * weights))
        kept = np.arange(rounds + 1) if kept_rounds is None else kept_rounds
        paths = np.empty((len(seeds), kept.size, weights))
        for first in range(0, len(seeds), length):
            block = seeds[first : first + length]
            report_block = part_of(report, first / len(seeds), (first + len(block)) / len(seeds))
            path, _ = self._run_block(block, schedule, rounds, report_block, observe)
            paths[first : first + length] = path[kept].swapaxes(0, 1)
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
        problem = self.problem_under(schedule)
        steps = np.zeros(rounds + 1, np.int64)
        done = 0
        at_once = _SEATS_DRAWN_AT_ONCE // (len(seeds) * self.setup.participation.seats)
        with self._explaining_rules():
            state = RunState(problem, path[0].copy())
        while True:
            count = min(rounds - done, max(1, at_once))
            cohorts = self.cohorts(seeds, done, count)
            if schedule.leaves_at is not None:
                cohorts.steps[np.arange(done, done + count)[:, None, None] >= schedule.leaves_at[cohorts.members]] = 0

            def report_rounds(more: int, done: int = done) -> None:
                report((done + more) / max(rounds, 1))

            with self._explaining_rules():
                count = self._run_rounds(problem, state, cohorts, schedule, path[done:], report_rounds, observe)
            steps[done + 1 : done + count + 1] = cohorts.steps[:count].sum(axis=(1, 2))
            done += count
            if done == rounds or not np.isfinite(path[done]).all(axis=1).any():
                return path, steps
            report_rounds(count)

    @contextmanager
    def _explaining_rules(self) -> Iterator[None]:
        try:
            with explaining_rules("training.algorithm"):
                yield
        except NegativeLoss as error:
            client, loss, round_index = error.args
            raise InputError(
                f"training.q: q-FFL raises each loss to the power q, but that of {self.setup.names[client]!r} is "
                f"negative ({loss:.3g}) in round {round_index + 1}."
            ) from None

    def _run_rounds(
        self,
        problem: FederatedProblem,
        state: RunState,
        cohorts: Cohorts,
        schedule: Schedule,
        path: Floats,
        report: Callable[[int], None],
        observe: Callable[[RoundWork], None] | None,
    ) -> int:
        """Fill `path` for these cohorts. Returns the rounds that were run, which are fewer if all runs overflow."""
        rates = schedule.rates
        if isinstance(rates, RateTable) and has_compiled_rounds(problem):
            seconds = self._round_work.each * path.shape[1]
            return run_compiled_rounds(problem, state, cohorts, rates, path, seconds, report, observe)
        for index in range(len(cohorts.members)):
            cohort = cohorts.at(index)
            rate_function = rates.in_round(cohort.round_index) if isinstance(rates, RateTable) else rates
            end, work = run_round(problem, state.before(cohort), cohort, rate_function)
            state.keep(cohort, end)
            path[index + 1] = end.server
            if observe:
                observe(work)
            if not np.isfinite(end.server).all(axis=1).any():
                return index + 1
            report(index + 1)
        return len(cohorts.members)
