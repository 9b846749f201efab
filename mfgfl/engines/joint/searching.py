"""The search for a plan: from tuned constants, first with one rate for all clients and then by client."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from mfgfl.engines.joint.planned_run import PlannedRun, with_server_by_round
from mfgfl.engines.schedule.engine import rates_near
from mfgfl.errors import InputError
from mfgfl.game.remedies import fewer_rates, shorter_steps
from mfgfl.game.settings import Solver
from mfgfl.limits import require_feasible
from mfgfl.progress import Progress
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.joint_plan import JointPlan
from mfgfl.training.budget import less_training, rounds_key
from mfgfl.training.families import Families, tune_families, tuning_budget
from mfgfl.training.least_risk import known_least_risk
from mfgfl.training.schedules import Schedule
from mfgfl.training.trainer import SeedsFor
from mfgfl_solvers.federated.round import RateTable
from mfgfl_solvers.planning.plan import Plan
from mfgfl_solvers.planning.search import CostAndGradient, Judge, exact_descent, noisy_descent
from mfgfl_solvers.planning.variables import Freedom, Variables
from mfgfl_solvers.runtime.work import Bytes, how_many_fit

_JUDGING_SECONDS = 0.06
_JUDGING_RUNS = (4, 400)
_SECONDS_WANTED = 3.0
_MOST_EVALUATIONS = 200
_LEAST_EXACT_EVALUATIONS = 60
# The least number of sampled gradients is as many as fit in this time, within that range.
_PATIENT_SECONDS = 40.0
_LEAST_NOISY_EVALUATIONS = (45, 150)
_BOLDNESS = 1.5
# A leg is the part of a descent between two judgements of its plan.
_LEAST_LEGS = 3
# The share of the evaluations in which all clients have one rate.
_SHARED_PART = 0.3
# An exact descent stops at a leg that gains less than this share of the excess cost.
_LEAST_GAIN = 0.015


def _plan_of(schedule: Schedule, run: PlannedRun) -> Plan:
    assert isinstance(schedule.rates, RateTable)
    candidates = run.trainer.setup.participation.candidates
    one_of_each_type = candidates[np.unique(run.kinds[candidates], return_index=True)[1]]
    rates = schedule.rates.values[:, schedule.rates.columns[one_of_each_type]]
    return with_server_by_round(Plan(rates, dict(schedule.constants)))


def tuned_start(
    run: PlannedRun, freedom: Freedom, progress: Progress, note: Callable[[Plan], None] = lambda plan: None
) -> Plan:
    """The best decaying rate, with the best of the constants that the plan may choose. `note` gets each best so far."""
    trainer = run.trainer
    bounds = (bound[run.kinds] if len(bound) > 1 else bound for bound in (freedom.lowest, freedom.highest))
    families = Families(trainer, *bounds).for_a_plan(freedom.constants)
    budget = tuning_budget(trainer)
    _require_feasible(budget.seconds(families), run, freedom)

    least = np.inf

    def mean_cost(schedule: Schedule) -> float:
        nonlocal least
        plan = _plan_of(schedule, run)
        cost = float(run.costs(plan, budget.seeds).mean())
        if cost < least:
            least = cost
            note(plan)
        return cost

    name, tuned = tune_families(families, trainer, budget, mean_cost, progress).popitem()
    if not np.isfinite(tuned.risk):
        raise InputError(f"Training diverges at every rate that was tried. {shorter_steps(trainer.game)}")
    return _plan_of(families[name].build(trainer, tuned.settings), run)


def _plan_near(guess: Equilibrium, start: Plan, freedom: Freedom) -> Plan:
    """The guess's rates and constants, stretched over this game's rounds."""
    rates = rates_near(guess, len(start.rates), freedom.lowest, freedom.highest)
    guessed = guess.constants if isinstance(guess, JointPlan) else {}
    guessed = {"server_step": np.ones(1), "server_momentum": np.zeros(1)} | guessed
    constants = dict(start.constants)
    for name in constants.keys() & guessed.keys():
        middles = (np.arange(constants[name].size) + 0.5) / constants[name].size
        constants[name] = guessed[name][(middles * guessed[name].size).astype(int)]
    return Plan(rates, constants)


def is_set(solver: Solver, key: str) -> bool:
    """Whether the user changed this key. Its default suits a fixed point, and a plan's search ignores it."""
    return bool(getattr(solver, key) != Solver.model_fields[key].default)


class PlanSearch:
    def __init__(self, run: PlannedRun, freedom: Freedom, progress: Progress) -> None:
        self._run = run
        self._freedom = freedom
        self._progress = progress
        self.start: Plan | None = None
        self.best: Plan | None = None
        """These two are the best so far, so they can be used if the search is interrupted."""
        self.least_value: float | None = None
        self.gains: list[float] = []
        """What each leg took off the cost, as a share of its excess."""
        self.warnings: list[str] = []
        self.method = "constants"

    def search(self, guess: Equilibrium | None) -> None:
        """Tune a start, and descend from it, or from the guess if that is better."""
        run = self._run
        start = tuned_start(run, self._freedom, self._progress, self._note_start)
        self._note_start(start)
        seeds = run.trainer.seeds(SeedsFor.JUDGING_PLANS, run.work.runs_within(_JUDGING_SECONDS, *_JUDGING_RUNS))
        self._judge = Judge(lambda plan: run.costs(plan, seeds), start)
        if guess:
            self._judge.consider(_plan_near(guess, start, self._freedom))
        self.best = first = self._judge.best
        least_risk = known_least_risk(run.trainer, run.paths(first, seeds[:1])[0, -1])
        self.least_value = None if least_risk is None else least_risk * float(run.risk_weights.sum())
        if exact := run.exact_cost(first):
            self._descend_by_moments(*exact)
        if self.best is not first:
            return
        if warning := run.no_gradient_warning(first, seeds[0]):
            self.warnings.append(warning)
        else:
            self._descend_by_fresh_runs()

    def _note_start(self, plan: Plan) -> None:
        self.start = self.best = plan

    def _descend_by_moments(self, cost: CostAndGradient, seconds: float) -> None:
        def descend(variables: Variables, evaluations: int, legs: int) -> Iterator[Plan]:
            return (leg.plan for leg in itertools.islice(exact_descent(cost, variables, evaluations), legs))

        self._descend("moments", descend, _LEAST_EXACT_EVALUATIONS, seconds)

    def _descend_by_fresh_runs(self) -> None:
        run = self._run
        generator = run.trainer.generator(SeedsFor.PLAN_GRADIENTS)

        def gradient(plan: Plan) -> Plan:
            return run.gradient(plan, generator.integers(2**53, size=run.runs_a_gradient))

        def descend(variables: Variables, evaluations: int, legs: int) -> Iterator[Plan]:
            return noisy_descent(gradient, variables, evaluations, legs, _BOLDNESS)

        # A long run's gradient averages over its many rounds, so fewer of them will do.
        least = how_many_fit(_PATIENT_SECONDS, run.seconds_a_gradient, *_LEAST_NOISY_EVALUATIONS)
        self._descend("runs", descend, least, run.seconds_a_gradient)

    def _descend(
        self, method: str, descend: Callable[[Variables, int, int], Iterator[Plan]], least: int, seconds: float
    ) -> None:
        """`descend(variables, evaluations a leg, legs)` gives each leg's plan. One evaluation takes about `seconds`."""
        solver = self._run.trainer.game.solver
        is_asked = is_set(solver, "max_iterations") or is_set(solver, "tolerance")
        worthwhile = how_many_fit(_SECONDS_WANTED, seconds, least, _MOST_EVALUATIONS)
        evaluations = solver.max_iterations if is_asked else worthwhile
        _require_feasible(evaluations * seconds, self._run, self._freedom)
        self.method = method
        self._progress.label = f"Planning by {method}"
        done = 0.0
        for freedom, part in self._freedoms():
            count = max(round(part * evaluations), 1)
            legs = min(max(_LEAST_LEGS, count // 30), count)
            for plan in descend(Variables(self._judge.best, freedom), -(-count // legs), legs):
                self._consider(plan)
                done += part / legs
                self._progress.advance_to(done)
                # Adam's gains come in its last, short steps, so only an exact descent can tell that it is done.
                if method == "moments" and not is_asked and self.gains[-1] < _LEAST_GAIN:
                    break

    def _freedoms(self) -> list[tuple[Freedom, float]]:
        """The freedoms to descend in, each with its share of the evaluations.

        One rate for all finds the rough shape quickly, so it comes first, unless a guess already has rates by client.
        """
        freedom = self._freedom
        rates = self._judge.best.rates
        shared = np.clip(rates.max(axis=(1, 2), keepdims=True), freedom.lowest, freedom.highest)
        if freedom.lowest.size == 1 or not np.array_equal(shared, rates):
            return [(freedom, 1.0)]
        return [(freedom._replace(by_type=False, by_weight=False), _SHARED_PART), (freedom, 1 - _SHARED_PART)]

    def _consider(self, plan: Plan) -> None:
        gain = float(self._judge.consider(plan).mean())
        self.best = self._judge.best
        value = float(self._judge.costs.mean())
        rounding = 1e-12 * abs(value) + 1e-30
        excess = abs(value - (self.least_value or 0.0))
        self.gains.append(min(max(gain - rounding, 0.0) / (excess + rounding), 1.0))


def _require_feasible(seconds: float, run: PlannedRun, freedom: Freedom) -> None:
    game = run.trainer.game
    weights = len(run.trainer.population.parameters)
    numbers_by_type = 5 * len(freedom.lowest) * weights
    or_shared = " Or set control.shared = true." * (not game.control.shared)
    require_feasible(
        f"Planning {game.round_count:,} rounds",
        memory=game.round_count * (Bytes.SEARCHED_RATE * freedom.lowest.size + Bytes.NUMBER * numbers_by_type),
        seconds=seconds,
        remedy=less_training(game, run.trainer.setup),
        memory_remedy=f"Lower {rounds_key(game)}.{fewer_rates(game, weights)}{or_shared}",
    )
