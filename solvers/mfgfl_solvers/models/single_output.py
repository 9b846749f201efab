"""Linear and logistic regression. Each kernel is a sum or a mean over `rows`, without the penalty.

Rows go in blocks, whose outputs lie side by side in the scratch, so that one `exp` serves a register of rows.
"""

from mfgfl_solvers.models.products import matrix
from mfgfl_solvers.models.row_losses import LINEAR, row_curvature, row_loss, row_slope
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.lanes import lane_count, lane_sum, load, store

_BLOCK_ROWS = 64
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
def _add_multiples(features: Floats, block: Integers, factors: Floats, out: Floats, is_first: bool) -> None:
    line = matrix(out, 0, 1, out.size, out.size)
    for column in range(0, out.size, lane_count(out)):
        total = factors[0] * load(features, block[0], column, 0.0)
        for place in range(1, block.size):
            total = total + factors[place] * load(features, block[place], column, 0.0)
        store(line, 0, column, total if is_first else total + load(line, 0, column, 0.0))


@kernel(inline=True)
def _outputs_and_targets(features: Floats, targets: Floats, block: Integers, weights: Floats, scratch: Floats) -> None:
    _inner_products(features, block, weights, scratch[_OUTPUTS])
    for place in range(block.size):
        scratch[_GIVEN, place] = targets[block[place]]


@kernel()
def single_output_totals(
    link: int, features: Floats, targets: Floats, rows: Integers, weights: Floats, scratch: Floats
) -> tuple[float, float, float]:
    loss = error = relative_error = 0.0
    for first in range(0, rows.size, _BLOCK_ROWS):
        block = rows[first : first + _BLOCK_ROWS]
        _outputs_and_targets(features, targets, block, weights, scratch)
        used = matrix(scratch, 0, len(scratch), block.size, _BLOCK_ROWS)
        for place in range(0, block.size, lane_count(used)):
            losses = row_loss(link, load(used, _OUTPUTS, place, 0.0), load(used, _GIVEN, place, 0.0))
            store(scratch, _RESULTS, place, losses)
        for place in range(block.size):
            output, target = float(scratch[_OUTPUTS, place]), float(scratch[_GIVEN, place])
            loss += scratch[_RESULTS, place]
            if link == LINEAR:
                error += abs(output - target)
                relative_error += abs((output - target) / target)
            else:
                error += (output > 0) != (target > 0.5)
    return loss, error, relative_error


@kernel()
def single_output_gradient(
    link: int, features: Floats, targets: Floats, rows: Integers, weights: Floats, out: Floats, scratch: Floats
) -> None:
    for first in range(0, rows.size, _BLOCK_ROWS):
        block = rows[first : first + _BLOCK_ROWS]
        _outputs_and_targets(features, targets, block, weights, scratch)
        used = matrix(scratch, 0, len(scratch), block.size, _BLOCK_ROWS)
        for place in range(0, block.size, lane_count(used)):
            slopes = row_slope(link, load(used, _OUTPUTS, place, 0.0), load(used, _GIVEN, place, 0.0))
            store(scratch, _RESULTS, place, slopes * (1.0 / rows.size))
        _add_multiples(features, block, scratch[_RESULTS], out, first == 0)


@kernel()
def single_output_hessian_product(
    link: int, features: Floats, rows: Integers, weights: Floats, direction: Floats, out: Floats, scratch: Floats
) -> None:
    for first in range(0, rows.size, _BLOCK_ROWS):
        block = rows[first : first + _BLOCK_ROWS]
        _inner_products(features, block, weights, scratch[_OUTPUTS])
        _inner_products(features, block, direction, scratch[_GIVEN])
        used = matrix(scratch, 0, len(scratch), block.size, _BLOCK_ROWS)
        for place in range(0, block.size, lane_count(used)):
            bends = row_curvature(link, load(used, _OUTPUTS, place, 0.0)) * load(used, _GIVEN, place, 0.0)
            store(scratch, _RESULTS, place, bends * (1.0 / rows.size))
        _add_multiples(features, block, scratch[_RESULTS], out, first == 0)
