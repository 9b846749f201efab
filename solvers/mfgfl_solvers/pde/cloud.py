"""What the three kinds of cloud share: their losses, their step, their clock and their loop."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER, Motion
from mfgfl_solvers.noise import GeneralNoise, covariance_entries
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.extremes import larger
from mfgfl_solvers.runtime.simd.registers import use_widest_registers

ANCHOR = 2
"""A third channel of the current mean field: the server at the start of the round."""
LOSS, GRADIENT = 0, 1
"""A table's channels are F, then ∇L by weight, and then the entries of the gradient noise's covariance."""


@dataclass(frozen=True)
class FineLossTables:
    """The types' losses, tabulated more finely than the policy."""

    lattice: Lattice
    tables: Floats
    """(loss, octet, node, channel in the octet)"""
    channels: int
    """Those in use. They leave out the gradient noise if there is none."""
    table_of: Integers
    general_noise: GeneralNoise | None
    """By type. It is not tabulated, but read where the clients are."""

    def room_for_noise(self, types: int, points: int) -> Floats:
        """(type, entry, point), with no entries if there is no general noise."""
        return np.zeros((types, entry_count(len(self.lattice.shape)) * bool(self.general_noise), points))

    def read_noise(self, kind: int, time: float, positions: Floats, out: Floats) -> None:
        """A type's general σσᵀ at `positions` (weight, point). Beyond the box it is that at the edge."""
        if self.general_noise and (index := self.general_noise.source_of[kind]) >= 0:
            source = self.general_noise.sources[index]
            if callable(source) or time == 0:
                inside = np.fmin(np.fmax(positions.T, self.lattice.low), self.lattice.high)
                out[kind, :, : len(inside) if callable(source) else None] = covariance_entries(source, time, inside)


class Cloud(Protocol):
    motion: Motion
    times: Floats
    """At which the steps start, and the horizon."""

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
        rates = feedback.at(cloud.times[step])
        cloud.advance(step, np.vstack([cloud.field(), anchor]), feedback.lattice.frame, rates)
    yield motion.steps


@kernel(inline=True)
def drift_of(motion: Motion, push: float, anchor: float, position: float, gradient: float, rate: float) -> float:
    return push - motion.consensus * position - rate * (gradient + motion.proximal * (position - anchor))


@kernel(inline=True)
def push_and_anchor(motion: Motion, field: Floats, axis: int) -> tuple[float, float]:
    return motion.consensus * field[SERVER, axis] - motion.coupling * field[MEAN_GRADIENT, axis], field[ANCHOR, axis]


def entry_count(weights: int) -> int:
    """A covariance is stored as its diagonal, and then the entries below the diagonal by rows."""
    return weights * (weights + 1) // 2


@kernel(inline=True)
def axes_of_entry(entry: int, weights: int) -> tuple[int, int]:
    """For up to three weights."""
    below = entry - weights
    return (entry, entry) if below < 0 else (min(below + 1, 2), below // 2)


@kernel(inline=True)
def entry_of_axes(first: int, second: int, weights: int) -> int:
    """Of two different axes."""
    return weights + first + second - 1


@kernel()
def step_covariance(motion: Motion, kind: int, rates: Floats, noise: Floats, count: int, result: Floats) -> None:
    """One step's covariance (entry, point), dt (σσᵀ + Λ S Λ), where S is `noise`, or 0 if that has no entries."""
    use_widest_registers()
    for entry in range(len(result)):
        first, second = axes_of_entry(entry, len(rates))
        additive, target = motion.dt * motion.noise_variance[kind, first] * (first == second), result[entry]
        if not len(noise):
            for i in range(count):
                target[i] = additive
            continue
        # A table that is continued beyond its box can turn negative.
        left, right, own, least = rates[first], rates[second], noise[entry], 0.0 if first == second else -np.inf
        for i in range(count):
            target[i] = additive + motion.dt * left[i] * right[i] * larger(own[i], least)


@kernel()
def add_general_noise(dt: float, entries: Floats, begin: int, count: int, result: Floats) -> None:
    """To `step_covariance`'s result, from one type's part of `room_for_noise`."""
    for entry in range(len(entries)):
        source, target = entries[entry, begin:], result[entry]
        for i in range(count):
            target[i] += dt * source[i]
