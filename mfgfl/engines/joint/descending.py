"""The two ways down from a plan: by the closure's exact gradient, or by the gradient of fresh runs."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mfgfl.engines.joint.planned_run import PlannedRun
from mfgfl.training.closure import NoClosure, TrainingClosure
from mfgfl_solvers.moments.scope import has_adjoint, is_exact
from mfgfl_solvers.planning.joint.descents import exact_descent, noisy_descent
from mfgfl_solvers.planning.joint.gradients import by_closure, by_runs
from mfgfl_solvers.planning.joint.plan import Plan, Variables
from mfgfl_solvers.planning.simulator import TAPE_BYTES

_DRAWING = 4
_PASSES_A_GRADIENT, _SLOWEST_CLOSURE_SECONDS = 4, 3.0
_SECONDS_WANTED, _MOST_EVALUATIONS = 3.0, 200
_LEAST_EXACT_EVALUATIONS, _LEAST_NOISY_EVALUATIONS = 60, 120
_DRAW_SECONDS, _MOST_DRAWN_RUNS = 0.01, 64


class Method(NamedTuple):
    name: str
    descend: Callable[[Variables, int, int], Iterator[Plan]]
    """From the evaluations and the number of legs to cut them into, the plan after each leg."""
    evaluations: int
    """As many as are worth their time."""
    seconds: float
    """For one, roughly."""


def by_moments(run: PlannedRun, start: Plan) -> Method | None:
    """None where the closure has no adjoint, is too slow, or does not describe the run under `start`."""
    model, kinds = run.trainer.setup.problem.model, run.kinds[run.trainer.setup.participation.candidates]
    try:
        closure = TrainingClosure(run.trainer, run.schedule(start))
        seconds = _PASSES_A_GRADIENT * closure.seconds
        if not has_adjoint(model) or seconds > _SLOWEST_CLOSURE_SECONDS:
            return None

        def cost(plan: Plan) -> tuple[float, Plan]:
            return by_closure(plan, run.cost, closure.run, closure.risk, closure.first_law(), kinds)

        if not is_exact(model):  # A quadratic's expected risk is right whatever the shape of the law.
            cost(start)
            closure.require_near_normal(start.rate_table(run.kinds))
    except NoClosure:
        return None
    evaluations = int(np.clip(_SECONDS_WANTED / seconds, _LEAST_EXACT_EVALUATIONS, _MOST_EVALUATIONS))
    return Method("moments", lambda *search: exact_descent(cost, *search), evaluations, seconds)


def by_fresh_runs(run: PlannedRun) -> Method:
    trainer, draws = run.trainer, itertools.count()
    tape_bytes = (
        16.0 * trainer.setup.participation.seats * len(run.types.parameters) * trainer.game.training.steps_per_round
    )
    count = run.affordable_runs(_DRAW_SECONDS, 1, int(np.clip(TAPE_BYTES / tape_bytes, 1, _MOST_DRAWN_RUNS)))
    seconds = _PASSES_A_GRADIENT * run.seconds(count)

    def gradient(plan: Plan) -> Plan:
        seeds = trainer.seeds(_DRAWING, (next(draws) + 1) * count)[-count:]
        paths = np.ascontiguousarray(run.paths(plan, seeds).swapaxes(0, 1))
        if not np.isfinite(paths).all():
            return Plan(*(np.full(part.shape, np.nan) for part in plan))
        problem, cohorts = trainer.problem_under(run.schedule(plan)), trainer.cohorts(seeds, 0, len(plan.steps))
        return by_runs(plan, run.cost, problem, trainer.losses.risk, cohorts, paths, run.kinds)

    evaluations = int(np.clip(_SECONDS_WANTED / seconds, _LEAST_NOISY_EVALUATIONS, _MOST_EVALUATIONS))
    return Method("runs", lambda *search: noisy_descent(gradient, *search), evaluations, seconds)
