"""Expectations of a row's loss ℓ over its normal outputs, for a block of rows.

`by_row` is (channel, row). With c outputs, its channels are the outputs' means (c) and covariances (c²), and then
E ℓ′ (c), E ℓ″ (c²), E ℓ′ℓ′ᵀ (c²) and E ℓ, each times the row's share.
"""

import math

import numpy as np

from mfgfl_solvers.models.row_losses import LINEAR, row_loss, row_slope
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, Pack, load, row_from, store

# Gauss and Hermite's rule for a standard normal.
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_WEIGHTS /= _WEIGHTS.sum()
# Added to each output's variance, so that its root has a derivative.
_LEAST_VARIANCE = 1e-14
# The channels, with one output.
MEAN, VARIANCE, SLOPE, CURVATURE, SQUARE, LOSS = range(6)


@kernel(inline=True)
def channels(outputs: int) -> tuple[int, int, int, int, int]:
    """Where the covariances, slopes, curvatures, squares and losses start."""
    pairs = outputs * outputs
    return outputs, outputs + pairs, 2 * outputs + pairs, 2 * (outputs + pairs), 2 * outputs + 3 * pairs


@kernel(inline=True)
def _mean_and_deviation(by_row: Floats, r: int) -> tuple[Pack, Pack]:
    variance = load(row_from(by_row[VARIANCE], 0), r)
    return load(row_from(by_row[MEAN], 0), r), math.sqrt(abs(variance) + _LEAST_VARIANCE)


@kernel()
def expect_single_output(link: int, labels: Floats, first: int, count: int, with_loss: bool, by_row: Floats) -> None:
    """`labels` is (2, row): targets and shares."""
    for r in range(0, count, PACK_SIZE):
        mean, deviation = _mean_and_deviation(by_row, r)
        target = load(row_from(labels[0], first), r)
        share = load(row_from(labels[1], first), r)
        slope = curvature = square = loss = 0.0 * share
        for node in range(_NODES.size):
            output = mean + _NODES[node] * deviation
            weight = _WEIGHTS[node] * share
            own = row_slope(link, output, target)
            slope = slope + weight * own
            square = square + weight * own * own
            curvature = curvature + (weight if link == LINEAR else weight * (own + target) * (1.0 - own - target))
            if with_loss:
                loss = loss + weight * row_loss(link, output, target)
        store(row_from(by_row[SLOPE], 0), r, slope)
        store(row_from(by_row[CURVATURE], 0), r, curvature)
        store(row_from(by_row[SQUARE], 0), r, square)
        store(row_from(by_row[LOSS], 0), r, loss)


@kernel()
def undo_single_output(link: int, labels: Floats, first: int, count: int, by_row: Floats) -> None:
    """From the adjoints of the slope, curvature and square, in their channels, to those of the mean and variance."""
    for r in range(0, count, PACK_SIZE):
        mean, deviation = _mean_and_deviation(by_row, r)
        target = load(row_from(labels[0], first), r)
        share = load(row_from(labels[1], first), r)
        of_slope = load(row_from(by_row[SLOPE], 0), r)
        of_square = load(row_from(by_row[SQUARE], 0), r)
        of_mean = of_deviation = 0.0 * share
        for node in range(_NODES.size):
            own = row_slope(link, mean + _NODES[node] * deviation, target)
            change = of_slope + 2.0 * own * of_square
            chance = own + target
            if link != LINEAR:
                change = (
                    chance * (1.0 - chance) * (change + (1.0 - 2.0 * chance) * load(row_from(by_row[CURVATURE], 0), r))
                )
            of_mean = of_mean + _WEIGHTS[node] * change
            of_deviation = of_deviation + _WEIGHTS[node] * _NODES[node] * change
        store(row_from(by_row[MEAN], 0), r, share * of_mean)
        store(row_from(by_row[VARIANCE], 0), r, 0.5 * share * of_deviation / deviation)


@kernel()
def expect_softmax(classes: int, labels: Floats, first: int, count: int, by_row: Floats, room: Floats) -> None:
    """Over two points on each axis of the logits' differences, a rule exact for cubics. `room` is (c + 1, c)."""
    _, slopes, curvatures, squares, losses = channels(classes)
    chances = room[classes]
    axes = classes - 1
    for r in range(count):
        for channel in range(slopes, losses + 1):
            by_row[channel, r] = 0.0
        target = int(labels[0, first + r])
        weight = labels[1, first + r] / (2 * axes)
        _factor_differences(classes, by_row[classes:slopes, r], room)
        for point in range(2 * axes):
            reach = math.sqrt(axes) * (1 - 2 * (point % 2))
            largest = -math.inf
            total = 0.0
            for a in range(classes):
                chances[a] = by_row[a, r] + (reach * room[a, point // 2] if point // 2 <= a < axes else 0.0)
                largest = max(largest, chances[a])
            own_logit = chances[target] - largest
            for a in range(classes):
                chances[a] = math.exp(chances[a] - largest)
                total += chances[a]
            by_row[losses, r] += weight * (math.log(total) - own_logit)
            for a in range(classes):
                chances[a] /= total
                by_row[slopes + a, r] += weight * (chances[a] - (a == target))
                for b in range(a + 1):
                    by_row[curvatures + a * classes + b, r] += weight * chances[a] * ((a == b) - chances[b])
                    by_row[squares + a * classes + b, r] += (
                        weight * (chances[a] - (a == target)) * (chances[b] - (b == target))
                    )


@kernel()
def _factor_differences(classes: int, covariance: Floats, out: Floats) -> None:
    """Cholesky's factor for each logit minus the last. `covariance` holds the lower triangle of the logits'."""
    last = (classes - 1) * classes
    for a in range(classes - 1):
        for b in range(a + 1):
            entry = covariance[a * classes + b] - covariance[last + a] - covariance[last + b] + covariance[-1]
            for inner in range(b):
                entry -= out[a, inner] * out[b, inner]
            out[a, b] = entry / out[b, b] if b < a else math.sqrt(abs(entry) + _LEAST_VARIANCE)
