"""The pooled risk L* of normally distributed weights.

A quadratic risk ½ zᵀ form z has the mean ½ tr(form S), with S = E z zᵀ. Other risks go by their rows or by cubature.
"""

from typing import NamedTuple

import numpy as np

from mfgfl_solvers.models.risk import FormulaRisk, Risk, TableRisk
from mfgfl_solvers.models.row_losses import LINEAR
from mfgfl_solvers.moments.block_losses import formula_form, penalty_form, rows_form
from mfgfl_solvers.moments.cubature import fit_gradient
from mfgfl_solvers.moments.row_fits import ClientRows, client_rows, fit_rows
from mfgfl_solvers.moments.scope import link_of
from mfgfl_solvers.runtime.arrays import Floats


class RiskExpansion(NamedTuple):
    """E L*, E ∇L* and E ∇²L*. The last two are E L*'s derivatives in the mean and in half the covariance."""

    value: float
    gradient: Floats
    hessian: Floats


class NormalRisk:
    def __init__(self, risk: Risk, origin: Floats) -> None:
        self._origin = origin
        self._rows: ClientRows | None = None
        self._formulas: Risk | None = None
        self.form = np.zeros((origin.size + 1,) * 2)
        """The quadratic part, as in block_losses.py."""
        if isinstance(risk, TableRisk):
            table = risk.table
            link = link_of(risk)
            assert link is not None
            shares = risk.row_shares()
            self.form += penalty_form(risk.predictor.penalty, origin)
            if link == LINEAR:
                self.form += rows_form(np.asarray(table.features, float), table.targets[0], shares, origin)
            else:
                clean = np.zeros((1, 1), np.int64)
                self._rows = client_rows(link, table, [table.every_row], shares, clean, origin, 0.0, with_loss=True)
        elif isinstance(risk, FormulaRisk) and all(own.curvature_by_weight() is not None for _, own in risk.terms):
            self.form += sum(share * formula_form(formula, origin) for share, formula in risk.terms)
        else:
            self._formulas = risk

    def expansion(self, offset: Floats, covariance: Floats) -> RiskExpansion:
        """`offset` is the mean, minus the origin."""
        if risk := self._formulas:
            mean = self._origin + offset
            found = fit_gradient(lambda points: risk.gradients(points[0])[None], mean[None], covariance[None])
            value = float(found.weights @ risk.values(found.points[0]))
            return RiskExpansion(value, found.gradient[0], found.hessian[0])
        moment = second_moment(offset, covariance)
        value = 0.5 * np.sum(self.form * moment)
        fit = self.form[:-1].copy()
        if self._rows:
            fits, squares = np.empty((2, *moment.shape, 1))
            fit_rows(self._rows, 0, moment[..., None].copy(), fits, squares)
            value += self._rows.losses[0]
            fit += fits[:-1, :, 0]
        return RiskExpansion(float(value), fit @ np.append(offset, 1.0), fit[:, :-1])


def second_moment(offset: Floats, covariance: Floats) -> Floats:
    """S = E z zᵀ"""
    z = np.append(offset, 1.0)
    moment = np.outer(z, z)
    moment[:-1, :-1] += covariance
    return moment
