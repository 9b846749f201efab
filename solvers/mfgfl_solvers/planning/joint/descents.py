"""The two searches for a plan. Each yields the plan that it has reached after each of `legs` equal legs."""

from collections.abc import Callable, Iterator

import numpy as np

from mfgfl_solvers.planning.descent import Descent
from mfgfl_solvers.planning.joint.plan import Plan, Variables
from mfgfl_solvers.runtime.arrays import Floats

_FIRST_ADAM_STEP, _ADAM_MOMENTUM, _ADAM_MEMORY = 0.06, 0.85, 0.98
# A rare run that nearly diverges must not throw the plan away.
_MOST_OF_USUAL_GRADIENT = 3.0


def exact_descent(
    cost: Callable[[Plan], tuple[float, Plan]], variables: Variables, evaluations: int, legs: int
) -> Iterator[Plan]:
    """L-BFGS, for a cost without noise."""

    def objective(points: Floats) -> tuple[Floats, Floats]:
        value, gradient = cost(plan := variables.plan_at(points[0]))
        return np.array([value]), variables.gradient_at(points[0], plan, gradient)[None]

    rows = (variables.first, variables.lowest, variables.highest, variables.importance, variables.units)
    descent = Descent(objective, *(row[None] for row in rows))
    for _ in range(legs):
        descent.run(-(-evaluations // legs), 0.0)
        yield variables.plan_at(descent.point[0])


def noisy_descent(
    gradient: Callable[[Plan], Plan], variables: Variables, evaluations: int, legs: int
) -> Iterator[Plan]:
    """Adam, for a gradient that is drawn afresh each time. A plan would overfit any fixed draws."""
    point = safe = variables.first
    mean, square, usual, caution, taken = np.zeros(point.size), np.zeros(point.size), np.inf, 1.0, 0
    length = -(-evaluations // legs)
    for done in range(length * legs):
        slope = variables.gradient_at(point, plan := variables.plan_at(point), gradient(plan)) * variables.units
        if np.isfinite(size := float(np.linalg.norm(slope))):
            slope *= min(1.0, _MOST_OF_USUAL_GRADIENT * usual / (size or 1.0))
            usual = 0.8 * usual + 0.2 * float(np.linalg.norm(slope)) if taken else size
            taken, safe = taken + 1, point
            mean += (1 - _ADAM_MOMENTUM) * (slope - mean)
            square += (1 - _ADAM_MEMORY) * (slope**2 - square)
            spread = np.sqrt(square / (1 - _ADAM_MEMORY**taken))
            # Steps start short, since the first estimates are poor, and end short, so that the noise averages out.
            step = caution * _FIRST_ADAM_STEP * np.cos(np.pi / 2 * done / (length * legs)) ** 2
            move = np.divide(mean, spread, out=np.zeros(point.size), where=spread > 0)
            point = np.clip(point - step * variables.units * move, variables.lowest, variables.highest)
        else:
            point, mean, caution = safe, np.zeros(point.size), caution / 2
        if (done + 1) % length == 0:
            yield variables.plan_at(point)
