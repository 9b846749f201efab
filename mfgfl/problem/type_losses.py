"""A type's loss at many points at once, from a formula or from rows."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.losses import Formula
from mfgfl_solvers.models.loss_tables import tabulate_rows
from mfgfl_solvers.runtime.arrays import Flags, Floats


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


class TypeLoss(Protocol):
    @property
    def rows(self) -> int:
        """The work of one point, in rows."""

    def tabulate(self, points: Floats) -> LossTable:
        """At points of shape (weight, point)."""

    def values(self, points: Floats) -> Floats:
        """The table's `value` alone, which is all that a target needs."""


class NotFinite(InputError):
    """A loss is NaN or infinite somewhere in a box."""


@dataclass(frozen=True, eq=False)
class FormulaLoss:
    key: str
    formula: Formula
    gradient_noise: float | tuple[float, ...] = 0.0
    rows = 1

    def tabulate(self, points: Floats) -> LossTable:
        weights, count = points.shape
        with np.errstate(all="ignore"):
            gradient, own_noise = self.formula.gradient_at(points.T).T, self.formula.noise_at(points.T)
            variance = np.square(self.gradient_noise) + (0.0 if own_noise is None else own_noise**2)
        covariance = np.zeros((weights, weights, count))
        np.einsum("iin->ni", covariance)[:] = variance
        self._require(np.isfinite(gradient) & np.isfinite(np.einsum("iin->in", covariance)), points)
        return LossTable(self.values(points), gradient, covariance)

    def values(self, points: Floats) -> Floats:
        with np.errstate(all="ignore"):
            values = self.formula.value_at(points.T)
        self._require(np.isfinite(values), points)
        return values

    def _require(self, is_finite: Flags, points: Floats) -> None:
        if not is_finite.all():
            raise NotFinite(
                f"{self.key} is not finite at w = {points[:, is_finite.argmin() % points.shape[1]].tolist()}. "
                "Set grid.bounds to a box in which it is."
            )


class RowsLoss:
    """The mean loss over weighted rows, plus ½ Σ penalty · w². The noise is one row's, times `noise_scale`."""

    def __init__(
        self, link: int, features: Floats, targets: Floats, shares: Floats, penalty: Floats, noise_scale: float
    ) -> None:
        # With three features at most, real tables repeat their rows many times.
        distinct, copy_of = np.unique(np.column_stack([features, targets])[shares > 0], axis=0, return_inverse=True)
        self._features, self._targets = distinct[:, :-1].copy(), distinct[:, -1].copy()
        self._shares = np.bincount(copy_of.ravel(), shares[shares > 0]) / shares.sum()
        self._link, self._penalty, self._noise_scale = link, penalty, noise_scale
        self.rows = len(distinct)

    def tabulate(self, points: Floats) -> LossTable:
        value, gradient, covariance = tabulate_rows(self._link, self._features, self._targets, self._shares, points)
        shrinkage = self._penalty[:, None] * points
        return LossTable(
            value + 0.5 * (shrinkage * points).sum(axis=0), gradient + shrinkage, self._noise_scale * covariance
        )

    def values(self, points: Floats) -> Floats:
        return self.tabulate(points).value
