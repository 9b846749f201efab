"""Particles of the game's equation, by Euler and Maruyama. Their mean field is their own."""

import math
import threading
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER, Motion
from mfgfl_solvers.pde.cloud import FineLossTables, drift_of, push_and_anchor
from mfgfl_solvers.pde.interpolation import BLOCK, Cells, blend, locate, new_cells
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.normals import fill_mirrored_normals
from mfgfl_solvers.runtime.simd.extremes import larger
from mfgfl_solvers.runtime.simd.packs import packed_zeros
from mfgfl_solvers.runtime.simd.registers import use_widest_registers
from mfgfl_solvers.runtime.streams import draw
from mfgfl_solvers.runtime.threads import Team

_PARTICLES_FOR_THREADS = 40_000
_NO_MOVE = -1


class _State(NamedTuple):
    """Type k's particles are the columns from k · copies on. A task is one block of one type."""

    copies: int
    stream: int
    extra_rate: float
    positions: Floats
    gradient: Floats
    noise: Floats
    sums: Floats
    """(task, channel, weight)"""
    frame: Floats
    gradient_table: Floats
    noise_table: Floats
    table_of: Integers


class _Scratch(NamedTuple):
    cells: Cells
    rates: Floats
    normals: Floats
    factor: Floats
    """(weight, weight, point): the Cholesky factor of a step's covariance."""


class Particles:
    def __init__(
        self, motion: Motion, fine_tables: FineLossTables, start: Floats, stream: int, extra_rate: float = 0.0
    ) -> None:
        """`start` is (weight, type · count), and `extra_rate` is added to the policy's rate."""
        weights, types = len(start), len(motion.influence)
        count = start.shape[1] // types
        tasks = types * math.ceil(count / BLOCK)
        self.motion, self.positions = motion, start
        self._shares = np.repeat(motion.influence / count, tasks // types)
        noise_table = fine_tables.noise if fine_tables.noise.any() else fine_tables.noise[:, :0].copy()
        self._state = _State(
            count,
            stream,
            float(extra_rate),
            start,
            np.empty_like(start),
            np.zeros((noise_table.shape[1], start.shape[1])),
            np.zeros((tasks, 2, weights)),
            fine_tables.lattice.frame,
            fine_tables.gradient,
            noise_table,
            fine_tables.table_of,
        )
        self._team, self._local = Team(tasks, start.size >= _PARTICLES_FOR_THREADS), threading.local()
        self._read_losses(0)

    def field(self) -> Floats:
        return np.einsum("t,tcw->cw", self._shares, self._state.sums)

    def gather_at(self, step: int, server: Floats) -> None:
        self.positions[:] = server[:, None]
        self._read_losses(step)

    def advance(self, step: int, field: Floats, policy_frame: Floats, policy: Floats) -> None:
        self._run(step, step + 1, field, policy_frame, policy)

    def _read_losses(self, step: int) -> None:
        self._run(_NO_MOVE, step, np.empty((0, 0)), np.empty((0, 0)), np.empty((0, 0, 0)))

    def _run(self, moving_step: int, reached_step: int, field: Floats, policy_frame: Floats, policy: Floats) -> None:
        def work(first: int, last: int) -> None:
            if not hasattr(self._local, "scratch"):
                weights = len(self.positions)
                rows = packed_zeros(2 + weights, weights, BLOCK)
                self._local.scratch = _Scratch(new_cells(weights), rows[0], rows[1], rows[2:])
            _run_tasks(
                self.motion, self._state, first, last, moving_step, reached_step, field, policy_frame, policy,
                self._local.scratch,
            )  # fmt: skip

        self._team.run(work)


@kernel()
def _run_tasks(
    motion: Motion, state: _State, first: int, last: int, moving_step: int, reached_step: int, field: Floats,
    policy_frame: Floats, policy: Floats, scratch: _Scratch,
) -> None:  # fmt: skip
    blocks = -(-state.copies // BLOCK)
    for task in range(first, last):
        kind, block = divmod(task, blocks)
        begin, count = kind * state.copies + block * BLOCK, min(BLOCK, state.copies - block * BLOCK)
        if moving_step != _NO_MOVE:
            locate(policy_frame, state.positions, begin, count, False, scratch.cells)
            for axis in range(policy.shape[1]):
                blend(policy_frame, policy[kind, axis], scratch.cells, count, scratch.rates[axis])
                stream = draw(draw(draw(state.stream, moving_step), task), axis)
                fill_mirrored_normals(stream, count, scratch.normals[axis], scratch.factor[0, 0])
            _move(motion, state, kind, begin, count, field, scratch)
        _read_block(state, state.table_of[reached_step, kind], begin, count, scratch.cells, state.sums[task])


@kernel()
def _move(motion: Motion, state: _State, kind: int, begin: int, count: int, field: Floats, scratch: _Scratch) -> None:
    use_widest_registers()
    weights, root_dt, extra = state.positions.shape[0], math.sqrt(motion.dt), state.extra_rate
    is_correlated, channel = state.noise_table.shape[1] > weights, weights
    for axis in range(weights):
        position, gradient, rate = state.positions[axis, begin:], state.gradient[axis, begin:], scratch.rates[axis]
        own, normal = scratch.factor[axis, axis], scratch.normals[axis]
        base, (push, anchor) = motion.noise_variance[kind, axis], push_and_anchor(motion, field, axis)
        if not state.noise.size:
            kick = math.sqrt(motion.dt * base)
            for i in range(count):
                drift = drift_of(motion, push, anchor, position[i], gradient[i], rate[i] + extra)
                position[i] += motion.dt * drift + kick * normal[i]
            continue
        variance = state.noise[axis, begin:]
        for i in range(count):
            position[i] += motion.dt * drift_of(motion, push, anchor, position[i], gradient[i], rate[i] + extra)
            own[i] = base + (rate[i] + extra) ** 2 * variance[i]
        for other in range(axis if is_correlated else 0):
            # The last row of a 3 × 3 factor is the only one with an earlier column to subtract.
            entry, pivot = scratch.factor[axis, other], scratch.factor[other, other]
            left, right, overlap = scratch.factor[axis, 0], scratch.factor[other, 0], float(other)
            covariance, other_rate = state.noise[channel, begin:], scratch.rates[other]
            for i in range(count):
                rest = (rate[i] + extra) * (other_rate[i] + extra) * covariance[i] - overlap * left[i] * right[i]
                # Interpolated covariances can be a little less than semidefinite.
                limit = math.sqrt(larger(own[i], 0.0))
                entry[i] = min(max(rest / pivot[i], -limit), limit) if pivot[i] > 0 else 0.0
                own[i] -= entry[i] * entry[i]
                position[i] += root_dt * entry[i] * scratch.normals[other, i]
            channel += 1
        for i in range(count):
            own[i] = math.sqrt(larger(own[i], 0.0))
            position[i] += root_dt * own[i] * normal[i]


@kernel(reorder=True)
def _read_block(state: _State, loss: int, begin: int, count: int, cells: Cells, sums: Floats) -> None:
    use_widest_registers()
    locate(state.frame, state.positions, begin, count, True, cells)
    for channel in range(state.noise_table.shape[1]):
        blend(state.frame, state.noise_table[loss, channel], cells, count, state.noise[channel, begin:])
    for axis in range(state.positions.shape[0]):
        position, gradient = state.positions[axis, begin:], state.gradient[axis, begin:]
        blend(state.frame, state.gradient_table[loss, axis], cells, count, gradient)
        position_sum = gradient_sum = 0.0
        for i in range(count):
            position_sum += position[i]
            gradient_sum += gradient[i]
        sums[SERVER, axis], sums[MEAN_GRADIENT, axis] = position_sum, gradient_sum
