"""Tabulating the losses for windows and particles, which need them between the grid's nodes."""

import numpy as np

from mfgfl.engines.grid.sizing.budget import tabulation_seconds
from mfgfl.problem.client_types import ClientTypes, TypeLosses
from mfgfl_solvers.pde.cloud import GRADIENT, LOSS, FineLossTables, entry_count
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.simd.octets import OCTET_SIZE
from mfgfl_solvers.runtime.simd.packs import aligned_zeros

_POINTS = {1: 8193, 2: 385, 3: 81}
_MOST_BYTES, _MOST_SECONDS = 200e6, 5.0
FOR_WIDE_CLOUDS = 1 / 3
"""The refinement that is enough for clouds that the fixed grid resolves. Such a table stays in the cache."""


def tabulate_finely(
    types: ClientTypes, losses: TypeLosses, grid: Lattice, times: Floats, refinement: float = 1.0
) -> FineLossTables:
    """On the grid's box, as finely as is cheap, with the spacing then divided by `refinement`.

    `times` are those at which the steps start, and the horizon.
    """
    weights, count = len(grid.shape), len(losses.losses)
    noise, below_diagonal = GRADIENT + weights, np.tril_indices(weights, -1)
    channels = noise + entry_count(weights)
    octets = -(-channels // OCTET_SIZE)
    affordable = min(_MOST_BYTES / (8 * OCTET_SIZE * octets * count), _MOST_SECONDS / tabulation_seconds(losses, 1))
    points = int(refinement * (min(_POINTS[weights], affordable ** (1 / weights)) - 1)) + 1
    lattice = Lattice(grid.low, grid.high, tuple(max(points, own) for own in grid.shape))
    tables, values = aligned_zeros((count, octets, lattice.size, OCTET_SIZE), float), np.empty((count, lattice.size))
    rows, has_noise = np.zeros((octets * OCTET_SIZE, lattice.size)), False
    for index, loss in enumerate(losses.losses):
        table = loss.tabulate(lattice.positions)
        values[index], rows[GRADIENT:noise] = table.value, table.gradient
        rows[noise:channels] = np.concatenate([table.variance, table.covariance[below_diagonal]])
        rows[GRADIENT:channels] = unbiased(rows[GRADIENT:channels], lattice)
        tables[index] = rows.reshape(octets, OCTET_SIZE, -1).swapaxes(1, 2)
        has_noise |= bool(table.variance.any())
    tables[:, 0, :, LOSS] = unbiased(losses.running_loss(lattice.positions, values), lattice)
    return FineLossTables(
        lattice, tables, channels if has_noise else noise, losses.in_force(times), types.general_noise
    )


def unbiased(rows: Floats, lattice: Lattice) -> Floats:
    """A chord lies above a curve by a twelfth of the second difference on average, so the nodes give that back."""
    shaped = rows.reshape(-1, *lattice.shape)
    result = shaped.copy()
    for axis in range(1, shaped.ndim):
        result.swapaxes(0, axis)[1:-1] -= np.diff(shaped.swapaxes(0, axis), 2, axis=0) / 12
    return result.reshape(rows.shape)
