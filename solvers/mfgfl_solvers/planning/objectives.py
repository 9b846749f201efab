"""The three objectives as functions of a schedule (interval, type, rate), where a type has one rate or one a weight."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mfgfl_solvers.planning.descent import Descent
from mfgfl_solvers.planning.simulator import Aim, Simulator, StageRun
from mfgfl_solvers.runtime.arrays import Floats, Integers


@dataclass(frozen=True)
class ScheduleGame:
    simulator: Simulator
    kind: Integers
    """(client,): its type. Clients are in order of type."""
    lowest: Floats
    highest: Floats
    """(type, rate)"""
    reference: Floats
    """(weight,)"""

    @cached_property
    def type_shares(self) -> Floats:
        return self.by_type(self.simulator.setting.shares, axis=0)

    @cached_property
    def within(self) -> Floats:
        """Each client's share of its type."""
        shares = np.where(self.type_shares[self.kind] > 0, self.simulator.setting.shares, 1.0)
        return shares / self.by_type(shares, axis=0)[self.kind]

    @property
    def intervals(self) -> int:
        return self.simulator.setting.stages * self.simulator.setting.stage_intervals

    def by_type(self, values: Floats, axis: int) -> Floats:
        if self.kind.size == len(self.lowest):
            return values
        return np.add.reduceat(values, np.searchsorted(self.kind, np.arange(len(self.lowest))), axis=axis)

    def usual_schedule(self, factor: float = 1.0) -> Floats:
        reference = self.reference if self.lowest.shape[1] > 1 else self.reference.mean()
        return np.tile(np.clip(factor * reference, self.lowest, self.highest), (self.intervals, 1, 1))

    def stages_of(self, schedule: Floats) -> Floats:
        return schedule.reshape(self.simulator.setting.stages, -1, *schedule.shape[1:])

    def run_stage(
        self, stage: int, start: Any, part: Floats, aim: Aim, seed: int, field: Floats | None = None
    ) -> StageRun:
        rates = np.empty((len(part), self.kind.size, self.reference.size))
        rates[:] = part[:, self.kind]
        return self.simulator.forward(stage, start, rates, aim, seed, field)

    def effort(self, part: Floats) -> tuple[Floats, Floats]:
        """Each type's, over some intervals, and its gradient."""
        setting, departure = self.simulator.setting, part - self.reference
        weight = setting.costs.effort * setting.interval_steps * setting.motion.dt
        return 0.5 * weight * np.einsum("ikw,ikw->k", departure, departure), weight * self._tied(departure)

    def selfish_cost(self, run: StageRun, part: Floats) -> Floats:
        """Each type's own cost over a stage."""
        return self.by_type(self.within * run.cost, axis=0) + self.effort(part)[0]

    def selfish_gradient(self, run: StageRun, part: Floats) -> Floats:
        gradient = self._tied(self.simulator.backward(run, None)[0])
        return self.by_type(self.within[:, None] * gradient, axis=1) + self.effort(part)[1]

    def response(self, stage: int, start: Any, part: Floats, field: Floats | None, seed: int) -> Descent:
        """Each type's search for its best rates in one stage. Its points are (type, interval · rate)."""

        def objective(point: Floats) -> tuple[Floats, Floats]:
            trial = self.part_of(point)
            run = self.run_stage(stage, start, trial, "nash", seed, field)
            return self.selfish_cost(run, trial), _by_player(self.selfish_gradient(run, trial))

        lowest, highest = (np.tile(bound, len(part)) for bound in (self.lowest, self.highest))
        return Descent(objective, _by_player(part), lowest, highest, np.full(lowest.shape, 1 / lowest.shape[1]))

    def part_of(self, point: Floats) -> Floats:
        return point.reshape(len(point), -1, self.lowest.shape[1]).swapaxes(0, 1)

    def planned_cost(self, schedule: Floats, aim: Aim, seed: int) -> float:
        return self._plan_forward(schedule, aim, seed, 0)[0]

    def planned_cost_and_gradient(self, schedule: Floats, aim: Aim, seed: int) -> tuple[float, Floats]:
        """Stages whose tapes would not fit are run forward a second time."""
        parts, adjoint, gradients = self.stages_of(schedule), None, []
        cost, starts, kept = self._plan_forward(schedule, aim, seed, self.simulator.tapes_that_fit)
        for stage in reversed(range(len(parts))):
            run = kept.pop() if kept else self.run_stage(stage, starts[stage], parts[stage], aim, seed)
            gradient, adjoint = self.simulator.backward(run, adjoint)
            gradients.append(self.by_type(self._tied(gradient), axis=1))
        return cost, np.concatenate(gradients[::-1]) + self.type_shares[:, None] * self.effort(schedule)[1]

    def plan(self, schedule: Floats, aim: Aim, seed: int) -> Descent:
        """The planner's search. Its one point is the whole schedule, flat."""

        def objective(point: Floats) -> tuple[Floats, Floats]:
            cost, gradient = self.planned_cost_and_gradient(point.reshape(schedule.shape), aim, seed)
            return np.array([cost]), gradient.reshape(1, -1)

        lowest, highest, importance = (
            np.broadcast_to(values, schedule.shape).reshape(1, -1)
            for values in (self.lowest, self.highest, self.importance)
        )
        return Descent(objective, schedule.reshape(1, -1), lowest, highest, importance)

    @cached_property
    def importance(self) -> Floats:
        """(type, 1): the share of a planner's cost that one of a type's rates bears on."""
        weight = (self.type_shares + self.by_type(self.simulator.setting.motion.influence, axis=0)) / 2
        return np.maximum(weight, 1e-12)[:, None] / (self.intervals * self.lowest.shape[1])

    def _plan_forward(
        self, schedule: Floats, aim: Aim, seed: int, tapes: int
    ) -> tuple[float, list[Any], list[StageRun]]:
        """The cost, each stage's start, and the last few runs."""
        cost, starts, kept = float(self.type_shares @ self.effort(schedule)[0]), [None], []
        parts = self.stages_of(schedule)
        for stage, part in enumerate(parts):
            run = self.run_stage(stage, starts[-1], part, aim, seed)
            cost += float(run.cost[0] if aim == "server" else self.simulator.setting.shares @ run.cost)
            starts.append(run.end)
            if stage >= len(parts) - tapes:
                kept.append(run)
        return cost, starts, kept

    def _tied(self, by_weight: Floats) -> Floats:
        return by_weight if self.lowest.shape[1] > 1 else by_weight.sum(axis=2, keepdims=True)


def _by_player(part: Floats) -> Floats:
    return part.swapaxes(0, 1).reshape(part.shape[1], -1)
