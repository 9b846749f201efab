"""Following the clients of a trial: their history and their regret.

The fixed grid's densities serve where it resolves them. Otherwise they are followed again in moving windows, with as
many cells as their shapes need.
"""

import copy
from dataclasses import dataclass, replace

import numpy as np

from mfgfl.engines.clock import LEAST_SIMULATED_STEPS, simulated_steps, step_edges
from mfgfl.engines.grid.discretisation import Discretisation
from mfgfl.engines.grid.fine_tables import FOR_WIDE_CLOUDS, tabulate_finely
from mfgfl.engines.grid.history import History, cost_at_stake, fixed_grid_history, window_history
from mfgfl.engines.grid.mesh import WindowSize
from mfgfl.engines.grid.sizing.budget import window_seconds
from mfgfl.engines.grid.solving import Trial
from mfgfl.errors import InputError
from mfgfl.limits import require_feasible
from mfgfl_solvers.mfg.estimates import Estimates
from mfgfl_solvers.pde.cloud import follow
from mfgfl_solvers.pde.statistics import negligible_width
from mfgfl_solvers.pde.windows import Windows
from mfgfl_solvers.runtime.arrays import Floats

_WANTED_GAP = 2e-3
_RESOLVED_MASS = 5e-3
_FINER = 1.6
_MOST_FINER_RUNS = 4
_SECONDS_FOR_A_FINER_RUN = 6.0
# Dropping such a correlation moves no standard deviation by more than half as much.
_NEGLIGIBLE_CORRELATION = 0.005


@dataclass(frozen=True)
class WindowRun:
    runner: "WindowRunner"
    history: History
    unresolved_mass: float
    """The most negative mass in a marginal of some width at a compared time: a sign of detail finer than a cell."""
    widest_cell: float
    """In standard deviations of its cloud."""
    outside_mass: Floats
    """(weight, 2): the most that any type ever has below and above the grid's box."""
    trimmed: Estimates
    """The most that a heavy tail which was cut short may add."""
    gap: Estimates | None = None
    """The largest differences from windows of another size, if a cloud's shape gave cause to try them."""
    relative_gap: float = 0.0
    """As a share of the cost at stake, or of the cloud's standard deviation."""


@dataclass(frozen=True)
class Observation:
    history: History
    policy: Floats
    least_values: Floats
    """Both at the saved times."""
    regret: Floats
    """By type: what a best response would save, on the fixed grid."""
    windows: WindowRun | None

    @property
    def estimates(self) -> Estimates:
        return Estimates(self.history.cost, self.history.mean[-1], self.history.std[-1])


def needs_windows(trial: Trial) -> bool:
    return bool(trial.mesh.windows) or not _is_wide(trial) or _has_correlated_noise(trial)


def observe(trial: Trial) -> Observation:
    """For a trial whose times were saved."""
    trial.study.progress.label = "Measuring the result"
    passes = trial.passes
    flow = trial.flow
    clock = trial.clock
    windows = _in_windows(trial) if needs_windows(trial) else None
    values = passes.least_values(flow.field, trial.rows(clock.saved), flow.crowd and flow.crowd.crowding)
    return Observation(
        history=windows.history if windows else fixed_grid_history(passes.problem, flow, clock),
        policy=flow.policy[np.searchsorted(clock.kept, clock.saved)],
        least_values=values,
        regret=trial.estimates.cost - values[0] @ passes.problem.start_mass,
        windows=windows,
    )


def _is_wide(trial: Trial) -> bool:
    return trial.game.dynamics.aggregation == "continuous" and not trial.coarseness


def _in_windows(trial: Trial) -> WindowRun:
    size = trial.mesh.windows or WindowSize()
    if size.steps:
        run = WindowRunner(trial.grid, size).run(trial)
    else:
        # A chosen grid's windows start cheap, since their error is measured.
        is_given = trial.game.grid.is_given
        steps = simulated_steps(trial.game, trial.steps) if is_given else max(LEAST_SIMULATED_STEPS, trial.steps // 8)
        run = _run_for_shapes(WindowRunner(trial.grid, size._replace(steps=steps, is_wide=_is_wide(trial))), trial)
    if not np.isfinite(run.history.cost).all():
        raise InputError("training.step: SGD diverges at these rates. Lower it, or control.max.")
    return run


def _has_correlated_noise(trial: Trial) -> bool:
    """The fixed grid has only the diagonal. Judged by the noise that each type gathers along its mean path."""
    grid = trial.grid
    types = trial.types
    if len(types.parameters) == 1 or not types.population.federation:
        return False
    means = trial.flow.masses @ grid.lattice.positions.T
    rates = np.einsum("tkn,tkwn->kwt", trial.flow.masses, trial.flow.policy)
    for kind, (loss, rate) in enumerate(zip(grid.losses.losses, rates, strict=False)):
        covariance = rate[:, None] * rate * loss.tabulate(means[:, kind].T).covariance
        covariance = covariance.mean(axis=2) + np.diag(types.noise[kind] ** 2)
        scale = np.sqrt(np.diag(covariance))
        if np.any(np.abs(np.tril(covariance, -1)) > _NEGLIGIBLE_CORRELATION * np.outer(scale, scale)):
            return True
    return False


class WindowRunner:
    """Windows of one size, for the policy of any trial in about the same box."""

    def __init__(self, grid: Discretisation, size: WindowSize) -> None:
        self._grid = grid
        self.size = size
        refinement = size.refinement * (FOR_WIDE_CLOUDS if size.is_wide else 1)
        self._tables = tabulate_finely(grid.types, grid.losses, grid.lattice, np.zeros(1), refinement)

    def finer(self, factor: float) -> "WindowRunner":
        return WindowRunner(self._grid, self.size.finer(factor))

    def with_extra_cells(self, extra_cells: float) -> "WindowRunner":
        runner = copy.copy(self)  # It keeps the tables.
        runner.size = self.size._replace(extra_cells=extra_cells)
        return runner

    @np.errstate(all="ignore")  # SGD may diverge.
    def run(self, trial: Trial) -> WindowRun:
        windows = self._windows(trial, trial.clock.kept / trial.clock.ticks)
        history, unresolved, widest_cell = window_history(windows, trial.feedback, trial.clock, trial.study.progress)
        history = replace(history, cost=history.cost + trial.flow.paid_for_density)
        in_moments = np.sqrt(history.std[-1] ** 2 + windows.trimmed) - history.std[-1]
        trimmed = Estimates(np.zeros(1), in_moments, in_moments)
        return WindowRun(self, history, unresolved, widest_cell, windows.outside.max(axis=0), trimmed)

    @np.errstate(all="ignore")
    def estimates(self, trial: Trial) -> Estimates:
        windows = self._windows(trial, np.zeros(0))
        for step in follow(windows, trial.feedback):
            trial.study.progress.advance_to(step / windows.motion.steps)
        return Estimates(windows.cost() + trial.flow.paid_for_density, *windows.mean_and_std())

    def _windows(self, trial: Trial, landings: Floats) -> Windows:
        """Their steps land on the faults, and on these shares of the horizon."""
        types = self._grid.types
        losses = self._grid.losses
        steps = self.size.step_count(types.game)
        require_feasible(
            f"Following {len(types.names)} densities in moving windows for {steps:.3g} steps",
            memory=0,
            seconds=window_seconds(types, self.size),
            remedy="Use a shorter horizon, fewer types, or enough dynamics.noise for the fixed grid to resolve them.",
        )
        trial.study.progress.label = "Following the densities in moving windows"
        times = types.game.duration * step_edges(steps, np.append(landings, losses.fault_times / types.game.duration))
        tables = replace(self._tables, table_of=losses.in_force(times))
        population = types.population
        return Windows(
            types.motion(times.size - 1), times, tables, types.costs, population.reference_rate,
            population.start_mean, population.start_std, self.size.refinement, self.size.extra_cells,
        )  # fmt: skip


def _run_for_shapes(runner: WindowRunner, trial: Trial) -> WindowRun:
    """With smaller cells, until they resolve the clouds' shapes and two runs agree, or the next would be slow.

    This is apart from the refinement's loop because it needs no new solve, and a grid of the user's own needs it too.
    """
    run = runner.run(trial)
    if run.unresolved_mass <= _RESOLVED_MASS:
        return run
    for attempt in range(1, _MOST_FINER_RUNS + 1):
        finer = runner.with_extra_cells(_FINER**attempt)
        if _seconds_with_stencils(finer.size, trial) > _SECONDS_FOR_A_FINER_RUN:
            break
        run = _with_gap(finer.run(trial), run, trial)
        if not run.relative_gap > _WANTED_GAP and run.unresolved_mass <= _RESOLVED_MASS:
            break
    return run if run.gap else _with_gap(run, runner.with_extra_cells(_FINER**-0.5).run(trial), trial)


def _seconds_with_stencils(size: WindowSize, trial: Trial) -> float:
    """Smaller cells also put more nodes under a step's noise: along every axis, if the steps are SGD's long ones."""
    axes = len(trial.mesh.lattice.shape) if trial.game.dynamics.aggregation == "rounds" else 1
    return window_seconds(trial.types, size) * size.extra_cells**axes


def _with_gap(run: WindowRun, coarser: WindowRun, trial: Trial) -> WindowRun:
    own = run.history
    other = coarser.history
    in_cost = np.abs(own.cost - other.cost)
    in_moments = np.maximum(np.abs(own.mean - other.mean), np.abs(own.std - other.std))
    stake = cost_at_stake(trial.types, own.cost, own.running_loss)
    width = np.maximum(own.std, negligible_width(own.mean, own.std, trial.mesh.lattice))
    share_of_stake = np.max(in_cost / stake, where=stake > 0, initial=0.0)
    share_of_width = np.max(in_moments / width, where=width > 0, initial=0.0)
    gap = Estimates(in_cost.max(), in_moments.max(), in_moments.max())
    return replace(run, gap=gap, relative_gap=float(max(share_of_stake, share_of_width)))
