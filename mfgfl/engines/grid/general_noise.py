"""A general noise on the grid."""

import numpy as np

from mfgfl.errors import InputError
from mfgfl.problem.client_types import ClientTypes
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.noise_table import IrregularNoise, NoiseTable, tabulate_noise
from mfgfl_solvers.runtime.arrays import Floats


def noise_table(types: ClientTypes, lattice: Lattice) -> NoiseTable | None:
    try:
        return tabulate_noise(types.general_noise, lattice, types.game.duration) if types.general_noise else None
    except IrregularNoise:
        keys = " or ".join(key for key in types.game.user_functions() if key.endswith(".noise"))
        raise InputError(
            f"{keys}: the callable's shape over the weights changes too abruptly in time for a grid to tabulate. "
            'Smooth it, take any randomness out of it, or set solver.engine = "schedule".'
        ) from None


def largest_noise(types: ClientTypes, table: NoiseTable | None) -> Floats:
    """By weight: the largest σ of any type, anywhere in the box."""
    in_box = np.sqrt(table.peaks[:, : len(types.parameters)].max(axis=(0, 2))) if table else 0.0
    return np.maximum(types.noise.max(axis=0), in_box)
