"""Linear and logistic regression.

Rows go in blocks, whose outputs lie side by side in the scratch, so that one `exp` serves a register of rows.
"""

from typing import Any

import numpy as np

from mfgfl_solvers.models.batches import RowSets, point_of
from mfgfl_solvers.models.products import multiply
from mfgfl_solvers.models.row_losses import LINEAR, row_curvature, row_loss, row_slope
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.lanes import lane_count, lane_sum, load, store
from mfgfl_solvers.runtime.views import flat, matrix

_BLOCK_ROWS = 128
SINGLE_OUTPUT_SCRATCH_SHAPE = (3, _BLOCK_ROWS)
_OUTPUTS, _GIVEN, _RESULTS = range(3)


@kernel(inline=True)
def _inner_products(features: Floats, block: Integers, vector: Floats, out: Floats) -> None:
    line, lanes = matrix(vector, 0, 1, vector.size, vector.size), lane_count(vector)
    for place in range(block.size):
        products = load(features, block[place], 0, 0.0) * load(line, 0, 0, 0.0)
        for column in range(lanes, vector.size, lanes):
            products = products + load(features, block[place], column, 0.0) * load(line, 0, column, 0.0)
        out[place] = lane_sum(products)


@kernel(inline=True)
def _add_multiples(features: Floats, block: Integers, factors: Floats, scale: float, out: Floats) -> None:
    line = matrix(out, 0, 1, out.size, out.size)
    for column in range(0, out.size, lane_count(out)):
        total = factors[0] * load(features, block[0], column, 0.0)
        for place in range(1, block.size):
            total = total + factors[np.uint64(place)] * load(features, block[np.uint64(place)], column, 0.0)
        store(line, 0, column, load(line, 0, column, 0.0) + scale * total)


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
    loss = error = relative_error = 0.0
    for first in range(0, rows.size, _BLOCK_ROWS):
        block = rows[first : first + _BLOCK_ROWS]
        _inner_products(features, block, weights, scratch[_OUTPUTS])
        _gather(targets, block, scratch[_GIVEN])
        used = matrix(scratch, 0, len(scratch), block.size, _BLOCK_ROWS)
        for place in range(0, block.size, lane_count(used)):
            losses = row_loss(link, load(used, _OUTPUTS, place, 0.0), load(used, _GIVEN, place, 0.0))
            store(scratch, _RESULTS, place, losses)
        for place in range(block.size):
            row_error, row_relative_error = _errors(
                link, float(scratch[_OUTPUTS, place]), float(scratch[_GIVEN, place])
            )
            loss += scratch[_RESULTS, place]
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
    """Small sets share a block. One alone would leave the processor waiting for each result in turn."""
    outputs, given, results, begin = scratch[_OUTPUTS], scratch[_GIVEN], scratch[_RESULTS], 0
    while begin < len(out):
        end, rows = begin + 1, sets.last[begin] - sets.first[begin]
        while end < len(out) and rows + sets.last[end] - sets.first[end] <= _BLOCK_ROWS:
            end, rows = end + 1, rows + sets.last[end] - sets.first[end]
        for skipped in range(0, rows, _BLOCK_ROWS):
            filled = 0
            for index in range(begin, end):
                block, point = _block_of(sets, index, skipped), point_of(index, weights)
                _inner_products(features, block, weights[point], flat(outputs, filled, block.size))
                if along is None:
                    _gather(targets[sets.flipped[index]], block, flat(given, filled, block.size))
                else:
                    _inner_products(features, block, along[point], flat(given, filled, block.size))
                filled += block.size
            used = matrix(scratch, 0, len(scratch), filled, _BLOCK_ROWS)
            for place in range(0, filled, lane_count(used)):
                output, other = load(used, _OUTPUTS, place, 0.0), load(used, _GIVEN, place, 0.0)
                factor = row_slope(link, output, other) if along is None else row_curvature(link, output) * other
                store(scratch, _RESULTS, place, factor)
            filled = 0
            for index in range(begin, end):
                block = _block_of(sets, index, skipped)
                if block.size:
                    scale = 1.0 / (sets.last[index] - sets.first[index])
                    _add_multiples(features, block, flat(results, filled, block.size), scale, out[index])
                filled += block.size
        begin = end
