"""Giving the best contender more freedom by gradient, for as long as that pays on rows that it was not fitted to.

The gradient sees half of a fold's validation rows, and the other half judges. Where rows are few but weights far
fewer, it sees the fold's training rows, and all the validation rows judge. Each fold has a descent of its own, since
one fold trains on the rows by which another judges.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mfgfl.engines.joint.planned_run import PlannedRun, with_server_by_round
from mfgfl.progress import part_of
from mfgfl.training.held_out import CHECKING, FITTING, Losses
from mfgfl.verbs.tune.folds import Contender, Fold, Validation
from mfgfl.verbs.tune.race import tunable_ranges
from mfgfl_solvers.planning.plan import Plan
from mfgfl_solvers.planning.search import noisy_descent
from mfgfl_solvers.planning.variables import Freedom, Variables

# The freedoms in their order, each with its claim to the time.
_STEPS = {"by round": 2, "by column": 5, "by category": 2, "by client": 2}
_KNOTS = 6
# A descent's gradients: the fewest that are worth making, as many as a further fold needs, and the most.
_LEAST_EVALUATIONS = 12
_EVALUATIONS_A_FOLD = 30
_MOST_EVALUATIONS = 120
_MOST_BOLDNESS = 2.5
_JUDGING_RUNS = (3, 64)
_FEW_WEIGHTS_A_ROW = 0.05
# A share of the loss. Less is not worth a plan that is harder to read and to deploy.
_LEAST_GAIN = 0.002
_LEAST_GROUPS = 16
_MOST_RATES = 2e6
_LEAST_ROWS_A_CLIENT = 3
_HIGHEST_GROWTH = 1e3


class Refined(NamedTuple):
    contender: Contender
    gain: Losses
    """The loss of the plan that it started from, minus its own, on the judging rows."""
    pays: bool


class GrowingPlan:
    def __init__(self, validation: Validation, start: Contender, seconds: float) -> None:
        self._validation = validation
        self._seconds = seconds
        self.best = start
        self.warnings: list[str] = []
        self._trainer = validation.folds[0].trainer(start.algorithm)
        population = self._trainer.population
        has_few_weights = len(population.parameters) <= _FEW_WEIGHTS_A_ROW * population.sizes.sum()
        self._fits_training_rows = has_few_weights and len(validation.folds) > 1

    def steps(self, report: Callable[[float], None]) -> Iterator[Refined]:
        """A plan for each freedom in turn. Each starts from `best`, and replaces it if it pays."""
        first_run = self._run_in(self._validation.folds[0])
        if warning := first_run.no_gradient_warning(self.best.plan, self._validation.fresh_seeds(1)[0, 0]):
            self.warnings.append(warning)
            return
        done = 0.0
        claims = {name: claim for name, claim in _STEPS.items() if self._start_and_freedom(name)}
        for name, claim in claims.items():
            share = claim / sum(claims.values())
            evaluations = int(share * self._seconds / first_run.seconds_a_gradient)
            folds = self._validation.folds[: max(1, evaluations // _EVALUATIONS_A_FOLD)]
            can_judge = sum(fold.rows.sizes.size for fold in folds) >= _LEAST_GROUPS
            if can_judge and evaluations >= _LEAST_EVALUATIONS and (found := self._start_and_freedom(name)):
                each = min(evaluations // len(folds), _MOST_EVALUATIONS)
                refined = self._refined(name, *found, folds, each, part_of(report, done, done + share))
                self.best = refined.contender if refined.pays else self.best
                yield refined
            done += share

    def _run_in(self, fold: Fold) -> PlannedRun:
        trainer = fold.trainer(self.best.algorithm)
        risk = trainer.losses.clients_risk if self._fits_training_rows else fold.rows.risk(FITTING)
        risk_weights = np.append(np.zeros(trainer.game.round_count), 1.0)
        return PlannedRun(trainer, np.arange(len(trainer.setup.names)), risk, risk_weights)

    def _start_and_freedom(self, name: str) -> tuple[Plan, Freedom] | None:
        """None where that freedom makes no sense."""
        trainer = self._trainer
        assert trainer.population.layout
        rates = self.best.plan.rates
        influence = np.ones(1)
        columns = None
        if name in ("by column", "by category"):
            by_column, by_category = (trainer.population.layout.weight_groups(apart) for apart in (False, True))
            columns = by_column if name == "by column" else by_category
            if columns.max() <= (0 if name == "by column" else by_column.max()):
                return None
            rates = rates + np.zeros(columns.size)
        if name == "by client":
            clients = len(trainer.setup.names)
            fold = self._validation.folds[0]
            rows = trainer.population.sizes.sum() if self._fits_training_rows else fold.rows.sizes.sum() / 2
            trained = trainer.population.candidates.size
            is_thin = rows < _LEAST_ROWS_A_CLIENT * trained
            is_for_other_clients = fold.by_client or trainer.game.fleet_size
            if is_for_other_clients or is_thin or trained < 2 or clients * rates.size > _MOST_RATES:
                return None
            rates = rates + np.zeros((clients, 1))
            influence = trainer.population.shares
        ranges = tunable_ranges(trainer, pull=1.0)
        constants = {key: ranges[key] for key in self.best.plan.constants if key != "proximal"}
        bounds = np.zeros(rates.shape[1:]), _HIGHEST_GROWTH * rates.max(axis=0)
        freedom = Freedom(*bounds, influence, constants, _KNOTS, by_weight=False, columns=columns)
        return with_server_by_round(Plan(rates, self.best.plan.constants)), freedom

    def _refined(
        self,
        name: str,
        start: Plan,
        freedom: Freedom,
        folds: list[Fold],
        evaluations: int,
        report: Callable[[float], None],
    ) -> Refined:
        """Descend in each fold, and keep the plan with the least loss over all folds."""
        algorithm = self._trainer.game.training.algorithm_name
        contenders = []
        gains = []
        runs = self._validation.work(self.best.algorithm).runs_within(self._seconds / 100, *_JUDGING_RUNS)
        judging = slice(None) if self._fits_training_rows else CHECKING
        for fold, seeds in zip(folds, self._validation.fresh_seeds(runs), strict=False):
            plan = self._descended(self._run_in(fold), Variables(start, freedom), evaluations)
            settings = {key: float(values[0]) for key, values in plan.constants.items() if values.size == 1}
            contenders.append(Contender(f"{algorithm}, {name}", self.best.algorithm, name, plan, settings))
            before, after = (fold.losses(own, seeds)[0].part(judging) for own in (self.best, contenders[-1]))
            gains.append(before.minus(after))
            report(len(gains) / len(folds))
        gain = Losses.joined(gains)
        seeds = self._validation.fresh_seeds(runs)
        best = min(contenders, key=lambda own: self._validation.losses(own, seeds).mean)
        return Refined(best, gain, gain.mean > max(gain.error, _LEAST_GAIN * abs(before.mean)))

    def _descended(self, run: PlannedRun, variables: Variables, evaluations: int) -> Plan:
        def gradient(plan: Plan) -> Plan:
            return run.gradient(plan, self._validation.fresh_seeds(run.runs_a_gradient)[0])

        # A short descent takes longer steps, so that it can go as far.
        boldness = min(_MOST_EVALUATIONS / evaluations, _MOST_BOLDNESS)
        (plan,) = noisy_descent(gradient, variables, evaluations, 1, boldness)
        return plan
