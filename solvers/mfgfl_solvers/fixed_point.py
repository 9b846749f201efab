"""Finding x = f(x), where each value of f is costly."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats

Update = Callable[..., Floats]
"""The next point, from a point x, its residual f(x) − x, and optionally that residual as it is judged."""

ANDERSON_DEPTH = 20
_STALL_ITERATIONS = 8


@dataclass(frozen=True)
class FixedPoint:
    point: Floats
    """The last x at which f was evaluated."""
    residuals: Floats
    """The largest entry of |f(x) − x| / unit at each x: undamped, whatever the method."""
    converged: bool


def find_fixed_point(
    function: Callable[[Floats], Floats],
    guess: Floats,
    unit: Floats,
    update: Update,
    tolerance: float,
    max_iterations: int,
    watch: Callable[[list[float]], None] = lambda residuals: None,
    weights: Floats | None = None,
) -> FixedPoint:
    """`weights` say how much each entry of the residual counts. `function` may change them in place."""
    point, residuals = guess, []
    while True:
        residual = (function(point) - point) / unit
        judged = residual if weights is None else weights * residual
        residuals.append(float(np.abs(judged).max()))
        watch(residuals)
        if not residuals[-1] > tolerance or len(residuals) == max_iterations:
            return FixedPoint(point, np.array(residuals), converged=residuals[-1] <= tolerance)
        point = update((point / unit).ravel(), residual.ravel(), judged.ravel()).reshape(point.shape) * unit


def picard(damping: float) -> Update:
    return lambda point, residual, judged=None: point + damping * residual


def fictitious_play() -> Update:
    """Answer the average of all past outcomes, the n-th weighted by n, so that poor early ones fade as 1/n²."""
    plays = 0

    def update(point: Floats, residual: Floats, judged: Floats | None = None) -> Floats:
        nonlocal plays
        plays += 1
        return point + 2 / (plays + 1) * residual

    return update


class Anderson:
    """Step from the combination of recent points whose residual is least.

    Where f has kinks, old points mislead. So when progress stalls the history is dropped and the step halved.
    """

    def __init__(self) -> None:
        self._history: deque[tuple[Floats, Floats]] = deque(maxlen=ANDERSON_DEPTH + 1)
        self._damping = 1.0
        self._least_norm, self._iterations_since_least = np.inf, 0

    def __call__(self, point: Floats, residual: Floats, judged: Floats | None = None) -> Floats:
        judged = residual if judged is None else judged
        norm = float(np.linalg.norm(judged))
        self._iterations_since_least = 0 if norm < 0.9 * self._least_norm else self._iterations_since_least + 1
        self._least_norm = min(self._least_norm, norm)
        if self._iterations_since_least >= _STALL_ITERATIONS:
            self._history.clear()
            self._damping = self._damping / 2 if self._damping > 0.1 else 1.0
            self._least_norm, self._iterations_since_least = norm, 0
        self._history.append((point + self._damping * residual, judged))
        if len(self._history) == 1:
            return self._history[0][0]
        steps, changes = np.diff(self._history, axis=0).transpose(1, 0, 2)
        sizes = np.linalg.norm(changes, axis=1, keepdims=True) + np.finfo(float).tiny
        weights = np.linalg.lstsq((changes / sizes).T, judged, rcond=1e-10)[0]
        return self._history[-1][0] - (weights / sizes[:, 0]) @ steps
