"""The two schemes, and all that the code around their kernels must know of each.

A time step has one stage or several. A policy, a mean field and a tally have a row for each stage.

A scheme's limit says which time steps are stable. The drift is push − pull. The push κ w̄ − β m comes from the mean
field, and so it is not known in advance. A limit therefore gives the longest step for a range of pushes, and the range
of pushes for a step.
"""

import math
from collections.abc import Iterator
from types import ModuleType
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.pde import high_order, monotone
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

    @staticmethod
    def rough_steps(for_drift: Floats, for_noise: Floats) -> float:
        """From each axis's |drift| T / h and variance T / h², before there is a grid to find the limit on."""
        return max(for_noise.max(), for_drift.max())


class HighOrderLimit:
    """The axes' paces, in steps a unit of time, add up. They share evenly what a shorter step leaves for pushes."""

    CROSS_STIFFNESS = 0.7

    def __init__(self, extreme_moves: ExtremeMoves, spacing: Floats) -> None:
        drifts, variances = np.array(high_order.STABLE_MOVES).T[..., None]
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

    @staticmethod
    def rough_steps(for_drift: Floats, for_noise: Floats) -> float:
        return max(np.sum(for_drift / shift + for_noise / noise) for shift, noise in high_order.STABLE_MOVES)


class Scheme(NamedTuple):
    name: str
    operators: ModuleType
    """Its kernels: `value_change`, its transpose `mass_change`, and the time stepping `next_turn`."""
    step_limit: type[MonotoneLimit | HighOrderLimit]
    first_difference: tuple[float, ...]
    """The weights of the nodes 1, 2, … cells above, as far as its stencil reaches."""
    stage_times: tuple[float, ...]
    """As shares of a time step."""
    stage_weights: tuple[float, ...]
    """Of each stage in an integral over time. Their mean is 1."""
    value_lead: int
    """The masses at stage n belong with the value at stage n + `value_lead`."""
    has_signed_masses: bool
    """Whether it ripples around a cloud that it does not resolve. If not, it smears the cloud."""
    has_long_steps: bool
    """Whether its time steps are so few that they should land on the times that matter."""
    smooths_jumps: bool
    """Whether a rate that jumps is given a ramp, at some cost to the clients."""
    cell_order: float
    time_order: float
    """The orders at which its error is believed to fall with the spacing, at the most, and with the time step."""
    least_points: int
    """Along each axis."""
    work_a_step: int
    """In steps of the monotone scheme."""

    @property
    def radius(self) -> int:
        return len(self.first_difference)

    @property
    def stages(self) -> int:
        return len(self.stage_times)

    def row_times(self, step_edges: Floats) -> Floats:
        """The time of each row of a mean field."""
        shares = np.array(self.stage_times)
        return np.append(np.outer(step_edges[:-1], 1 - shares) + np.outer(step_edges[1:], shares), step_edges[-1])

    def integral(self, rows: Floats) -> Floats:
        """Over the first axis, which holds whole time steps, in units of a stage's length."""
        return np.tensordot(self.stage_weights, rows.reshape(-1, self.stages, *rows.shape[1:]).sum(axis=0), 1)


MONOTONE = Scheme(
    name="monotone",
    operators=monotone,
    step_limit=MonotoneLimit,
    first_difference=(0.5,),
    stage_times=(0.0,),
    stage_weights=(1.0,),
    value_lead=0,
    has_signed_masses=False,
    has_long_steps=False,
    smooths_jumps=False,
    cell_order=2.0,
    time_order=1.0,
    least_points=3,
    work_a_step=1,
)
HIGH_ORDER = Scheme(
    name="high_order",
    operators=high_order,
    step_limit=HighOrderLimit,
    first_difference=high_order.FIRST,
    stage_times=(0.0, 0.5, 0.5, 1.0),
    stage_weights=(2 / 3, 4 / 3, 4 / 3, 2 / 3),
    value_lead=1,
    has_signed_masses=True,
    has_long_steps=True,
    smooths_jumps=True,
    cell_order=3.0,
    time_order=2.0,
    least_points=9,
    work_a_step=10,
)


def scheme_named(name: str | None) -> Scheme:
    return HIGH_ORDER if name == HIGH_ORDER.name else MONOTONE
