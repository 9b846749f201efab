"""The equilibrium on one grid: the fixed point of the clients' best response."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mfgfl_solvers.fixed_point import KRYLOV_VECTORS, Residual, ResidualAt, Update, find_fixed_point
from mfgfl_solvers.mfg.estimates import Estimates, estimates_of, scale_of
from mfgfl_solvers.mfg.response import MeanField, Response
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import ForwardPass, Passes, Policy, segment_length, stayed_stable
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.pde.statistics import jumping_mass
from mfgfl_solvers.pde.tally import TALLIES
from mfgfl_solvers.runtime.arrays import Floats, Integers

# An iteration seldom cuts the residual by more.
_LAST_FALL = 100
_JUMPING_MASS = 2e-3


@dataclass(frozen=True)
class Iteration:
    new_update: Callable[[ResidualAt], Update]
    tolerance: float
    max_iterations: int
    watch: Callable[[list[float]], bool]
    """Hears the residuals so far, and returns whether to go on."""


@dataclass(frozen=True)
class GridSolution:
    passes: Passes
    mean_field: MeanField
    """What the policy answers."""
    flow: ForwardPass
    """What the policy produces."""
    residuals: Floats
    evaluations: int
    """How many pairs of passes it took."""
    converged: bool

    @property
    def problem(self) -> GridProblem:
        return self.passes.problem

    @property
    def needs_more_steps(self) -> bool:
        """Whether the time step is too long for the mean field that arose, which is then known only in part."""
        return not stayed_stable(self.flow.field)

    @cached_property
    def estimates(self) -> Estimates:
        """On the fixed grid, whether or not it resolves the density."""
        return estimates_of(self.problem, self.flow)

    @cached_property
    def scale(self) -> Estimates:
        return scale_of(self.problem, self.flow)

    @cached_property
    def has_jumping_rate(self) -> bool:
        """For a flow with saved steps."""
        return jumping_mass(self.problem, self.flow) > _JUMPING_MASS

    @property
    def was_repelled(self) -> bool:
        """Whether the first iteration raised the residual, as it does beside an unstable equilibrium."""
        return bool(np.diff(self.residuals[:2]).sum() > 0)


def find_equilibrium(
    passes: Passes, guess: MeanField | None, iteration: Iteration, saved_steps: Integers
) -> GridSolution:
    problem = passes.problem
    if not passes.answers_mean_field:
        any_field = np.zeros((problem.row_times.size, 2, len(problem.lattice.shape)))
        return follow_policy(passes, passes.best_response(any_field), saved_steps)
    response = Response(passes)
    start = response.first_point(guess)
    if not np.isfinite(start).all():
        return follow_policy(passes, passes.reference_policy(), saved_steps)
    may_be_last = False

    def residual_at(point: Floats) -> Residual:
        """An iteration that is foreseen to be the last makes the flow, which spares a pass."""
        nonlocal may_be_last
        residual = response.residual_at(point, saved_steps if may_be_last else None)
        may_be_last = np.abs(residual.weighted).max() < _LAST_FALL * iteration.tolerance
        return residual

    update = iteration.new_update(response.residual_at)
    found = find_fixed_point(residual_at, start, update, iteration.tolerance, iteration.max_iterations, iteration.watch)
    flow = response.flow or passes.flow(response.policy, saved_steps)
    passes.forget_policy()
    mean_field = response.mean_field(found.point)
    return GridSolution(passes, mean_field, flow, found.residuals, response.evaluations, found.converged)


def follow_policy(passes: Passes, policy: Policy, saved_steps: Integers) -> GridSolution:
    """For a policy that does not depend on the mean field."""
    flow = passes.flow(policy, saved_steps)
    passes.forget_policy()
    mean_field = MeanField(passes.problem.row_times, flow.field, flow.crowd and flow.crowd.crowding)
    return GridSolution(passes, mean_field, flow, residuals=np.zeros(1), evaluations=1, converged=True)


def working_bytes(lattice: Lattice, types: int, losses: int, stages: int) -> float:
    """About the most that a search takes, if it keeps only a segment of its policy."""
    weights = len(lattice.shape)
    length = segment_length(stages, types * lattice.size, weights)
    by_node = losses * (2 * weights + 1) + types * (2 * math.ceil(stages / length) + length * weights + 5) + 30
    by_stage = types * (weights * TALLIES * 3 + 1) + 2 * weights * 2 * KRYLOV_VECTORS
    return 8 * (by_node * float(lattice.size) + by_stage * float(stages))
