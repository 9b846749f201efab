"""What a table's model computes on sets of rows, and the built-in models' way of doing it:

    L(w) = mean over a set's rows of ℓ(output(x, w), y)  +  ½ Σ penalty · w²

A model's weights are one flat vector. Rows may repeat in a set. All real arrays are contiguous and of one precision.
"""

import threading
from typing import Any, NamedTuple, Protocol

import numpy as np

from mfgfl_solvers.models.batches import ClientTable, RowSets, point_of
from mfgfl_solvers.models.network import network_derivatives, network_scratch_shape, network_totals
from mfgfl_solvers.models.products import TILE_ROWS
from mfgfl_solvers.models.row_losses import LINEAR
from mfgfl_solvers.models.single_output import (
    SINGLE_OUTPUT_SCRATCH_SHAPE,
    add_single_output_derivatives,
    add_totals_by_product,
    single_output_totals,
)
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import aligned_zeros
from mfgfl_solvers.runtime.views import whole

LOSS, MISFIT, ERROR, RELATIVE_ERROR = range(4)
"""The rows of `totals`. The misfit is the squared error or the cross-entropy, and a class's error is 0 or 1."""


class Predictor(Protocol):
    """Set i is evaluated at `weights[i % len(weights)]`, in the table's precision. An empty set gives zeros."""

    penalty: Floats
    """(weight,): l2, or 0 for an intercept. Empty without a penalty."""
    classifies: bool
    is_thread_safe: bool
    seconds_a_row: float
    seconds_a_call: float
    """Rough estimates for a gradient."""

    def totals(self, table: ClientTable, sets: RowSets, weights: Floats) -> Floats:
        """(total, set): sums over the rows, without the penalty."""

    def gradients(self, table: ClientTable, sets: RowSets, weights: Floats, along: Floats | None = None) -> Floats:
        """(set, weight): of the mean loss and the penalty. With `along`, the Hessians' products with that."""

    def without_penalty(self) -> "Predictor": ...


def penalties(predictor: Predictor, weights: Floats) -> Floats:
    if not predictor.penalty.size:
        return np.zeros(len(weights))
    return 0.5 * np.einsum("nw,nw,w->n", weights, weights, predictor.penalty, dtype=float)


def mean_losses(predictor: Predictor, table: ClientTable, sets: RowSets, weights: Floats) -> Floats:
    """(set,), with the penalty."""
    means = predictor.totals(table, sets, weights)[LOSS] / np.maximum(sets.last - sets.first, 1)
    return (means.reshape(-1, len(weights)) + penalties(predictor, weights)).reshape(-1)


class Architecture(NamedTuple):
    link: int
    """Of the output: LINEAR, LOGISTIC or SOFTMAX."""
    layers: Any
    """As in network.py, or None for linear and logistic regression. Numba compiles only the branch in use."""
    penalty: Floats
    """As a `Predictor` has it."""


def new_scratch(model: Architecture) -> Floats:
    """Each thread needs its own."""
    shape = SINGLE_OUTPUT_SCRATCH_SHAPE if model.layers is None else network_scratch_shape(model.layers)
    return aligned_zeros(shape, model.penalty.dtype)


class BuiltInPredictor:
    is_thread_safe = True
    seconds_a_call = 2e-5

    def __init__(self, architecture: Architecture, weights: int) -> None:
        self.architecture = architecture
        self.penalty = architecture.penalty
        self._weights = weights
        self.classifies = architecture.link != LINEAR
        self.seconds_a_row = 1e-8 + weights * (4e-10 if architecture.layers is None else 8e-11)
        self._local = threading.local()

    def totals(self, table: ClientTable, sets: RowSets, weights: Floats) -> Floats:
        out = np.empty((4, sets.first.size))
        link, layers, _ = self.architecture
        _totals(link, layers, table.features, table.targets, sets, self._rounded(weights), out, self._scratch())
        return self._with_misfit(out)

    def totals_by_product(self, table: ClientTable, weights: Floats) -> Floats:
        """(total, client, model) on the clean rows. Only for linear and logistic regression."""
        out = np.zeros((4, table.flips_at.size, len(weights)))
        outputs = np.empty((TILE_ROWS, len(weights)), self.penalty.dtype)
        rows = (table.features, table.targets[0], table.starts)
        sums = (out[LOSS], out[ERROR], out[RELATIVE_ERROR])
        add_totals_by_product(self.architecture.link, *rows, self._rounded(weights.T), outputs, *sums)
        return self._with_misfit(out)

    def gradients(self, table: ClientTable, sets: RowSets, weights: Floats, along: Floats | None = None) -> Floats:
        out = np.empty((sets.first.size, weights.shape[1]), self.penalty.dtype)
        along = None if along is None else self._rounded(along)
        derivatives(self.architecture, table, sets, self._rounded(weights), along, out, self._scratch())
        return out

    def without_penalty(self) -> "BuiltInPredictor":
        return BuiltInPredictor(self.architecture._replace(penalty=self.penalty[:0]), self._weights)

    def _with_misfit(self, totals: Floats) -> Floats:
        totals[MISFIT] = totals[LOSS] * (1 if self.classifies else 2)
        return totals

    def _rounded(self, values: Floats) -> Floats:
        is_ready = values.dtype == self.penalty.dtype and values.flags.carray
        return values if is_ready else np.array(values, self.penalty.dtype, order="C")

    def _scratch(self) -> Floats:
        if not hasattr(self._local, "scratch"):
            self._local.scratch = new_scratch(self.architecture)
        return self._local.scratch


@kernel()
def _totals(
    link: int, layers: Any, features: Floats, targets: Floats, sets: RowSets, weights: Floats, out: Floats,
    scratch: Floats,
) -> None:  # fmt: skip
    for index in range(sets.first.size):
        rows = sets.rows[sets.first[index] : sets.last[index]]
        labels = targets[sets.flipped[index]]
        point = weights[point_of(index, weights)]
        if layers is None:
            totals = single_output_totals(link, features, labels, rows, point, scratch)
        else:
            totals = network_totals(link, layers, features, labels, rows, point, scratch)
        out[LOSS, index], out[ERROR, index], out[RELATIVE_ERROR, index] = totals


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
        whole(out)[:] = 0
        add_single_output_derivatives(link, features, targets, sets, weights, along, out, scratch)
    else:
        network_derivatives(link, layers, features, targets, sets, weights, along, out, scratch)
    vectors = weights if along is None else along
    for index in range(len(out)):
        if penalty.size and sets.last[index] > sets.first[index]:
            vector = vectors[point_of(index, vectors)]
            for weight in range(penalty.size):
                out[index, weight] += penalty[weight] * vector[weight]
