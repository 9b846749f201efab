"""Real minibatch FedAvg on many copies of each client, under a feedback policy."""

import math
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.models.single_output import SINGLE_OUTPUT_SCRATCH_SHAPE, single_output_gradient
from mfgfl_solvers.motion import Motion
from mfgfl_solvers.pde.cloud import ANCHOR
from mfgfl_solvers.pde.interpolation import BLOCK, Cells, blend, locate, new_cells
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.normals import fill_mirrored_normals
from mfgfl_solvers.runtime.streams import below, draw
from mfgfl_solvers.runtime.threads import Team


class Shards(NamedTuple):
    """The clients' rows. The arrays after `penalty` are by client."""

    link: int
    batch: int
    """Rows drawn with replacement for a step, or 0 for all of them."""
    features: Floats
    targets: Floats
    """(2, row): clean, and as a fault flips them."""
    penalty: Floats
    first_row: Integers
    sizes: Integers
    flipped_from: Integers
    """The first step on flipped labels."""
    kind: Integers
    influence: Floats


class Replicas:
    """Client c's copies are the columns of `positions` from c · count on."""

    def __init__(self, motion: Motion, shards: Shards, start: Floats, stream: int, extra_rate: float) -> None:
        self.motion, self.positions = motion, start
        self._shards, self._stream, self._extra_rate = shards, stream, float(extra_rate)
        self._count = start.shape[1] // len(shards.kind)
        self._team = Team(len(shards.kind) * math.ceil(self._count / BLOCK))

    def field(self) -> Floats:
        means = self.positions.reshape(len(self.positions), -1, self._count).mean(axis=2)
        server = np.einsum("wc,c->w", means, self._shards.influence)
        return np.array([np.zeros_like(server), server])  # FedAvg has no use for the mean gradient.

    def gather_at(self, step: int, server: Floats) -> None:
        self.positions[:] = server[:, None]

    def advance(self, step: int, field: Floats, policy_frame: Floats, policy: Floats) -> None:
        shards, weights = self._shards, len(self.positions)

        def work(first: int, last: int) -> None:
            _step_tasks(
                self.motion, shards, self.positions, self._count, first, last, step, self._stream, self._extra_rate,
                field[ANCHOR], policy_frame, policy, new_cells(weights), np.empty((3, weights, BLOCK)),
                np.empty((2, weights)), np.empty((3, shards.batch or shards.sizes.max()), np.int64),
                np.empty(SINGLE_OUTPUT_SCRATCH_SHAPE),
            )  # fmt: skip

        self._team.run(work)


@kernel()
def _deal(stream: int, copies: int, size: int, first_copy: int, tickets: Integers, strides: Integers) -> None:
    """For each place in the batch, a random order in which the copies take turns through the client's rows.

    A ticket is uniform below copies · size, and names the row ticket // copies. So each copy draws independently
    with replacement, while together they use all rows equally, and their average has almost no sampling error.
    """
    for place in range(tickets.size):
        own = draw(stream, place)
        stride = 1 + below(own, 0, copies)
        while math.gcd(stride, copies) > 1:
            stride += 1
        strides[place] = stride % copies * size
        tickets[place] = (below(own, 1, copies * size) + first_copy * stride % copies * size) % (copies * size)


@kernel()
def _step_tasks(
    motion: Motion, shards: Shards, positions: Floats, copies: int, first: int, last: int, step: int, seed: int,
    extra_rate: float, anchor: Floats, policy_frame: Floats, policy: Floats, cells: Cells, by_point: Floats,
    by_weight: Floats, by_row: Integers, scratch: Floats,
) -> None:  # fmt: skip
    weights, blocks = positions.shape[0], -(-copies // BLOCK)
    rates, normals, model, gradient = by_point[0], by_point[1], by_weight[0], by_weight[1]
    tickets, strides = by_row[1, : shards.batch], by_row[2, : shards.batch]
    for task in range(first, last):
        client, block = divmod(task, blocks)
        begin, count = client * copies + block * BLOCK, min(BLOCK, copies - block * BLOCK)
        kind, size, first_row = shards.kind[client], shards.sizes[client], shards.first_row[client]
        targets, stream = shards.targets[int(step >= shards.flipped_from[client])], draw(draw(seed, step), client)
        locate(policy_frame, positions, begin, count, False, cells)
        for axis in range(weights):
            blend(policy_frame, policy[kind, axis], cells, count, rates[axis])
            fill_mirrored_normals(draw(draw(stream, axis), block), count, normals[axis], by_point[2, 0])
        rows = by_row[0, : shards.batch or size]
        for place in range(rows.size):
            rows[place] = first_row + place
        _deal(draw(stream, weights), copies, size, block * BLOCK, tickets, strides)
        for i in range(count):
            for place in range(tickets.size):
                rows[place] = first_row + int((tickets[place] + 0.5) * (1 / copies))
                ticket = tickets[place] + strides[place]
                tickets[place] = ticket if ticket < copies * size else ticket - copies * size
            for axis in range(weights):
                model[axis] = positions[axis, begin + i]
            single_output_gradient(shards.link, shards.features, targets, rows, model, gradient, scratch)
            for axis in range(weights):
                own = model[axis]
                slope = gradient[axis] + shards.penalty[axis] * own + motion.proximal * (own - anchor[axis])
                noise = math.sqrt(motion.dt * motion.noise_variance[kind, axis]) * normals[axis, i]
                positions[axis, begin + i] = own - motion.dt * (rates[axis, i] + extra_rate) * slope + noise
