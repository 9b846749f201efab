"""Preparing a game for training once, and then running it with any seed and schedule."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mfgfl.data.federation import Federation
from mfgfl.game.game import Game, require_game
from mfgfl.problem.population import build_population, formula_parameters
from mfgfl.problem.weight_layout import WeightLayout, require_feasible_layout
from mfgfl.training.budget import require_feasible_run, seconds_per_round
from mfgfl.training.plan import build_plan
from mfgfl.training.schedules import Feedback, tabulate_schedule
from mfgfl.training.scoring import Scorer
from mfgfl.training.stepwise import StepwiseRounds
from mfgfl_solvers.federated.cohorts import draw_cohorts
from mfgfl_solvers.federated.rounds import run_rounds
from mfgfl_solvers.federated.setup import Cohorts, Rates
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.threads import thread_count

_SEATS_DRAWN_AT_ONCE = 2**19
# Less work than this does not repay starting threads, and a shorter round does not repay sharing it.
_THREADS_FROM_SECONDS = 5e-3
_SHARED_ROUND_FROM_SECONDS = 1e-5


@dataclass(frozen=True)
class Trajectory:
    server: Floats
    """(round, weight), from round 0. It ends early, on a row that is not finite, if the model overflowed."""
    steps: Integers
    """(round,): the local steps taken so far by all clients."""


class Trainer:
    """Holds no state of a run, so several threads may call `run` at once."""

    def __init__(self, game: Game, federation: Federation | None) -> None:
        self.game = game
        self.layout = WeightLayout(game.data, federation) if game.data and federation else None
        if self.layout:
            require_feasible_layout(self.layout)
        parameters = self.layout.parameters() if self.layout else formula_parameters(game)
        self.population = build_population(game, federation, parameters)
        self.plan = build_plan(game, self.population)
        self.model = self.layout.model(game.training.precision) if self.layout else None
        self.needs_python = self.layout is None or any(fault.loss for _, _, fault in self.plan.faults)
        self._round_seconds = seconds_per_round(self.plan, len(parameters), self.model, self.needs_python)
        require_feasible_run(game.round_count, self.plan, len(parameters), self._round_seconds)
        initial = self.layout.initial_deviations() if self.layout else 0.0
        self._start_deviations = np.hypot(self.population.start_std, initial)

    @functools.cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.game, self.population, self.model, self.plan.table)

    @property
    def run_seconds(self) -> float:
        """A rough estimate, for one thread."""
        return self.game.round_count * self._round_seconds

    def start(self, seed: int) -> Floats:
        if not self._start_deviations.any():
            return self.population.start_mean
        return np.random.default_rng(seed).normal(self.population.start_mean, self._start_deviations)

    def cohorts(self, seed: int, first_round: int, rounds: int) -> Cohorts:
        return draw_cohorts(self.plan.sampling, self.plan.clients.full_steps, seed, first_round, rounds)

    def rates(self, schedule: Any) -> Rates:
        constant = schedule is None or isinstance(schedule, Feedback)
        values, columns = tabulate_schedule(
            1.0 if constant else schedule, self.game.round_count, self.plan.names, len(self.population.parameters)
        )
        return Rates(np.require(values, requirements=["C", "W"]), columns, self.plan.fixed_rates)

    def run(
        self,
        seed: int,
        schedule: Any = None,
        *,
        rounds: int | None = None,
        threads: int | None = None,
        server_step: float | None = None,
        leaves_at: Floats | None = None,
        report: Callable[[float], None] = lambda fraction: None,
    ) -> Trajectory:
        """Train without scoring, for the first `rounds` of the game's. `schedule` may also be `Feedback` or `Rates`.

        `server_step` replaces the game's. `leaves_at` (client,) is the round from which the server leaves one out.
        """
        rounds = self.game.round_count if rounds is None else min(rounds, self.game.round_count)
        rates = schedule if isinstance(schedule, Rates) else self.rates(schedule)
        feedback = schedule if isinstance(schedule, Feedback) else None
        plan, model = self.plan, self.model
        if server_step is not None:
            plan = replace(plan, rule=plan.rule._replace(server_step=server_step))
        path = np.empty((rounds + 1, len(self.population.parameters)), self.game.training.precision)
        steps, done = np.zeros(rounds + 1, np.int64), 0
        with np.errstate(over="ignore"):
            path[0] = self.start(seed)

        def report_rounds(more: int) -> None:
            report((done + more) / max(rounds, 1))

        while True:
            count = min(rounds - done, max(1, _SEATS_DRAWN_AT_ONCE // plan.sampling.seats))
            cohorts, ahead = self.cohorts(seed, done, count), path[done : done + count + 1]
            if leaves_at is not None:
                cohorts.steps[np.arange(done, done + count)[:, None] >= leaves_at[cohorts.members]] = 0
            if model is None or plan.table is None or self.needs_python or feedback:
                count = StepwiseRounds(self.game, plan, model, rates, feedback).run(cohorts, ahead, report_rounds)
            else:
                sharing = self._threads(count) if threads is None else threads
                count = run_rounds(
                    model, plan.table, plan.clients, plan.rule, rates, cohorts, ahead, sharing, report_rounds
                )
            steps[done + 1 : done + count + 1] = cohorts.steps[:count].sum(axis=1)
            done += count
            if done == rounds or not np.isfinite(path[done]).all():
                return Trajectory(path[: done + 1].astype(float, copy=False), steps[: done + 1].cumsum())
            report_rounds(0)

    def _threads(self, rounds: int) -> int:
        if rounds * self._round_seconds < _THREADS_FROM_SECONDS:
            return 0
        return min(thread_count(), self.plan.sampling.seats) if self._round_seconds > _SHARED_ROUND_FROM_SECONDS else 1


def prepare(game: Game) -> Trainer:
    from mfgfl.data.loading import load_federation

    require_game(game)
    return Trainer(game, load_federation(game.data) if game.data else None)
