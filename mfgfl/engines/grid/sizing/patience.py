"""Whether a finer mesh is worth its time."""

import math

from mfgfl.engines.grid.mesh import Mesh
from mfgfl.engines.grid.sizing.budget import iteration_seconds, require_affordable, tabulation_seconds, window_seconds
from mfgfl.engines.grid.solving import Trial
from mfgfl.errors import InputError
from mfgfl.limits import time_limit_seconds
from mfgfl_solvers.pde.schemes import HIGH_ORDER, MONOTONE

# What one more mesh may take: with no accuracy asked for, and for one that the limits will not let it meet.
_USUAL_SECONDS = {HIGH_ORDER: 12.0, MONOTONE: 1.5}
_PATIENT_SECONDS = 30.0


def obstacle_to(mesh: Mesh, trial: Trial, excess: float = 1.0, order: float = 2.0, is_needed: bool = False) -> str:
    """Why this mesh should not follow the trial's, or nothing.

    The cells' error is `excess` times what is allowed, and is believed to fall at this order at the most.
    """
    types = trial.study.types
    losses = trial.study.losses
    finer_cells = float((trial.mesh.lattice.spacing / mesh.lattice.spacing).max())
    steps = math.ceil(max(trial.steps * finer_cells**2, mesh.least_steps))
    in_windows = window_seconds(types, mesh.windows) if mesh.windows else 0.0
    in_passes = (trial.evaluations + 3) * iteration_seconds(types, mesh.lattice, steps, mesh.scheme)
    seconds = in_passes + 4 * in_windows + tabulation_seconds(losses, mesh.lattice.size)
    if not (is_needed or types.game.grid.accuracy) and seconds > _USUAL_SECONDS[mesh.scheme]:
        return "a finer grid would be slow."
    try:
        require_affordable(types, losses, mesh.lattice, steps, mesh.scheme, mesh.windows, remedy="")
    except InputError as refusal:
        return f"it would take more. {refusal}".strip()
    weights = len(mesh.lattice.shape)
    if order <= 1 and in_passes * (excess / mesh.ratio) ** (weights + 2) > _PATIENT_SECONDS:
        return (
            "errors fall too slowly where SGD's long steps meet a rate that jumps. Use more and smaller local steps, "
            'set grid.points, or set solver.engine = "schedule".'
        )
    hoped_growth = (excess ** (1 / (order + 1)) / mesh.ratio) ** (weights + 1)
    if seconds > _PATIENT_SECONDS and in_passes * max(hoped_growth, 1) > time_limit_seconds():
        return "the grid that it needs would take longer than MFGFL_MAX_HOURS allows."
    return ""
