"""Dense layers with tanh between them: the MLP, and softmax regression as its case of one layer.

    z₁ = x W₁,    z_{l+1} = (1, tanh z_l) W_{l+1},    ℓ = ln Σ_c exp z_c − z_y  or  ½ (z − y)²  of the last z

A row of `layers` holds where the layer starts among the weights, and its inputs and outputs. Its W is (input, output)
in C order. Each kernel is a sum or a mean over `rows`, without the penalty.
"""

import math
from typing import Any, NamedTuple

from mfgfl_solvers.models.batches import RowSets, point_of
from mfgfl_solvers.models.products import TILE_ROWS, multiply
from mfgfl_solvers.models.row_losses import LINEAR, row_loss, row_slope
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.elementary import bounded_exp
from mfgfl_solvers.runtime.simd.packs import lane_max, lane_sum, load, load_before, one_hot, pack_size, store
from mfgfl_solvers.runtime.views import flat, matrix

_BLOCK_ROWS = 4 * TILE_ROWS
# Units start on a cache line, and the bias's constant input stands just before them.
_MARGIN = 16
_BLOCKS_PER_LAYER = 4
_LARGEST_PACK = 32


class _Layer(NamedTuple):
    """A layer's views of the scratch. Slopes are ∂ℓ/∂z, and a tangent is a derivative along the Hessian's direction."""

    inputs: Floats
    outputs: Floats
    slopes: Floats
    tangents: Floats
    slope_tangents: Floats
    powers: Floats
    """Flat room for the softmax, in the place of `slope_tangents`, which are computed after it."""
    transposed: Floats
    """Room for a later layer's weights as (output, input), without the biases. All layers share it."""


class _Weights(NamedTuple):
    whole: Floats
    unbiased: Floats


def network_scratch_shape(layers: Integers) -> tuple[int, int]:
    """Its rows are padded to whole packs."""
    rows = _BLOCKS_PER_LAYER * (len(layers) + 1) * _BLOCK_ROWS + int(layers[1:, 2].max(initial=0))
    return rows, _MARGIN + _LARGEST_PACK * math.ceil(layers[:, 1:].max() / _LARGEST_PACK)


@kernel(inline=True)
def _layer(layers: Integers, scratch: Floats, index: int, count: int) -> _Layer:
    inputs = layers[index, 1]
    outputs = layers[index, 2]
    stride = scratch.shape[1]
    block = _BLOCK_ROWS * stride
    level = _BLOCKS_PER_LAYER * block
    start = (index + 1) * level + _MARGIN
    return _Layer(
        matrix(scratch, start - level - min(index, 1), count, inputs, stride),
        matrix(scratch, start, count, outputs, stride),
        matrix(scratch, start + block, count, outputs, stride),
        matrix(scratch, start + 2 * block, count, outputs, stride),
        matrix(scratch, start + 3 * block, count, outputs, stride),
        flat(scratch, start + 3 * block, count * outputs),
        matrix(scratch, (len(layers) + 1) * level, outputs, inputs - 1, stride),
    )


@kernel(inline=True)
def _weights(layers: Integers, weights: Floats, index: int) -> _Weights:
    start = layers[index, 0]
    inputs = layers[index, 1]
    outputs = layers[index, 2]
    return _Weights(
        matrix(weights, start, inputs, outputs, outputs), matrix(weights, start + outputs, inputs - 1, outputs, outputs)
    )


@kernel()
def _transpose(source: Floats, out: Floats) -> None:
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            out[row, column] = source[column, row]


@kernel()
def _forward(layers: Integers, features: Floats, rows: Integers, weights: Floats, scratch: Floats) -> None:
    for index in range(len(layers)):
        layer = _layer(layers, scratch, index, rows.size)
        if index == 0:
            _gather_rows(features, rows, layer.inputs)
        else:
            _apply_tanh(_layer(layers, scratch, index - 1, rows.size).outputs)
            for row in range(rows.size):
                layer.inputs[row, 0] = 1
        multiply(layer.inputs, _weights(layers, weights, index).whole, layer.outputs, False)


@kernel(inline=True)
def _gather_rows(features: Floats, rows: Integers, out: Floats) -> None:
    width = features.shape[1]
    for row in range(rows.size):
        source = features[rows[row]]
        target = out[row]
        for column in range(0, width, pack_size(out)):
            store(target, column, load_before(source, column, width, 0.0))


@kernel(inline=True)
def _apply_tanh(units: Floats) -> None:
    width = units.shape[1]
    for column in range(0, width, pack_size(units)):
        for row in range(len(units)):
            output = load_before(units[row], column, width, 0.0)
            store(units[row], column, 1.0 - 2.0 / (bounded_exp(2.0 * output) + 1.0))


@kernel()
def _exponentiate(logits: Floats, powers: Floats) -> None:
    """e^(logit − its row's largest), with the rows end to end, so that no `exp` is spent on padding."""
    rows, classes = logits.shape
    for row in range(rows):
        own = logits[row]
        largest = own[0]
        for column in range(0, classes, pack_size(own)):
            largest = max(largest, lane_max(load_before(own, column, classes, -math.inf)))
        for column in range(0, classes, pack_size(own)):  # The next row overwrites what passes this one's end.
            store(powers, row * classes + column, load(own, column) - largest)
    for index in range(0, rows * classes, pack_size(powers)):
        store(powers, index, bounded_exp(load(powers, index)))


@kernel(inline=True)
def _row_sum(powers: Floats, row: int, classes: int) -> float:
    end = (row + 1) * classes
    total = powers.dtype.type(0)
    for index in range(row * classes, end, pack_size(powers)):
        total += lane_sum(load_before(powers, index, end, 0.0))
    return total


@kernel(inline=True)
def _output_slopes(link: int, layer: _Layer, targets: Floats, rows: Integers, share: float) -> None:
    """The derivatives of `share` times each row's loss. Logits become probabilities."""
    if link == LINEAR:
        for row in range(rows.size):
            layer.slopes[row, 0] = share * row_slope(link, layer.outputs[row, 0], targets[rows[row]])
        return
    classes = layer.outputs.shape[1]
    _exponentiate(layer.outputs, layer.powers)
    for row in range(rows.size):
        scale = targets.dtype.type(1) / _row_sum(layer.powers, row, classes)
        label = int(targets[rows[row]])
        for column in range(0, classes, pack_size(targets)):
            probabilities = load(layer.powers, row * classes + column) * scale
            store(layer.outputs[row], column, probabilities)
            store(layer.slopes[row], column, (probabilities - one_hot(probabilities, label - column)) * share)


@kernel()
def _through_tanh(units: Floats, derivatives: Floats) -> None:
    """Multiply by tanh′ = 1 − tanh²."""
    width = units.shape[1]
    for column in range(0, width, pack_size(units)):
        for row in range(len(units)):
            unit = load(units[row], column)
            store(derivatives[row], column, load_before(derivatives[row], column, width, 0.0) * (1.0 - unit * unit))


@kernel()
def network_totals(
    link: int, layers: Integers, features: Floats, targets: Floats, rows: Integers, weights: Floats, scratch: Floats
) -> tuple[float, float, float]:
    loss = error = relative_error = 0.0
    for first in range(0, rows.size, _BLOCK_ROWS):
        block = rows[first : first + _BLOCK_ROWS]
        _forward(layers, features, block, weights, scratch)
        layer = _layer(layers, scratch, len(layers) - 1, block.size)
        outputs = layer.outputs
        if link == LINEAR:
            for row in range(block.size):
                target = float(targets[block[row]])
                loss += row_loss(link, float(outputs[row, 0]), target)
                error += abs(outputs[row, 0] - target)
                relative_error += abs((outputs[row, 0] - target) / target)
            continue
        _exponentiate(outputs, layer.powers)
        normalisers = 1.0  # Each lies between 1 and the number of classes, so a block needs only one logarithm.
        for row in range(block.size):
            label = int(targets[block[row]])
            predicted = 0
            largest = outputs[row, 0]
            for column in range(1, outputs.shape[1]):
                logit = outputs[row, column]
                predicted = column if logit > largest else predicted
                largest = logit if logit > largest else largest
            error += predicted != label
            loss += largest - outputs[row, label]
            normalisers *= _row_sum(layer.powers, row, outputs.shape[1])
        loss += math.log(normalisers)
    return loss, error, relative_error


@kernel()
def network_derivatives(
    link: int, layers: Integers, features: Floats, targets: Floats, sets: RowSets, weights: Floats, along: Any,
    out: Floats, scratch: Floats,
) -> None:  # fmt: skip
    """Each set's gradient, or with `along` its Hessian product."""
    for index in range(len(out)):
        rows = sets.rows[sets.first[index] : sets.last[index]]
        labels = targets[sets.flipped[index]]
        point = point_of(index, weights)
        if rows.size == 0:
            out[index] = 0
        for first in range(0, rows.size, _BLOCK_ROWS):
            block = rows[first : first + _BLOCK_ROWS]
            _forward(layers, features, block, weights[point], scratch)
            last_layer = _layer(layers, scratch, len(layers) - 1, block.size)
            _output_slopes(link, last_layer, labels, block, 1.0 / rows.size)
            if along is None:
                _backward(layers, block.size, weights[point], out[index], first > 0, scratch)
            else:  # Pearlmutter's method: the same passes, differentiated along the direction.
                _forward_tangents(layers, block.size, weights[point], along[point], scratch)
                _output_slope_tangents(link, last_layer, 1.0 / rows.size)
                _backward_tangents(layers, block.size, weights[point], along[point], out[index], first > 0, scratch)


@kernel()
def _backward(layers: Integers, count: int, weights: Floats, out: Floats, add: bool, scratch: Floats) -> None:
    for index in range(len(layers) - 1, -1, -1):
        layer = _layer(layers, scratch, index, count)
        multiply(layer.inputs.T, layer.slopes, _weights(layers, out, index).whole, add)
        if index > 0:
            earlier = _layer(layers, scratch, index - 1, count)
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
def _output_slope_tangents(link: int, layer: _Layer, share: float) -> None:
    probabilities = layer.outputs
    rows, classes = probabilities.shape
    for row in range(rows):
        if link == LINEAR:
            layer.slope_tangents[row, 0] = share * layer.tangents[row, 0]
            continue
        mean = 0.0
        for column in range(classes):
            mean += probabilities[row, column] * layer.tangents[row, column]
        for column in range(classes):
            centred = layer.tangents[row, column] - mean
            layer.slope_tangents[row, column] = share * probabilities[row, column] * centred


@kernel()
def _backward_tangents(
    layers: Integers, count: int, weights: Floats, direction: Floats, out: Floats, add: bool, scratch: Floats
) -> None:
    for index in range(len(layers) - 1, -1, -1):
        layer = _layer(layers, scratch, index, count)
        multiply(layer.inputs.T, layer.slope_tangents, _weights(layers, out, index).whole, add)
        if index == 0:
            break
        earlier = _layer(layers, scratch, index - 1, count)
        multiply(earlier.tangents.T, layer.slopes, _weights(layers, out, index).unbiased, True)
        _transpose(_weights(layers, direction, index).unbiased, layer.transposed)
        multiply(layer.slopes, layer.transposed, earlier.slope_tangents, False)
        _transpose(_weights(layers, weights, index).unbiased, layer.transposed)
        multiply(layer.slope_tangents, layer.transposed, earlier.slope_tangents, True)
        multiply(layer.slopes, layer.transposed, earlier.slopes, False)
        _through_tanh(earlier.outputs, earlier.slope_tangents)
        for row in range(count):
            for unit in range(earlier.outputs.shape[1]):
                tangent_of_square = 2 * earlier.outputs[row, unit] * earlier.tangents[row, unit]
                earlier.slope_tangents[row, unit] -= tangent_of_square * earlier.slopes[row, unit]
        _through_tanh(earlier.outputs, earlier.slopes)
