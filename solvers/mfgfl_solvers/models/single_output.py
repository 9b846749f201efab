"""Linear and logistic regression:  ∇L = mean of ℓ′(x · w) x,  and  ∇²L v = mean of ℓ″(x · w) (x · v) x.

Rows go in blocks, whose outputs lie side by side in the scratch, so that one `exp` serves a pack of rows.
"""

from typing import Any

import numpy as np

from mfgfl_solvers.models.batches import RowSets, point_of
from mfgfl_solvers.models.products import multiply
from mfgfl_solvers.models.row_losses import LINEAR, row_curvature, row_loss, row_slope
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import lane_sum, load, load_before, pack_size, store, store_before
from mfgfl_solvers.runtime.views import flat

_BLOCK_ROWS = 128
SINGLE_OUTPUT_SCRATCH_SHAPE = (3, _BLOCK_ROWS)


@kernel(inline=True)
def _inner_products(features: Floats, block: Integers, vector: Floats, out: Floats) -> None:
    """out[r] = x_r · vector"""
    last = (vector.size - 1) // pack_size(vector) * pack_size(vector)
    tail = load_before(vector, last, vector.size, 0.0)
    for place in range(block.size):
        row = features[np.uint64(block[place])]
        products = tail * load_before(row, last, vector.size, 0.0)
        for column in range(0, last, pack_size(vector)):
            products = products + load(row, column) * load(vector, column)
        out[place] = lane_sum(products)


@kernel(inline=True)
def _add_multiples(features: Floats, block: Integers, factors: Floats, scale: float, out: Floats) -> None:
    """out += scale Σ factors[r] x_r"""
    for column in range(0, out.size, pack_size(out)):
        total = factors[0] * load_before(features[block[0]], column, out.size, 0.0)
        for place in range(np.uint64(1), np.uint64(block.size)):
            total = total + factors[place] * load_before(features[np.uint64(block[place])], column, out.size, 0.0)
        store_before(out, column, out.size, load_before(out, column, out.size, 0.0) + scale * total)


@kernel(inline=True)
def _gather(targets: Floats, block: Integers, out: Floats) -> None:
    for place in range(block.size):
        out[place] = targets[np.uint64(block[place])]


@kernel(inline=True)
def _errors(link: int, output: float, target: float) -> tuple[float, float]:
    """|error| and |error / target|, or whether the class is wrong."""
    if link == LINEAR:
        return abs(output - target), abs((output - target) / target)
    return 1.0 * ((output > 0) != (target > 0.5)), 0.0


@kernel()
def single_output_totals(
    link: int, features: Floats, targets: Floats, rows: Integers, weights: Floats, scratch: Floats
) -> tuple[float, float, float]:
    outputs, given, losses = scratch
    loss = error = relative_error = 0.0
    for first in range(0, rows.size, _BLOCK_ROWS):
        block = rows[first : first + _BLOCK_ROWS]
        _inner_products(features, block, weights, outputs)
        _gather(targets, block, given)
        for place in range(0, block.size, pack_size(scratch)):
            store(losses, place, row_loss(link, load(outputs, place), load(given, place)))
        for place in range(block.size):
            row_error, row_relative_error = _errors(link, float(outputs[place]), float(given[place]))
            loss += losses[place]
            error += row_error
            relative_error += row_relative_error
    return loss, error, relative_error


@kernel()
def add_totals_by_product(
    link: int, features: Floats, targets: Floats, starts: Integers, weights: Floats, outputs: Floats, losses: Floats,
    errors: Floats, relative_errors: Floats,
) -> None:  # fmt: skip
    """`single_output_totals` of many models, as (client, model). Each row is read once, and not once a model.

    `weights` is (weight, model), and `outputs` is scratch for a block, as (row, model).
    """
    client = 0
    for first in range(0, len(features), len(outputs)):
        block = features[first : first + len(outputs)]
        multiply(block, weights, outputs[: len(block)], False)
        for place in range(len(block)):
            while first + place >= starts[client + 1]:
                client += 1
            target = float(targets[first + place])
            for model in range(outputs.shape[1]):
                output = float(outputs[place, model])
                error, relative_error = _errors(link, output, target)
                losses[client, model] += row_loss(link, output, target)
                errors[client, model] += error
                relative_errors[client, model] += relative_error


@kernel(paste=True)
def _block_of(sets: RowSets, index: int, skipped: int) -> Integers:
    first = sets.first[index] + skipped
    return flat(sets.rows, first, min(sets.last[index] - first, _BLOCK_ROWS))


@kernel()
def add_single_output_derivatives(
    link: int, features: Floats, targets: Floats, sets: RowSets, weights: Floats, along: Any, out: Floats,
    scratch: Floats,
) -> None:  # fmt: skip
    """Gradients, or with `along` Hessian products. Each row adds its x times a factor, which is ℓ′ or ℓ″ (x · v).

    Small sets share a block. One alone would leave the processor waiting for each result in turn.
    """
    outputs, given, factors = scratch
    begin = 0
    while begin < len(out):
        end = begin + 1
        rows = sets.last[begin] - sets.first[begin]
        while end < len(out) and rows + sets.last[end] - sets.first[end] <= _BLOCK_ROWS:
            rows += sets.last[end] - sets.first[end]
            end += 1
        for skipped in range(0, rows, _BLOCK_ROWS):
            filled = 0
            for index in range(begin, end):
                block = _block_of(sets, index, skipped)
                point = point_of(index, weights)
                _inner_products(features, block, weights[point], flat(outputs, filled, block.size))
                if along is None:
                    _gather(targets[sets.flipped[index]], block, flat(given, filled, block.size))
                else:
                    _inner_products(features, block, along[point], flat(given, filled, block.size))
                filled += block.size
            for place in range(0, filled, pack_size(scratch)):
                if along is None:
                    store(factors, place, row_slope(link, load(outputs, place), load(given, place)))
                else:
                    store(factors, place, row_curvature(link, load(outputs, place)) * load(given, place))
            filled = 0
            for index in range(begin, end):
                block = _block_of(sets, index, skipped)
                if block.size:
                    scale = 1.0 / (sets.last[index] - sets.first[index])
                    _add_multiples(features, block, flat(factors, filled, block.size), scale, out[index])
                filled += block.size
        begin = end
