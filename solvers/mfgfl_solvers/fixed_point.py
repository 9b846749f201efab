"""Finding x = f(x), where each value of f is costly. The residual is r = f(x) − x, and J is the Jacobian of f."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats

ANDERSON_DEPTH = 20
KRYLOV_VECTORS = 80
_STALL_ITERATIONS = 8
# Anderson's method contracts while so many iterations halve the least residual so far.
_ITERATIONS_TO_HALVE = 5
_FIRST_PSEUDO_STEP = 0.05
_MOST_TRIES = 5
_KRYLOV_TOLERANCE = 0.1
_DIFFERENCE_STEP = 1e-7


class Residual(NamedTuple):
    values: Floats
    weights: Floats | float = 1.0
    """How much each entry counts. None is 0."""

    @property
    def weighted(self) -> Floats:
        return self.weights * self.values

    @property
    def norm(self) -> float:
        return float(np.linalg.norm(self.weighted))


ResidualAt = Callable[[Floats], Residual]
Update = Callable[[Floats, Residual], Floats]
"""The next point, from a point and its residual."""


@dataclass(frozen=True)
class FixedPoint:
    point: Floats
    """The last x at which f was evaluated."""
    residuals: Floats
    """The largest weighted entry of |r| at each x: undamped, whatever the method."""
    converged: bool


def find_fixed_point(
    residual_at: ResidualAt,
    guess: Floats,
    update: Update,
    tolerance: float,
    max_iterations: int,
    watch: Callable[[list[float]], bool] = lambda residuals: True,
) -> FixedPoint:
    """A residual of NaN ends the search, and so does a `watch` that returns False."""
    point = guess
    residuals: list[float] = []
    while True:
        residual = residual_at(point)
        residuals.append(float(np.abs(residual.weighted).max()))
        goes_on = watch(residuals) and len(residuals) < max_iterations
        if not (residuals[-1] > tolerance and goes_on):
            return FixedPoint(point, np.array(residuals), converged=residuals[-1] <= tolerance)
        point = update(point, residual)


def jacobian_product(
    residual_at: ResidualAt, point: Floats, residual: Residual, step: float = _DIFFERENCE_STEP
) -> Callable[[Floats], Floats]:
    """v ↦ J v at a point, by a finite difference. Both v and J v are weighted as the residual is."""

    def product(vector: Floats) -> Floats:
        direction = vector / residual.weights
        length = step / (np.abs(direction).max() or 1.0)
        change = residual_at(point + length * direction).values - residual.values
        return vector + residual.weights * change / length

    return product


def picard(damping: float) -> Update:
    return lambda point, residual: point + damping * residual.values


def fictitious_play() -> Update:
    """Answer the average of all past outcomes, the n-th weighted by n, so that poor early ones fade as 1/n²."""
    plays = 0

    def update(point: Floats, residual: Residual) -> Floats:
        nonlocal plays
        plays += 1
        return point + 2 / (plays + 1) * residual.values

    return update


class Anderson:
    """Step from the combination of recent points whose residual is least.

    Where f has kinks, old points mislead. So when progress stalls the history is dropped and the step halved.
    """

    def __init__(self) -> None:
        self._history: deque[tuple[Floats, Floats]] = deque(maxlen=ANDERSON_DEPTH + 1)
        self._damping = 1.0
        self._least_norm = np.inf
        self._iterations_since_least = 0

    def __call__(self, point: Floats, residual: Residual) -> Floats:
        norm = residual.norm
        self._iterations_since_least = 0 if norm < 0.9 * self._least_norm else self._iterations_since_least + 1
        self._least_norm = min(self._least_norm, norm)
        if self._iterations_since_least >= _STALL_ITERATIONS:
            self._history.clear()
            self._damping = self._damping / 2 if self._damping > 0.1 else 1.0
            self._least_norm = norm
            self._iterations_since_least = 0
        self._history.append((point + self._damping * residual.values, residual.weighted))
        if len(self._history) == 1:
            return self._history[0][0]
        steps, changes = np.diff(self._history, axis=0).transpose(1, 0, 2)
        sizes = np.linalg.norm(changes, axis=1, keepdims=True) + np.finfo(float).tiny
        mixture = np.linalg.lstsq((changes / sizes).T, residual.weighted, rcond=1e-10)[0]
        return self._history[-1][0] - (mixture / sizes[:, 0]) @ steps


class NewtonKrylov:
    """Pseudo-transient continuation (Kelley and Keyes 1998): the step s solves ((1/δ + 1) I − J) s = r.

    That is one Newton step towards s / δ = r(x + s), an implicit step of length δ of the learning x′ = r. How far it
    misses that equation sets δ. So it follows the learning at first, and becomes Newton's method as δ grows.
    """

    def __init__(self, residual_at: ResidualAt) -> None:
        self._residual_at = residual_at
        self._pseudo_step = _FIRST_PSEUDO_STEP

    def __call__(self, point: Floats, residual: Residual) -> Floats:
        for _ in range(_MOST_TRIES):
            step = self._step(point, residual)
            reached = self._residual_at(point + step)
            weights = np.maximum(residual.weights, reached.weights)
            miss = Residual(reached.values - step / self._pseudo_step, weights).norm / residual.norm
            self._pseudo_step *= max(0.5 / max(miss, 0.125), 0.25) if np.isfinite(miss) else 0.25
            if miss < 1:
                break
        # Where the learning grows at some rate, a longer step than its inverse would lead back to what repels it.
        weighted_step = residual.weights * step
        growth = weighted_step @ (residual.weights * reached.values - residual.weighted)
        if reached.norm > residual.norm and growth > 0:
            self._pseudo_step = min(self._pseudo_step, float(0.5 * (weighted_step @ weighted_step) / growth))
        return point + step

    def _step(self, point: Floats, residual: Residual) -> Floats:
        from scipy.sparse.linalg import LinearOperator, gmres  # Slow to import, and few games need it.

        product = jacobian_product(self._residual_at, point, residual)
        diagonal = 1 / self._pseudo_step + 1
        # A product is NaN only at the very edge of where f is defined.
        matrix = LinearOperator((point.size,) * 2, lambda v: diagonal * v - np.nan_to_num(product(v)), dtype=float)
        step, _ = gmres(matrix, residual.weighted, rtol=_KRYLOV_TOLERANCE, restart=KRYLOV_VECTORS, maxiter=1)
        return step / residual.weights


class AndersonThenNewton:
    """Anderson's method while it contracts, and then Newton-Krylov from the best point so far."""

    def __init__(self, residual_at: ResidualAt) -> None:
        self._anderson = Anderson()
        self._newton = NewtonKrylov(residual_at)
        self._least_norms: list[float] = []
        self._best: tuple[Floats, Residual] | None = None
        self._contracts = True

    def __call__(self, point: Floats, residual: Residual) -> Floats:
        if not self._contracts:
            return self._newton(point, residual)
        if self._best is None or residual.norm < self._best[1].norm:
            self._best = point, residual
        norms = self._least_norms
        norms.append(self._best[1].norm)
        has_stalled = len(norms) > _ITERATIONS_TO_HALVE and norms[-1] > norms[-1 - _ITERATIONS_TO_HALVE] / 2
        self._contracts = not has_stalled and residual.norm < 30 * norms[-1]
        return self._anderson(point, residual) if self._contracts else self._newton(*self._best)
