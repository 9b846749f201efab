"""Solving on ever finer grids, each from the last one's mean field, until the estimated error is small enough."""

import math

import numpy as np

from mfgfl.engines.grid import warnings as checks
from mfgfl.engines.grid.discretisation import Discretisation
from mfgfl.engines.grid.estimate import Estimate, Figures, estimate_error
from mfgfl.engines.grid.observing import Observation, require_clear_of_walls
from mfgfl.engines.grid.sizing.automatic import with_node_at
from mfgfl.engines.grid.sizing.budget import iteration_seconds, require_affordable, solve_seconds, window_seconds
from mfgfl.engines.grid.sizing.ladder import RATIOS, Ladder, finer
from mfgfl.engines.grid.solving import Answer, Solved, figures_of
from mfgfl.engines.grid.windowing import WindowSize
from mfgfl.errors import InputError
from mfgfl.game.settings import Solver
from mfgfl.limits import time_limit_seconds
from mfgfl.progress import Progress
from mfgfl.warnings import Code
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.schemes import HIGH_ORDER
from mfgfl_solvers.runtime.arrays import Floats

# What is aimed at when no accuracy is asked for, as shares of `Solved.scale`, and how many times that is warned of.
_USUAL_COST_ERROR, _USUAL_LENGTH_ERROR, _WORTH_A_WARNING = 5e-4, 8e-4, 10
_USUAL_REGRET = 2e-6
_CHEAP_WINDOW_SECONDS = 0.5
# Of the error allowed: what the fixed point's residual may take, and what the mass at the walls.
_RESIDUAL_SHARE, _WALL_SHARE = 0.03, 0.3
_ROUNDING = 1e-13
_MOST_POINTS_TO_TRY = 700
_MOST_COARSE_ITERATIONS = 30
# A request that the limits will not let it meet is pursued only while a grid takes less than this.
_PATIENT_SECONDS = 30.0


class TooSharp(Exception):
    """The high-order scheme's grids do not resolve the clouds."""


class Refinement:
    """`third` is the first grid that gets an estimate."""

    def __init__(self, third: Discretisation, ladder: Ladder, may_widen: bool, progress: Progress) -> None:
        self._third, self._ladder, self._may_widen, self._progress = third, ladder, may_widen, progress
        self._game, self._scheme = third.types.game, third.scheme
        self._accuracy, self._ratio = self._game.grid.accuracy, RATIOS[third.scheme][len(third.lattice.shape)]
        self._rungs: list[Solved] = []
        self._in_windows: dict[int, Figures] = {}
        self._usual_windows: int | None = None
        """The rung whose windows have their usual size: the first that was observed."""
        self._extra_cells: float | None = None

    def answer(self, guess: Floats | None) -> Answer:
        """Raises TooSharp if the ladder has a fallback, and needs it."""
        is_in_rounds = self._game.dynamics.aggregation == "rounds"
        for _ in range(2):
            guess = self._climb(guess).guess
        while True:
            rung = self._climb(guess)
            guess = rung.guess
            if self._scheme is HIGH_ORDER and not is_in_rounds and not self._in_windows:
                estimate = self._estimate([own.figures for own in self._rungs])
                is_coarse, obstacle = checks.is_too_coarse(rung.resolution), self._obstacle(estimate)
                if self._ladder.fallback and is_coarse and (obstacle or rung.grid.lattice.size > _MOST_POINTS_TO_TRY):
                    raise TooSharp
                if (is_coarse or self._excess(estimate) > 1) and not obstacle:
                    continue
            seen, estimate = self._observe()
            if self._is_exploitable(seen) and not self._obstacle(estimate):
                continue
            if self._excess(estimate) <= 1 and rung.fixed_point.converged:
                return self._concluded(
                    seen, estimate, "rounding, the box's walls or the residual leave no more to gain."
                )
            if obstacle := self._obstacle(estimate):
                return self._concluded(seen, estimate, obstacle)

    def _is_exploitable(self, seen: Observation) -> bool:
        """A rate that jumps is smoothed over a cell, which on a high-order grid is wide enough to cost something."""
        is_nash = self._game.solver.objective == "nash"
        if not is_nash or self._accuracy or self._scheme is not HIGH_ORDER or self._in_windows:
            return False
        return bool(self._third.types.shares @ seen.regret > _USUAL_REGRET * self._rungs[-1].scale.cost)

    def _climb(self, guess: Floats | None) -> Solved:
        lattice, steps = self._lattice(len(self._rungs)), 0.0
        if self._rungs:
            self._rungs[-1].free_memory()
            # The error in time must fall too, or the estimate would miss it.
            steps = self._ratio * self._rungs[-2].steps if len(self._rungs) > 1 else 0.0
        grid = Discretisation(self._third.types, self._third.losses, lattice, self._scheme)
        steps = max(grid.automatic_steps(guess), grid.whole_steps(steps))
        crowding = self._rungs[-1].crowding if self._rungs else None
        rung = Solved.on(
            grid, self._solver(), steps, guess, self._progress, crowding=crowding, may_be_observed=len(self._rungs) >= 2
        )
        self._rungs.append(rung)
        return rung

    def _lattice(self, rung: int) -> Lattice:
        lattice = finer(self._third.lattice, self._scheme, rung - 2)
        return lattice if self._game.grid.bounds else with_node_at(self._third.types.population.start_mean, lattice)

    def _solver(self) -> Solver:
        solver, changes = self._game.solver, dict[str, float]()
        if len(self._rungs) < 2:
            changes["max_iterations"] = min(solver.max_iterations, _MOST_COARSE_ITERATIONS)
        if self._accuracy and self._rungs:
            changes["tolerance"] = min(solver.tolerance, max(_RESIDUAL_SHARE * self._relative_accuracy(), _ROUNDING))
        return solver.model_copy(update=changes)

    def _allowed(self) -> Figures:
        if self._accuracy:
            return Figures(*np.full(3, self._accuracy))
        scale = self._rungs[-1].scale
        return scale.times(_USUAL_LENGTH_ERROR)._replace(cost=_USUAL_COST_ERROR * scale.cost)

    def _relative_accuracy(self) -> float:
        return 1 / self._rungs[0].scale.share_of(self._allowed())

    def _unrefinable(self) -> Figures:
        """What a finer grid would not change, and so no difference between grids shows."""
        rung = self._rungs[-1]
        return rung.scale.times(rung.resolution.edge_mass.max() + rung.fixed_point.residuals[-1] + _ROUNDING)

    def _estimate(self, by_grid: list[Figures]) -> Estimate:
        is_continuous = self._game.dynamics.aggregation == "continuous"
        # Windows take Euler's steps, whose error can cancel that of their cells for a while.
        method = "euler" if is_continuous and self._in_windows else self._scheme.name
        error, order = estimate_error(by_grid, self._ratio, method, self._allowed())
        if is_continuous and (self._in_windows or self._scheme is not HIGH_ORDER):
            # A fault waits for the next step, and three grids may all keep it waiting as long.
            rung = self._rungs[-1]
            waits = [-round(fault.time / self._game.duration * rung.steps, 9) % 1 for fault in self._game.fault]
            error = error.plus(rung.scale.times(sum(waits) / rung.steps))
        return Estimate(error, order)

    def _excess(self, estimate: Estimate) -> float:
        """By what factor a finer grid should still cut the error."""
        fixed = self._unrefinable().share_of(self._allowed())
        return estimate.error.share_of(self._allowed()) / (1 - fixed if fixed < 0.9 else fixed)

    def _observe(self) -> tuple[Observation, Estimate]:
        last, rung = len(self._rungs) - 1, self._rungs[-1]
        if self._accuracy:
            allowed = max(_WALL_SHARE * self._relative_accuracy(), _ROUNDING)
            require_clear_of_walls(rung.resolution.edge_mass, self._may_widen, allowed)
        self._usual_windows = self._usual_windows or last
        seen = rung.observed(self._may_widen, WindowSize(self._refinement(last), self._extra_cells), self._progress)
        if seen.history.window_density is None:
            return seen, self._estimate([*(own.figures for own in self._rungs[-3:-1]), figures_of(seen)])
        self._in_windows[last], self._extra_cells = figures_of(seen), seen.windows.extra_cells
        for index in {last - 2, last - 1} - self._in_windows.keys():
            windows = seen.windows._replace(refinement=self._refinement(index))
            self._in_windows[index] = self._rungs[index].figures_in(windows, self._progress)
            self._rungs[index].free_memory()
        error, order = self._estimate([self._in_windows[index] for index in range(last - 2, last + 1)])
        if gap := seen.window_gap:
            error = Figures(*map(np.maximum, error, (gap.cost, gap.moments, gap.moments)))
        return seen, Estimate(error, order)

    def _refinement(self, rung: int) -> float:
        return float(self._ratio ** (rung - (self._usual_windows or rung)))

    def _cost_of(self, more_rungs: int) -> tuple[Lattice, int, float]:
        """The lattice, the steps and the windows' seconds, so many rungs above the last."""
        rung, types, index = self._rungs[-1], self._third.types, len(self._rungs) - 1 + more_rungs
        steps = math.ceil(rung.steps * self._ratio ** (more_rungs * rung.grid.step_growth()))
        window_steps = self._game.sgd_steps if self._game.dynamics.aggregation == "rounds" else steps
        cells = self._refinement(index) * (self._extra_cells or 1)
        in_windows = window_seconds(types, window_steps, cells) if self._in_windows else 0.0
        return self._lattice(index), steps, in_windows

    def _obstacle(self, estimate: Estimate) -> str | None:
        """Why the next grid should not be tried."""
        types, losses, last = self._third.types, self._third.losses, self._rungs[-1]
        lattice, steps, window_time = self._cost_of(1)
        is_cheap = (
            iteration_seconds(types, lattice, steps, self._scheme) <= self._ladder.iteration_seconds
            and window_time <= _CHEAP_WINDOW_SECONDS
        )
        # On a coarse grid a jumping rate can keep the iteration from settling, so one more gets its chance.
        if not last.fixed_point.converged and not (is_cheap and self._rungs[-2].fixed_point.converged):
            return "the mean field did not converge."
        if not self._accuracy:
            return None if is_cheap else "a finer grid would be slow."

        def seconds(more_rungs: int) -> float:
            lattice, steps, window_time = self._cost_of(more_rungs)
            return solve_seconds(types, losses, lattice, steps, self._scheme) + window_time

        try:
            require_affordable(types, losses, lattice, steps, self._scheme, window_time, remedy="")
        except InputError as refusal:
            return f"it would take more. {refusal}".strip()
        hopeful = math.log(max(self._excess(estimate), 1), self._ratio) / (estimate.order + 1)
        if seconds(1) > _PATIENT_SECONDS and seconds(min(math.ceil(hopeful), 30)) > time_limit_seconds():
            return "at the observed order, the grid that it needs would take longer than MFGFL_MAX_HOURS allows."
        return None

    def _concluded(self, seen: Observation, estimate: Estimate, obstacle: str) -> Answer:
        rung, error = self._rungs[-1], estimate.error.plus(self._unrefinable())
        excess = error.share_of(self._allowed())
        # The estimate says more than this warning, whose advice is for a grid of the user's own.
        warnings = [warning for warning in seen.warnings if getattr(warning, "code", None) is not Code.COARSE_GRID]
        reached = f"{error.cost.max():.1e} in cost and {max(error.final_mean.max(), error.final_std.max()):.1e} in the "
        if self._accuracy and not excess <= 1:
            warnings.append(
                Code.ACCURACY_NOT_MET(
                    f"grid.accuracy = {self._accuracy:g} was not reached: the estimated error is {reached}final "
                    f"moments, and {obstacle}"
                )
            )
        elif not excess <= _WORTH_A_WARNING:
            warnings.append(
                Code.COARSE_GRID(
                    f"The grid is coarse: the estimated error is {reached}final moments. Set grid.accuracy to spend "
                    "more time on it."
                )
            )
        asked = self._game.solver
        if "tolerance" in asked.model_fields_set and rung.solver.tolerance < asked.tolerance:
            text = f"solver.tolerance was lowered to {rung.solver.tolerance:.1e}, which grid.accuracy needs."
            warnings.append(Code.ROUNDED_SETTING(text))
        return Answer(rung, seen, tuple(warnings), error, self._refinement(len(self._rungs) - 1))
