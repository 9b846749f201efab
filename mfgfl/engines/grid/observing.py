"""Following the clients of a trial: their history and their regret."""

from dataclasses import dataclass

import numpy as np

from mfgfl.engines.clock import LEAST_SIMULATED_STEPS, simulated_steps
from mfgfl.engines.grid.history import History, fixed_grid_history
from mfgfl.engines.grid.mesh import WindowSize
from mfgfl.engines.grid.solving import Trial
from mfgfl.engines.grid.warnings import coarseness
from mfgfl.engines.grid.windowing import WindowRun, WindowRunner, has_correlated_noise, run_for_shapes
from mfgfl.errors import InputError
from mfgfl_solvers.mfg.estimates import Estimates
from mfgfl_solvers.runtime.arrays import Floats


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
    return bool(trial.mesh.windows) or not _is_wide(trial) or has_correlated_noise(trial)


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
    return trial.game.dynamics.aggregation == "continuous" and not coarseness(trial)


def _in_windows(trial: Trial) -> WindowRun:
    size = trial.mesh.windows or WindowSize()
    if size.steps:
        run = WindowRunner(trial.grid, size).run(trial)
    else:
        # A chosen grid's windows start cheap, since their error is measured.
        is_given = trial.game.grid.is_given
        steps = simulated_steps(trial.game, trial.steps) if is_given else max(LEAST_SIMULATED_STEPS, trial.steps // 8)
        run = run_for_shapes(WindowRunner(trial.grid, size._replace(steps=steps, is_wide=_is_wide(trial))), trial)
    if not np.isfinite(run.history.cost).all():
        raise InputError("training.step: SGD diverges at these rates. Lower it, or control.max.")
    return run
