"""Holding one run's loss against another's, seed by seed, and telling a fit from an overfit on held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.averages import mean_and_error

NOTABLE_RISE = 0.01
"""The share by which a held-out loss must rise to count. Less may be the luck of one set of rows."""
ROUNDING = 1e-12
_CONFIDENCE = 0.95


class PairedTest(NamedTuple):
    difference: float
    difference_error: float
    outcome: str
    """Whether the first of the two "wins", "ties" or "loses"."""

    @property
    def text(self) -> str:
        return f"{self.difference:+.2g} ± {self.difference_error:.1g}"


def paired_test(own: Floats, other: Floats, known_error: float | None = None) -> PairedTest:
    """Student's two-sided test of one run's final risk, or other loss, minus another's, seed by seed.

    `known_error` replaces the standard error over the seeds.
    """
    from scipy.special import stdtrit

    with np.errstate(all="ignore"):
        difference, error = map(float, mean_and_error(own - other))
    if np.isinf([own, other]).any():
        return PairedTest(difference, error, "loses" if np.isinf(own).any() else "wins")
    error = error if known_error is None else float(known_error)
    margin = stdtrit(own.size - 1, (1 + _CONFIDENCE) / 2) * error + ROUNDING * np.abs(own).max()
    return PairedTest(difference, error, "ties" if abs(difference) <= margin else "wins" if difference < 0 else "loses")


def overfitting_remedy(has_validation_rows: bool) -> str:
    if has_validation_rows:
        return "Hold out more rows in data.validation, or use `tune`, which checks each freedom on other rows."
    return "Use `tune`, or set data.validation, so that rows that are not trained on choose the rates."


def loss_on(split: str, score: Floats, splits: Sequence[str], metrics: Sequence[str]) -> Floats:
    """The split's mse or log loss, from scores (…, split, metric). It is infinite for a run that diverged."""
    metric = metrics.index("mse" if "mse" in metrics else "log_loss")
    return np.nan_to_num(score[..., splits.index(split), metric], nan=np.inf, posinf=np.inf)
