"""A training run as a function of its plan."""

import numpy as np

from mfgfl.engines.schedule.setup import rate_box
from mfgfl.errors import InputError
from mfgfl.problem.client_types import ClientTypes
from mfgfl.training.divergence import risk_limit
from mfgfl.training.schedules import Schedule
from mfgfl.training.trainer import Seeds, Trainer
from mfgfl_solvers.federated.rates import RateTable
from mfgfl_solvers.planning.joint.plan import Freedom, Plan, RunCost
from mfgfl_solvers.runtime.arrays import Floats


class PlannedRun:
    def __init__(self, types: ClientTypes) -> None:
        game = types.game
        self.types, self.kinds = types, np.maximum(types.type_of_client, 0)
        self.trainer = Trainer(game.updated({"training.precision": "float64"}), types.population)
        self.freedom = Freedom(*_bounds(types), types.influence, game.control.server)
        risk_weights = np.append(np.full(game.round_count, game.cost.running * game.round_length), game.cost.terminal)
        effort = game.cost.effort * game.round_length
        self.cost = RunCost(risk_weights, effort, types.population.reference_rate, types.shares)
        self._limit = risk_limit(self.trainer, self.trainer.start(game.training.seed))

    def schedule(self, plan: Plan) -> Schedule:
        return Schedule(plan.rate_table(self.kinds), plan.algorithm(self.trainer.setup.problem.algorithm.client))

    def plan_of(self, baseline: Schedule) -> Plan:
        rounds, leaders = range(self.trainer.game.round_count), np.array([own[0] for own in self.types.members])
        form = self.trainer.problem_under(baseline).algorithm.server.momentum_form()
        assert form is not None
        assert isinstance(baseline.rates, RateTable)
        rates = np.array([baseline.rates.of(index, leaders) for index in rounds])
        return Plan(rates, *np.array([form.at(index) for index in rounds]).T.copy())

    def paths(self, plan: Plan, seeds: Seeds) -> Floats:
        """The server, as (seed, round, weight)."""
        return self.trainer.run_many(seeds, self.schedule(plan))

    def risks(self, paths: Floats) -> Floats:
        """(seed, round), infinite where a run has diverged."""
        risks = self.trainer.scorer.risk(np.nan_to_num(paths).reshape(-1, paths.shape[2])).reshape(paths.shape[:2])
        return np.where(np.isfinite(paths).all(axis=2) & (np.abs(risks) <= self._limit), risks, np.inf)

    def objectives(self, plan: Plan, seeds: Seeds) -> Floats:
        """(seed,)"""
        counted = np.flatnonzero(self.cost.risk_weights)
        risks = self.risks(self.paths(plan, seeds)[:, counted])
        return risks @ self.cost.risk_weights[counted] + self.cost.shares @ self.cost.efforts(plan.rates)

    def affordable_runs(self, seconds: float, least: int, most: int) -> int:
        """By estimated work and not by the clock, so that a plan can be reproduced."""
        return int(np.clip(seconds / (self.seconds(100) / 100), least, most))

    def seconds(self, runs: int) -> float:
        scored = np.count_nonzero(self.cost.risk_weights)
        return self.trainer.seconds(runs) + runs * scored * self.trainer.scorer.seconds_per_model()


def _bounds(types: ClientTypes) -> tuple[Floats, Floats]:
    if not types.game.control.shared:
        return rate_box(types)
    lowest, highest = types.lowest_rate.max(), types.highest_rate.min()
    if lowest > highest:
        raise InputError("control.shared needs one rate that lies between min and max for every client and weight.")
    return np.full((len(types.names), 1), lowest), np.full((len(types.names), 1), highest)
