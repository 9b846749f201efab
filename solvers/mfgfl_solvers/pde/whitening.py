"""Axes in which a cloud is round."""

import math

from mfgfl_solvers.pde.cloud import axes_of_entry, entry_of_axes
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.extremes import larger

# A cloud on a line, or nearly, is given this share of a weight's variance across it. Its own is kept within the cells.
_THINNEST = 2e-4


@kernel()
def whiten(covariance: Floats, least_std: Floats, axes: Floats, inverse: Floats) -> None:
    """Cholesky's factor of a covariance (entry,), and its inverse."""
    weights = least_std.size
    for row in range(weights):
        for column in range(weights):
            axes[row, column] = inverse[row, column] = 0.0
        rest = covariance[row]
        for column in range(row):
            entry = covariance[entry_of_axes(row, column, weights)]
            for earlier in range(column):
                entry -= axes[row, earlier] * axes[column, earlier]
            axes[row, column] = entry / axes[column, column]
            rest -= axes[row, column] ** 2
        axes[row, row] = math.sqrt(larger(rest, larger(_THINNEST * covariance[row], least_std[row] ** 2)))
        inverse[row, row] = 1 / axes[row, row]
        for earlier in range(row):
            for column in range(earlier + 1):
                inverse[row, column] -= axes[row, earlier] * inverse[earlier, column] / axes[row, row]


@kernel()
def covariance_map(inverse: Floats, result: Floats) -> None:
    """The matrix (entry, entry) that takes a covariance from the weights' axes to the window's."""
    for entry in range(len(result)):
        first, second = axes_of_entry(entry, len(inverse))
        for source in range(len(result)):
            left, right = axes_of_entry(source, len(inverse))
            mirrored = inverse[first, right] * inverse[second, left] if left != right else 0.0
            result[entry, source] = inverse[first, left] * inverse[second, right] + mirrored
