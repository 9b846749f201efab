"""The search for a plan: from the best tuned baseline, first with one rate for all clients and then by client."""

from typing import NamedTuple

import numpy as np

from mfgfl.engines.joint.descending import Method, by_fresh_runs, by_moments
from mfgfl.engines.joint.planned_run import PlannedRun
from mfgfl.errors import InputError
from mfgfl.game.remedies import fewer_rates, less_work, shorter_steps
from mfgfl.game.settings import Solver
from mfgfl.limits import is_feasible, require_feasible
from mfgfl.progress import Progress
from mfgfl.training.contenders import baseline_families, tune_families, tuning_budget
from mfgfl.training.least_risk import known_least_risk
from mfgfl_solvers.planning.joint.plan import Plan, Variables
from mfgfl_solvers.runtime.arrays import Floats

_VALIDATING = 5
_VALIDATION_SECONDS, _VALIDATION_RUNS = 0.06, (4, 400)
_LEGS, _SHARED_PART, _LEAST_GAIN = 3, 0.3, 0.015


class Found(NamedTuple):
    plan: Plan
    method: str
    gains: list[float]
    """What each leg of the search took off the objective, as a share of its excess."""
    least_value: float | None


def tuned_start(run: PlannedRun, progress: Progress) -> Plan:
    """The FedAvgM of `baselines`, or its exponential decay if the server is not planned, tuned for the objective."""
    trainer, freedom = run.trainer, run.freedom
    every = baseline_families(trainer, freedom.lowest[run.kinds], freedom.highest[run.kinds])
    names = ("server step", "fedavgm") if freedom.plans_server else ("constant", "exponential")
    families, budget = {name: every[name] for name in names}, tuning_budget(trainer)
    _require_feasible(sum(map(budget.trials, families.values())) * budget.seconds_a_trial, run)

    tuned = tune_families(
        families, trainer, budget, lambda own: float(run.objectives(run.plan_of(own), budget.seeds).mean()), progress
    )[names[-1]]
    if not np.isfinite(tuned.risk):
        raise InputError(f"Training diverges at every rate that was tried. {shorter_steps(trainer.game)}")
    return run.plan_of(families[names[-1]].build(trainer, tuned.settings))


def search(run: PlannedRun, starts: list[Plan], progress: Progress) -> Found:
    """From the best of `starts`."""
    judge = _Judge(run, starts)
    first = judge.best
    if method := by_moments(run, first):
        _descend(run, method, judge, progress)
    if method is None or judge.best is first:
        _descend(run, method := by_fresh_runs(run), judge, progress)
    return Found(judge.best, method.name, judge.gains, judge.least_value)


def is_set(solver: Solver, key: str) -> bool:
    """The defaults suit a fixed point. A plan is searched for as long as that pays, unless the user says otherwise."""
    return bool(getattr(solver, key) != Solver.model_fields[key].default)


class _Judge:
    """Keeps the plan that does best on validation runs, which no gradient has seen."""

    def __init__(self, run: PlannedRun, starts: list[Plan]) -> None:
        self._run = run
        self._seeds = run.trainer.seeds(_VALIDATING, run.affordable_runs(_VALIDATION_SECONDS, *_VALIDATION_RUNS))
        values = [float(run.objectives(start, self._seeds).mean()) for start in starts]
        self.best, self._value = starts[int(np.argmin(values))], min(values)
        least = known_least_risk(run.trainer, run.paths(self.best, self._seeds[:1])[0, -1])
        self.least_value = None if least is None else least * float(run.cost.risk_weights.sum())
        self.gains: list[float] = []
        self._rounding = 1e-12 * abs(self._value) + 1e-30

    def consider(self, plan: Plan) -> None:
        value, gain = float(self._run.objectives(plan, self._seeds).mean()), 0.0
        if value < self._value:
            excess = abs(value - (self.least_value or 0.0))
            gain = min(max(self._value - value - self._rounding, 0.0) / (excess + self._rounding), 1.0)
            self.best, self._value = plan, value
        self.gains.append(gain)


def _descend(run: PlannedRun, method: Method, judge: _Judge, progress: Progress) -> None:
    game, solver = run.types.game, run.types.game.solver
    is_asked = is_set(solver, "max_iterations") or is_set(solver, "tolerance")
    evaluations = solver.max_iterations if is_asked else method.evaluations
    _require_feasible(evaluations * method.seconds, run)
    if game.control.shared or run.freedom.lowest.size == 1:
        stages = {True: 1.0}
    else:  # Few variables find the rough shape quickly. A guess by client has that already.
        is_shared = np.array_equal(_shared_rates(run, judge.best), judge.best.rates)
        stages = {True: _SHARED_PART, False: 1 - _SHARED_PART} if is_shared else {False: 1.0}
    progress.label, done = f"Planning by {method.name}", 0.0
    for is_shared, part in stages.items():
        count = max(round(part * evaluations), 1)
        legs = min(max(_LEGS, count // 30), count)
        for plan in method.descend(Variables(judge.best, run.freedom, is_shared), count, legs):
            judge.consider(plan)
            progress.advance_to(done := done + part / legs)
            # Adam's gains come in its last, short steps, so only an exact descent can tell that it is done.
            if method.name == "moments" and not is_asked and judge.gains[-1] < _LEAST_GAIN:
                break


def _shared_rates(run: PlannedRun, plan: Plan) -> Floats:
    shared = Variables(plan, run.freedom, is_shared=True)
    return shared.plan_at(shared.first).rates


def _require_feasible(seconds: float, run: PlannedRun) -> None:
    rounds, types = run.trainer.game.round_count, run.types
    memory = rounds * (500.0 * run.freedom.lowest.size + 40.0 * len(types.names) * len(types.parameters))
    # The cohort sets the time, and the number of rates sets the memory.
    remedy = less_work(types.game, run.trainer.setup.participation.seats)
    if not is_feasible(memory=memory):
        remedy = f"Lower training.rounds.{fewer_rates(types.game, len(types.parameters))}"
        remedy += " Or set control.shared = true." * (not types.game.control.shared)
    require_feasible(f"Planning {rounds:,} rounds", memory=memory, seconds=seconds, remedy=remedy)
