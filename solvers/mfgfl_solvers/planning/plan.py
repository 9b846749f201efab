"""A plan, the effort that its rates cost, and its gradient over the stages of a run.

A stage takes the state x_t to x_t+1 under the controls u_t, at the cost c_t. With p_t the gradient of all costs from
stage t on in x_t, both p_t and the gradient in u_t are those of c_t + p_t+1 · x_t+1. `backwards` is that recursion.
A name such as `of_start` always means the cost's gradient with respect to `start`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats

SERVER_CONSTANTS = ("server_step", "server_momentum")
"""The constants that a plan may vary by round."""


class Plan(NamedTuple):
    """The controls of each round or interval, or the gradient with respect to them."""

    rates: Floats
    """(round, type, weight or 1): Λ."""
    constants: dict[str, Floats]
    """The algorithm's numbers, such as `server_step`. Each is (round,), or (1,) for all rounds."""


class Effort(NamedTuple):
    """Σ weight / 2 · |Λ − λ_ref|², over the intervals."""

    weight: float
    reference: Floats
    """(weight,): λ_ref."""

    def by_type(self, rates: Floats) -> Floats:
        if not self.weight:
            return np.zeros(rates.shape[1])
        return 0.5 * self.weight * np.sum((rates - self.reference) ** 2, axis=(0, 2))

    def gradient(self, rates: Floats) -> Floats:
        """The gradient of each type's own effort."""
        return in_shape_of(self.weight * (rates - self.reference), rates) if self.weight else np.zeros(rates.shape)


def in_shape_of(by_weight: Floats, rates: Floats) -> Floats:
    """A gradient by weight, summed over the weights if they share one entry of `rates`."""
    return by_weight if rates.shape[-1] > 1 else by_weight.sum(axis=-1, keepdims=True)


class StageGradient(NamedTuple):
    """A stage's own cost, and the gradients of that and all later costs."""

    cost: Any
    of_controls: Any
    of_start: Any


def backwards(starts: Sequence[Any], pull_back: Callable[[int, Any, Any], StageGradient]) -> StageGradient:
    """The chain rule over a run's stages, from the last. The result has a list of `of_controls`, by stage.

    `pull_back(index, start, of_end)` runs one stage again, so that only the states between stages need be kept. For
    the last stage `of_end` is None.
    """
    cost = 0.0
    of_controls = []
    of_end = None
    for index in reversed(range(len(starts))):
        stage = pull_back(index, starts[index], of_end)
        cost += stage.cost
        of_controls.append(stage.of_controls)
        of_end = stage.of_start
    return StageGradient(cost, of_controls[::-1], of_end)
