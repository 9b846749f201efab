"""The three objectives as functions of a schedule (interval, type, rate), where a type has one rate or one a weight.

Under `nash` each type lowers its own J in a fixed mean field. Under `social` a planner lowers Σ share · J, and under
`server` the server's own cost plus the types' mean effort. `simulator.py` has J. A schedule's regret, or
exploitability, is J(schedule) − min J(other), both in the schedule's mean field. A `part` is one stage of a schedule.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.planning.plan import Effort, Plan, StageGradient, backwards, in_shape_of
from mfgfl_solvers.planning.search import Descent
from mfgfl_solvers.planning.simulator import Aim, ScheduleProblem, Simulator, StageInputs, StageRun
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

    @property
    def problem(self) -> ScheduleProblem:
        return self.simulator.problem

    @cached_property
    def type_shares(self) -> Floats:
        return self.by_type(self.problem.shares, axis=0)

    @cached_property
    def within(self) -> Floats:
        """Each client's share of its type."""
        shares = np.where(self.type_shares[self.kind] > 0, self.problem.shares, 1.0)
        return shares / self.by_type(shares, axis=0)[self.kind]

    @property
    def intervals(self) -> int:
        return self.problem.motion.steps // self.problem.interval_steps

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
        return schedule.reshape(self.problem.stages, -1, *schedule.shape[1:])

    def by_client(self, part: Floats) -> Floats:
        """The rates as a simulator takes them."""
        return part[:, self.kind] + np.zeros(self.reference.size)

    def runs(self, schedule: Floats, aim: Aim, seed: int) -> Iterator[StageRun]:
        """Each stage in turn, from where the one before it ended."""
        start = None
        for index, part in enumerate(self.stages_of(schedule)):
            run = self.simulator.forward(StageInputs(index, start, self.by_client(part), aim, seed))
            start = run.end
            yield run

    @cached_property
    def effort(self) -> Effort:
        problem = self.problem
        return Effort(problem.costs.effort * problem.interval_steps * problem.motion.dt, self.reference)

    def planned_cost(self, schedule: Floats, aim: Aim, seed: int) -> float:
        cost = sum(run.cost for run in self.runs(schedule, aim, seed))
        return self._planners_total(cost, schedule, aim)

    def planned_cost_and_gradient(self, schedule: Floats, aim: Aim, seed: int) -> tuple[float, Plan]:
        parts = self.stages_of(schedule)

        def pull_back(index: int, start: Any, of_end: Any) -> StageGradient:
            found = self.simulator.pull_back(StageInputs(index, start, self.by_client(parts[index]), aim, seed), of_end)
            return found._replace(of_controls=self.by_type(in_shape_of(found.of_controls, schedule), axis=1))

        ends = [run.end for run in islice(self.runs(schedule, aim, seed), len(parts) - 1)]
        cost, by_stage, _ = backwards([None, *ends], pull_back)
        gradient = np.concatenate(by_stage) + self.type_shares[:, None] * self.effort.gradient(schedule)
        return self._planners_total(cost, schedule, aim), Plan(gradient, {})

    @cached_property
    def freedom(self) -> Freedom:
        influence = (self.type_shares + self.by_type(self.problem.motion.influence, axis=0)) / 2
        return Freedom(self.lowest, self.highest, np.maximum(influence, 1e-12), {})

    def _planners_total(self, cost: Any, schedule: Floats, aim: Aim) -> float:
        total = cost[0] if aim == "server" else self.problem.shares @ cost
        return float(total + self.type_shares @ self.effort.by_type(schedule))


class SelfishStage(NamedTuple):
    """One stage under `nash`, where each type's cost depends on its own rates alone."""

    game: ScheduleGame
    number: int
    start: Any
    seed: int
    field: Floats | None = None
    """The mean field that the types answer, if it is not their own."""

    def run(self, part: Floats) -> StageRun:
        return self.game.simulator.forward(self._inputs(part))

    def costs(self, part: Floats) -> Floats:
        """(type,)"""
        return self._with_effort(self.run(part).cost, part)

    def costs_and_gradient(self, part: Floats) -> tuple[Floats, Floats]:
        game = self.game
        found = game.simulator.pull_back(self._inputs(part), None)
        gradient = game.by_type(game.within[:, None] * in_shape_of(found.of_controls, part), axis=1)
        return self._with_effort(found.cost, part), gradient + game.effort.gradient(part)

    def descent(self, part: Floats) -> Descent:
        """Each type's search for its best rates, from `part`. Its points are (type, interval · rate)."""

        def objective(point: Floats) -> tuple[Floats, Floats]:
            cost, gradient = self.costs_and_gradient(self.part_of(point))
            return cost, _as_point(gradient)

        lowest, highest = (np.tile(bound, len(part)) for bound in (self.game.lowest, self.game.highest))
        return Descent(objective, _as_point(part), lowest, highest, np.full(lowest.shape, 1 / lowest.shape[1]))

    def part_of(self, point: Floats) -> Floats:
        return point.reshape(len(point), -1, self.game.lowest.shape[1]).swapaxes(0, 1)

    def _inputs(self, part: Floats) -> StageInputs:
        return StageInputs(self.number, self.start, self.game.by_client(part), "nash", self.seed, self.field)

    def _with_effort(self, client_costs: Floats, part: Floats) -> Floats:
        return self.game.by_type(self.game.within * client_costs, axis=0) + self.game.effort.by_type(part)


def _as_point(part: Floats) -> Floats:
    return part.swapaxes(0, 1).reshape(part.shape[1], -1)


class Regret(NamedTuple):
    cost: Floats
    """(draw, type): J of the schedule."""
    gain: Floats
    """(draw, type): what each type's best response saves of it."""
    exploitability: Floats
    """(draw,): the gains' mean, by the types' shares."""
    response: Floats
    """Those responses, as a schedule."""


def held_out_seeds(game: ScheduleGame, seed: int) -> list[int]:
    return [draw(seed, index) for index in range(HELD_OUT_DRAWS if game.simulator.paths else 1)]


def measure_regret(game: ScheduleGame, schedule: Floats, seed: int, evaluations: int) -> Regret:
    """Best responses to the schedule's own mean field, found on one draw and scored on others.

    Scoring on fresh draws makes the gain an unbiased estimate for those responses, and so a lower bound for the
    best. The search is local, but where it is cheap it also starts from each end of the box.
    """
    seeds = held_out_seeds(game, seed)
    step_parts = _STEP_PARTS if game.simulator.paths else _STEP_PARTS[:1]
    cost = np.zeros((len(seeds), len(game.lowest)))
    gains = np.zeros((len(step_parts), *cost.shape))
    start = None
    departures = []
    for number, part in enumerate(game.stages_of(schedule)):
        field = SelfishStage(game, number, start, seed).run(part).field
        stage = SelfishStage(game, number, start, seed, field)
        departure = _best_response(stage, part, evaluations) - part
        departures.append(departure)
        for index, fresh in enumerate(seeds):
            costs_of = stage._replace(seed=fresh).costs
            staying = costs_of(part)
            cost[index] += staying
            gains[:, index] += [staying - costs_of(part + share * departure) for share in step_parts]
        start = game.simulator.state_at(field[-1, SERVER])
    gains = np.nan_to_num(gains, nan=-np.inf)
    best = np.argmax(gains.mean(axis=1) @ game.type_shares)
    response = schedule + step_parts[best] * np.concatenate(departures)
    return Regret(cost, gains[best], gains[best] @ game.type_shares, response)


def _best_response(stage: SelfishStage, part: Floats, evaluations: int) -> Floats:
    beginnings = [part]
    if stage.game.simulator.seconds < _CHEAP_SECONDS:
        beginnings += [np.zeros_like(part) + bound for bound in (stage.game.lowest, stage.game.highest)]
    descents = [stage.descent(beginning) for beginning in beginnings]
    for descent in descents:
        descent.run(evaluations, flat=np.maximum(1e-8 * descent.slopes, (1e-9 * descent.values) ** 2))
    best = np.argmin([descent.values for descent in descents], axis=0)
    return stage.part_of(np.array([descents[choice].point[kind] for kind, choice in enumerate(best)]))
