"""A game on one lattice: its tables, its time steps, and its equilibrium there."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from mfgfl.engines.fixed_point import update_rule
from mfgfl.engines.grid.crowded import crowded_equilibrium
from mfgfl.engines.grid.general_noise import largest_noise, noise_table
from mfgfl.engines.grid.sizing.budget import kept_policy_bytes, require_affordable, saved_time_count
from mfgfl.errors import InputError
from mfgfl.game.settings import Solver
from mfgfl.problem.client_types import ClientTypes, TypeLosses
from mfgfl.problem.interactions import density_costs
from mfgfl.warnings import Code
from mfgfl_solvers.fixed_point import FixedPoint, find_fixed_point
from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER
from mfgfl_solvers.pde.crowding import Crowding
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import ForwardPass, Passes, Policy, Unstable
from mfgfl_solvers.pde.planner import PlannerPasses
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.pde.schemes import HIGH_ORDER, MONOTONE, Scheme
from mfgfl_solvers.runtime.arrays import Floats, Integers

Outcome = TypeVar("Outcome")

# Stability alone would allow a few long steps where little happens, and Euler's error would then dominate.
_LEAST_STEPS_A_POINT = 2
# So that 101 saved times and ten compared ones are evenly spaced.
_STEP_MULTIPLE = 100
# An iteration seldom cuts the residual by more.
_LAST_FALL = 100


@dataclass(frozen=True)
class GridSolution:
    passes: Passes
    fixed_point: FixedPoint
    policy: Policy
    """The best response to the fixed point's field."""
    flow: ForwardPass | None = None
    """That policy's, if saved steps were asked for."""
    crowding: Crowding | None = None
    """The costs of the density that the policy answers, if there are any."""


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
        self.noise = noise_table(types, lattice)
        self.largest_noise = largest_noise(types, self.noise)
        self.start_mass = lattice.normal_mass(
            types.population.start_mean, types.population.start_std, scheme is HIGH_ORDER
        )

    def problem(self, steps: int) -> GridProblem:
        types = self.types
        motion = types.motion(steps * self.scheme.stages)
        table_of, stage_lengths = self.losses.table_of(motion), None
        if self.scheme is HIGH_ORDER and self.losses.switches:
            table_of, stage_lengths = self._cut_at_faults(steps)
        return GridProblem(
            self.lattice,
            motion,
            types.costs,
            self.tables,
            table_of,
            types.lowest_rate,
            types.highest_rate,
            types.population.reference_rate,
            self.start_mass,
            types.shares,
            self.scheme,
            stage_lengths,
            density_costs(types.game),
            self.noise,
        )

    def _cut_at_faults(self, steps: int) -> tuple[Integers, Floats]:
        """Where a fault comes within a time step, two stages stretch over the time before it and two over the rest."""
        table_of = np.tile(np.arange(len(self.types.names)), (4 * steps + 1, 1))
        lengths = np.ones(table_of.shape)
        for index, (kind, time) in enumerate(self.losses.switches, len(self.types.names)):
            step, share = divmod(round(time / self.types.game.duration * steps, 9), 1)
            if step < steps:
                row = 4 * int(step)
                table_of[row + 2 * (share > 0) :, kind] = index
                lengths[row : row + 4, kind] = np.repeat([2 * share, 2 - 2 * share], 2) if share else 1.0
        return table_of, lengths

    def passes(self, steps: int, keeps_policy: bool = False) -> Passes:
        problem = self.problem(steps)
        is_planned = self.types.game.solver.objective == "social" and problem.has_choice
        room = kept_policy_bytes(self.types, self.losses, self.lattice, steps, self.scheme) if keeps_policy else 0.0
        return (PlannerPasses if is_planned else Passes)(problem, room)

    def step_growth(self) -> float:
        """The power of the points at which the steps grow: 1 if the drift limits them, and 2 if the noise does."""
        for_noise = self.types.game.duration * np.max((self.largest_noise / self.lattice.spacing) ** 2)
        return 1.0 + min(
            for_noise / self.automatic_steps() + bool(self.tables[:, len(self.lattice.shape) : -1].any()) / 2, 1.0
        )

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
        if game.grid.steps is None or not game.grid.is_given:
            # A guess's own steps are kept where they will do, so that a solution is recognised as one.
            steps, guessed = self.automatic_steps(field), 0 if field is None else (len(field) - 1) // self.scheme.stages
            return guessed if steps <= guessed == self.whole_steps(guessed) <= 1.3 * steps else steps, []
        if game.dynamics.aggregation == "continuous" or game.grid.steps % game.sgd_steps == 0:
            return game.grid.steps, []
        steps = self.whole_steps(game.grid.steps)
        return steps, [
            Code.ROUNDED_SETTING(
                f"grid.steps was raised to {steps}, a multiple of the {game.sgd_steps} steps of training."
            )
        ]

    def whole_steps(self, steps: float) -> int:
        return self._step_multiple() * math.ceil(steps / self._step_multiple())

    def _step_multiple(self) -> int:
        game = self.types.game
        if game.dynamics.aggregation == "rounds":
            return game.sgd_steps
        if self.scheme is MONOTONE:
            return _STEP_MULTIPLE
        return min(math.lcm(saved_time_count(self.types, self.lattice) - 1, 10), _STEP_MULTIPLE)

    def run(
        self, work: Callable[[Passes], Outcome], steps: int, may_add_steps: bool = True, keeps_policy: bool = False
    ) -> Outcome:
        """Stability depends on a mean field that is not known in advance, so `work` may have to start again."""
        while True:
            require_affordable(self.types, self.losses, self.lattice, steps, self.scheme)
            try:
                return work(self.passes(steps, keeps_policy))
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
        self,
        passes: Passes,
        solver: Solver,
        guess: Floats | None,
        watch: Callable[[list[float]], None],
        saved_steps: Integers | None = None,
        crowding: Crowding | None = None,
    ) -> GridSolution:
        """`guess` and `crowding` may come from another grid. The last iteration makes the flow, if it is foreseen."""
        problem, flow, may_be_last = passes.problem, None, False

        def solution(fixed_point: FixedPoint, policy: Policy, crowding: Crowding | None = None) -> GridSolution:
            own = None if saved_steps is None else flow or passes.flow(policy, saved_steps)
            return GridSolution(passes, fixed_point, policy, own, crowding)

        def outcome_of(policy: Policy) -> Floats:
            nonlocal flow
            flow = None  # Its memory goes before the next is made.
            if saved_steps is None or not may_be_last:
                return passes.mean_field(policy)
            flow = passes.flow(policy, saved_steps)
            return flow.field

        if problem.density_costs:
            if guess is not None:
                guess = guess[:, :2] if len(guess) == problem.motion.steps + 1 else _resampled(guess[:, :2], problem)
            found, crowding, policy = crowded_equilibrium(
                passes, solver, guess, crowding, self._field_unit()[:2], watch
            )
            return solution(found, policy, crowding)
        is_planned = isinstance(passes, PlannerPasses)
        if not (is_planned or problem.policy_depends_on_field):
            policy = passes.best_response(np.zeros((problem.motion.steps + 1, 2, len(self.lattice.shape))))
            may_be_last = True
            return solution(FixedPoint(outcome_of(policy), np.zeros(1), converged=True), policy)
        policies: list[Policy] = []

        def outcome_of_best_response(field: Floats) -> Floats:
            policies.clear()  # Its checkpoints go before the next are made.
            policies.append(passes.best_response(field))
            return passes.priced_field(policies[0]) if isinstance(passes, PlannerPasses) else outcome_of(policies[0])

        def note(residuals: list[float]) -> None:
            nonlocal may_be_last
            may_be_last = residuals[-1] < _LAST_FALL * solver.tolerance
            watch(residuals)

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
            note,
        )
        return solution(fixed_point, policies[0])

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
