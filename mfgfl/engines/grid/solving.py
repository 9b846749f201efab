"""Solving a game on one mesh, with as many time steps as prove stable."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from mfgfl.engines.clock import Clock, clock_of
from mfgfl.engines.fixed_point import grid_update_rule
from mfgfl.engines.grid.discretisation import Discretisation
from mfgfl.engines.grid.mesh import Mesh
from mfgfl.engines.grid.sizing.budget import saved_time_count
from mfgfl.engines.grid.statistics import Estimates, Resolution, estimates_of, measure_resolution, scale_of
from mfgfl.errors import InputError
from mfgfl.game.settings import Solver
from mfgfl.problem.client_types import ClientTypes, TypeLosses
from mfgfl.progress import Progress
from mfgfl_solvers.mfg.equilibrium import GridSolution, Iteration, Status, find_equilibrium, follow_policy
from mfgfl_solvers.mfg.response import MeanField
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.passes import Passes, Policy
from mfgfl_solvers.runtime.arrays import Floats, Integers

ROUGH_TOLERANCE = 3e-3
"""For a solve that only leads to another."""
_MOST_NOISE_STAGES = 5


@dataclass(frozen=True)
class Trial:
    """A solve on one mesh."""

    study: "Study"
    mesh: Mesh
    grid: Discretisation
    steps: int
    clock: Clock
    solution: GridSolution
    """Its flow has the clock's kept times, if they were saved."""

    @property
    def converged(self) -> bool:
        return self.solution.status is Status.CONVERGED

    @property
    def was_repelled(self) -> bool:
        """Whether the first iteration raised the residual, as it does beside an unstable equilibrium."""
        return bool(np.diff(self.solution.residuals[:2]).sum() > 0)

    @cached_property
    def estimates(self) -> Estimates:
        """On the fixed grid, whether or not it resolves the density."""
        return estimates_of(self.solution.passes.problem, self.solution.flow)

    @cached_property
    def scale(self) -> Estimates:
        return scale_of(self.solution.passes.problem, self.solution.flow)

    @cached_property
    def resolution(self) -> Resolution:
        problem = self.solution.passes.problem
        return measure_resolution(problem, self.solution.flow, self.study.types.population.start_std)

    def feedback(self) -> FeedbackPolicy:
        passes, answered = self.solution.passes, self.solution.mean_field
        if self.study.given_policy:
            return FeedbackPolicy(passes, self.study.given_policy(passes))
        return FeedbackPolicy(passes, passes.best_response(answered.paths, answered.crowding))


@dataclass(frozen=True)
class Study:
    """A game, and how it is played on any mesh: in equilibrium, or under a given policy."""

    types: ClientTypes
    losses: TypeLosses
    solver: Solver
    progress: Progress
    given_policy: Callable[[Passes], Policy] | None = None
    saved_times: int | None = None
    """In place of the game's own number."""
    gives_up_early: bool = False

    def with_solver(self, **settings: object) -> "Study":
        return replace(self, solver=self.solver.model_copy(update=settings))

    def grid(self, mesh: Mesh, added_variance: Floats | float = 0.0) -> Discretisation:
        return Discretisation(self.types, self.losses, mesh.lattice, mesh.scheme, mesh.floor, added_variance)

    def solve(self, mesh: Mesh, guess: MeanField | None, is_saved: bool = False, may_add_steps: bool = True) -> Trial:
        grid = self.grid(mesh)
        if not (mesh.knots.size and self.solver.method in ("auto", "newton")):
            return self._solve(grid, mesh, guess, is_saved, may_add_steps)
        trial = replace(self, gives_up_early=True)._solve(grid, mesh, guess, is_saved, may_add_steps)
        if not _is_lost(trial.solution.residuals.tolist()):
            return replace(trial, study=self)
        return self._solve(grid, mesh, self._through_more_noise(trial, guess), is_saved, may_add_steps)

    def _through_more_noise(self, failed: Trial, guess: MeanField | None) -> MeanField | None:
        """With little noise, a slight change in a running cost of the density moves the density far.

        So begin with as much noise as would double the time steps, and take it away in stages.
        """
        rough = replace(failed.mesh, tolerance=ROUGH_TOLERANCE, steps=None)
        variance = failed.steps * rough.lattice.spacing**2 / self.types.game.duration
        for _ in range(_MOST_NOISE_STAGES):
            guess = (
                self.with_solver(method="newton")._solve(self.grid(rough, variance), rough, guess).solution.mean_field
            )
            variance = variance / 4
            if np.all(variance < self.types.noise.min(axis=0) ** 2):
                break
        return guess

    def _solve(
        self, grid: Discretisation, mesh: Mesh, guess: MeanField | None, is_saved: bool = False,
        may_add_steps: bool = True,
    ) -> Trial:  # fmt: skip
        """Stability depends on a mean field that is not known in advance, so a solve may have to start again."""
        steps = mesh.steps or grid.whole_steps(max(grid.automatic_steps(guess), mesh.least_steps), is_saved)
        while True:
            passes = grid.passes(steps, grid.with_opening_knots(mesh.knots))
            clock = clock_of(self.types.game, steps, self.saved_times or saved_time_count(self.types, mesh.lattice))
            saved_steps = clock.grid_rows(clock.kept[: None if is_saved else 0], passes.problem)
            solution = self._play(passes, guess, mesh.tolerance, saved_steps)
            if solution.status is not Status.NEEDS_MORE_STEPS:
                return Trial(self, mesh, grid, steps, clock, solution)
            arisen = MeanField(passes.problem.row_times, solution.flow.field)
            needed = grid.whole_steps(max(grid.stable_steps(arisen), 1.2 * steps), is_saved)
            if not may_add_steps:
                raise self._too_few_steps(mesh, needed)
            steps = needed

    def _play(self, passes: Passes, guess: MeanField | None, tolerance: float, saved_steps: Integers) -> GridSolution:
        if self.given_policy:
            return follow_policy(passes, self.given_policy(passes), saved_steps)
        self.progress.label = "Solving"

        def watch(residuals: list[float]) -> bool:
            self.progress.follow_residuals(residuals, tolerance)
            return not (self.gives_up_early and _is_lost(residuals))

        iteration = Iteration(partial(grid_update_rule, self.solver), tolerance, self.solver.max_iterations, watch)
        return find_equilibrium(passes, guess, iteration, saved_steps)

    def _too_few_steps(self, mesh: Mesh, needed: int) -> InputError:
        usual = replace(self, given_policy=Passes.reference_policy).solve(replace(mesh, steps=needed), None)
        needed = usual.grid.whole_steps(max(needed, 1.05 * usual.grid.stable_steps(usual.solution.mean_field)))
        return InputError(
            f"grid.steps: {mesh.steps} steps are unstable on this grid. Use {needed} or more, or fewer points, "
            "or remove the key to have it chosen."
        )


def _is_lost(residuals: list[float]) -> bool:
    """Far from the fixed point after many iterations, or still not near it after many more."""
    return (len(residuals) >= 20 and residuals[-1] > 0.1) or (len(residuals) >= 80 and residuals[-1] > ROUGH_TOLERANCE)
