"""A training run as a function of its plan: what it costs, and the gradient of that."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mfgfl.training.closure import NoClosure, TrainingClosure
from mfgfl.training.schedules import Schedule, followed_types, planned_schedule, rate_table
from mfgfl.training.trainer import Seeds, Trainer
from mfgfl.warnings import Code, CodedWarning
from mfgfl_solvers.federated.forms import momentum_form
from mfgfl_solvers.federated.rule_calls import is_built_in
from mfgfl_solvers.federated.rules import parts_of
from mfgfl_solvers.models.risk import Risk
from mfgfl_solvers.moments.scope import has_adjoint, is_exact
from mfgfl_solvers.planning.plan import SERVER_CONSTANTS, Effort, Plan
from mfgfl_solvers.planning.real_runs import RoundStart, cost_by_closure, gradient_by_runs
from mfgfl_solvers.planning.search import CostAndGradient
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.autodiff import inner_product, leaves, tree_map
from mfgfl_solvers.runtime.work import Bytes, InPasses, Seconds, Work, how_many_fit

_SLOWEST_CLOSURE_SECONDS = 3.0
# The runs of one sampled gradient may take this long, or this share of the time that tracing takes anyway.
_GRADIENT_SECONDS = 0.02
_SHARE_OF_TRACING = 0.7
_MOST_GRADIENT_RUNS = 64
_MOST_GRADIENT_BYTES = 100e6
# For checking the gradient of a user's rules. The steps are shares of each rate and constant.
_DIFFERENCE_STEPS = (1e-6, -1e-6, 1e-8, -1e-8)
_SLOPE_TOLERANCE = 1e-3
_ROUNDING = 1e-14


@dataclass(frozen=True)
class PlannedRun:
    """It costs Σ_t risk_weights_t L*(w_t), plus the types' mean effort."""

    trainer: Trainer
    kinds: Integers
    """(client,): the type whose rates each follows."""
    risk: Risk
    """L*"""
    risk_weights: Floats
    """(round,): what the risk counts for, from the start to the end."""
    effort: Effort = field(default_factory=lambda: Effort(0.0, np.ones(1)))
    shares: Floats = field(default_factory=lambda: np.ones(1))
    """(type,): their weights in the mean effort."""

    def schedule(self, plan: Plan) -> Schedule:
        return planned_schedule(plan, self.kinds)

    def paths(self, plan: Plan, seeds: Seeds, rounds: Integers | None = None) -> Floats:
        """The server, as (seed, round, weight)."""
        return self.trainer.run_many(seeds, self.schedule(plan), kept_rounds=rounds)

    def risks(self, paths: Floats) -> Floats:
        """(seed, round), infinite where a run has diverged."""
        risks = self.risk.values(np.nan_to_num(paths).reshape(-1, paths.shape[2])).reshape(paths.shape[:2])
        return np.where(np.isfinite(paths).all(axis=2) & (np.abs(risks) <= self._risk_limit), risks, np.inf)

    def costs(self, plan: Plan, seeds: Seeds) -> Floats:
        """(seed,): each run's cost."""
        counted = np.flatnonzero(self.risk_weights)
        return self.risks(self.paths(plan, seeds, counted)) @ self.risk_weights[counted] + self._effort(plan)

    def gradient(self, plan: Plan, seeds: Seeds) -> Plan:
        """The gradient of these runs' mean cost. It is NaN if one of them diverges."""
        schedule = self.schedule(plan)
        rounds = len(plan.rates)
        starts: list[RoundStart] = []
        paths = self.trainer.run_many(seeds, schedule, observe=lambda work: starts.append((work.cohort, work.start)))
        if not np.isfinite(paths).all():
            return tree_map(lambda values: np.full(values.shape, np.nan), plan)
        setting = self.trainer.problem_under(schedule), followed_types(plan, self.kinds), self.risk, self.risk_weights
        blocks = [starts[first : first + rounds] for first in range(0, len(starts), rounds)]
        sums = [gradient_by_runs(plan, *setting, block) for block in blocks]
        return self._with_effort(tree_map(lambda *parts: sum(parts) / len(seeds), *sums), plan)

    def no_gradient_warning(self, plan: Plan, seed: int) -> CodedWarning | None:
        """If a user's rules cannot be differentiated. The run under `plan` must be finite."""
        if all(map(is_built_in, parts_of(self.trainer.setup.problem.algorithm))):
            return None
        try:
            gradient = self.gradient(plan, [seed])
            if not all(np.isfinite(part).all() for part in leaves(gradient)):
                reason = "its gradient is not finite"
            elif self._meets_differences(gradient, plan, seed):
                return None
            else:
                reason = (
                    "its gradient misses finite differences, as when a rule changes an array in place, draws random "
                    "numbers, keeps something on self, or gives NumPy `where=`"
                )
        except MemoryError:
            raise
        except Exception as error:  # The backward pass can fail in any way on what the library cannot follow.
            reason = str(error).removesuffix(".")
        return Code.NO_GRADIENT(
            f"{self.trainer.game.training.algorithm_name} cannot be differentiated ({reason}), so only its constants "
            "and a decay of its rate were tuned."
        )

    def _meets_differences(self, gradient: Plan, plan: Plan, seed: int) -> bool:
        """Along the gradient's own signs. One of several steps is enough, since a rule may jump within the others."""
        direction = tree_map(lambda slope, values: np.sign(slope) * values, gradient, plan)
        slope = inner_product(gradient, direction)

        def cost_at(step: float) -> float:
            return float(self.costs(tree_map(lambda own, way: own + step * way, plan, direction), [seed])[0])

        cost = cost_at(0.0)
        return any(
            abs(cost_at(step) - cost - step * slope) <= _SLOPE_TOLERANCE * abs(step * slope) + _ROUNDING * abs(cost)
            for step in _DIFFERENCE_STEPS
        )

    def exact_cost(self, start: Plan) -> tuple[CostAndGradient, float] | None:
        """The cost with its gradient, from the normal closure, and the seconds that this takes.

        None where the closure has no adjoint, is too slow, or does not describe the run under `start`.
        """
        trainer = self.trainer
        model = trainer.setup.problem.model

        def cost(plan: Plan) -> tuple[float, Plan]:
            server = momentum_form(trainer.problem_under(self.schedule(plan)))
            assert server
            kinds = followed_types(plan, self.kinds)[trainer.setup.participation.candidates]
            law = closure.first_law()
            value, gradient = cost_by_closure(plan, server, closure.run, law, kinds, closure.risk, self.risk_weights)
            return value + self._effort(plan), self._with_effort(gradient, plan)

        try:
            closure = TrainingClosure(trainer, self.schedule(start))
            seconds = InPasses.GRADIENT_OF_A_RUN * closure.seconds
            if not has_adjoint(model) or seconds > _SLOWEST_CLOSURE_SECONDS:
                return None
            if not is_exact(model):  # A quadratic's expected risk is right whatever the shape of the law.
                cost(start)
                closure.require_near_normal(rate_table(start.rates, followed_types(start, self.kinds)))
        except NoClosure:
            return None
        return cost, seconds

    @cached_property
    def work(self) -> Work:
        """The time of `costs`, by the number of runs."""
        return self.trainer.scored_work(models=int(np.count_nonzero(self.risk_weights)))

    @cached_property
    def runs_a_gradient(self) -> int:
        """Tracing takes the same time for any number of runs, so as many are drawn as take about as long again."""
        arrays = 8 * self._local_steps + self.trainer.game.round_count
        most = how_many_fit(_MOST_GRADIENT_BYTES, Bytes.NUMBER * self._cohort_weights * arrays, 1, _MOST_GRADIENT_RUNS)
        work = self._gradient_work
        return how_many_fit(max(_GRADIENT_SECONDS, _SHARE_OF_TRACING * work.fixed), work.each, 1, most)

    @property
    def seconds_a_gradient(self) -> float:
        return self._gradient_work.seconds(self.runs_a_gradient)

    @property
    def _gradient_work(self) -> Work:
        """By the number of runs. Opening and closing a round count as two more steps."""
        steps = self._local_steps
        traced = Seconds.TRACED_STEP
        round_work = Work(each=steps * self._cohort_weights * traced.each, fixed=(steps + 2) * traced.fixed)
        passes = Work(each=InPasses.GRADIENT_OF_A_RUN * self.work.seconds_each())
        return passes + round_work.repeated(self.trainer.game.round_count)

    @property
    def _local_steps(self) -> int:
        return int(self.trainer.setup.problem.fleet.full_steps.max())

    @property
    def _cohort_weights(self) -> int:
        return self.trainer.setup.participation.seats * len(self.trainer.population.parameters)

    @cached_property
    def _risk_limit(self) -> float:
        return self.trainer.risk_limit()

    def _effort(self, plan: Plan) -> float:
        return float(np.sum(self.shares * self.effort.by_type(plan.rates)))

    def _with_effort(self, gradient: Plan, plan: Plan) -> Plan:
        if not self.effort.weight:
            return gradient
        return gradient._replace(rates=gradient.rates + self.shares[:, None] * self.effort.gradient(plan.rates))


def with_server_by_round(plan: Plan) -> Plan:
    """The same plan, with the server's step and momentum free to differ by round."""
    constants = {
        name: values + np.zeros(len(plan.rates) if name in SERVER_CONSTANTS else 1)
        for name, values in plan.constants.items()
    }
    return Plan(plan.rates, constants)
