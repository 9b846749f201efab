"""Particles of the game's equation, by Euler and Maruyama. Their mean field is their own.

Each step is w′ = mean + L ξ, where L Lᵀ and the mean are those of `pde/cloud.py` and ξ is a standard normal draw.
"""

import math
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER, Costs, Motion
from mfgfl_solvers.pde.cloud import (
    GRADIENT,
    LOSS,
    Conditions,
    FineLossTables,
    StepRoom,
    entry_of_axes,
    euler_step,
    new_step_room,
)
from mfgfl_solvers.pde.crowding import Crowding
from mfgfl_solvers.pde.interpolation import BLOCK, interpolate, interpolated
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.normals import fill_mirrored_normals
from mfgfl_solvers.runtime.simd.elementary import clip, larger
from mfgfl_solvers.runtime.simd.loops import use_widest_registers
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, packed_zeros
from mfgfl_solvers.runtime.streams import draw
from mfgfl_solvers.runtime.threads import Team

_PARTICLES_FOR_THREADS = 40_000
_LEAST_DIVISOR = 1e-37


class _Blocks(NamedTuple):
    """Each type's particles, in blocks of `BLOCK`. Its last block is padded."""

    copies: int
    """Of each type."""
    positions: Floats
    """(type, block, weight, particle)"""
    general_noise: Floats
    """(type, block, entry, particle)"""
    paid: Floats
    """(type, block, particle)"""
    sums: Floats
    """(type, block, channel, weight): of the gradients before a step, and of the positions after it."""
    pending_push: Floats
    """(weight,): the last step's −dt β m. A step learns m only as it goes, so the next one adds this."""


class _Room(NamedTuple):
    """One thread's, for one block."""

    step: StepRoom
    losses: Floats
    normals: Floats
    spare: Floats


class Particles:
    def __init__(
        self, motion: Motion, fine_tables: FineLossTables, costs: Costs, reference_rate: Floats, start: Floats,
        stream: int, crowding: Crowding | None = None,
    ) -> None:  # fmt: skip
        """`start` is (weight, type · copy). `crowding` is what the solved density costs at each place."""
        types, weights = motion.noise_variance.shape
        by_type = start.reshape(weights, types, -1)
        copies = by_type.shape[2]
        blocks = math.ceil(copies / BLOCK)
        padded = np.pad(by_type, [(0, 0), (0, 0), (0, blocks * BLOCK - copies)], mode="edge")
        self.motion = motion
        self.times = np.linspace(0.0, motion.dt * motion.steps, motion.steps + 1)
        self._fine_tables = fine_tables
        self._costs = Costs(*map(float, costs))
        self._reference_rate = np.full((types, weights), reference_rate, dtype=float)
        self._stream = stream
        self._crowding = crowding
        self._server = by_type.mean(axis=2) @ motion.influence
        self._blocks = _Blocks(
            copies,
            positions=np.moveaxis(padded.reshape(weights, types, blocks, BLOCK), 0, 2).copy(),
            general_noise=np.zeros((types, blocks, fine_tables.noise_entries, BLOCK)),
            paid=np.zeros((types, blocks, BLOCK)),
            sums=np.zeros((types, blocks, 2, weights)),
            pending_push=np.zeros(weights),
        )
        self._team = Team(types * blocks, is_worthwhile=start.size >= _PARTICLES_FOR_THREADS)
        self._rooms = [_new_room(weights, fine_tables.tables.shape[1]) for _ in range(self._team.size)]

    @property
    def positions(self) -> Floats:
        """(weight, type · copy)"""
        by_type = self._by_copy(self._padded_positions())
        return by_type.reshape(len(by_type), -1)

    def field(self) -> Floats:
        """With m left at 0, since its push is added a step later."""
        return np.array([np.zeros_like(self._server), self._server])

    def gather_at(self, step: int, server: Floats) -> None:
        self._blocks.positions[:] = server[:, None]
        self._blocks.pending_push[:] = 0.0
        self._server = server

    def advance(self, step: int, field: Floats, policy_frame: Floats, policy: Floats) -> None:
        motion = self.motion
        blocks = self._blocks
        fine = self._fine_tables
        if fine.general_noise:
            for kind, positions in enumerate(self._padded_positions().swapaxes(0, 1)):
                fine.read_noise(kind, self.times[step], positions, blocks.general_noise[kind].swapaxes(0, 1))
        if self._crowding and self._crowding.times.size:
            running = self._crowding.running_at(np.array([step / motion.steps]))[0]
            blocks.paid[:] += motion.dt * self._crowded(running)
        now = Conditions(motion, self._costs, self._reference_rate, field, policy_frame, policy)
        tables = fine.lattice.frame, fine.tables, fine.table_of[step]
        stream = draw(self._stream, step)
        team = self._team
        team.each(lambda member: _step(now, *tables, blocks, stream, member, team.size, self._rooms[member]))
        means = np.einsum("k,kbcw->cw", motion.influence / blocks.copies, blocks.sums)
        blocks.pending_push[:] = -motion.dt * motion.coupling * means[MEAN_GRADIENT]
        self._server = means[SERVER] + blocks.pending_push

    def costs(self) -> Floats:
        """(type, copy): what each has paid, once the last step has been taken."""
        fine = self._fine_tables
        positions = self._by_copy(self._padded_positions())
        losses = [
            interpolated(fine.tables[table, LOSS], fine.lattice, positions[:, kind], extrapolate=True)
            for kind, table in enumerate(fine.table_of[-1])
        ]
        offset_squared = np.sum((positions - self._server[:, None, None]) ** 2, axis=0)
        paid = self._blocks.paid + (self._crowded(self._crowding.table[-1]) if self._crowding else 0.0)
        return self._by_copy(paid) + self._costs.at_the_end(np.array(losses), offset_squared)

    def _padded_positions(self) -> Floats:
        """(weight, type, block, particle)"""
        pushes = self._blocks.pending_push[:, None, None, None]
        return np.add(np.moveaxis(self._blocks.positions, 2, 0), pushes, order="C")

    def _by_copy(self, padded: Floats) -> Floats:
        """From (..., block, particle) to (..., copy)."""
        return padded.reshape(*padded.shape[:-2], -1)[..., : self._blocks.copies]

    def _crowded(self, row: Floats) -> Floats:
        """A row (node,) of the crowding's table, at (type, block, particle)."""
        assert self._crowding
        positions = self._padded_positions()
        costs = interpolated(row, self._crowding.lattice, positions.reshape(len(positions), -1))
        return costs.reshape(positions.shape[1:])


def _new_room(weights: int, channels: int) -> _Room:
    length = BLOCK + PACK_SIZE  # Rows a power of two apart would compete for the same sets of the cache.
    losses = packed_zeros(channels, length)
    return _Room(new_step_room(weights, length), losses, packed_zeros(weights, length), packed_zeros(length))


@kernel(reorder=True)
def _step(
    now: Conditions, frame: Floats, tables: Floats, table_of: Integers, blocks: _Blocks, stream: int, member: int,
    members: int, room: _Room,
) -> None:  # fmt: skip
    """Move the share of the blocks that falls to one `member` of a team."""
    use_widest_registers()
    types, blocks_a_type, weights, _ = blocks.positions.shape
    tasks = types * blocks_a_type
    for task in range(tasks * member // members, tasks * (member + 1) // members):
        kind, block = divmod(task, blocks_a_type)
        count = min(BLOCK, blocks.copies - block * BLOCK)
        positions = blocks.positions[kind, block]
        if now.motion.coupling:
            for axis in range(weights):
                position = positions[axis]
                push = blocks.pending_push[axis]
                for i in range(count):
                    position[i] += push
        interpolate(frame, tables[table_of[kind]], positions, count, True, room.step.cells, room.losses)
        general_noise = blocks.general_noise[kind, block]
        euler_step(now, kind, positions, count, room.losses, general_noise, blocks.paid[kind, block], room.step)
        for axis in range(weights):
            position = positions[axis]
            gradient = room.losses[GRADIENT + axis]
            fill_mirrored_normals(draw(draw(stream, task), axis), count, room.normals[axis], room.spare)
            _add_noise(position, axis, count, room.step.covariance, room.normals)
            position_sum = gradient_sum = 0.0
            for i in range(count):
                position_sum += position[i]
                gradient_sum += gradient[i]
            blocks.sums[kind, block, SERVER, axis] = position_sum
            blocks.sums[kind, block, MEAN_GRADIENT, axis] = gradient_sum


@kernel()
def _add_noise(position: Floats, axis: int, count: int, covariance: Floats, normals: Floats) -> None:
    """Add one weight's row of L ξ, and overwrite its row of the covariance with that of Cholesky's factor L."""
    use_widest_registers()
    weights = len(normals)
    variance = covariance[axis]
    for earlier in range(axis):
        entry = covariance[entry_of_axes(axis, earlier, weights)]
        if earlier:  # Only the last entry of a 3 × 3 factor has an earlier column to subtract.
            left, right = covariance[entry_of_axes(1, 0, 3)], covariance[entry_of_axes(2, 0, 3)]
            for i in range(count):
                entry[i] -= left[i] * right[i]
        pivot = covariance[earlier]
        normal = normals[earlier]
        for i in range(count):
            factor = np.float64(np.float32(entry[i]) / np.float32(larger(pivot[i], _LEAST_DIVISOR)))
            limit = _root(variance[i])  # Beyond a table's box, a covariance can be less than semidefinite.
            entry[i] = factor = clip(factor, -limit, limit)
            variance[i] -= factor * factor
            position[i] += factor * normal[i]
    normal = normals[axis]
    for i in range(count):
        variance[i] = _root(variance[i])
        position[i] += variance[i] * normal[i]


@kernel(inline=True)
def _root(variance: float) -> float:
    """In single precision, like the normal draws."""
    return np.float64(np.sqrt(np.float32(larger(variance, 0.0))))
