"""Finding classes that a hyperplane separates, for which logistic and softmax regression have no optimum.

The test is Newton's method on Σ log(1 + exp(−y x·w)), where y is 1 for one class and −1 for all others.
"""

import numpy as np

from mfgfl.data.federation import Federation
from mfgfl.game.game import Game
from mfgfl.warnings import Code, CodedWarning
from mfgfl_solvers.runtime.arrays import Flags, Floats

_NEWTON_STEPS = 25
_FIRST_ROWS = 5000
# Rows × features², over all the classes that are tried: about a second in all.
_MOST_WORK = 1e8


def separation_warnings(game: Game, federation: Federation | None) -> list[CodedWarning]:
    """Tries each class against all others, as far as that is cheap."""
    if not (game.data and federation) or game.data.model not in ("logistic", "softmax") or game.data.l2:
        return []
    features = federation.train.features
    targets = federation.train.targets
    labels = [1] if len(federation.classes) == 2 else np.unique(targets).astype(int).tolist()
    stride = max(1, targets.size // _FIRST_ROWS)
    work = len(labels) * features.shape[1] ** 2
    for label in labels:
        # Classes that overlap in some of the rows overlap in all, and most tables end there.
        tries = (slice(None, None, every) for every in dict.fromkeys([stride, 1]))
        if all(
            targets[rows].size * work < _MOST_WORK and _separates(features[rows], targets[rows] == label)
            for rows in tries
        ):
            return [no_optimum_warning(f"some or all rows of the class '{federation.classes[label]}' from the others")]
    return []


def no_optimum_warning(separated: str) -> CodedWarning:
    return Code.NO_FINITE_OPTIMUM(
        f"A hyperplane separates {separated}, so the risk has no finite optimum, and the weights grow for as long as "
        "training lasts. Set data.l2 above 0 to give it one."
    )


def _separates(features: Floats, is_positive: Flags) -> bool:
    """At an optimum Newton's steps vanish. Without one, each moves the separated rows' logits by about 1."""
    signed = np.where(is_positive, 1.0, -1.0)[:, None] * features / np.abs(features).max(axis=0).clip(1e-300)
    margins = np.zeros(len(signed))
    for _ in range(_NEWTON_STEPS):
        misses = np.exp(-np.logaddexp(0, margins))
        hessian = (signed.T * misses * (1 - misses)) @ signed
        change = signed @ np.linalg.lstsq(hessian, misses @ signed)[0]
        if np.abs(change).max() < 1e-3:
            return False
        # A full step can overshoot far from the optimum.
        while np.logaddexp(0, -margins - change).sum() > np.logaddexp(0, -margins).sum() * (1 + 1e-12):
            change /= 2
        margins += change
    return True
