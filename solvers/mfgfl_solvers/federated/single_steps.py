"""The parts of one local step for a whole cohort, for callers that must return to Python between steps.

They draw what `train_client` draws. Arrays have a row a seat.
"""

from typing import Any

from mfgfl_solvers.federated.batches import place_batch, span_of
from mfgfl_solvers.federated.local_steps import Workspace, fill_rates
from mfgfl_solvers.federated.setup import Rates, Rule, Table
from mfgfl_solvers.models.model import Model, gradient, hessian_product, value
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.streams import add_noise, seat_stream


@kernel()
def cohort_streams(seed: int, round_index: int, out: Integers) -> None:
    for seat in range(out.size):
        out[seat] = seat_stream(seed, round_index, seat)


@kernel()
def cohort_rates(rates: Rates, round_index: int, members: Integers, out: Floats) -> None:
    for seat in range(members.size):
        fill_rates(rates, round_index, members[seat], 1.0, out[seat])


@kernel()
def cohort_noise(streams: Integers, step: int, deviations: Floats, weights: Floats) -> None:
    for seat in range(streams.size):
        add_noise(streams[seat], step, deviations[seat], weights[seat])


@kernel()
def cohort_losses(
    model: Model, table: Table, members: Integers, flipped: Integers, server: Floats, out: Floats, scratch: Floats
) -> None:
    for seat in range(members.size):
        rows = table.every_row[span_of(table, members[seat])]
        out[seat] = value(model, table.features, table.targets[flipped[seat]], rows, server, scratch)


@kernel()
def cohort_derivatives(
    model: Model,
    table: Table,
    rule: Rule,
    members: Integers,
    flipped: Integers,
    streams: Integers,
    purpose: int,
    step: int,
    points: Floats,
    directions: Any,
    out: Floats,
    workspace: Workspace,
) -> None:
    """Each seat's gradient on its batch, or its Hessian's product with `directions` if those are not None."""
    features, buffer, scratch = table.features, workspace.rows, workspace.scratch
    for seat in range(members.size):
        own, targets = table.every_row[span_of(table, members[seat])], table.targets[flipped[seat]]
        first, last = place_batch(own, rule, streams[seat], purpose, step, True, buffer)
        rows = buffer[first:last]
        if directions is None:
            gradient(model, features, targets, rows, points[seat], out[seat], scratch)
        else:
            hessian_product(model, features, targets, rows, points[seat], directions[seat], out[seat], scratch)
