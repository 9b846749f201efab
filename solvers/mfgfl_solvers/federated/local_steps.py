"""One client's local steps in compiled code, for the built-in models."""

from typing import Any, NamedTuple

import numpy as np

from mfgfl_solvers.federated.round import Fleet
from mfgfl_solvers.federated.rules import StepForm
from mfgfl_solvers.models.batches import Batching, ClientTable, own_rows, place_batch, row_buffer_size
from mfgfl_solvers.models.built_in import Architecture, gradient, hessian_product, new_scratch
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import aligned_zeros
from mfgfl_solvers.runtime.simd.registers import use_widest_registers
from mfgfl_solvers.runtime.stages import is_stopped
from mfgfl_solvers.runtime.streams import ADAPTATION_BATCH, BATCH, HESSIAN_BATCH, add_noise


class Workspace(NamedTuple):
    """One thread's own."""

    vectors: Floats
    rows: Integers
    scratch: Floats
    hessian_product: Any
    """None unless the rule needs one, which spares compiling it."""


def new_workspace(model: Architecture, table: ClientTable, batching: Batching, form: StepForm, size: int) -> Workspace:
    vectors = aligned_zeros((4, -(-size // 16) * 16), table.features.dtype)
    room = aligned_zeros((size,), vectors.dtype) if form.inner_step and not form.first_order else None
    return Workspace(vectors, aligned_zeros((row_buffer_size(table, batching),), np.int64), new_scratch(model), room)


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
def _subtract_multiple(start: Floats, factor: float, direction: Floats, out: Floats) -> None:
    rounded = out.dtype.type(factor)
    for index in range(out.size):
        out[index] = start[index] - rounded * direction[index]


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
def _copy(source: Floats, out: Floats) -> None:
    for index in range(out.size):
        out[index] = source[index]


@kernel()
def _subtract_hessian_term(
    model: Architecture,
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
        _subtract_multiple(slope, inner_step, room, slope)


@kernel(paste=True)
def train_client(
    model: Architecture, table: ClientTable, batching: Batching, form: StepForm, fleet: Fleet, round_index: int,
    client: int, steps: int, stream: int, multipliers: Floats, correction: Floats, server: Floats, out: Floats,
    workspace: Workspace, counters: Integers,
) -> None:  # fmt: skip
    """Take `steps` from `server` into `out`. An empty `correction` adds nothing."""
    size, vectors, buffer, scratch = server.size, workspace.vectors, workspace.rows, workspace.scratch
    weights, rate, slope, adapted = vectors[0, :size], vectors[1, :size], vectors[2, :size], vectors[3, :size]
    features, own, noise = table.features, own_rows(table, client), fleet.noise[client]
    flips_at = (table.flips_at[client] - round_index * fleet.clock_steps) * fleet.full_steps[client]
    _copy(server, weights)
    _fill_rates(multipliers, fleet.step, rate)
    for step in range(steps):
        if is_stopped(counters):
            break
        targets, point = table.targets[int(flips_at <= step * fleet.clock_steps)], weights
        if form.inner_step > 0:
            first, last = place_batch(own, batching, stream, ADAPTATION_BATCH, step, False, buffer)
            gradient(model, features, targets, buffer[first:last], weights, slope, scratch)
            _subtract_multiple(weights, form.inner_step, slope, adapted)
            point = adapted
        first, last = place_batch(own, batching, stream, BATCH, step, False, buffer)
        gradient(model, features, targets, buffer[first:last], point, slope, scratch)
        if form.inner_step > 0 and not form.first_order:
            first, last = place_batch(own, batching, stream, HESSIAN_BATCH, step, False, buffer)
            rows, room = buffer[first:last], workspace.hessian_product
            _subtract_hessian_term(model, features, targets, rows, weights, form.inner_step, slope, room, scratch)
        _descend(weights, rate, slope, correction, form.proximal, server)
        if noise.size:
            add_noise(stream, step, 1.0, noise, weights)
    _copy(weights, out)
