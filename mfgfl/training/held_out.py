"""The loss of models on held-out rows, kept by run and by group of rows.

The mean loss has the standard error √(e_rows² + e_runs²), where e_rows is that of a mean over the groups, and e_runs
that of a mean over the runs. So it covers the luck of both.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mfgfl.data.federation import Rows
from mfgfl.problem.client_losses import client_table
from mfgfl.training.trainer import Trainer
from mfgfl_solvers.models.predictor import LOSS
from mfgfl_solvers.models.risk import Risk, TableRisk, client_totals
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.averages import mean_and_error

_MOST_GROUPS = 100
# With fewer clients than this, their spread says too little, and the error goes by rows.
LEAST_CLIENTS = 8
FITTING = slice(0, None, 2)
CHECKING = slice(1, None, 2)
"""The two halves of the groups: one for a gradient to see, and one to judge its result."""


class Losses(NamedTuple):
    sums: Floats
    """(run, group): the sum of the rows' losses, which is infinite for a run that diverged."""
    sizes: Integers
    """(group,): the number of rows."""

    @staticmethod
    def joined(folds: Sequence["Losses"]) -> "Losses":
        return Losses(np.hstack([fold.sums for fold in folds]), np.concatenate([fold.sizes for fold in folds]))

    @property
    def by_run(self) -> Floats:
        return self.sums.sum(axis=1) / self.sizes.sum()

    @property
    def mean(self) -> float:
        return float(self.by_run.mean())

    @property
    def error(self) -> float:
        """The standard error of `mean`, as an estimate of the expected loss on new rows."""
        return float(np.hypot(self.error_of_rows, self.error_of_runs))

    @property
    def error_of_rows(self) -> float:
        if self.sizes.size == 1:  # One row says nothing of how rows differ.
            return np.inf
        surprises = (self.sums.mean(axis=0) - self.mean * self.sizes) / self.sizes.mean()
        return float(mean_and_error(surprises)[1])

    @property
    def error_of_runs(self) -> float:
        return float(mean_and_error(self.by_run)[1])

    def minus(self, other: "Losses") -> "Losses":
        """Both must have the same rows and seeds. Most of their luck then cancels."""
        return Losses(self.sums - other.sums, self.sizes)

    def diverged_above(self, limit: float) -> "Losses":
        return Losses(np.where(self.by_run[:, None] > limit, np.inf, self.sums), self.sizes)

    def part(self, groups: slice) -> "Losses":
        return Losses(self.sums[:, groups], self.sizes[groups])

    def is_as_good_as(self, best: "Losses", errors: float = 1.0) -> bool:
        """Whether it is within so many standard errors of `best`.

        That error leaves out the scatter of this loss's own runs, since a blow-up would otherwise excuse itself.
        """
        difference = self.minus(best)
        return bool(difference.mean <= errors * np.hypot(difference.error_of_rows, best.error_of_runs))


class HeldOutRows:
    """Rows in random groups. Where whole clients were held out, a client's rows stay together."""

    def __init__(self, trainer: Trainer, rows: Rows, by_client: bool) -> None:
        assert trainer.losses.clean_rows
        self._predictor = trainer.losses.clean_rows.predictor.without_penalty()
        units = np.unique(rows.owners, return_inverse=True)[1]
        if not by_client or units.max() + 1 < LEAST_CLIENTS:
            units = np.arange(units.size)
        count = min(units.max() + 1, _MOST_GROUPS)
        groups = (np.random.default_rng(0).permutation(units.max() + 1) % count)[units]
        order = np.argsort(groups, kind="stable")
        grouped = Rows.owned(rows.features[order], rows.targets[order], groups[order], count)
        self.sizes = grouped.sizes
        self._table = client_table(grouped, trainer.game.training.precision)

    @np.errstate(all="ignore")
    def losses(self, models: Floats, total: int = LOSS) -> Losses:
        """The losses of models (run, weight), without the penalty. `total` may name another of the predictor's."""
        sums = client_totals(self._predictor, self._table, np.nan_to_num(models))[total].T
        is_finite = np.isfinite(models).all(axis=1) & (np.abs(sums) < 1e100).all(axis=1)
        return Losses(np.where(is_finite[:, None], sums, np.inf), self.sizes)

    def risk(self, groups: slice) -> Risk:
        """The mean loss on these groups, as a function that has a gradient."""
        shares = np.zeros(self.sizes.size)
        shares[groups] = self.sizes[groups]
        return TableRisk(self._predictor, self._table, shares / shares.sum())
