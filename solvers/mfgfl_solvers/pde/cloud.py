"""The Euler step that windows and particles both take, and the loop of their steps.

A client at w with the rates Λ goes to a normal point with

    mean        w − dt [Λ (∇L + μ (w − anchor)) + β m + κ (w − w̄)]
    covariance  dt (σσᵀ + Λ S Λ),

where S is the covariance of its gradients' noise. It pays dt (q F + ρ/2 |Λ − Λ_ref|² + ε/2 |w − w̄|²). A particle draws
one point of that law, and a window's node spreads its mass over it.

A covariance is stored by entries: its diagonal, and then those below the diagonal by rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER, Costs, Motion
from mfgfl_solvers.noise import GeneralNoise, covariance_entries
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.interpolation import Cells, interpolate, new_cells
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.elementary import larger
from mfgfl_solvers.runtime.simd.loops import use_widest_registers
from mfgfl_solvers.runtime.simd.packs import packed_zeros

ANCHOR = 2
"""A third channel of the current mean field: the server at the start of the round."""
LOSS, GRADIENT = 0, 1
"""A table's channels are F, then ∇L by weight, and then the entries of S, unless S is 0."""


@dataclass(frozen=True)
class FineLossTables:
    """The types' losses, tabulated more finely than the policy."""

    lattice: Lattice
    tables: Floats
    """(loss, channel, node)"""
    table_of: Integers
    """(step, type): the loss in force, with a row for the final time too."""
    general_noise: GeneralNoise | None
    """By type. It is not tabulated, but read where the clients are."""

    @property
    def noise_entries(self) -> int:
        """How many rows `read_noise` fills."""
        return entry_count(len(self.lattice.shape)) if self.general_noise else 0

    def read_noise(self, kind: int, time: float, positions: Floats, out: Floats) -> None:
        """A type's general σσᵀ at `positions` (weight, ...), into (entry, ...). Beyond the box it is the edge's."""
        if self.general_noise is None or self.general_noise.source_of[kind] < 0:
            return
        source = self.general_noise.sources[self.general_noise.source_of[kind]]
        points = positions.reshape(len(positions), -1).T if callable(source) else self.lattice.low[None]
        inside = np.fmin(np.fmax(points, self.lattice.low), self.lattice.high)
        entries = covariance_entries(source, time, inside)
        out[:] = np.broadcast_to(entries, (len(out), positions[0].size)).reshape(out.shape)


class Conditions(NamedTuple):
    """What all clients share in one step."""

    motion: Motion
    costs: Costs
    reference_rate: Floats
    """(type, weight)"""
    field: Floats
    """(channel, weight): m, w̄ and the anchor."""
    policy_frame: Floats
    policy: Floats
    """(type, weight, node)"""


class Cloud(Protocol):
    """Windows or particles."""

    motion: Motion
    times: Floats
    """At which the steps start, and the horizon."""

    def field(self) -> Floats:
        """(channel, weight): m and w̄ now."""

    def gather_at(self, step: int, server: Floats) -> None:
        """Set every client to the server's model."""

    def advance(self, step: int, field: Floats, policy_frame: Floats, policy: Floats) -> None:
        """Take one step."""


def follow(cloud: Cloud, feedback: FeedbackPolicy) -> Iterator[int]:
    """Yield 0, and then each step as it is reached, before any averaging there."""
    anchor = cloud.field()[SERVER]
    for step in range(cloud.motion.steps):
        yield step
        if cloud.motion.averages_before(step):
            anchor = cloud.field()[SERVER]
            cloud.gather_at(step, anchor)
        policy = feedback.for_interpolation(cloud.times[step])
        cloud.advance(step, np.vstack([cloud.field(), anchor]), feedback.lattice.frame, policy)
    yield cloud.motion.steps


class StepRoom(NamedTuple):
    """One thread's room for `euler_step`, which leaves its results there."""

    cells: Cells
    rates: Floats
    """(weight, point)"""
    covariance: Floats
    """(entry, point)"""


def new_step_room(weights: int, points: int) -> StepRoom:
    return StepRoom(new_cells(weights), packed_zeros(weights, points), packed_zeros(entry_count(weights), points))


@kernel()
def euler_step(
    now: Conditions, kind: int, positions: Floats, count: int, losses: Floats, general_noise: Floats, paid: Floats,
    room: StepRoom,
) -> None:  # fmt: skip
    """Move `count` of one type's `positions` (weight, point) to their steps' means, and add their costs to `paid`.

    `losses` (channel, point) and `general_noise` (entry, point) have been read at the positions.
    """
    use_widest_registers()
    interpolate(now.policy_frame, now.policy[kind], positions, count, False, room.cells, room.rates)
    _pay(now, kind, positions, count, losses[LOSS], room.rates, paid)
    _drift(now.motion, now.field, positions, count, losses[GRADIENT:], room.rates)
    _set_covariance(now.motion, kind, count, losses[GRADIENT + len(positions) :], general_noise, room)


@kernel(inline=True)
def _pay(now: Conditions, kind: int, positions: Floats, count: int, loss: Floats, rates: Floats, paid: Floats) -> None:
    dt = now.motion.dt
    effort = dt * now.costs.effort / 2
    spread = dt * now.costs.spread / 2
    for axis in range(len(positions)):
        running = 0.0 if axis else dt * now.costs.running
        position = positions[axis]
        rate = rates[axis]
        reference = now.reference_rate[kind, axis]
        server = now.field[SERVER, axis]
        for i in range(count):
            paid[i] += running * loss[i] + effort * (rate[i] - reference) ** 2 + spread * (position[i] - server) ** 2


@kernel(inline=True)
def _drift(motion: Motion, field: Floats, positions: Floats, count: int, gradients: Floats, rates: Floats) -> None:
    for axis in range(len(positions)):
        position = positions[axis]
        gradient = gradients[axis]
        rate = rates[axis]
        anchor = field[ANCHOR, axis]
        push = motion.consensus * field[SERVER, axis] - motion.coupling * field[MEAN_GRADIENT, axis]
        for i in range(count):
            descent = rate[i] * (gradient[i] + motion.proximal * (position[i] - anchor))
            position[i] += motion.dt * (push - motion.consensus * position[i] - descent)


@kernel(inline=True)
def _set_covariance(
    motion: Motion, kind: int, count: int, gradient_noise: Floats, general_noise: Floats, room: StepRoom
) -> None:
    """Either noise has no entries if it is 0."""
    for entry in range(len(room.covariance)):
        first, second = axes_of_entry(entry, len(room.rates))
        covariance = room.covariance[entry]
        constant = motion.dt * motion.noise_variance[kind, first] if first == second else 0.0
        for i in range(count):
            covariance[i] = constant
        if len(gradient_noise):
            left, right = room.rates[first], room.rates[second]
            noise = gradient_noise[entry]
            least = 0.0 if first == second else -np.inf  # A table that is continued beyond its box can turn negative.
            for i in range(count):
                covariance[i] += motion.dt * left[i] * right[i] * larger(noise[i], least)
        if len(general_noise):
            noise = general_noise[entry]
            for i in range(count):
                covariance[i] += motion.dt * noise[i]


def entry_count(weights: int) -> int:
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
