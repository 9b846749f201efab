"""The loss on held-out rows, by which a fit is told from an overfit."""

from collections.abc import Sequence

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats

NOTABLE_RISE = 0.01
"""As a share of the held-out loss. Less than this may be the luck of one set of rows."""


def loss_on(split: str, score: Floats, splits: Sequence[str], metrics: Sequence[str]) -> Floats:
    """From scores (…, split, metric). It is infinite for a run that diverged."""
    metric = metrics.index("mse" if "mse" in metrics else "log_loss")
    return np.nan_to_num(score[..., splits.index(split), metric], nan=np.inf, posinf=np.inf)
