"""The time steps for which each scheme is stable.

The drift is push − pull. The push κ w̄ − β m comes from the mean field, and so it is not known in advance. Each scheme
therefore gives the longest step for a range of pushes, and the range of pushes for a step.
"""

import math
from collections.abc import Iterator

import numpy as np

from mfgfl_solvers.pde.high_order import STABLE_MOVES
from mfgfl_solvers.runtime.arrays import Floats

ExtremeMoves = Iterator[tuple[Floats, Floats]]
"""The pull and the variance rate (weight, node) of each case that may be the worst. A limit reads them once."""

# Just under 1, so that rounding cannot take more mass from a node than it has.
_LARGEST_DIFFUSION = 0.999


class MonotoneLimit:
    """A node's probability of moving must stay below 1."""

    CROSS_STIFFNESS = 1.0
    """How much a covariance shortens the step, as a share of what a variance of its size does."""

    def __init__(self, extreme_moves: ExtremeMoves, spacing: Floats) -> None:
        self._extreme_moves = extreme_moves
        self._spacing = spacing[:, None]

    def longest_step(self, least_push: Floats, greatest_push: Floats) -> float:
        pace = 0.0
        for pull, variance in self._extreme_moves:
            speed = np.maximum(greatest_push[:, None] - pull, pull - least_push[:, None]) / self._spacing
            diffusion = variance / (2 * self._spacing**2)
            pace = max(pace, np.max(diffusion + np.hypot(diffusion, math.sqrt(_LARGEST_DIFFUSION) * speed)))
        return _LARGEST_DIFFUSION / pace if pace > 0 else math.inf

    def stable_pushes(self, step: float) -> tuple[Floats, Floats]:
        """The least and the greatest, by weight. The range is empty if there is none."""
        greatest = np.full(len(self._spacing), np.inf)
        least = -greatest
        for pull, variance in self._extreme_moves:
            room = _LARGEST_DIFFUSION - variance * (step / self._spacing**2)
            fastest = np.copysign(np.sqrt(np.abs(room)), room) * (self._spacing / step)
            least = np.maximum(least, (pull - fastest).max(axis=1))
            greatest = np.minimum(greatest, (pull + fastest).min(axis=1))
        return least, greatest


class HighOrderLimit:
    """The axes' paces, in steps a unit of time, add up. They share evenly what a shorter step leaves for pushes."""

    CROSS_STIFFNESS = 0.7

    def __init__(self, extreme_moves: ExtremeMoves, spacing: Floats) -> None:
        drifts, variances = np.array(STABLE_MOVES).T[..., None]
        speed_a_variance = (drifts / variances / spacing)[..., None]
        below = above = np.full((len(drifts), spacing.size), -np.inf)
        for pull, variance in extreme_moves:
            as_speed = speed_a_variance * variance
            below = np.maximum(below, (as_speed - pull).max(-1))
            above = np.maximum(above, (as_speed + pull).max(-1))
        self._calmest_push = (above[0] - below[0]) / 2
        speeds = np.maximum(below + self._calmest_push, above - self._calmest_push)
        self._least_pace = np.sum((speeds / drifts).max(axis=0) / spacing)
        self._push_a_pace = drifts[0] * spacing / spacing.size

    def longest_step(self, least_push: Floats, greatest_push: Floats) -> float:
        furthest = np.maximum(greatest_push - self._calmest_push, self._calmest_push - least_push)
        pace = self._least_pace + np.max(furthest / self._push_a_pace)
        return 1 / pace if pace > 0 else math.inf

    def stable_pushes(self, step: float) -> tuple[Floats, Floats]:
        room = (1 / step - self._least_pace) * self._push_a_pace
        return self._calmest_push - room, self._calmest_push + room
