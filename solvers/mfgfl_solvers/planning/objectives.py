"""The three objectives as functions of a schedule (interval, type, rate), where a type has one rate or one a weight.

Under `nash` each type lowers its own J in a fixed mean field. Under `social` a planner lowers Σ share · J, and under
`server` the server's own cost plus the types' mean effort. `simulator.py` has J. A schedule's regret, or
exploitability, is J(schedule) − min J(other), both in the schedule's mean field. A `part` is one stage of a schedule.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.planning.plan import Effort, Plan, StageGradient, backwards, in_shape_of, starts_of
from mfgfl_solvers.planning.search import Descent
from mfgfl_solvers.planning.simulator import Aim, Simulator, StageInputs, StageRun
from mfgfl_solvers.planning.variables import Freedom
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.streams import draw

HELD_OUT_DRAWS = 6
# A step that was fitted to one draw overshoots on others, so parts of it are tried too.
_STEP_PARTS = (1.0, 0.4)
_CHEAP_SECONDS = 0.02


@dataclass(frozen=True)
class ScheduleGame:
    simulator: Simulator
    kind: Integers
    """(client,): its type. Clients are in order of type."""
    lowest: Floats
    highest: Floats
    """(type, rate)"""
    reference: Floats
    """(weight,): λ_ref."""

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
        """Sum an axis of clients into one of types."""
        if self.kind.size == len(self.lowest):
            return values
        return np.add.reduceat(values, np.searchsorted(self.kind, np.arange(len(self.lowest))), axis=axis)

    def usual_schedule(self, factor: float = 1.0) -> Floats:
        """A multiple of the reference rates, kept within the bounds."""
        reference = self.reference if self.lowest.shape[1] > 1 else self.reference.mean()
        return np.tile(np.clip(factor * reference, self.lowest, self.highest), (self.intervals, 1, 1))

    def stages_of(self, schedule: Floats) -> Floats:
        return schedule.reshape(self.simulator.setting.stages, -1, *schedule.shape[1:])

    def stage(
        self, index: int, start: Any, part: Floats, aim: Aim, seed: int, field: Floats | None = None
    ) -> StageInputs:
        return StageInputs(index, start, part[:, self.kind] + np.zeros(self.reference.size), aim, seed, field)

    def run_stage(
        self, index: int, start: Any, part: Floats, aim: Aim, seed: int, field: Floats | None = None
    ) -> StageRun:
        return self.simulator.forward(self.stage(index, start, part, aim, seed, field))

    def runs(self, schedule: Floats, aim: Aim, seed: int) -> Iterator[StageRun]:
        """Each stage in turn, from where the one before it ended."""
        start = None
        for index, part in enumerate(self.stages_of(schedule)):
            run = self.run_stage(index, start, part, aim, seed)
            start = run.end
            yield run

    @cached_property
    def effort(self) -> Effort:
        setting = self.simulator.setting
        return Effort(setting.costs.effort * setting.interval_steps * setting.motion.dt, self.reference)

    def selfish_cost(self, run: StageRun | StageGradient, part: Floats) -> Floats:
        """Each type's own cost over a stage."""
        return self.by_type(self.within * run.cost, axis=0) + self.effort.by_type(part)

    def selfish_cost_and_gradient(
        self, index: int, start: Any, part: Floats, seed: int, field: Floats | None = None
    ) -> tuple[Floats, Floats]:
        found = self.simulator.pull_back(self.stage(index, start, part, "nash", seed, field), None)
        gradient = self.by_type(self.within[:, None] * in_shape_of(found.of_controls, part), axis=1)
        return self.selfish_cost(found, part), gradient + self.effort.gradient(part)

    def response(self, stage: int, start: Any, part: Floats, field: Floats | None, seed: int) -> Descent:
        """Each type's search for its best rates in one stage. Its points are (type, interval · rate)."""

        def objective(point: Floats) -> tuple[Floats, Floats]:
            cost, gradient = self.selfish_cost_and_gradient(stage, start, self.part_of(point), seed, field)
            return cost, _by_player(gradient)

        lowest, highest = (np.tile(bound, len(part)) for bound in (self.lowest, self.highest))
        return Descent(objective, _by_player(part), lowest, highest, np.full(lowest.shape, 1 / lowest.shape[1]))

    def part_of(self, point: Floats) -> Floats:
        return point.reshape(len(point), -1, self.lowest.shape[1]).swapaxes(0, 1)

    def planned_cost(self, schedule: Floats, aim: Aim, seed: int) -> float:
        cost = sum(run.cost for run in self.runs(schedule, aim, seed))
        return self._planners_total(cost, schedule, aim)

    def planned_cost_and_gradient(self, schedule: Floats, aim: Aim, seed: int) -> tuple[float, Plan]:
        parts = self.stages_of(schedule)

        def advance(start: Any, index: int) -> Any:
            return self.run_stage(index, start, parts[index], aim, seed).end

        def pull_back(index: int, start: Any, of_end: Any) -> StageGradient:
            found = self.simulator.pull_back(self.stage(index, start, parts[index], aim, seed), of_end)
            return found._replace(of_controls=self.by_type(in_shape_of(found.of_controls, schedule), axis=1))

        cost, by_stage, _ = backwards(starts_of(len(parts), None, advance), pull_back)
        gradient = np.concatenate(by_stage) + self.type_shares[:, None] * self.effort.gradient(schedule)
        return self._planners_total(cost, schedule, aim), Plan(gradient, {})

    @cached_property
    def freedom(self) -> Freedom:
        influence = (self.type_shares + self.by_type(self.simulator.setting.motion.influence, axis=0)) / 2
        return Freedom(self.lowest, self.highest, np.maximum(influence, 1e-12), {})

    def _planners_total(self, cost: Any, schedule: Floats, aim: Aim) -> float:
        total = cost[0] if aim == "server" else self.simulator.setting.shares @ cost
        return float(total + self.type_shares @ self.effort.by_type(schedule))


def _by_player(part: Floats) -> Floats:
    return part.swapaxes(0, 1).reshape(part.shape[1], -1)


@dataclass(frozen=True)
class Regret:
    cost: Floats
    """(draw, type): J of the schedule."""
    gain: Floats
    """(draw, type): what each type's best response saves of it."""
    response: Floats
    """Those responses, as a schedule."""


def held_out_seeds(game: ScheduleGame, seed: int) -> list[int]:
    return [draw(seed, index) for index in range(HELD_OUT_DRAWS if game.simulator.paths else 1)]


def measure_regret(game: ScheduleGame, schedule: Floats, seed: int, evaluations: int) -> Regret:
    """Best responses to the schedule's own mean field, found on one draw and scored on others.

    Scoring on fresh draws makes the gain an unbiased estimate for those responses, and so a lower bound for the
    best. The search is local, but where it is cheap it also starts from each end of the box.
    """
    simulator = game.simulator
    seeds = held_out_seeds(game, seed)
    cost = np.zeros((len(seeds), len(game.lowest)))
    gains = np.zeros((len(_STEP_PARTS), len(seeds), len(game.lowest)))
    start = None
    departures = []
    for stage, part in enumerate(game.stages_of(schedule)):
        field = game.run_stage(stage, start, part, "nash", seed).field
        departure = _best_response(game, stage, start, part, field, seed, evaluations) - part
        departures.append(departure)
        trials = [part, *(part + share * departure for share in _STEP_PARTS[: 2 if simulator.paths else 1])]
        for index, fresh in enumerate(seeds):
            costs = [
                game.selfish_cost(game.run_stage(stage, start, trial, "nash", fresh, field), trial) for trial in trials
            ]
            cost[index] += costs[0]
            gains[:, index] += costs[0] - np.array(costs[1:])
        start = simulator.state_at(field[-1, SERVER])
    gains = np.nan_to_num(gains, nan=-np.inf)
    best = np.argmax(gains.mean(axis=1) @ game.type_shares)
    return Regret(cost, gains[best], schedule + _STEP_PARTS[best] * np.concatenate(departures))


def _best_response(
    game: ScheduleGame, stage: int, start: Any, part: Floats, field: Floats, seed: int, evaluations: int
) -> Floats:
    beginnings = [part]
    if game.simulator.seconds < _CHEAP_SECONDS:
        beginnings += [np.zeros_like(part) + bound for bound in (game.lowest, game.highest)]
    searches = [game.response(stage, start, beginning, field, seed) for beginning in beginnings]
    for search in searches:
        search.run(evaluations, flat=np.maximum(1e-8 * search.slopes, (1e-9 * search.values) ** 2))
    best = np.argmin([search.values for search in searches], axis=0)
    return game.part_of(np.array([searches[choice].point[kind] for kind, choice in enumerate(best)]))
