"""A table of the clients' rows, and the rows of each local step."""

from typing import NamedTuple

import numpy as np

from mfgfl_solvers.models.model import Batch
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.copies import shared_uniform
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.streams import BATCH, below, draw
from mfgfl_solvers.runtime.views import flat

_COPIES_AT_ONCE = 128


class ClientTable(NamedTuple):
    """Client k has rows `starts[k]` to `starts[k + 1]`."""

    features: Floats
    targets: Floats
    """(2, row): as they are, and as a fault flips them."""
    starts: Integers
    every_row: Integers
    """0, 1, 2, …: a full batch is a slice of it."""
    flips_at: Floats
    """(client,): the step of the game's clock from which its labels are flipped, or infinity."""


class Batching(NamedTuple):
    size: int
    """0 for all of a client's rows."""
    by_epochs: bool = False
    """Rows are then shuffled and gone through, and otherwise drawn with replacement."""


class RowSets(NamedTuple):
    """Set i has the rows `rows[first[i]:last[i]]`."""

    rows: Integers
    first: Integers
    last: Integers
    flipped: Integers
    """(set,): 1 for flipped labels, or 0."""


@kernel(inline=True)
def point_of(index: int, weights: Floats) -> int:
    """Which row of `weights` a set is evaluated at. They repeat if there are more sets."""
    return index if index < len(weights) else index % len(weights)


def equal_sets(rows: Integers, flipped: int = 0) -> RowSets:
    """From (set, place)."""
    edges = np.arange(len(rows) + 1) * rows.shape[1]
    return RowSets(rows.reshape(-1), edges[:-1], edges[1:], np.full(len(rows), flipped))


def rows_of(table: ClientTable, batching: Batching, batch: Batch) -> RowSets:
    flipped = (table.flips_at[batch.clients] <= batch.clock).astype(np.int64)
    if batch.streams is None or not batching.size:
        return RowSets(table.every_row, table.starts[batch.clients], table.starts[batch.clients + 1], flipped)
    rows = np.empty((batch.clients.size, batching.size), np.int64)
    counts = np.full(batch.clients.size, batching.size)
    draws = (batch.clients, batch.streams, batch.purpose, batch.step, rows)
    if batch.copies and not batching.by_epochs:
        _share_out_rows(table.starts, *draws, *batch.copies)
    else:
        _draw_rows(table, batching, *draws, counts, np.zeros(row_buffer_size(table, batching), np.int64))
    first = np.arange(0, rows.size, batching.size)
    return RowSets(rows.reshape(-1), first, first + counts, flipped)


def row_buffer_size(table: ClientTable, batching: Batching) -> int:
    """Room for a full batch or an epoch's order, and after it for a batch that is drawn with replacement."""
    return batching.size + (int(np.diff(table.starts).max()) if batching.by_epochs or not batching.size else 0)


@kernel(paste=True)
def own_rows(table: ClientTable, client: int) -> Integers:
    return flat(table.every_row, table.starts[client], table.starts[client + 1] - table.starts[client])


@kernel(inline=True)
def place_batch(
    own: Integers, batching: Batching, stream: int, purpose: int, step: int, resumed: bool, buffer: Integers
) -> tuple[int, int]:
    """Put a batch of a client's `own` rows in the buffer, and return where it starts and ends.

    Unless `resumed`, the buffer must be as this seat's previous step left it.
    """
    size = batching.size
    if size == 0:
        if resumed or step == 0:
            for index in range(own.size):
                buffer[index] = own[index]
        return 0, own.size
    stream = draw(stream, purpose)
    if not (batching.by_epochs and purpose == BATCH):
        drawn = flat(buffer, buffer.size - size, size)
        lowest = own[0]
        for index in range(size):
            drawn[index] = lowest + below(stream, step * size + index, own.size)
        return buffer.size - size, buffer.size
    epoch, position = divmod(step, (own.size + size - 1) // size)
    if resumed or position == 0:
        for index in range(own.size):
            place = below(stream, epoch * own.size + index, index + 1)
            buffer[index] = buffer[place]
            buffer[place] = own[index]
    return position * size, min((position + 1) * size, own.size)


@kernel()
def _draw_rows(
    table: ClientTable, batching: Batching, clients: Integers, streams: Integers, purpose: int, step: int,
    rows: Integers, counts: Integers, buffer: Integers,
) -> None:  # fmt: skip
    for point in range(clients.size):
        own = own_rows(table, clients[point])
        first, last = place_batch(own, batching, streams[point], purpose, step, True, buffer)
        counts[point] = last - first
        for place in range(last - first):
            rows[point, place] = buffer[first + place]


@kernel()
def _share_out_rows(
    starts: Integers, clients: Integers, streams: Integers, purpose: int, step: int, rows: Integers,
    copy_index: Integers, strides: Floats,
) -> None:  # fmt: skip
    """Draw with replacement, so that the copies of a client together use its rows evenly."""
    size = rows.shape[1]
    begin = 0
    while begin < clients.size:
        client = clients[begin]
        end = begin + 1
        limit = min(clients.size, begin + _COPIES_AT_ONCE)
        while end < limit and clients[end] == client and streams[end] == streams[begin]:
            end += 1
        first = starts[client]
        count = starts[client + 1] - starts[client]
        stream = draw(streams[begin], purpose)
        own = flat(rows, begin * size, (end - begin) * size)
        copies = flat(copy_index, begin, end - begin)
        for place in range(size):
            for point in range(copies.size):  # The compiler lifts their common draw out of this loop.
                share = shared_uniform(stream, step * size + place, copies[point], strides)
                own[np.uint64(point * size + place)] = first + int(share * count)
        begin = end
