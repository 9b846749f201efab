"""Following the clients of a trial: their history, their regret, and what to warn of."""

from dataclasses import dataclass

import numpy as np

from mfgfl.engines.clock import LEAST_SIMULATED_STEPS
from mfgfl.engines.grid import warnings as checks
from mfgfl.engines.grid.history import History, fixed_grid_history
from mfgfl.engines.grid.mesh import WindowSize
from mfgfl.engines.grid.solving import Trial
from mfgfl.engines.grid.statistics import Estimates
from mfgfl.engines.grid.windowing import WindowRun, WindowRunner, has_correlated_noise, run_for_shapes
from mfgfl.errors import InputError
from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.runtime.arrays import Floats


@dataclass(frozen=True)
class Observation:
    history: History
    policy: Floats
    least_values: Floats
    """Both at the saved times."""
    regret: Floats
    """By type: what a best response would save, on the fixed grid."""
    warnings: tuple[str, ...]
    windows: WindowRun | None

    @property
    def estimates(self) -> Estimates:
        return Estimates(self.history.cost, self.history.mean[-1], self.history.std[-1])


def needs_windows(trial: Trial) -> bool:
    return bool(trial.mesh.windows) or not _is_wide(trial) or has_correlated_noise(trial.grid, trial.solution.flow)


def observe(trial: Trial) -> Observation:
    """For a trial whose times were saved."""
    trial.study.progress.label = "Measuring the result"
    passes, flow, clock = trial.solution.passes, trial.solution.flow, trial.clock
    windows, edge_mass, warnings = None, trial.resolution.edge_mass, list[str]()
    if needs_windows(trial):
        windows = _in_windows(trial)
        edge_mass = np.maximum(edge_mass, windows.outside_mass)
        warnings = _window_warnings(trial, windows)
    saved_rows = clock.grid_rows(clock.saved, passes.problem)
    values = passes.least_values(flow.field, saved_rows, flow.crowd and flow.crowd.crowding)
    return Observation(
        history=windows.history if windows else fixed_grid_history(passes.problem, flow, clock),
        policy=flow.policy[np.searchsorted(clock.kept, clock.saved)],
        least_values=values,
        regret=trial.estimates.cost - values[0] @ passes.problem.start_mass,
        warnings=(*checks.edge_warnings(trial.study.types, trial.mesh.lattice, edge_mass), *warnings),
        windows=windows,
    )


def _is_wide(trial: Trial) -> bool:
    is_continuous = trial.study.types.game.dynamics.aggregation == "continuous"
    return is_continuous and not checks.is_too_coarse(trial.resolution)


def _in_windows(trial: Trial) -> WindowRun:
    if trial.mesh.windows:
        run = WindowRunner(trial.grid, trial.mesh.windows).run(trial)
    else:
        # A chosen grid's windows start cheap, since their error is measured.
        is_given = trial.study.types.game.grid.is_given
        steps = trial.clock.simulated_steps if is_given else max(LEAST_SIMULATED_STEPS, trial.steps // 8)
        size = WindowSize(steps, _is_wide(trial), trial.mesh.window_refinement)
        run = run_for_shapes(WindowRunner(trial.grid, size), trial)
    if not np.isfinite(run.history.cost).all():
        raise InputError("training.step: SGD diverges at these rates. Lower it, or control.max.")
    return run


def _window_warnings(trial: Trial, run: WindowRun) -> list[str]:
    types, solution = trial.study.types, trial.solution
    is_coarse = checks.is_too_coarse(trial.resolution)
    warnings = list(checks.window_warnings(types, run))
    if solution.flow.crowd:
        warnings.append(checks.crowding_warning(is_coarse))
    if types.game.dynamics.aggregation == "rounds":
        saved_rows = trial.clock.grid_rows(trial.clock.saved, solution.passes.problem)
        warnings += checks.step_warnings(types, run.history, solution.flow.field[saved_rows, SERVER])
    elif is_coarse:
        warnings.append(checks.coarseness_warning(types, trial.resolution))
    return warnings
