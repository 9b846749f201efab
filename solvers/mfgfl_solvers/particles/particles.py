"""Particles of the game's equation, by Euler and Maruyama. Their mean field is their own."""

import math
import threading
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER, Costs, Motion
from mfgfl_solvers.pde.cloud import (
    GRADIENT,
    LOSS,
    FineLossTables,
    add_general_noise,
    drift_of,
    entry_count,
    entry_of_axes,
    push_and_anchor,
    step_covariance,
)
from mfgfl_solvers.pde.crowding import Crowding
from mfgfl_solvers.pde.interpolation import BLOCK, Cells, blend, blend_channels, interpolate, locate, new_cells
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.normals import fill_mirrored_normals
from mfgfl_solvers.runtime.simd.extremes import clip, larger
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, packed_zeros
from mfgfl_solvers.runtime.simd.registers import use_widest_registers
from mfgfl_solvers.runtime.streams import draw
from mfgfl_solvers.runtime.threads import Team

_PARTICLES_FOR_THREADS = 40_000
_LEAST_DIVISOR = 1e-37


class _State(NamedTuple):
    """Type k's particles are the columns from k · copies on. A task is one block of one type."""

    copies: int
    stream: int
    reference_rate: Floats
    positions: Floats
    owed: Floats
    """(weight,): the last step's move by β m. A step learns m only as it goes, so the next one adds this."""
    running_cost: Floats
    sums: Floats
    """(task, channel, weight): of the gradients before a step, and of the positions after it."""
    frame: Floats
    tables: Floats
    table_of: Integers
    general_noise: Floats


class _Scratch(NamedTuple):
    cells: Cells
    spare: Floats
    losses: Floats
    rates: Floats
    normals: Floats
    covariance: Floats


class Particles:
    def __init__(
        self, motion: Motion, fine_tables: FineLossTables, costs: Costs, reference_rate: Floats, start: Floats,
        stream: int, crowding: Crowding | None = None,
    ) -> None:  # fmt: skip
        """`start` is (weight, type · count). `crowding` is what the solved density costs at each place."""
        weights, types = len(start), len(motion.influence)
        count = start.shape[1] // types
        tasks = types * math.ceil(count / BLOCK)
        self.motion, self._costs, self._channels = motion, Costs(*map(float, costs)), fine_tables.channels
        self.times = np.linspace(0.0, motion.dt * motion.steps, motion.steps + 1)
        self._shares = np.repeat(motion.influence / count, tasks // types)
        self._server = start.reshape(weights, types, count).mean(axis=2) @ motion.influence
        self._state = _State(
            count,
            stream,
            np.full((types, weights), reference_rate, dtype=float),
            start,
            np.zeros(weights),
            np.zeros(start.shape[1]),
            np.zeros((tasks, 2, weights)),
            fine_tables.lattice.frame,
            fine_tables.tables,
            fine_tables.table_of,
            fine_tables.room_for_noise(types, count),
        )
        self._fine_tables, self._crowding = fine_tables, crowding
        self._team, self._local = Team(tasks, start.size >= _PARTICLES_FOR_THREADS), threading.local()

    @property
    def positions(self) -> Floats:
        return self._state.positions + self._state.owed[:, None]

    def field(self) -> Floats:
        return np.array([np.zeros_like(self._server), self._server])  # The push of m is `owed`.

    def gather_at(self, step: int, server: Floats) -> None:
        self._state.positions[:], self._state.owed[:], self._server = server[:, None], 0.0, server

    def advance(self, step: int, field: Floats, policy_frame: Floats, policy: Floats) -> None:
        motion, state = self.motion, self._state
        for kind, own in enumerate(
            np.hsplit(self.positions, len(motion.influence)) if state.general_noise.size else ()
        ):
            self._fine_tables.read_noise(kind, step * motion.dt, own, state.general_noise)
        if self._crowding and self._crowding.times.size:
            state.running_cost[:] += self._crowded(self._crowding.running_at(np.array([step / motion.steps])))

        def work(first: int, last: int) -> None:
            _step_tasks(motion, self._costs, state, first, last, step, field, policy_frame, policy, self._scratch())

        self._team.run(work)
        means = np.einsum("t,tcw->cw", self._shares, state.sums)
        state.owed[:] = -motion.dt * motion.coupling * means[MEAN_GRADIENT]
        self._server = means[SERVER] + state.owed

    def costs(self) -> Floats:
        """(type, copy): what each has paid, once the last step has been taken."""
        state, positions, scratch = self._state, self.positions, self._scratch()
        paid = self.motion.dt * state.running_cost
        paid += self._costs.terminal_spread / 2 * np.sum((positions - self._server[:, None]) ** 2, axis=0)
        if self._crowding:
            paid += self._crowded(self._crowding.table[-1:])
        for kind, table in enumerate(state.table_of[-1]):
            for begin in range(kind * state.copies, (kind + 1) * state.copies, BLOCK):
                count = min(BLOCK, (kind + 1) * state.copies - begin)
                locate(state.frame, positions, begin, count, True, scratch.cells)
                blend_channels(state.frame, state.tables[table], scratch.cells, count, scratch.losses, 0)
                paid[begin : begin + count] += self._costs.terminal * scratch.losses[LOSS, :count]
        return paid.reshape(-1, state.copies)

    def _crowded(self, row: Floats) -> Floats:
        """A row (1, node) of the crowding's table, at each particle."""
        assert self._crowding
        costs = np.empty((1, self._state.running_cost.size))
        interpolate(self._crowding.lattice.frame, row, self.positions, self._scratch().cells, costs)
        return costs[0]

    def _scratch(self) -> _Scratch:
        if not hasattr(self._local, "scratch"):
            # Rows a power of two apart would compete for the same sets of the cache.
            weights, length = len(self._server), BLOCK + PACK_SIZE
            rows = [packed_zeros(count, length) for count in (self._channels, weights, weights, entry_count(weights))]
            self._local.scratch = _Scratch(new_cells(weights), packed_zeros(length), *rows)
        scratch: _Scratch = self._local.scratch
        return scratch


@kernel(reorder=True)
def _step_tasks(
    motion: Motion, costs: Costs, state: _State, first: int, last: int, step: int, field: Floats,
    policy_frame: Floats, policy: Floats, scratch: _Scratch,
) -> None:  # fmt: skip
    use_widest_registers()
    blocks, weights, cells, losses = -(-state.copies // BLOCK), len(state.positions), scratch.cells, scratch.losses
    for task in range(first, last):
        kind, block = divmod(task, blocks)
        begin, count = kind * state.copies + block * BLOCK, min(BLOCK, state.copies - block * BLOCK)
        for axis in range(weights if motion.coupling else 0):
            position, owed = state.positions[axis, begin:], state.owed[axis]
            for i in range(count):
                position[i] += owed
        locate(state.frame, state.positions, begin, count, True, cells)
        blend_channels(state.frame, state.tables[state.table_of[step, kind]], cells, count, losses, 0)
        locate(policy_frame, state.positions, begin, count, False, cells)
        for axis in range(weights):
            blend(policy_frame, policy[kind, axis], cells, count, scratch.rates[axis])
            stream = draw(draw(draw(state.stream, step), task), axis)
            fill_mirrored_normals(stream, count, scratch.normals[axis], scratch.spare)
            _pay_and_drift(motion, costs, state, kind, axis, begin, count, field, scratch)
        step_covariance(motion, kind, scratch.rates, losses[GRADIENT + weights :], count, scratch.covariance)
        add_general_noise(motion.dt, state.general_noise[kind], block * BLOCK, count, scratch.covariance)
        for axis in range(weights):
            position, gradient = state.positions[axis, begin:], losses[GRADIENT + axis]
            _kick(position, axis, count, scratch.covariance, scratch.normals)
            position_sum = gradient_sum = 0.0
            for i in range(count):
                position_sum += position[i]
                gradient_sum += gradient[i]
            state.sums[task, SERVER, axis], state.sums[task, MEAN_GRADIENT, axis] = position_sum, gradient_sum


@kernel(inline=True)
def _pay_and_drift(
    motion: Motion, costs: Costs, state: _State, kind: int, axis: int, begin: int, count: int, field: Floats,
    scratch: _Scratch,
) -> None:  # fmt: skip
    position, paid, rate = state.positions[axis, begin:], state.running_cost[begin:], scratch.rates[axis]
    loss, gradient, running = scratch.losses[LOSS], scratch.losses[GRADIENT + axis], costs.running * (axis == 0)
    (push, anchor), server = push_and_anchor(motion, field, axis), field[SERVER, axis]
    reference, effort, spread = state.reference_rate[kind, axis], costs.effort / 2, costs.spread / 2
    for i in range(count):
        paid[i] += running * loss[i] + effort * (rate[i] - reference) ** 2 + spread * (position[i] - server) ** 2
        position[i] += motion.dt * drift_of(motion, push, anchor, position[i], gradient[i], rate[i])


@kernel(inline=True)
def _root(variance: float) -> float:
    """In single precision, like the normal draws."""
    return np.float64(np.sqrt(np.float32(larger(variance, 0.0))))


@kernel()
def _kick(position: Floats, axis: int, count: int, covariance: Floats, normals: Floats) -> None:
    """Add one weight's noise, and overwrite its row of the covariance with that of Cholesky's factor."""
    use_widest_registers()
    weights, own, normal = len(normals), covariance[axis], normals[axis]
    for other in range(axis):
        entry, pivot, other_normal = covariance[entry_of_axes(axis, other, weights)], covariance[other], normals[other]
        if other:  # Only the last entry of a 3 × 3 factor has an earlier column to subtract.
            left, right = covariance[3], covariance[4]
            for i in range(count):
                entry[i] -= left[i] * right[i]
        for i in range(count):
            # Beyond a table's box, a covariance can be less than semidefinite.
            factor = np.float64(np.float32(entry[i]) / np.float32(larger(pivot[i], _LEAST_DIVISOR)))
            limit = _root(own[i])
            entry[i] = factor = clip(factor, -limit, limit)
            own[i] -= factor * factor
            position[i] += factor * other_normal[i]
    for i in range(count):
        own[i] = _root(own[i])
        position[i] += own[i] * normal[i]
