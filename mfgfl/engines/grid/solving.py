"""The equilibrium on one grid, and what can be read from it."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from mfgfl.engines.grid.discretisation import Discretisation, GridSolution
from mfgfl.engines.grid.estimate import Figures
from mfgfl.engines.grid.observing import Observation, observe
from mfgfl.engines.grid.sizing.budget import saved_time_count
from mfgfl.engines.grid.statistics import Resolution, measure_resolution, policy_cost
from mfgfl.engines.grid.windowing import WindowSize
from mfgfl.game.settings import Solver
from mfgfl.progress import Progress
from mfgfl_solvers.fixed_point import FixedPoint
from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.pde import tally
from mfgfl_solvers.pde.crowding import Crowding
from mfgfl_solvers.pde.passes import ForwardPass, Passes
from mfgfl_solvers.runtime.arrays import Floats


@dataclass
class Solved:
    grid: Discretisation
    solver: Solver
    steps: int
    fixed_point: FixedPoint
    _solution: GridSolution | None
    crowding: Crowding | None = None

    @classmethod
    def on(
        cls, grid: Discretisation, solver: Solver, steps: int, guess: Floats | None, progress: Progress,
        may_add_steps: bool = True, crowding: Crowding | None = None,
    ) -> "Solved":  # fmt: skip
        progress.label = "Solving"
        watch = partial(progress.follow_residuals, tolerance=solver.tolerance)

        def work(passes: Passes) -> GridSolution:
            return grid.equilibrium(passes, solver, guess, watch, not grid.types.game.grid.is_given, crowding)

        solution = grid.run(work, steps, may_add_steps, keeps_policy=True)
        return cls(grid, solver, solution.passes.problem.time_steps, solution.fixed_point, solution, solution.crowding)

    @property
    def solution(self) -> GridSolution:
        if self._solution is None:
            passes = self.grid.passes(self.steps)
            policy = passes.best_response(self.fixed_point.point, self.crowding)
            self._solution = GridSolution(passes, self.fixed_point, policy, crowding=self.crowding)
        return self._solution

    def free_memory(self) -> None:
        """The policy is recomputed if it is needed again."""
        self._solution = None

    @property
    def guess(self) -> Floats:
        """The mean field at even times, to start another grid from."""
        return self.fixed_point.point[:: self.grid.scheme.stages]

    def observed(self, may_widen: bool, windows: WindowSize, progress: Progress, in_full: bool = True) -> Observation:
        saved_times = saved_time_count(self.grid.types, self.grid.lattice) if in_full else 2
        passes, policy = self.solution.passes, self.solution.policy
        return observe(self.grid, passes, policy, saved_times, may_widen, progress, windows)

    @cached_property
    def _flow(self) -> ForwardPass:
        return self.solution.flow or self.solution.passes.flow(self.solution.policy)

    @cached_property
    def figures(self) -> Figures:
        """On the fixed grid, whether or not it resolves the density."""
        final = self._flow.tallies[-1]
        offset = final[..., tally.OFFSET]
        std = np.sqrt(np.maximum(final[..., tally.OFFSET_SQUARED] - offset**2, 0))
        return Figures(
            policy_cost(self.solution.passes.problem, self._flow), self._flow.field[-1, SERVER] + offset, std
        )

    @cached_property
    def resolution(self) -> Resolution:
        return measure_resolution(self.solution.passes.problem, self._flow, self.grid.types.population.start_std)

    @cached_property
    def scale(self) -> Figures:
        """The size of the costs, and a quarter of the box: what an error is large or small beside, in any units."""
        types, lattice = self.grid.types, self.grid.lattice
        swing = np.ptp(self._flow.tallies[:, :, -1, tally.LOSS])
        stake = (types.costs.running * types.game.duration + types.costs.terminal) * swing
        length = (lattice.high - lattice.low) / 4
        return Figures(np.array(max(np.abs(self.figures.cost).max(), stake, 1e-100)), length, length)


def figures_of(seen: Observation) -> Figures:
    return Figures(seen.history.cost, seen.history.mean[-1], seen.history.std[-1])


@dataclass(frozen=True)
class Answer:
    """All that a result is made from."""

    solved: Solved
    seen: Observation
    warnings: tuple[str, ...]
    error: Figures | None = None
    refinement: float = 1.0
