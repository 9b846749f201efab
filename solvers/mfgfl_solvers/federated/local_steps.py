"""Local steps in compiled code, for the built-in models. A group of seats takes each step together."""

from typing import Any, NamedTuple

import numpy as np

from mfgfl_solvers.federated.rates import RateTable
from mfgfl_solvers.federated.round import Fleet
from mfgfl_solvers.federated.rules import StepForm
from mfgfl_solvers.models.batches import Batching, ClientTable, RowSets, own_rows, place_batch, row_buffer_size
from mfgfl_solvers.models.built_in import Architecture, derivatives, new_scratch
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import aligned_zeros
from mfgfl_solvers.runtime.simd.registers import use_widest_registers
from mfgfl_solvers.runtime.stages import is_stopped
from mfgfl_solvers.runtime.streams import ADAPTATION_BATCH, BATCH, HESSIAN_BATCH, add_noise
from mfgfl_solvers.runtime.views import flat, whole

# A group's weights and rows stay in the first cache.
_NUMBERS_A_GROUP = 512


class Seats(NamedTuple):
    """Those of one round, with the replicas' one after another. Arrays are (seat, …)."""

    round_index: int
    members: Integers
    steps: Integers
    streams: Integers
    corrections: Floats
    ends: Floats
    """These two keep their axes (replica, seat, weight). `corrections` may be empty."""


class Workspace(NamedTuple):
    """One thread's own. Arrays are (seat in the group, …)."""

    weights: Floats
    rates: Floats
    slopes: Floats
    anchors: Floats
    adapted: Floats
    hessian_products: Any
    """None unless the rule needs them, which spares compiling them."""
    sets: RowSets
    scratch: Floats


def new_workspace(model: Architecture, table: ClientTable, batching: Batching, form: StepForm, size: int) -> Workspace:
    room = row_buffer_size(table, batching)
    group = max(_NUMBERS_A_GROUP // max(size, room), 1)
    weights, rates, slopes, anchors, adapted, products = (
        aligned_zeros((group, size), table.features.dtype) for _ in range(6)
    )
    sets = RowSets(*(aligned_zeros((length,), np.int64) for length in (group * room, group, group, group)))
    has_hessian = form.inner_step and not form.first_order
    return Workspace(
        weights, rates, slopes, anchors, adapted, products if has_hessian else None, sets, new_scratch(model)
    )


@kernel()
def _fill_rates(multipliers: Floats, step: float, out: Floats) -> None:
    if multipliers.size == 1:
        rate = step * multipliers[0]
        for index in range(out.size):
            out[index] = rate
    else:
        for index in range(out.size):
            out[index] = step * multipliers[index]


@kernel()
def _copy(source: Floats, out: Floats) -> None:
    for index in range(out.size):
        out[index] = source[index]


@kernel()
def _subtract_multiple(start: Floats, factor: float, direction: Floats, out: Floats) -> None:
    rounded, origin, towards, end = out.dtype.type(factor), whole(start), whole(direction), whole(out)
    for index in range(end.size):
        end[index] = origin[index] - rounded * towards[index]


@kernel()
def _descend(
    weights: Floats, rates: Floats, slope: Floats, correction: Floats, proximal: float, anchor: Floats
) -> None:
    use_widest_registers()
    pull = weights.dtype.type(proximal)
    if pull != 0:
        for index in range(weights.size):
            slope[index] += pull * (weights[index] - anchor[index])
    if correction.size:
        for index in range(weights.size):
            weights[index] -= rates[index] * (slope[index] + correction[index])
    else:
        for index in range(weights.size):
            weights[index] -= rates[index] * slope[index]


@kernel()
def _place_batches(
    table: ClientTable, batching: Batching, seats: Seats, first: int, count: int, purpose: int, step: int, sets: RowSets
) -> None:
    """A seat that has taken its steps gets no rows."""
    room = sets.rows.size // sets.first.size
    for place in range(count):
        seat, start, end = first + place, 0, 0
        if step < seats.steps[seat]:
            own, buffer = own_rows(table, seats.members[seat]), flat(sets.rows, place * room, room)
            start, end = place_batch(own, batching, seats.streams[seat], purpose, step, False, buffer)
        sets.first[place], sets.last[place] = place * room + start, place * room + end


@kernel()
def _subtract_hessian_terms(
    model: Architecture, table: ClientTable, sets: RowSets, weights: Floats, inner_step: float, slopes: Floats,
    room: Any, scratch: Floats,
) -> None:  # fmt: skip
    if room is not None:
        derivatives(model, table, sets, weights, slopes, room[: len(slopes)], scratch)
        _subtract_multiple(slopes, inner_step, room, slopes)


@kernel(paste=True)
def train_group(
    model: Architecture, table: ClientTable, batching: Batching, form: StepForm, fleet: Fleet, rates: RateTable,
    seats: Seats, first: int, count: int, servers: Floats, workspace: Workspace, counters: Integers,
) -> None:  # fmt: skip
    """Fill the `ends` of `count` seats, from the `first` on. `servers` are (replica, weight)."""
    weights, slopes, sets, scratch = (
        workspace.weights[:count],
        workspace.slopes[:count],
        workspace.sets,
        workspace.scratch,
    )
    multipliers, most = rates.values[min(seats.round_index, len(rates.values) - 1)], 0
    for place in range(count):
        server = servers[(first + place) // (seats.members.size // len(servers))]
        _copy(server, weights[place])
        if form.proximal != 0:
            _copy(server, workspace.anchors[place])
        _fill_rates(multipliers[rates.columns[seats.members[first + place]]], fleet.step, workspace.rates[place])
        most = max(most, seats.steps[first + place])
    size, width, clock = weights.shape[1], seats.corrections.shape[2], seats.round_index * fleet.clock_steps
    corrections = flat(seats.corrections, first * width, count * width)
    for step in range(most + 1):
        for place in range(count):
            client = seats.members[first + place]
            flips_at = (table.flips_at[client] - clock) * fleet.full_steps[client]
            sets.flipped[place] = flips_at <= step * fleet.clock_steps
            if step == seats.steps[first + place]:  # What the group's later steps do to it is dropped.
                _copy(weights[place], flat(seats.ends, (first + place) * size, size))
        if step == most or is_stopped(counters):
            break
        points = weights
        if form.inner_step > 0:
            points = workspace.adapted[:count]
            _place_batches(table, batching, seats, first, count, ADAPTATION_BATCH, step, sets)
            derivatives(model, table, sets, weights, None, slopes, scratch)
            _subtract_multiple(weights, form.inner_step, slopes, points)
        _place_batches(table, batching, seats, first, count, BATCH, step, sets)
        derivatives(model, table, sets, points, None, slopes, scratch)
        if form.inner_step > 0 and not form.first_order:
            _place_batches(table, batching, seats, first, count, HESSIAN_BATCH, step, sets)
            room = workspace.hessian_products
            _subtract_hessian_terms(model, table, sets, weights, form.inner_step, slopes, room, scratch)
        _descend(
            whole(weights), whole(workspace.rates), whole(slopes), corrections, form.proximal, whole(workspace.anchors)
        )
        for place in range(count if fleet.noise.size else 0):
            add_noise(
                seats.streams[first + place], step, 1.0, fleet.noise[seats.members[first + place]], weights[place]
            )
