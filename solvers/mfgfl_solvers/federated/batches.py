"""The rows of each local step."""

import numpy as np

from mfgfl_solvers.federated.setup import Rule, Table
from mfgfl_solvers.runtime.arrays import Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.streams import BATCH, below, draw


def row_buffer_size(table: Table, rule: Rule) -> int:
    """Room for a full batch or an epoch's order, and after it for a batch that is drawn with replacement."""
    return rule.batch + (int(np.diff(table.starts).max()) if rule.shuffles or not rule.batch else 0)


@kernel(inline=True)
def span_of(table: Table, client: int) -> slice:
    return slice(table.starts[client], table.starts[client + 1])


@kernel()
def place_batch(
    own: Integers, rule: Rule, stream: int, purpose: int, step: int, resumed: bool, buffer: Integers
) -> tuple[int, int]:
    """Put a batch of a client's `own` rows in the buffer, and return where it starts and ends.

    Unless `resumed`, the buffer must be as this seat's previous step left it.
    """
    batch = rule.batch
    if batch == 0:
        if resumed or step == 0:
            for index in range(own.size):
                buffer[index] = own[index]
        return 0, own.size
    stream = draw(stream, purpose)
    if not (rule.shuffles and purpose == BATCH):
        start = buffer.size - batch
        for index in range(batch):
            buffer[start + index] = own[0] + below(stream, step * batch + index, own.size)
        return start, buffer.size
    epoch, position = divmod(step, (own.size + batch - 1) // batch)
    if resumed or position == 0:
        for index in range(own.size):
            place = below(stream, epoch * own.size + index, index + 1)
            buffer[index] = buffer[place]
            buffer[place] = own[index]
    return position * batch, min((position + 1) * batch, own.size)
