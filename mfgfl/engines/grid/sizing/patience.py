"""Whether a finer mesh is worth its time."""

import math

from mfgfl.engines.grid.mesh import Mesh
from mfgfl.engines.grid.sizing.budget import iteration_seconds, require_affordable, tabulation_seconds, window_seconds
from mfgfl.engines.grid.solving import Trial
from mfgfl.engines.grid.windowing import window_steps
from mfgfl.errors import InputError
from mfgfl.limits import time_limit_seconds
from mfgfl_solvers.pde.schemes import HIGH_ORDER, MONOTONE

# What one more mesh may take: with no accuracy asked for, and for one that the limits will not let it meet.
_USUAL_SECONDS = {HIGH_ORDER: 12.0, MONOTONE: 1.5}
_PATIENT_SECONDS = 30.0


def obstacle_to(mesh: Mesh, trial: Trial, is_asked: bool, rungs_needed: float = 1.0) -> str:
    """Why this mesh should not follow the trial's, or nothing. The accuracy may lie `rungs_needed` up the ladder."""
    types, losses = trial.study.types, trial.study.losses
    finer_cells = float((trial.mesh.lattice.spacing / mesh.lattice.spacing).max())
    steps = math.ceil(max(trial.steps * finer_cells**2, mesh.least_steps))
    in_windows = 0.0
    if mesh.windows:
        cells = mesh.windows.refinement * mesh.windows.extra_cells
        in_windows = window_seconds(types, window_steps(types.game, mesh.windows), cells)
    in_passes = (trial.solution.evaluations + 3) * iteration_seconds(types, mesh.lattice, steps, mesh.scheme)
    seconds = in_passes + 4 * in_windows + tabulation_seconds(losses, mesh.lattice.size)
    if not is_asked and seconds > _USUAL_SECONDS[mesh.scheme]:
        return "a finer grid would be slow."
    try:
        require_affordable(types, losses, mesh.lattice, steps, mesh.scheme, in_windows, remedy="")
    except InputError as refusal:
        return f"it would take more. {refusal}".strip()
    growth = mesh.ratio ** ((len(mesh.lattice.shape) + 1) * (min(rungs_needed, 30) - 1))
    if seconds > _PATIENT_SECONDS and in_passes * growth > time_limit_seconds():
        return "the grid that it needs would take longer than MFGFL_MAX_HOURS allows."
    return ""
