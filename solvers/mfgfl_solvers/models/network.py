"""Dense layers with tanh between them: the MLP, and softmax regression as its case of one layer.

A row of `layers` holds where the layer starts among the weights, and its inputs and outputs. Its weights are
(input, output) in C order, and after the first layer input 0 is the bias.
Each kernel is a sum or a mean over `rows`, without the penalty.
"""

import math
from typing import NamedTuple

from mfgfl_solvers.models.products import TILE_ROWS, multiply
from mfgfl_solvers.models.row_losses import LINEAR, row_loss, row_slope
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.elementary import bounded_exp
from mfgfl_solvers.runtime.simd.lanes import lane_count, lane_max, lane_sum, load, one_hot, store
from mfgfl_solvers.runtime.views import matrix

_BLOCK_ROWS = 4 * TILE_ROWS
# Units start on a cache line, and the bias's constant input stands just before them.
_MARGIN = 16
_BLOCKS_PER_LAYER = 4


class _Layer(NamedTuple):
    """A layer's views of the scratch. A tangent is a derivative along the Hessian's direction."""

    inputs: Floats
    outputs: Floats
    slopes: Floats
    tangents: Floats
    slope_tangents: Floats
    transposed: Floats
    """Room for a later layer's weights as (output, input), without the biases. All layers share it."""


class _Weights(NamedTuple):
    whole: Floats
    unbiased: Floats


def network_scratch_shape(layers: Integers) -> tuple[int, int]:
    rows = _BLOCKS_PER_LAYER * (len(layers) + 1) * _BLOCK_ROWS + int(layers[1:, 2].max(initial=0))
    return rows, _MARGIN * (2 + int(layers[:, 1:].max()) // _MARGIN)


@kernel(inline=True)
def _layer(layers: Integers, scratch: Floats, index: int, count: int) -> _Layer:
    inputs, outputs, stride = layers[index, 1], layers[index, 2], scratch.shape[1]
    block = _BLOCK_ROWS * stride
    level = _BLOCKS_PER_LAYER * block
    start = (index + 1) * level + _MARGIN
    return _Layer(
        matrix(scratch, start - level - min(index, 1), count, inputs, stride),
        matrix(scratch, start, count, outputs, stride),
        matrix(scratch, start + block, count, outputs, stride),
        matrix(scratch, start + 2 * block, count, outputs, stride),
        matrix(scratch, start + 3 * block, count, outputs, stride),
        matrix(scratch, (len(layers) + 1) * level, outputs, inputs - 1, stride),
    )


@kernel(inline=True)
def _weights(layers: Integers, flat: Floats, index: int) -> _Weights:
    start, inputs, outputs = layers[index, 0], layers[index, 1], layers[index, 2]
    return _Weights(
        matrix(flat, start, inputs, outputs, outputs), matrix(flat, start + outputs, inputs - 1, outputs, outputs)
    )


@kernel()
def _transpose(source: Floats, out: Floats) -> None:
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            out[row, column] = source[column, row]


@kernel()
def _forward(layers: Integers, features: Floats, rows: Integers, weights: Floats, scratch: Floats) -> None:
    count, lanes = rows.size, lane_count(weights)
    for index in range(len(layers)):
        layer = _layer(layers, scratch, index, count)
        if index == 0:
            for column in range(0, features.shape[1], lanes):
                for row in range(count):
                    store(layer.inputs, row, column, load(features, rows[row], column, 0.0))
        else:
            units = _layer(layers, scratch, index - 1, count).outputs
            for row in range(count):
                layer.inputs[row, 0] = 1
                for column in range(0, units.shape[1], lanes):
                    store(units, row, column, 1.0 - 2.0 / (bounded_exp(2.0 * load(units, row, column, 0.0)) + 1.0))
        multiply(layer.inputs, _weights(layers, weights, index).whole, layer.outputs, False)


@kernel(inline=True)
def _exponentiate(logits: Floats, row: int, largest: float) -> float:
    """Replace a row by e^(logit − largest), and return its sum."""
    total = logits.dtype.type(0)
    for column in range(0, logits.shape[1], lane_count(logits)):
        powers = bounded_exp(load(logits, row, column, -math.inf) - largest)
        store(logits, row, column, powers)
        total += lane_sum(powers)
    return total


@kernel()
def _output_slopes(link: int, outputs: Floats, targets: Floats, rows: Integers, share: float, slopes: Floats) -> None:
    """The derivatives of `share` times each row's loss. Logits become probabilities."""
    lanes, classes = lane_count(outputs), outputs.shape[1]
    if link == LINEAR:
        for row in range(rows.size):
            slopes[row, 0] = share * row_slope(link, outputs[row, 0], targets[rows[row]])
        return
    # Short loops let the processor overlap the rows, whose chains of arithmetic are long.
    for row in range(rows.size):
        largest = lane_max(load(outputs, row, 0, -math.inf))
        for column in range(lanes, classes, lanes):
            largest = max(largest, lane_max(load(outputs, row, column, -math.inf)))
        slopes[row, 0] = largest
    for row in range(rows.size):
        slopes[row, 0] = _exponentiate(outputs, row, slopes[row, 0])
    for row in range(rows.size):
        scale, label = outputs.dtype.type(1) / slopes[row, 0], int(targets[rows[row]])
        for column in range(0, classes, lanes):
            probabilities = load(outputs, row, column, 0.0) * scale
            store(outputs, row, column, probabilities)
            store(slopes, row, column, (probabilities - one_hot(probabilities, label - column)) * share)


@kernel()
def _through_tanh(units: Floats, derivatives: Floats) -> None:
    for row in range(units.shape[0]):
        for column in range(0, units.shape[1], lane_count(units)):
            unit = load(units, row, column, 0.0)
            store(derivatives, row, column, load(derivatives, row, column, 0.0) * (1.0 - unit * unit))


@kernel()
def network_totals(
    link: int, layers: Integers, features: Floats, targets: Floats, rows: Integers, weights: Floats, scratch: Floats
) -> tuple[float, float, float]:
    loss = error = relative_error = 0.0
    for first in range(0, rows.size, _BLOCK_ROWS):
        block = rows[first : first + _BLOCK_ROWS]
        _forward(layers, features, block, weights, scratch)
        outputs = _layer(layers, scratch, len(layers) - 1, block.size).outputs
        normalisers = 1.0  # Each lies between 1 and the number of classes, so a block needs only one logarithm.
        for row in range(block.size):
            target, largest = float(targets[block[row]]), outputs[row, 0]
            if link == LINEAR:
                loss += row_loss(link, float(largest), target)
                error += abs(largest - target)
                relative_error += abs((largest - target) / target)
                continue
            predicted = 0
            for column in range(1, outputs.shape[1]):
                logit = outputs[row, column]
                predicted = column if logit > largest else predicted
                largest = logit if logit > largest else largest
            error += predicted != int(target)
            loss += largest - outputs[row, int(target)]
            normalisers *= _exponentiate(outputs, row, largest)
        loss += math.log(normalisers)
    return loss, error, relative_error


@kernel()
def network_gradient(
    link: int,
    layers: Integers,
    features: Floats,
    targets: Floats,
    rows: Integers,
    weights: Floats,
    out: Floats,
    scratch: Floats,
) -> None:
    last = len(layers) - 1
    for first in range(0, rows.size, _BLOCK_ROWS):
        block = rows[first : first + _BLOCK_ROWS]
        _forward(layers, features, block, weights, scratch)
        for index in range(last, -1, -1):
            layer = _layer(layers, scratch, index, block.size)
            if index == last:
                _output_slopes(link, layer.outputs, targets, block, 1.0 / rows.size, layer.slopes)
            multiply(layer.inputs.T, layer.slopes, _weights(layers, out, index).whole, first > 0)
            if index > 0:
                earlier = _layer(layers, scratch, index - 1, block.size)
                _transpose(_weights(layers, weights, index).unbiased, layer.transposed)
                multiply(layer.slopes, layer.transposed, earlier.slopes, False)
                _through_tanh(earlier.outputs, earlier.slopes)


@kernel()
def _forward_tangents(layers: Integers, count: int, weights: Floats, direction: Floats, scratch: Floats) -> None:
    for index in range(len(layers)):
        layer = _layer(layers, scratch, index, count)
        multiply(layer.inputs, _weights(layers, direction, index).whole, layer.tangents, False)
        if index > 0:
            earlier = _layer(layers, scratch, index - 1, count)
            _through_tanh(earlier.outputs, earlier.tangents)
            multiply(earlier.tangents, _weights(layers, weights, index).unbiased, layer.tangents, True)


@kernel()
def _output_slope_tangents(link: int, probabilities: Floats, tangents: Floats, share: float, out: Floats) -> None:
    for row in range(out.shape[0]):
        if link == LINEAR:
            out[row, 0] = share * tangents[row, 0]
            continue
        mean = 0.0
        for column in range(0, out.shape[1], lane_count(out)):
            mean += lane_sum(load(probabilities, row, column, 0.0) * load(tangents, row, column, 0.0))
        for column in range(0, out.shape[1], lane_count(out)):
            centred = load(tangents, row, column, 0.0) - mean
            store(out, row, column, load(probabilities, row, column, 0.0) * centred * share)


@kernel()
def _backward_tangents(
    layers: Integers, index: int, count: int, weights: Floats, direction: Floats, out: Floats, scratch: Floats
) -> None:
    """Carry the slopes and their tangents back through a later layer, and add what its inputs' tangents give."""
    layer, earlier = _layer(layers, scratch, index, count), _layer(layers, scratch, index - 1, count)
    multiply(earlier.tangents.T, layer.slopes, _weights(layers, out, index).unbiased, True)
    _transpose(_weights(layers, direction, index).unbiased, layer.transposed)
    multiply(layer.slopes, layer.transposed, earlier.slope_tangents, False)
    _transpose(_weights(layers, weights, index).unbiased, layer.transposed)
    multiply(layer.slope_tangents, layer.transposed, earlier.slope_tangents, True)
    multiply(layer.slopes, layer.transposed, earlier.slopes, False)
    _through_tanh(earlier.outputs, earlier.slope_tangents)
    for row in range(count):
        for column in range(0, earlier.outputs.shape[1], lane_count(out)):
            bend = 2.0 * load(earlier.outputs, row, column, 0.0) * load(earlier.tangents, row, column, 0.0)
            straight = load(earlier.slope_tangents, row, column, 0.0)
            store(earlier.slope_tangents, row, column, straight - bend * load(earlier.slopes, row, column, 0.0))
    _through_tanh(earlier.outputs, earlier.slopes)


@kernel()
def network_hessian_product(
    link: int,
    layers: Integers,
    features: Floats,
    targets: Floats,
    rows: Integers,
    weights: Floats,
    direction: Floats,
    out: Floats,
    scratch: Floats,
) -> None:
    """Pearlmutter's method: the gradient's own passes, differentiated along `direction`."""
    last, share = len(layers) - 1, 1.0 / rows.size
    for first in range(0, rows.size, _BLOCK_ROWS):
        block = rows[first : first + _BLOCK_ROWS]
        _forward(layers, features, block, weights, scratch)
        _forward_tangents(layers, block.size, weights, direction, scratch)
        for index in range(last, -1, -1):
            layer = _layer(layers, scratch, index, block.size)
            if index == last:
                _output_slopes(link, layer.outputs, targets, block, share, layer.slopes)
                _output_slope_tangents(link, layer.outputs, layer.tangents, share, layer.slope_tangents)
            multiply(layer.inputs.T, layer.slope_tangents, _weights(layers, out, index).whole, first > 0)
            if index > 0:
                _backward_tangents(layers, index, block.size, weights, direction, out, scratch)
