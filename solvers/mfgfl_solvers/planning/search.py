"""The two descents: projected L-BFGS where the cost is exact, and Adam where each gradient comes from fresh draws.

Both keep the variables in a box. `Judge` keeps the best plan that they find.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.planning.plan import Plan
from mfgfl_solvers.planning.variables import Variables
from mfgfl_solvers.runtime.arrays import Flags, Floats
from mfgfl_solvers.runtime.work import how_many_fit

_FIRST_ADAM_STEP = 0.06
_ADAM_MOMENTUM = 0.85
_ADAM_MEMORY = 0.98
# A rare run that nearly diverges must not throw the plan away.
_MOST_OF_USUAL_GRADIENT = 3.0

_MOST_MEMORY_NUMBERS = 2e7
_FIRST_STEP = 0.15
_SUFFICIENT_DECREASE = 1e-4
# Below this share of a value, a change is rounding, and the gradients judge a step instead.
_ROUNDING = 1e-13
_SHORTEST_STEP = 1e-10

CostAndGradient = Callable[[Plan], tuple[float, Plan]]


class Descent:
    """Projected L-BFGS for many independent problems, which share each evaluation. Arrays are (problem, variable)."""

    def __init__(
        self,
        objective: Callable[[Floats], tuple[Floats, Floats]],
        start: Floats,
        lowest: Floats,
        highest: Floats,
        importance: Floats,
        unit: float | None = None,
    ) -> None:
        """`objective` gives the problems' values and gradients. `importance` is how much a variable counts in them.

        No step moves a variable by more than the `unit`, which by default is the width of its box.
        """
        self._objective = objective
        self._lowest = lowest
        self._highest = highest
        self._units = highest - lowest if unit is None else unit * (highest > lowest)
        self._scale = self._units / np.sqrt(importance)
        self._inverse_scale = np.divide(1, self._scale, out=np.zeros_like(self._scale), where=self._scale > 0)
        self._importance = importance
        self.point = start.copy()
        self.values, self._gradient = self._evaluate(start)
        remembered = how_many_fit(_MOST_MEMORY_NUMBERS, start.size, 4, min(20, 2 * start.shape[1] + 2))
        self._pairs: deque[tuple[Floats, Floats]] = deque(maxlen=remembered)
        """The latest steps, each with the change of the gradient across it."""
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
        """The two-loop recursion of L-BFGS, over the variables that are free of their bounds."""
        plain = self._gradient / self._curvature[:, None]
        # Variables about to meet a bound take a plain step, or clipping them would spoil the others' direction.
        free = self._free(self._gradient, np.minimum(np.abs(plain) * self._scale, 1e-3 * self._units))
        direction = self._gradient * free
        terms = []
        for step, change in reversed(self._pairs):
            step = step * free
            change = change * free
            second_order = np.vecdot(step, change)
            is_convex = second_order > 1e-10 * np.sqrt(np.vecdot(step, step) * np.vecdot(change, change))
            inverse = np.divide(1, second_order, out=np.zeros_like(second_order), where=is_convex)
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
        """Take the move in each problem where it meets Armijo's condition. The others shorten their next one."""
        trial = np.clip(self.point + move * self._scale, self._lowest, self._highest)
        values, gradient = self._evaluate(trial)
        step = (trial - self.point) * self._inverse_scale
        change = gradient - self._gradient
        promised = np.vecdot(self._gradient, step)
        second_order = np.vecdot(step, change)
        increase = values - self.values
        increase = np.where(np.abs(increase) <= _ROUNDING * np.abs(self.values), promised + second_order / 2, increase)
        accepted = moving & (promised < 0) & (increase <= _SUFFICIENT_DECREASE * promised)
        retreat = np.clip(np.nan_to_num(promised / (2 * (promised - increase)), nan=0.1), 0.1, 0.5)
        self._length = np.where(accepted, 1.0, np.where(moving, self._length * retreat, self._length))
        if not accepted.any():
            return
        moved_change = change * (step != 0)
        secant = np.where(second_order > 0, np.vecdot(moved_change, moved_change) / second_order, self._curvature / 3)
        self._curvature = np.where(accepted, secant, self._curvature)
        self.values = np.where(accepted, values, self.values)
        taken = accepted[:, None]
        self.point = np.where(taken, trial, self.point)
        self._gradient = np.where(taken, gradient, self._gradient)
        self._pairs.append((step * taken, change * taken))


class Leg(NamedTuple):
    """Where a part of an exact descent ended."""

    plan: Plan
    slope: float
    """The squared projected gradient."""
    evaluations: int


def exact_descent(cost: CostAndGradient, variables: Variables, evaluations: int, flat: float = 0.0) -> Iterator[Leg]:
    """Legs of so many evaluations, until the slope is at most `flat` or rounding stops the descent."""

    def objective(points: Floats) -> tuple[Floats, Floats]:
        value, gradient = cost(variables.plan_at(points[0]))
        return np.array([value]), variables.gradient_at(points[0], gradient)[None]

    box = variables.lowest[None], variables.highest[None]
    descent = Descent(objective, np.zeros_like(box[0]), *box, variables.importance[None], unit=1.0)
    used = evaluations
    while used == evaluations:
        used = descent.run(evaluations, flat)
        yield Leg(variables.plan_at(descent.point[0]), descent.slopes[0], used)


def noisy_descent(
    gradient: Callable[[Plan], Plan], variables: Variables, evaluations: int, legs: int, boldness: float = 1.0
) -> Iterator[Plan]:
    """Adam, yielding the plan after each of `legs` legs of so many evaluations.

    `gradient` should draw anew each time, since a plan would overfit any fixed draws. `boldness` scales the steps.
    """
    point = safe = mean = square = np.zeros(variables.lowest.size)
    usual_size = np.inf
    taken = 0
    for done in range(evaluations * legs):
        slope = variables.gradient_at(point, gradient(variables.plan_at(point)))
        if np.isfinite(size := float(np.linalg.norm(slope))):
            slope *= min(1.0, _MOST_OF_USUAL_GRADIENT * usual_size / (size or 1.0))
            usual_size = 0.8 * usual_size + 0.2 * float(np.linalg.norm(slope)) if taken else size
            taken += 1
            mean = mean + (1 - _ADAM_MOMENTUM) * (slope - mean)
            square = square + (1 - _ADAM_MEMORY) * (slope**2 - square)
            root_mean_square = np.sqrt(square / (1 - _ADAM_MEMORY**taken))
            # Steps start short, since the first estimates are poor, and end short, so that the noise averages out.
            step = boldness * _FIRST_ADAM_STEP * np.cos(np.pi / 2 * done / (evaluations * legs)) ** 2
            move = np.divide(mean, root_mean_square, out=np.zeros(point.size), where=root_mean_square > 0)
            safe = point
            point = np.clip(point - step * move, variables.lowest, variables.highest)
        else:
            point = safe  # The runs diverged, so go back one step and be more careful.
            mean = np.zeros(point.size)
            boldness /= 2
        if (done + 1) % evaluations == 0:
            yield variables.plan_at(point)


class Judge:
    """Keeps the plan that does best on draws that no gradient has seen. `costs` gives a plan's cost on each."""

    def __init__(self, costs: Callable[[Plan], Floats], start: Plan) -> None:
        self._costs = lambda plan: np.nan_to_num(costs(plan), nan=np.inf, posinf=np.inf)
        self.best = start
        self.costs = self._costs(self.best)

    def consider(self, plan: Plan) -> Floats:
        """Keep the plan if it is the best so far. Returns what that gained on each draw."""
        before = self.costs
        costs = self._costs(plan)
        if not costs.mean() < before.mean():
            return np.zeros(costs.size)
        self.best = plan
        self.costs = costs
        return before - costs
