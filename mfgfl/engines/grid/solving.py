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
from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.game.settings import Solver
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.type_losses import TypeLosses, type_losses
from mfgfl.progress import Progress
from mfgfl_solvers.mfg.equilibrium import GridSolution, Iteration, find_equilibrium, follow_policy
from mfgfl_solvers.mfg.estimates import Estimates
from mfgfl_solvers.mfg.response import MeanField
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.passes import Passes, Policy
from mfgfl_solvers.pde.statistics import Resolution, measure_resolution
from mfgfl_solvers.runtime.arrays import Floats, Integers

ROUGH_TOLERANCE = 3e-3
"""For a solve that only leads to another."""
ROUNDING = 1e-13
# What is aimed at when no accuracy is asked for, as shares of the scale.
_USUAL_COST_ERROR = 5e-4
_USUAL_LENGTH_ERROR = 8e-4
_MOST_NOISE_STAGES = 5
# Past these a grid is coarse. This share of the variance widens a cloud by 2.6%.
_GRID_SHARE = 0.05
_LEAST_CELLS_A_STD = 1.5
_NEGATIVE_MASS = 0.02


class TooFewSteps(InputError):
    """The user's `grid.steps` are unstable."""

    needed: int


@dataclass(frozen=True)
class Trial(GridSolution):
    """A solve on one mesh. Its flow has the clock's kept times, if they were saved."""

    study: "Study"
    mesh: Mesh
    grid: Discretisation
    steps: int
    clock: Clock

    @property
    def types(self) -> ClientTypes:
        return self.study.types

    @property
    def game(self) -> Game:
        return self.types.game

    def rows(self, ticks: Integers) -> Integers:
        return self.clock.grid_rows(ticks, self.problem)

    @cached_property
    def allowed_error(self) -> Estimates:
        if accuracy := self.game.grid.accuracy:
            return Estimates(*accuracy * np.array([self.study.cost_share, 1, 1]))
        return replace(self.scale * _USUAL_LENGTH_ERROR, cost=_USUAL_COST_ERROR * self.scale.cost)

    def needed_tolerance(self, amplification: float = 1.0) -> float:
        """The tolerance at which the iteration takes a seventh of the error allowed, at the most."""
        return max(1 / (15 * amplification * self.scale.share_of(self.allowed_error)), ROUNDING)

    @cached_property
    def resolution(self) -> Resolution:
        return measure_resolution(self.problem, self.flow, self.types.population.start_std)

    @property
    def coarseness(self) -> str:
        """Why the fixed grid does not resolve the clouds, or nothing."""
        resolution = self.resolution
        kind, axis = np.unravel_index(resolution.grid_share.argmax(), resolution.grid_share.shape)
        if resolution.negative_mass > _NEGATIVE_MASS:
            return f"ripples hold {resolution.negative_mass:.0%} of a cloud's mass"
        if (share := resolution.grid_share[kind, axis]) > _GRID_SHARE:
            where = f"'{self.types.names[kind]}' in {self.types.parameters[axis]}"
            return f"its own numerical diffusion makes {share:.0%} of the variance of {where}"
        if (share := resolution.noise_share.max()) > _GRID_SHARE:
            return f"its own numerical diffusion is {share:.0%} of all the noise that a type feels"
        width = resolution.narrowest.min()
        return f"a cloud is only {width:.2g} cells wide" if width < _LEAST_CELLS_A_STD else ""

    @cached_property
    def stable_steps(self) -> float:
        return self.grid.stable_steps(self.mean_field)

    @cached_property
    def feedback(self) -> FeedbackPolicy:
        """It holds until the passes answer another mean field."""
        passes = self.passes
        if self.study.given_policy:
            return FeedbackPolicy(passes, self.study.given_policy(passes))
        return FeedbackPolicy(passes, passes.best_response(self.mean_field.paths, self.mean_field.crowding))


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
    cost_share: float = 1.0
    """The part of `grid.accuracy` that the cost may take. One weight of a separable game has less than all."""

    @classmethod
    def of(cls, types: ClientTypes, progress: Progress) -> "Study":
        return cls(types, type_losses(types).on_clock_of(types.game), types.game.solver, progress)

    def with_solver(self, **settings: object) -> "Study":
        return replace(self, solver=self.solver.model_copy(update=settings))

    def grid(self, mesh: Mesh, added_variance: Floats | float = 0.0) -> Discretisation:
        return Discretisation(self.types, self.losses, mesh.lattice, mesh.scheme, mesh.floor, added_variance)

    def solve(
        self, mesh: Mesh, guess: MeanField | None, is_saved: bool = False, grid: Discretisation | None = None
    ) -> Trial:
        """`grid` is the mesh's, if it is at hand."""
        grid = grid or self.grid(mesh)
        may_get_lost = bool(mesh.knots.size) and self.solver.method in ("auto", "newton")
        trial = self._solve(grid, mesh, guess, is_saved, stops_if_lost=may_get_lost)
        if may_get_lost and _is_lost(trial.residuals.tolist()):
            return self._solve(grid, mesh, self._through_more_noise(trial, guess), is_saved)
        return trial

    def _through_more_noise(self, failed: Trial, guess: MeanField | None) -> MeanField | None:
        """With little noise, a slight change in a running cost of the density moves the density far.

        So begin with as much noise as would double the time steps, and take it away in stages.
        """
        rough = replace(failed.mesh, tolerance=ROUGH_TOLERANCE, steps=None)
        variance = failed.steps * rough.lattice.spacing**2 / self.types.game.duration
        learning = self.with_solver(method="newton")
        for _ in range(_MOST_NOISE_STAGES):
            guess = learning._solve(self.grid(rough, variance), rough, guess).mean_field
            variance = variance / 4
            if np.all(variance < self.types.noise.min(axis=0) ** 2):
                break
        return guess

    def _solve(
        self, grid: Discretisation, mesh: Mesh, guess: MeanField | None, is_saved: bool = False,
        stops_if_lost: bool = False,
    ) -> Trial:  # fmt: skip
        """Stability depends on a mean field that is not known in advance, so a solve may have to start again."""

        def watch(residuals: list[float]) -> bool:
            self.progress.follow_residuals(residuals, mesh.tolerance)
            return not (stops_if_lost and _is_lost(residuals))

        iteration = Iteration(partial(grid_update_rule, self.solver), mesh.tolerance, self.solver.max_iterations, watch)
        steps = grid.whole_steps(mesh.steps or grid.first_steps(guess, mesh.least_steps, is_saved), is_saved=False)
        while True:
            passes = grid.passes(steps, grid.with_opening_knots(mesh.knots), is_saved)
            clock = clock_of(self.types.game, steps, self.saved_times or saved_time_count(self.types, mesh.lattice))
            saved_steps = clock.grid_rows(clock.kept if is_saved else clock.kept[:0], passes.problem)
            if self.given_policy:
                solution = follow_policy(passes, self.given_policy(passes), saved_steps)
            else:
                self.progress.label = "Solving"
                solution = find_equilibrium(passes, guess, iteration, saved_steps)
            if not solution.needs_more_steps:
                return Trial(**vars(solution), study=self, mesh=mesh, grid=grid, steps=steps, clock=clock)
            arisen = MeanField(passes.problem.row_times, solution.flow.field)
            needed = grid.whole_steps(max(grid.stable_steps(arisen), 1.2 * steps), is_saved)
            if is_saved and mesh.steps and self.types.game.grid.is_given and self.types.game.grid.steps:
                raise self._too_few_steps(mesh, steps, needed)
            steps = needed

    def _too_few_steps(self, mesh: Mesh, steps: int, needed: int) -> TooFewSteps:
        usual = replace(self, given_policy=Passes.reference_policy).solve(replace(mesh, steps=needed), None)
        needed = usual.grid.whole_steps(max(needed, 1.05 * usual.stable_steps))
        refusal = TooFewSteps(
            f"grid.steps: {steps} steps are unstable on this grid. Use {needed} or more, or fewer points, "
            "or remove the key to have it chosen."
        )
        refusal.needed = needed
        return refusal


def _is_lost(residuals: list[float]) -> bool:
    """Far from the fixed point after many iterations, or still not near it after many more."""
    return (len(residuals) >= 20 and residuals[-1] > 0.1) or (len(residuals) >= 80 and residuals[-1] > ROUGH_TOLERANCE)
