"""Tabulating the losses for windows and particles, which need them between the grid's nodes."""

import numpy as np

from mfgfl.engines.grid.sizing.budget import tabulation_seconds
from mfgfl.problem.client_types import ClientTypes, TypeLosses
from mfgfl_solvers.motion import Motion
from mfgfl_solvers.pde.cloud import FineLossTables
from mfgfl_solvers.pde.lattice import Lattice

_POINTS = {1: 8193, 2: 385, 3: 81}
_MOST_BYTES, _MOST_SECONDS = 200e6, 5.0


def tabulate_finely(
    types: ClientTypes,
    losses: TypeLosses,
    grid: Lattice,
    motion: Motion,
    correlated: bool = False,
    refinement: float = 1.0,
) -> FineLossTables:
    """On the grid's box, as finely as is cheap. With `correlated`, the noise's whole covariance is kept."""
    weights, count = len(grid.shape), len(losses.losses)
    below_diagonal = np.tril_indices(weights if correlated else 0, -1)
    affordable = min(_MOST_BYTES / (8 * count * (3 * weights + 1)), _MOST_SECONDS / tabulation_seconds(losses, 1))
    points = int(refinement * (min(_POINTS[weights], affordable ** (1 / weights)) - 1)) + 1
    lattice = Lattice(grid.low, grid.high, tuple(max(points, own) for own in grid.shape))
    values, gradient = np.empty((count, lattice.size)), np.empty((count, weights, lattice.size))
    noise = np.empty((count, weights + below_diagonal[0].size, lattice.size))
    for index, loss in enumerate(losses.losses):
        table = loss.tabulate(lattice.positions)
        values[index], gradient[index] = table.value, table.gradient
        noise[index] = np.concatenate([table.variance, table.covariance[below_diagonal]])
    return FineLossTables(
        lattice, gradient, noise, losses.running_loss(lattice.positions, values), losses.table_of(motion)
    )
