"""The equilibrium on one grid, and what can be read from it."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from mfgfl.engines.clock import Clock, clock_of
from mfgfl.engines.grid.discretisation import Discretisation, GridSolution
from mfgfl.engines.grid.estimate import Figures
from mfgfl.engines.grid.observing import Observation, observe
from mfgfl.engines.grid.sizing.budget import saved_time_count
from mfgfl.engines.grid.statistics import Resolution, measure_resolution, policy_cost
from mfgfl.engines.grid.windowing import WindowSize, follow_in_windows
from mfgfl.game.settings import Solver
from mfgfl.progress import Progress
from mfgfl_solvers.fixed_point import FixedPoint
from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.pde import tally
from mfgfl_solvers.pde.crowding import Crowding
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.passes import ForwardPass, Passes
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.runtime.arrays import Floats


@dataclass
class Solved:
    grid: Discretisation
    solver: Solver
    steps: int
    fixed_point: FixedPoint
    crowding: Crowding | None
    figures: Figures
    """On the fixed grid, whether or not it resolves the density."""
    scale: Figures
    """The size of the costs, and a quarter of the box: what an error is large or small beside, in any units."""
    resolution: Resolution
    _crowd_cost: Floats | float
    _solution: GridSolution | None

    @classmethod
    def on(
        cls, grid: Discretisation, solver: Solver, steps: int, guess: Floats | None, progress: Progress,
        may_add_steps: bool = True, crowding: Crowding | None = None, may_be_observed: bool = False,
    ) -> "Solved":  # fmt: skip
        progress.label = "Solving"
        watch = partial(progress.follow_residuals, tolerance=solver.tolerance)

        def work(passes: Passes) -> GridSolution:
            saved = np.zeros(0, np.int64)
            if may_be_observed:
                clock = _full_clock(grid, passes.problem.time_steps)
                saved = clock.steps(clock.kept, passes.problem.motion.steps)
            return grid.equilibrium(passes, solver, guess, watch, saved, crowding)

        solution = grid.run(work, steps, may_add_steps, keeps_policy=True)
        problem, flow = solution.passes.problem, solution.flow
        assert flow
        figures = _figures_on_grid(problem, flow)
        return cls(
            grid,
            solver,
            problem.time_steps,
            solution.fixed_point,
            solution.crowding,
            figures,
            _scale(grid, flow, figures.cost),
            measure_resolution(problem, flow, grid.types.population.start_std),
            flow.crowd.paid if flow.crowd else 0.0,
            solution,
        )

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

    def observed(self, may_widen: bool, windows: WindowSize, progress: Progress) -> Observation:
        """Only after `may_be_observed`, and before `free_memory`."""
        own, clock = self.solution, _full_clock(self.grid, self.steps)
        assert own.flow
        return observe(self.grid, own.passes, own.policy, clock, own.flow, may_widen, progress, windows)

    def figures_in(self, windows: WindowSize, progress: Progress) -> Figures:
        feedback = FeedbackPolicy(self.solution.passes, self.solution.policy)
        clock = clock_of(self.grid.types.game, self.steps, 2)
        history = follow_in_windows(self.grid, feedback, clock, windows, progress).history
        return Figures(history.cost + self._crowd_cost, history.mean[-1], history.std[-1])


def _full_clock(grid: Discretisation, steps: int) -> Clock:
    return clock_of(grid.types.game, steps, saved_time_count(grid.types, grid.lattice))


def _figures_on_grid(problem: GridProblem, flow: ForwardPass) -> Figures:
    final = flow.tallies[-1]
    offset = final[..., tally.OFFSET]
    std = np.sqrt(np.maximum(final[..., tally.OFFSET_SQUARED] - offset**2, 0))
    return Figures(policy_cost(problem, flow), flow.field[-1, SERVER] + offset, std)


def _scale(grid: Discretisation, flow: ForwardPass, cost: Floats) -> Figures:
    costs, swing = grid.types.costs, np.ptp(flow.tallies[:, :, -1, tally.LOSS])
    stake = (costs.running * grid.types.game.duration + costs.terminal) * swing
    length = (grid.lattice.high - grid.lattice.low) / 4
    return Figures(np.array(max(np.abs(cost).max(), stake, 1e-100)), length, length)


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
