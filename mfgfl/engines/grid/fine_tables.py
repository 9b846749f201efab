"""Tabulating the losses for windows and particles, which need them between the grid's nodes."""

import numpy as np

from mfgfl.engines.grid.sizing.budget import tabulation_seconds
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.type_losses import TypeLosses
from mfgfl_solvers.pde.cloud import GRADIENT, LOSS, FineLossTables, entry_count
from mfgfl_solvers.pde.interpolation import unbiased
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.runtime.arrays import Floats

_POINTS = {1: 8193, 2: 385, 3: 65}
_MOST_BYTES = 200e6
_MOST_SECONDS = 5.0
FOR_WIDE_CLOUDS = 1 / 3
"""The refinement that is enough for clouds that the fixed grid resolves. Such a table stays in the cache."""


def tabulate_finely(
    types: ClientTypes, losses: TypeLosses, grid: Lattice, times: Floats, refinement: float = 1.0
) -> FineLossTables:
    """On the grid's box, as finely as is cheap, with the spacing then divided by `refinement`.

    `times` are those at which the steps start, and the horizon.
    """
    weights = len(grid.shape)
    count = len(losses.losses)
    first_noise = GRADIENT + weights
    channels = first_noise + entry_count(weights)
    affordable_nodes = min(_MOST_BYTES / (8 * channels * count), _MOST_SECONDS / tabulation_seconds(losses, 1))
    points = int(refinement * (min(_POINTS[weights], affordable_nodes ** (1 / weights)) - 1)) + 1
    lattice = Lattice(grid.low, grid.high, tuple(max(points, own) for own in grid.shape))
    tables = np.empty((count, channels, lattice.size))
    for rows, loss in zip(tables, losses.losses, strict=True):
        table = loss.tabulate(lattice.positions)
        below_diagonal = table.covariance[np.tril_indices(weights, -1)]
        rows[:] = np.vstack([table.value, table.gradient, table.variance, below_diagonal])
    tables[:, LOSS] = losses.running_loss(lattice.positions, tables[:, LOSS])
    if not tables[:, first_noise:].any():
        tables = tables[:, :first_noise].copy()
    for rows in tables:
        rows[:] = unbiased(rows, lattice)
    return FineLossTables(lattice, tables, losses.in_force(times), types.general_noise)
