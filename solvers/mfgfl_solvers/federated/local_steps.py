"""One client's work in a round."""

import math
from typing import Any, NamedTuple

import numpy as np

from mfgfl_solvers.federated.batches import place_batch, row_buffer_size, span_of
from mfgfl_solvers.federated.setup import Clients, Rates, Rule, Table
from mfgfl_solvers.models.model import Model, gradient, hessian_product, new_scratch, value
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.atomics import read
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import aligned_zeros
from mfgfl_solvers.runtime.simd.registers import use_widest_registers
from mfgfl_solvers.runtime.streams import ADAPTATION_BATCH, BATCH, HESSIAN_BATCH, add_noise


class Workspace(NamedTuple):
    """One thread's own."""

    vectors: Floats
    rows: Integers
    scratch: Floats
    hessian_product: Any
    """None unless the rule needs one, which spares compiling it."""


def new_workspace(model: Model, table: Table, rule: Rule, weight_count: int) -> Workspace:
    vectors = aligned_zeros((4, -(-weight_count // 16) * 16), table.features.dtype)
    room = aligned_zeros((weight_count,), vectors.dtype) if rule.inner_step and not rule.first_order else None
    return Workspace(vectors, aligned_zeros((row_buffer_size(table, rule),), np.int64), new_scratch(model), room)


@kernel()
def fill_rates(rates: Rates, round_index: int, client: int, step: float, out: Floats) -> None:
    """`step` times Λ."""
    own = rates.values[min(round_index, len(rates.values) - 1), rates.columns[client]]
    if own.size == 1:
        rate = step * own[0]
        for index in range(out.size):
            out[index] = rate
    else:
        for index in range(out.size):
            out[index] = step * own[index]
    for index in range(rates.fixed.shape[1]):
        if not math.isnan(rates.fixed[client, index]):
            out[index] = step * rates.fixed[client, index]


@kernel()
def subtract_multiple(start: Floats, factor: float, direction: Floats, out: Floats) -> None:
    rounded = out.dtype.type(factor)
    for index in range(out.size):
        out[index] = start[index] - rounded * direction[index]


@kernel()
def _descend(weights: Floats, rates: Floats, slope: Floats, proximal: float, anchor: Floats) -> None:
    use_widest_registers()
    pull = weights.dtype.type(proximal)
    if pull == 0:
        for index in range(weights.size):
            weights[index] -= rates[index] * slope[index]
    else:
        for index in range(weights.size):
            weights[index] -= rates[index] * (slope[index] + pull * (weights[index] - anchor[index]))


@kernel()
def _copy(source: Floats, out: Floats) -> None:
    for index in range(out.size):
        out[index] = source[index]


@kernel()
def _subtract_hessian_term(
    model: Model,
    features: Floats,
    targets: Floats,
    rows: Integers,
    weights: Floats,
    inner_step: float,
    slope: Floats,
    room: Any,
    scratch: Floats,
) -> None:
    if room is not None:
        hessian_product(model, features, targets, rows, weights, slope, room, scratch)
        subtract_multiple(slope, inner_step, room, slope)


@kernel(paste=True)
def train_client(
    model: Model,
    table: Table,
    clients: Clients,
    rule: Rule,
    rates: Rates,
    round_index: int,
    client: int,
    steps: int,
    stream: int,
    server: Floats,
    out: Floats,
    workspace: Workspace,
    stop: Integers,
) -> float:
    """Take `steps` from `server` into `out`. Returns the loss before them, if q-FFL needs it."""
    size, vectors, buffer, scratch = server.size, workspace.vectors, workspace.rows, workspace.scratch
    weights, rate, slope, adapted = vectors[0, :size], vectors[1, :size], vectors[2, :size], vectors[3, :size]
    features, own, noise = table.features, table.every_row[span_of(table, client)], clients.noise[client]
    # Epochs give each client its own number of steps, which share the round's time evenly.
    flips_at = (clients.flips_at[client] - round_index * rule.clock_steps) * clients.full_steps[client]
    loss = value(model, features, table.targets[int(flips_at <= 0)], own, server, scratch) if rule.q > 0 else 0.0
    _copy(server, weights)
    fill_rates(rates, round_index, client, rule.step, rate)
    for step in range(steps):
        if read(stop, 0):
            break
        targets, point = table.targets[int(flips_at <= step * rule.clock_steps)], weights
        if rule.inner_step > 0:
            first, last = place_batch(own, rule, stream, ADAPTATION_BATCH, step, False, buffer)
            gradient(model, features, targets, buffer[first:last], weights, slope, scratch)
            subtract_multiple(weights, rule.inner_step, slope, adapted)
            point = adapted
        first, last = place_batch(own, rule, stream, BATCH, step, False, buffer)
        gradient(model, features, targets, buffer[first:last], point, slope, scratch)
        if rule.inner_step > 0 and not rule.first_order:
            first, last = place_batch(own, rule, stream, HESSIAN_BATCH, step, False, buffer)
            rows, room = buffer[first:last], workspace.hessian_product
            _subtract_hessian_term(model, features, targets, rows, weights, rule.inner_step, slope, room, scratch)
        _descend(weights, rate, slope, rule.proximal, server)
        if noise.size:
            add_noise(stream, step, noise, weights)
    _copy(weights, out)
    return loss
