"""A built-in model's loss and its derivatives over chosen rows.

Rows index `features` and `targets`, and may repeat. All real arrays are contiguous and of one precision. A model's
weights are one flat vector, and each thread needs a `new_scratch` of its own.
"""

from typing import Any, NamedTuple

from mfgfl_solvers.models.batches import ClientTable, RowSets, point_of
from mfgfl_solvers.models.network import (
    network_gradient,
    network_hessian_product,
    network_scratch_shape,
    network_totals,
)
from mfgfl_solvers.models.single_output import (
    SINGLE_OUTPUT_SCRATCH_SHAPE,
    add_single_output_derivatives,
    single_output_totals,
)
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import aligned_zeros
from mfgfl_solvers.runtime.views import whole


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


@kernel(paste=True)
def derivatives(
    model: Architecture, table: ClientTable, sets: RowSets, weights: Floats, along: Any, out: Floats, scratch: Floats
) -> None:
    """As `Predictor.gradients`, into `out`."""
    _derivatives(
        model.link, model.layers, model.penalty, table.features, table.targets, sets, weights, along, out, scratch
    )


@kernel()
def _derivatives(
    link: int, layers: Any, penalty: Floats, features: Floats, targets: Floats, sets: RowSets, weights: Floats,
    along: Any, out: Floats, scratch: Floats,
) -> None:  # fmt: skip
    if layers is None:
        _clear(whole(out))
        add_single_output_derivatives(link, features, targets, sets, weights, along, out, scratch)
    else:
        for index in range(len(out)):
            rows, labels = sets.rows[sets.first[index] : sets.last[index]], targets[sets.flipped[index]]
            point = point_of(index, weights)
            if rows.size == 0:
                _clear(out[index])
            elif along is None:
                network_gradient(link, layers, features, labels, rows, weights[point], out[index], scratch)
            else:
                network_hessian_product(
                    link, layers, features, labels, rows, weights[point], along[point], out[index], scratch
                )
    for index in range(len(out) if penalty.size else 0):
        if sets.last[index] > sets.first[index]:
            point, own = point_of(index, weights), out[index]
            vector = weights[point] if along is None else along[point]
            for weight in range(penalty.size):
                own[weight] += penalty[weight] * vector[weight]


@kernel(inline=True)
def _clear(out: Floats) -> None:
    for index in range(out.size):
        out[index] = 0
