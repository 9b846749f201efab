"""Following the densities in moving windows, with as many cells as their shapes need."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mfgfl.engines.clock import Clock
from mfgfl.engines.grid.discretisation import Discretisation
from mfgfl.engines.grid.fine_tables import FOR_WIDE_CLOUDS, tabulate_finely
from mfgfl.engines.grid.history import History, WindowQuality, window_history
from mfgfl.engines.grid.sizing.budget import require_affordable_windows, window_seconds
from mfgfl.engines.grid.statistics import cost_at_stake, negligible_width
from mfgfl.progress import Progress
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.passes import ForwardPass
from mfgfl_solvers.pde.windows import Windows
from mfgfl_solvers.runtime.arrays import Floats

TOLERATED_GAP = 0.01
_WANTED_GAP, _RESOLVED_MASS = 2e-3, 5e-3
_FINER, _MOST_FINER_RUNS, _SECONDS_FOR_A_FINER_RUN = 1.6, 4, 6.0
# Dropping such a correlation moves no standard deviation by more than half as much.
_NEGLIGIBLE_CORRELATION = 0.005
_LEAST_STEPS = 400


class WindowSize(NamedTuple):
    refinement: float = 1.0
    """Divides the windows' cells, their loss tables' spacing and, where it is free, their time step."""
    extra_cells: float | None = None
    """Divides the cells once more. None leaves it to the clouds' shapes."""
    is_wide: bool = False
    """Whether the fixed grid resolves the clouds, so that coarse loss tables will do."""


class Gap(NamedTuple):
    """The largest differences between two runs."""

    cost: float
    moments: float
    relative: float
    """Of either: as a share of the cost at stake, or of the cloud's standard deviation."""


@dataclass(frozen=True)
class WindowRun:
    history: History
    quality: WindowQuality
    gap: Gap | None = None
    """To windows of another size, if a cloud's shape gave cause to try them."""
    extra_cells: float = 1.0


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


@np.errstate(all="ignore")  # SGD may diverge.
def follow_in_windows(
    grid: Discretisation, feedback: FeedbackPolicy, clock: Clock, size: WindowSize, progress: Progress
) -> WindowRun:
    types, population, steps, refinement = grid.types, grid.types.population, clock.simulated_steps, size.refinement
    progress.label = "Following the densities in moving windows"
    if types.game.dynamics.aggregation == "continuous":
        steps = clock.ticks * math.ceil(_LEAST_STEPS * refinement**2 / clock.ticks)
    require_affordable_windows(types, steps, refinement * (size.extra_cells or 1))
    motion = types.motion(steps)
    tables = tabulate_finely(
        types, grid.losses, grid.lattice, motion, refinement * (FOR_WIDE_CLOUDS if size.is_wide else 1)
    )
    start = population.start_mean, population.start_std

    def run_with(finer: float) -> tuple[History, WindowQuality]:
        windows = Windows(motion, tables, types.costs, population.reference_rate, *start, refinement * finer)
        return window_history(windows, feedback, clock, progress)

    def gap_between(first: History, second: History) -> Gap:
        cost = np.abs(first.cost - second.cost)
        moments = np.maximum(np.abs(first.mean - second.mean), np.abs(first.std - second.std))
        width = np.maximum(second.std, negligible_width(second.mean, second.std, grid.lattice))
        stake = cost_at_stake(types, second.cost, second.running_loss)
        return Gap(cost.max(), moments.max(), max(_share(cost, stake), _share(moments, width)))

    if size.extra_cells:
        return WindowRun(*run_with(size.extra_cells), None, size.extra_cells)
    run = WindowRun(*run_with(1.0))
    if run.quality.unresolved_mass <= _RESOLVED_MASS:
        return run
    for finer in _FINER ** np.arange(1, _MOST_FINER_RUNS + 1):
        # Smaller cells also put more rows of them under each step's noise.
        if window_seconds(types, steps, refinement * finer) * finer > _SECONDS_FOR_A_FINER_RUN:
            break
        history, quality = run_with(finer)
        run = WindowRun(history, quality, gap := gap_between(run.history, history), float(finer))
        if not gap.relative > _WANTED_GAP and quality.unresolved_mass <= _RESOLVED_MASS:
            break
    return run if run.gap else WindowRun(run.history, run.quality, gap_between(run_with(_FINER**-0.5)[0], run.history))


def _share(part: Floats, whole: Floats) -> float:
    return float(np.max(part / whole, where=whole > 0, initial=0.0))
