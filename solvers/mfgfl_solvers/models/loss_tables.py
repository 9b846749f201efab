"""The loss of a set of rows, its gradient and the spread of the rows' gradients, at many points."""

import numpy as np

from mfgfl_solvers.models.row_losses import row_loss, row_slope
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.lanes import lane_count, load, store
from mfgfl_solvers.runtime.threads import Team
from mfgfl_solvers.runtime.views import matrix

_ROW_POINTS_A_TASK = 2_000_000
_BLOCK = 256


def tabulate_rows(
    link: int, features: Floats, targets: Floats, shares: Floats, points: Floats
) -> tuple[Floats, Floats, Floats]:
    """Value (n,), gradient (d, n) and one row's gradient covariance (d, d, n) at points (d, n).

    `shares` are the rows' probabilities.
    """
    weights, count = points.shape
    points = np.ascontiguousarray(points)
    value, gradient, covariance = np.zeros(count), np.zeros((weights, count)), np.zeros((weights, weights, count))
    stride = max(_BLOCK, _ROW_POINTS_A_TASK // targets.size)

    def fill(task: int) -> None:
        begin, end, scratch = task * stride, min((task + 1) * stride, count), np.zeros((weights + 1, _BLOCK))
        _add_rows(link, features, targets, shares, points, begin, end, value, gradient, covariance, scratch)

    Team(-(-count // stride)).map(fill)
    return value, gradient, covariance


@kernel()
def _add_rows(
    link: int, features: Floats, targets: Floats, shares: Floats, points: Floats, begin: int, end: int,
    value: Floats, gradient: Floats, covariance: Floats, scratch: Floats,
) -> None:  # fmt: skip
    """West's running update, under which rows that all agree have a covariance of exactly zero."""
    weights = points.shape[0]
    for first in range(begin, end, _BLOCK):
        count, seen = min(_BLOCK, end - first), 0.0
        slope, total = scratch[weights, :count], matrix(value, first, 1, count, count)
        for row in range(targets.size):
            share, target = shares[row], targets[row]
            part = share / (seen + share)
            for i in range(count):
                slope[i] = 0.0
            for axis in range(weights):
                feature, position = features[row, axis], points[axis, first:]
                for i in range(count):
                    slope[i] += feature * position[i]
            for i in range(0, count, lane_count(slope)):
                outputs = load(scratch, weights, i, 0.0)
                store(total, 0, i, load(total, 0, i, 0.0) + share * row_loss(link, outputs, target))
                store(scratch, weights, i, row_slope(link, outputs, target))
            for axis in range(weights):
                feature, mean, surprise = features[row, axis], gradient[axis, first:], scratch[axis]
                for i in range(count):
                    surprise[i] = feature * slope[i] - mean[i]
                    mean[i] += part * surprise[i]
            for axis in range(weights):
                for other in range(weights):
                    entry, left, right = covariance[axis, other, first:], scratch[axis], scratch[other]
                    for i in range(count):
                        entry[i] += seen * part * left[i] * right[i]
            seen += share
