"""What the three kinds of cloud share: their losses, their clock and their loop."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER, Motion
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel

ANCHOR = 2
"""A third channel of the current mean field: the server at the start of the round."""


@dataclass(frozen=True)
class FineLossTables:
    """The types' losses, tabulated more finely than the policy."""

    lattice: Lattice
    gradient: Floats
    """(loss, weight, node)"""
    noise: Floats
    """(loss, channel, node): s² by weight, then, if it is kept, the covariance below the diagonal by rows."""
    running_loss: Floats
    """(loss, node): F"""
    table_of: Integers


class Cloud(Protocol):
    motion: Motion

    def field(self) -> Floats:
        """(channel, weight): m and w̄ now."""

    def gather_at(self, step: int, server: Floats) -> None:
        """Set every client to the server's model."""

    def advance(self, step: int, field: Floats, policy_frame: Floats, policy: Floats) -> None: ...


def follow(cloud: Cloud, feedback: FeedbackPolicy) -> Iterator[int]:
    """Yield 0, and then each step as it is reached, before any averaging there."""
    motion, anchor = cloud.motion, cloud.field()[SERVER]
    for step in range(motion.steps):
        yield step
        if motion.averages_before(step):
            anchor = cloud.field()[SERVER]
            cloud.gather_at(step, anchor)
        cloud.advance(step, np.vstack([cloud.field(), anchor]), feedback.lattice.frame, feedback.at(step * motion.dt))
    yield motion.steps


@kernel(inline=True)
def drift_of(motion: Motion, push: float, anchor: float, position: float, gradient: float, rate: float) -> float:
    return push - motion.consensus * position - rate * (gradient + motion.proximal * (position - anchor))


@kernel(inline=True)
def push_and_anchor(motion: Motion, field: Floats, axis: int) -> tuple[float, float]:
    return motion.consensus * field[SERVER, axis] - motion.coupling * field[MEAN_GRADIENT, axis], field[ANCHOR, axis]
