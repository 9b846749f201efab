"""A risk of linear or logistic rows at the many points of a grid. With row shares p_r and g_r = ℓ′(x_r · w) x_r:

    L = Σ p_r ℓ(x_r · w) + ½ Σ penalty · w²,    ∇L = Σ p_r g_r + penalty · w,    C = Σ p_r (g_r − ḡ) (g_r − ḡ)ᵀ

This is the fast path of `TableModel`'s losses, gradients and covariances, and is tested against them. It works along
the points, and takes rows that repeat only once.
"""

from typing import NamedTuple

import numpy as np

from mfgfl_solvers.models.predictor import BuiltInPredictor, penalties
from mfgfl_solvers.models.risk import TableRisk
from mfgfl_solvers.models.row_losses import row_loss, row_slope
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, load, load_before, store, store_before
from mfgfl_solvers.runtime.threads import Team

_ROW_POINTS_A_TASK = 2_000_000
_BLOCK = 256


class LossTable(NamedTuple):
    value: Floats
    """(point,)"""
    gradient: Floats
    """(weight, point)"""
    covariance: Floats
    """(weight, weight, point): the gradient noise, with s² on its diagonal."""

    @property
    def variance(self) -> Floats:
        return np.einsum("iin->in", self.covariance)


class RowsLoss:
    """Points are (weight, point). The noise's covariance is `noise_scale` times C."""

    def __init__(self, risk: TableRisk, noise_scale: float = 0.0) -> None:
        assert isinstance(risk.predictor, BuiltInPredictor)
        self._predictor = risk.predictor
        self._noise_scale = noise_scale
        shares = risk.row_shares()
        rows = np.flatnonzero(shares)
        columns = np.column_stack([risk.table.features[rows], risk.table.targets[0, rows]])
        # With three features at most, real tables repeat their rows many times.
        distinct, copy_of = np.unique(columns, axis=0, return_inverse=True)
        self._features = distinct[:, :-1].copy()
        self._targets = distinct[:, -1].copy()
        self._shares = np.bincount(copy_of.ravel(), shares[rows]) / shares.sum()
        self.rows = len(distinct)

    def tabulate(self, points: Floats) -> LossTable:
        link, _, penalty = self._predictor.architecture
        value, gradient, covariance = tabulate_rows(link, self._features, self._targets, self._shares, points)
        if penalty.size:
            value += penalties(self._predictor, points.T)
            gradient += penalty[:, None] * points
        return LossTable(value, gradient, self._noise_scale * covariance)

    def values(self, points: Floats) -> Floats:
        return self.tabulate(points).value


def tabulate_rows(link: int, features: Floats, targets: Floats, shares: Floats, points: Floats) -> LossTable:
    """Without a penalty. `shares` sum to 1."""
    weights, count = points.shape
    points = np.ascontiguousarray(points)
    table = LossTable(np.zeros(count), np.zeros((weights, count)), np.zeros((weights, weights, count)))
    task_size = max(_BLOCK, _ROW_POINTS_A_TASK // targets.size)

    def fill(task: int) -> None:
        scratch = np.zeros((weights + 1, _BLOCK))
        end = min((task + 1) * task_size, count)
        _add_rows(link, features, targets, shares, points, task * task_size, end, table, scratch)

    Team(-(-count // task_size)).map(fill)
    return table


@kernel()
def _add_rows(
    link: int, features: Floats, targets: Floats, shares: Floats, points: Floats, begin: int, end: int,
    table: LossTable, scratch: Floats,
) -> None:  # fmt: skip
    """West's running update, under which rows that all agree have a covariance of exactly zero."""
    weights = len(points)
    deviations = scratch[:weights]
    slope = scratch[weights]
    for first in range(begin, end, _BLOCK):
        count = min(_BLOCK, end - first)
        value = table.value[first:]
        share_so_far = 0.0
        for row in range(targets.size):
            part = shares[row] / (share_so_far + shares[row])
            slope[:count] = 0.0  # It holds the outputs at first.
            for axis in range(weights):
                feature = features[row, axis]
                position = points[axis, first:]
                for i in range(count):
                    slope[i] += feature * position[i]
            for i in range(0, count, PACK_SIZE):
                outputs = load(slope, i)
                loss = row_loss(link, outputs, targets[row])
                store_before(value, i, count, load_before(value, i, count, 0.0) + shares[row] * loss)
                store(slope, i, row_slope(link, outputs, targets[row]))
            for axis in range(weights):
                feature = features[row, axis]
                mean = table.gradient[axis, first:]
                for i in range(count):
                    deviations[axis, i] = feature * slope[i] - mean[i]
                    mean[i] += part * deviations[axis, i]
            for axis in range(weights):
                for other in range(weights):
                    entry = table.covariance[axis, other, first:]
                    for i in range(count):
                        entry[i] += share_so_far * part * deviations[axis, i] * deviations[other, i]
            share_so_far += shares[row]
