"""Following the densities in moving windows, with as many cells as their shapes need."""

import copy
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mfgfl.engines.clock import step_edges
from mfgfl.engines.grid.discretisation import Discretisation
from mfgfl.engines.grid.fine_tables import FOR_WIDE_CLOUDS, tabulate_finely
from mfgfl.engines.grid.history import History, window_history
from mfgfl.engines.grid.mesh import WindowSize
from mfgfl.engines.grid.sizing.budget import require_affordable_windows, window_seconds
from mfgfl.engines.grid.solving import Trial
from mfgfl.engines.grid.statistics import Estimates, cost_at_stake, negligible_width
from mfgfl.game.game import Game
from mfgfl_solvers.pde.cloud import FineLossTables, follow
from mfgfl_solvers.pde.passes import ForwardPass
from mfgfl_solvers.pde.windows import Windows
from mfgfl_solvers.runtime.arrays import Floats

TOLERATED_GAP = 0.01
_WANTED_GAP, _RESOLVED_MASS = 2e-3, 5e-3
_FINER, _MOST_FINER_RUNS, _SECONDS_FOR_A_FINER_RUN = 1.6, 4, 6.0
# Dropping such a correlation moves no standard deviation by more than half as much.
_NEGLIGIBLE_CORRELATION = 0.005


class Gap(NamedTuple):
    """The largest differences between two runs."""

    cost: float
    moments: float
    relative: float
    """Of either: as a share of the cost at stake, or of the cloud's standard deviation."""


@dataclass(frozen=True)
class WindowRun:
    runner: "WindowRunner"
    history: History
    unresolved_mass: float
    """The most negative mass in a marginal of some width at a compared time: a sign of detail finer than a cell."""
    outside_mass: Floats
    """(weight, 2): the most that any type ever has below and above the grid's box."""
    gap: Gap | None = None
    """To windows of another size, if a cloud's shape gave cause to try them."""


def has_correlated_noise(grid: Discretisation, flow: ForwardPass) -> bool:
    """The fixed grid has only the diagonal. Judged by the noise that each type gathers along its mean path."""
    types = grid.types
    if len(types.parameters) == 1 or not types.population.federation:
        return False
    means, rates = flow.masses @ grid.lattice.positions.T, np.einsum("tkn,tkwn->kwt", flow.masses, flow.policy)
    for kind, (loss, rate) in enumerate(zip(grid.losses.losses, rates, strict=False)):
        covariance = rate[:, None] * rate * loss.tabulate(means[:, kind].T).covariance
        covariance = covariance.mean(axis=2) + np.diag(types.noise[kind] ** 2)
        scale = np.sqrt(np.diag(covariance))
        if np.any(np.abs(np.tril(covariance, -1)) > _NEGLIGIBLE_CORRELATION * np.outer(scale, scale)):
            return True
    return False


def window_steps(game: Game, size: WindowSize) -> int:
    return game.sgd_steps if game.dynamics.aggregation == "rounds" else math.ceil(size.steps * size.refinement**2)


class WindowRunner:
    """Windows of one size, for the policy of any trial in about the same box."""

    def __init__(self, grid: Discretisation, size: WindowSize) -> None:
        self._grid = grid
        self.size = size

    def finer(self, factor: float) -> "WindowRunner":
        return WindowRunner(self._grid, self.size.finer(factor))

    def with_extra_cells(self, extra_cells: float) -> "WindowRunner":
        runner = copy.copy(self)  # It keeps the tables.
        runner.size = self.size._replace(extra_cells=extra_cells)
        return runner

    @np.errstate(all="ignore")  # SGD may diverge.
    def run(self, trial: Trial) -> WindowRun:
        windows = self._windows(trial, trial.clock.kept / trial.clock.ticks)
        history, unresolved_mass = window_history(windows, trial.feedback(), trial.clock, trial.study.progress)
        history = replace(history, cost=history.cost + _paid_for_density(trial))
        return WindowRun(self, history, unresolved_mass, windows.outside.max(axis=0))

    @np.errstate(all="ignore")
    def estimates(self, trial: Trial) -> Estimates:
        windows = self._windows(trial, np.zeros(0))
        for step in follow(windows, trial.feedback()):
            trial.study.progress.advance_to(step / windows.motion.steps)
        return Estimates(windows.cost() + _paid_for_density(trial), *windows.mean_and_std())

    def _windows(self, trial: Trial, landings: Floats) -> Windows:
        """Their steps land on the faults, and on these shares of the horizon."""
        types, losses = self._grid.types, self._grid.losses
        steps, cells = window_steps(types.game, self.size), self.size.refinement * self.size.extra_cells
        require_affordable_windows(types, steps, cells)
        trial.study.progress.label = "Following the densities in moving windows"
        times = types.game.duration * step_edges(steps, np.append(landings, losses.fault_times / types.game.duration))
        tables = replace(self._tables, table_of=losses.in_force(times))
        population = types.population
        start = population.start_mean, population.start_std
        return Windows(
            types.motion(times.size - 1), times, tables, types.costs, population.reference_rate, *start, cells
        )

    @cached_property
    def _tables(self) -> FineLossTables:
        grid, refinement = self._grid, self.size.refinement * (FOR_WIDE_CLOUDS if self.size.is_wide else 1)
        return tabulate_finely(
            grid.types, grid.losses, grid.lattice, np.array([0, grid.types.game.duration]), refinement
        )


def run_for_shapes(runner: WindowRunner, trial: Trial) -> WindowRun:
    """With smaller cells, until they resolve the clouds' shapes and two runs agree, or the next would be slow."""
    types, size = trial.study.types, runner.size
    run = runner.run(trial)
    if run.unresolved_mass <= _RESOLVED_MASS:
        return run
    for extra_cells in (_FINER ** np.arange(1, _MOST_FINER_RUNS + 1)).tolist():
        seconds = window_seconds(types, window_steps(types.game, size), size.refinement * extra_cells)
        # Smaller cells also put more rows of them under each step's noise.
        if seconds * extra_cells > _SECONDS_FOR_A_FINER_RUN:
            break
        run = _with_gap(runner.with_extra_cells(extra_cells).run(trial), run, trial)
        if run.gap and not run.gap.relative > _WANTED_GAP and run.unresolved_mass <= _RESOLVED_MASS:
            break
    return run if run.gap else _with_gap(run, runner.with_extra_cells(_FINER**-0.5).run(trial), trial)


def _with_gap(run: WindowRun, coarser: WindowRun, trial: Trial) -> WindowRun:
    own, other = run.history, coarser.history
    cost = np.abs(own.cost - other.cost)
    moments = np.maximum(np.abs(own.mean - other.mean), np.abs(own.std - other.std))
    width = np.maximum(own.std, negligible_width(own.mean, own.std, trial.mesh.lattice))
    stake = cost_at_stake(trial.study.types, own.cost, own.running_loss)
    return replace(run, gap=Gap(cost.max(), moments.max(), max(_share(cost, stake), _share(moments, width))))


def _paid_for_density(trial: Trial) -> Floats | float:
    crowd = trial.solution.flow.crowd
    return crowd.paid if crowd else 0.0


def _share(part: Floats, whole: Floats) -> float:
    return float(np.max(part / whole, where=whole > 0, initial=0.0))
