"""Projected L-BFGS for many independent problems in a box, which share each evaluation."""

from collections import deque
from collections.abc import Callable

import numpy as np

from mfgfl_solvers.runtime.arrays import Flags, Floats

CostFunction = Callable[[Floats], tuple[Floats, Floats]]
"""From points (problem, variable) to values (problem,) and gradients."""

_MOST_MEMORY_NUMBERS = 2e7
_FIRST_STEP = 0.15
_SUFFICIENT_DECREASE = 1e-4
# Below this share of a value, a change is rounding, and the gradients judge a step instead.
_ROUNDING = 1e-13
_SHORTEST_STEP = 1e-10


class Descent:
    def __init__(
        self,
        objective: CostFunction,
        start: Floats,
        lowest: Floats,
        highest: Floats,
        importance: Floats,
        units: Floats | None = None,
    ) -> None:
        """Steps are scaled by `importance`, how much each variable counts in its problem, and by `units`.

        No step moves a variable by more than its unit, which by default is the width of its box.
        """
        self._objective, self._lowest, self._highest = objective, lowest, highest
        self._units = highest - lowest if units is None else units * (highest > lowest)
        self._scale = self._units / np.sqrt(importance)
        self._inverse_scale = np.divide(1, self._scale, out=np.zeros_like(self._scale), where=self._scale > 0)
        self._importance = importance
        self.point = start.copy()
        self.values, self._gradient = self._evaluate(start)
        self._pairs: deque[tuple[Floats, Floats]] = deque(
            maxlen=int(np.clip(_MOST_MEMORY_NUMBERS / start.size, 4, min(20, 2 * start.shape[1] + 2)))
        )
        steepest = np.abs(self._free(self._gradient) * self._gradient / np.sqrt(importance)).max(axis=1)
        self._curvature = np.where(steepest > 0, steepest / _FIRST_STEP, 1.0)
        self._length = np.where(np.isfinite(self.values), 1.0, 0.0)

    @property
    def slopes(self) -> Floats:
        """Each problem's squared projected gradient."""
        return np.sum((self._free(self._gradient) * self._gradient) ** 2, axis=1)

    def run(self, evaluations: int, flat: Floats | float) -> int:
        """Step until every slope is at most `flat`, or cannot be lowered. Returns the evaluations used."""
        for used in range(evaluations):
            moving = (self.slopes > flat) & (self._length > _SHORTEST_STEP)
            if not moving.any():
                return used
            self._try(self._direction() * (self._length * moving)[:, None], moving)
        return evaluations

    def _evaluate(self, point: Floats) -> tuple[Floats, Floats]:
        values, gradient = self._objective(point)
        gradient = gradient * self._scale
        is_usable = np.isfinite(values) & np.isfinite(np.vecdot(gradient, gradient))
        return np.where(is_usable, values, np.inf), np.where(is_usable[:, None], gradient, 0.0)

    def _free(self, gradient: Floats, reach: Floats | float = 0.0) -> Flags:
        """Whether a variable is further than `reach` from the bound that its gradient presses it towards."""
        return np.where(gradient > 0, self.point - self._lowest, self._highest - self.point) > reach

    def _direction(self) -> Floats:
        plain = self._gradient / self._curvature[:, None]
        # Variables about to meet a bound take a plain step, or clipping them would spoil the others' direction.
        free = self._free(self._gradient, np.minimum(np.abs(plain) * self._scale, 1e-3 * self._units))
        direction, terms = self._gradient * free, []
        for step, change in reversed(self._pairs):
            step, change = step * free, change * free
            bend = np.vecdot(step, change)
            is_convex = bend > 1e-10 * np.sqrt(np.vecdot(step, step) * np.vecdot(change, change))
            inverse = np.divide(1, bend, out=np.zeros_like(bend), where=is_convex)
            weight = inverse * np.vecdot(step, direction)
            direction -= weight[:, None] * change
            terms.append((step, change, inverse, weight))
        direction /= self._curvature[:, None]
        for step, change, inverse, weight in reversed(terms):
            direction += (weight - inverse * np.vecdot(change, direction))[:, None] * step
        direction = -np.where(free, direction, plain)
        longest = np.abs(direction / np.sqrt(self._importance)).max(axis=1, where=free, initial=1.0, keepdims=True)
        return direction / longest

    def _try(self, move: Floats, moving: Flags) -> None:
        trial = np.clip(self.point + move * self._scale, self._lowest, self._highest)
        values, gradient = self._evaluate(trial)
        step, change = (trial - self.point) * self._inverse_scale, gradient - self._gradient
        promised, bend, rise = np.vecdot(self._gradient, step), np.vecdot(step, change), values - self.values
        rise = np.where(np.abs(rise) <= _ROUNDING * np.abs(self.values), promised + bend / 2, rise)
        accepted = moving & (promised < 0) & (rise <= _SUFFICIENT_DECREASE * promised)
        retreat = np.clip(np.nan_to_num(promised / (2 * (promised - rise)), nan=0.1), 0.1, 0.5)
        self._length = np.where(accepted, 1.0, np.where(moving, self._length * retreat, self._length))
        if not accepted.any():
            return
        moved_change = change * (step != 0)
        secant = np.where(bend > 0, np.vecdot(moved_change, moved_change) / bend, self._curvature / 3)
        self._curvature = np.where(accepted, secant, self._curvature)
        self.values, taken = np.where(accepted, values, self.values), accepted[:, None]
        self.point, self._gradient = np.where(taken, trial, self.point), np.where(taken, gradient, self._gradient)
        self._pairs.append((step * taken, change * taken))
