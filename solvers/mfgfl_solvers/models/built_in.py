"""A built-in model's loss over chosen rows: their mean, plus the penalty.

`rows` indexes `features` and `targets`, may repeat, and is not empty. All real arrays are contiguous and of one
precision. The weights are one flat vector, and each thread needs a `new_scratch` of its own.
"""

from typing import Any, NamedTuple

from mfgfl_solvers.models.network import (
    network_gradient,
    network_hessian_product,
    network_scratch_shape,
    network_totals,
)
from mfgfl_solvers.models.single_output import (
    SINGLE_OUTPUT_SCRATCH_SHAPE,
    single_output_gradient,
    single_output_hessian_product,
    single_output_totals,
)
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import aligned_zeros


class Architecture(NamedTuple):
    link: int
    """Of the output: LINEAR, LOGISTIC or SOFTMAX."""
    layers: Any
    """As in network.py, or None for linear and logistic regression. Numba compiles only the branch in use."""
    penalty: Floats
    """(weight,): l2, or 0 for an intercept. Empty without a penalty."""


def new_scratch(model: Architecture) -> Floats:
    shape = SINGLE_OUTPUT_SCRATCH_SHAPE if model.layers is None else network_scratch_shape(model.layers)
    return aligned_zeros(shape, model.penalty.dtype)


@kernel(inline=True)
def row_totals(
    link: int, layers: Any, features: Floats, targets: Floats, rows: Integers, weights: Floats, scratch: Floats
) -> tuple[float, float, float]:
    """Sums over the rows: of the loss, of |error| or the wrong classes, and of |error / target|."""
    if layers is None:
        return single_output_totals(link, features, targets, rows, weights, scratch)
    return network_totals(link, layers, features, targets, rows, weights, scratch)


@kernel(reorder=True)
def penalty_value(penalty: Floats, weights: Floats) -> float:
    total = 0.0
    for index in range(penalty.size):
        total += 0.5 * penalty[index] * weights[index] * weights[index]
    return total


@kernel(paste=True)
def value(
    model: Architecture, features: Floats, targets: Floats, rows: Integers, weights: Floats, scratch: Floats
) -> float:
    loss = row_totals(model.link, model.layers, features, targets, rows, weights, scratch)[0]
    return loss / rows.size + penalty_value(model.penalty, weights)


@kernel(paste=True)
def gradient(
    model: Architecture,
    features: Floats,
    targets: Floats,
    rows: Integers,
    weights: Floats,
    out: Floats,
    scratch: Floats,
) -> None:
    _gradient(model.link, model.layers, model.penalty, features, targets, rows, weights, out, scratch)


@kernel(paste=True)
def hessian_product(
    model: Architecture,
    features: Floats,
    targets: Floats,
    rows: Integers,
    weights: Floats,
    direction: Floats,
    out: Floats,
    scratch: Floats,
) -> None:
    _hessian_product(model.link, model.layers, model.penalty, features, targets, rows, weights, direction, out, scratch)


@kernel()
def _gradient(
    link: int,
    layers: Any,
    penalty: Floats,
    features: Floats,
    targets: Floats,
    rows: Integers,
    weights: Floats,
    out: Floats,
    scratch: Floats,
) -> None:
    if layers is None:
        single_output_gradient(link, features, targets, rows, weights, out, scratch)
    else:
        network_gradient(link, layers, features, targets, rows, weights, out, scratch)
    for index in range(penalty.size):
        out[index] += penalty[index] * weights[index]


@kernel()
def _hessian_product(
    link: int,
    layers: Any,
    penalty: Floats,
    features: Floats,
    targets: Floats,
    rows: Integers,
    weights: Floats,
    direction: Floats,
    out: Floats,
    scratch: Floats,
) -> None:
    if layers is None:
        single_output_hessian_product(link, features, rows, weights, direction, out, scratch)
    else:
        network_hessian_product(link, layers, features, targets, rows, weights, direction, out, scratch)
    for index in range(penalty.size):
        out[index] += penalty[index] * direction[index]
