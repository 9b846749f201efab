"""A game on one lattice: its tables, its time steps, and its equilibrium there."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from mfgfl.engines.fixed_point import update_rule
from mfgfl.engines.grid.sizing.budget import require_affordable, saved_time_count
from mfgfl.errors import InputError
from mfgfl.game.settings import Solver
from mfgfl.problem.client_types import ClientTypes, TypeLosses
from mfgfl_solvers.fixed_point import FixedPoint, find_fixed_point
from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import Passes, Policy, Unstable
from mfgfl_solvers.pde.planner import PlannerPasses
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.pde.schemes import HIGH_ORDER, MONOTONE, Scheme
from mfgfl_solvers.runtime.arrays import Floats, Integers

Outcome = TypeVar("Outcome")

# Stability alone would allow a few long steps where little happens, and Euler's error would then dominate.
_LEAST_STEPS_A_POINT = 2
# So that 101 saved times and ten compared ones are evenly spaced.
_STEP_MULTIPLE = 100


@dataclass(frozen=True)
class GridSolution:
    passes: Passes
    fixed_point: FixedPoint
    policy: Policy
    """The best response to the fixed point's field."""


class Discretisation:
    def __init__(self, types: ClientTypes, losses: TypeLosses, lattice: Lattice, scheme: Scheme = MONOTONE) -> None:
        require_affordable(types, losses, lattice, 1, scheme)
        self.types, self.losses, self.lattice, self.scheme = types, losses, lattice, scheme
        weights = len(lattice.shape)
        self.tables = np.empty((len(losses.losses), 2 * weights + 1, lattice.size))
        for table, loss in zip(self.tables, losses.losses, strict=True):
            own = loss.tabulate(lattice.positions)
            table[:weights], table[weights:-1], table[-1] = own.gradient, own.variance, own.value
        self.tables[:, -1] = losses.running_loss(lattice.positions, self.tables[:, -1])
        self.start_mass = lattice.normal_mass(
            types.population.start_mean, types.population.start_std, scheme is HIGH_ORDER
        )

    def problem(self, steps: int) -> GridProblem:
        types = self.types
        motion, tables = types.motion(steps * self.scheme.stages), self.tables
        table_of = self.losses.table_of(motion)
        if self.scheme is HIGH_ORDER and self.losses.switches:
            tables, table_of = self._blended_at_faults(steps)
        return GridProblem(
            self.lattice,
            motion,
            types.costs,
            tables,
            table_of,
            types.lowest_rate,
            types.highest_rate,
            types.population.reference_rate,
            self.start_mass,
            types.shares,
            self.scheme,
        )

    def _blended_at_faults(self, steps: int) -> tuple[Floats, Integers]:
        """A step within which a fault comes gets the mean of the losses over it, or the error would be first order."""
        motion, tables = self.types.motion(steps), list(self.tables)
        table_of = self.losses.table_of(motion)
        before = table_of.copy()
        for index, (kind, time) in enumerate(self.losses.switches, len(self.types.names)):
            step, share = divmod(time / motion.dt, 1)
            if step < steps and 1e-9 < share < 1 - 1e-9:
                row = int(step)
                tables.append(tables[table_of[row, kind]] + (1 - share) * (tables[index] - tables[before[row, kind]]))
                table_of[row, kind], before[row, kind] = len(tables) - 1, index
                table_of[-1, kind] = max(table_of[-1, kind], index)
        return np.array(tables), np.repeat(table_of, self.scheme.stages, axis=0)[: steps * self.scheme.stages + 1]

    def passes(self, steps: int) -> Passes:
        problem = self.problem(steps)
        is_planned = self.types.game.solver.objective == "social" and problem.has_choice
        return PlannerPasses(problem) if is_planned else Passes(problem)

    def stable_steps(self, field: Floats | None = None) -> float:
        """The fewest steps that are stable in this mean field, and from the start's m down to 0."""
        weights, count = len(self.lattice.shape), len(self.types.names)
        start_gradient = self.types.influence @ (self.tables[:count, :weights] @ self.start_mass)
        start = np.array([[share * start_gradient, self.types.population.start_mean] for share in (0, 1)])
        field = start if field is None else np.concatenate([start, field[:, :2]])
        problem = self.problem(self._step_multiple())
        pushes = problem.motion.consensus * field[:, SERVER] - problem.motion.coupling * field[:, MEAN_GRADIENT]
        slack = 0.05 * np.ptp(pushes, axis=0)
        with np.errstate(over="ignore"):
            longest = problem.largest_stable_step(pushes.min(axis=0) - slack, pushes.max(axis=0) + slack)
        return self.types.game.duration / max(longest, 1e-200)

    def automatic_steps(self, field: Floats | None = None) -> int:
        least = _LEAST_STEPS_A_POINT * max(self.lattice.shape) / self.scheme.stages
        return self.whole_steps(max(self.stable_steps(field), least))

    def given_or_automatic_steps(self, field: Floats | None) -> tuple[int, list[str]]:
        """With a note if the given number had to change."""
        game = self.types.game
        if game.grid.steps is None:
            # A guess's own steps are kept where they will do, so that a solution is recognised as one.
            steps, guessed = self.automatic_steps(field), 0 if field is None else (len(field) - 1) // self.scheme.stages
            return guessed if steps <= guessed == self.whole_steps(guessed) <= 1.3 * steps else steps, []
        if game.dynamics.aggregation == "continuous" or game.grid.steps % game.sgd_steps == 0:
            return game.grid.steps, []
        steps = self.whole_steps(game.grid.steps)
        return steps, [f"grid.steps was raised to {steps}, a multiple of the {game.sgd_steps} steps of training."]

    def whole_steps(self, steps: float) -> int:
        return self._step_multiple() * math.ceil(steps / self._step_multiple())

    def _step_multiple(self) -> int:
        game = self.types.game
        if game.dynamics.aggregation == "rounds":
            return game.sgd_steps
        if self.scheme is MONOTONE:
            return _STEP_MULTIPLE
        return min(math.lcm(saved_time_count(self.types, self.lattice) - 1, 10), _STEP_MULTIPLE)

    def run(self, work: Callable[[Passes], Outcome], steps: int, may_add_steps: bool = True) -> Outcome:
        """Stability depends on a mean field that is not known in advance, so `work` may have to start again."""
        while True:
            require_affordable(self.types, self.losses, self.lattice, steps, self.scheme)
            try:
                return work(self.passes(steps))
            except Unstable as unstable:
                needed = self.whole_steps(max(self.stable_steps(unstable.field), 1.2 * steps))
            if not may_add_steps:
                usual_field = self.run(lambda passes: passes.mean_field(passes.reference_policy()), needed)
                needed = max(needed, self.whole_steps(1.05 * self.stable_steps(usual_field)))
                raise InputError(
                    f"grid.steps: {steps} steps are unstable on this grid. Use {needed} or more, or fewer points, "
                    "or remove the key to have it chosen."
                )
            steps = needed

    def equilibrium(
        self, passes: Passes, solver: Solver, guess: Floats | None, watch: Callable[[list[float]], None]
    ) -> GridSolution:
        problem = passes.problem
        is_planned = isinstance(passes, PlannerPasses)
        if not (is_planned or problem.policy_depends_on_field):
            policy = passes.best_response(np.zeros((problem.motion.steps + 1, 2, len(self.lattice.shape))))
            return GridSolution(passes, FixedPoint(passes.mean_field(policy), np.zeros(1), converged=True), policy)
        policies: list[Policy] = []

        def outcome_of_best_response(field: Floats) -> Floats:
            policies.clear()  # Its checkpoints go before the next are made.
            policies.append(passes.best_response(field))
            return (passes.priced_field if isinstance(passes, PlannerPasses) else passes.mean_field)(policies[0])

        if guess is None:
            guess = passes.mean_field(passes.reference_policy())
        unit = self._field_unit()[: 4 if is_planned else 2]
        guess = np.pad(guess, [(0, 0), (0, 2), (0, 0)])[:, : len(unit)].copy()
        fixed_point = find_fixed_point(
            outcome_of_best_response,
            guess if len(guess) == problem.motion.steps + 1 else _resampled(guess, problem),
            unit,
            update_rule(solver),
            solver.tolerance,
            solver.max_iterations,
            watch,
        )
        return GridSolution(passes, fixed_point, policies[0])

    def _field_unit(self) -> Floats:
        """Each channel's mean size over the box, so that a residual does not depend on the game's units."""
        weights, count = len(self.lattice.shape), len(self.types.names)
        gradient = self.types.influence @ np.abs(self.tables[:count, :weights]).mean(axis=2)
        length, costs = (self.lattice.high - self.lattice.low) / 4, self.types.costs
        running = costs.running * self.tables[:, -1].std() / length + costs.spread * length
        total = running * self.types.game.duration + costs.terminal * self.tables[:, -1].std() / length
        sizes = np.array([gradient, length, total, running])
        return np.where(sizes > 0, sizes, 1.0)


def _resampled(field: Floats, problem: GridProblem) -> Floats:
    """From a field at even times."""
    old, new = np.linspace(0, 1, len(field)), problem.scheme.row_times(problem.time_steps)
    paths = [np.interp(new, old, path) for path in field.reshape(len(field), -1).T]
    return np.stack(paths, axis=1).reshape(-1, *field.shape[1:])
