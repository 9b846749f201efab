"""The pooled risk L*(w) = Σ α_k L_k(w): the clients' clean losses by their shares. `points` are (point, weight)."""

import functools
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from mfgfl_solvers.models.batches import Batching, ClientTable, RowSets, equal_sets, rows_of
from mfgfl_solvers.models.formula_model import LossFunction, central_difference
from mfgfl_solvers.models.model import exact_batch
from mfgfl_solvers.models.predictor import LOSS, BuiltInPredictor, Predictor, mean_losses, penalties
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.copies import Copies, shared_uniform
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.streams import first_above
from mfgfl_solvers.runtime.threads import Team

_BLOCK_SECONDS = 2e-3
_BLOCK_NUMBERS = 2**20
_TOTALS = 4
# A table that outgrows the cache takes longer to read than to multiply, so many models share each reading.
# At a power of two, the rows of their weights would compete for the same lines of the cache.
_MODELS_A_READING = 40
_LONGEST_READING_SECONDS = 2.0
_PRODUCT_FROM_MODELS = 3
_PRODUCT_FROM_WEIGHTS = 32


class Risk(Protocol):
    def values(self, points: Floats) -> Floats: ...

    def gradients(self, points: Floats, along: Floats | None = None) -> Floats:
        """With `along`, the Hessians' products with that."""


class FormulaRisk:
    def __init__(self, formulas: Sequence[LossFunction], shares: Floats) -> None:
        self.terms = [(share, formula) for share, formula in zip(shares, formulas, strict=True) if share > 0]

    def values(self, points: Floats) -> Floats:
        return np.sum([share * formula.value_at(points) for share, formula in self.terms], axis=0)

    def gradients(self, points: Floats, along: Floats | None = None) -> Floats:
        if along is not None:
            return central_difference(self.gradients, points, along)
        return np.sum([share * formula.gradient_at(points) for share, formula in self.terms], axis=0)


class TableRisk:
    def __init__(self, predictor: Predictor, table: ClientTable, shares: Floats) -> None:
        self.predictor = predictor
        self.table = table
        self.shares = shares

    def values(self, points: Floats) -> Floats:
        def by_client(part: slice) -> Floats:
            losses = client_totals(self.predictor, self.table, points[part])[LOSS]
            return losses / np.diff(self.table.starts).clip(1)[:, None] + penalties(self.predictor, points[part])

        return self._pooled(by_client, points, _TOTALS, models_a_reading(self.predictor, self.table))[:, 0]

    def gradients(self, points: Floats, along: Floats | None = None) -> Floats:
        def by_client(part: slice) -> Floats:
            sets = every_client(self.table, len(points[part]))
            return self.predictor.gradients(self.table, sets, points[part], None if along is None else along[part])

        return self._pooled(by_client, points, points.shape[1])

    def estimates(self, points: Floats, rows: int, streams: Integers, copies: Copies) -> tuple[Floats, Floats]:
        """Unbiased values and gradients, each from so many rows. Copies together see the table almost exactly."""
        chosen = np.empty((len(points), rows), np.int64)
        _spread_rows(*self._shuffled, streams, *copies, chosen)
        sets = equal_sets(chosen)
        return mean_losses(self.predictor, self.table, sets, points), self.predictor.gradients(self.table, sets, points)

    def row_shares(self) -> Floats:
        """(row,): a client's share is spread evenly over its rows."""
        sizes = np.diff(self.table.starts)
        return np.repeat(self.shares / np.maximum(sizes, 1), sizes)

    @functools.cached_property
    def _shuffled(self) -> tuple[Integers, Floats]:
        """All rows in a fixed random order, and their running share of the risk."""
        order = np.random.default_rng(0).permutation(self.table.every_row)
        return order, np.cumsum(self.row_shares()[order])

    def _pooled(self, by_client: Callable[[slice], Floats], points: Floats, width: int, least: int = 1) -> Floats:
        """`by_client` gives `width` numbers for each client and point, and takes `least` points at once if they fit."""
        counted = self.shares > 0
        seconds = self.table.every_row.size * self.predictor.seconds_a_row
        wanted = max(_BLOCK_SECONDS / seconds, least) if self.predictor.is_thread_safe else len(points)
        length = max(1, int(min(wanted, _BLOCK_NUMBERS / (self.shares.size * width))))

        def pool(block: int) -> Floats:
            part = slice(block * length, (block + 1) * length)
            values = by_client(part).reshape(self.shares.size, len(points[part]), -1)
            # A matrix product's rounding would depend on the number of BLAS's threads.
            return np.einsum("k,knw->nw", self.shares[counted], values[counted])

        return np.concatenate(Team(-(-len(points) // length), self.predictor.is_thread_safe).map(pool))


def client_totals(predictor: Predictor, table: ClientTable, points: Floats) -> Floats:
    """(total, client, point): `Predictor.totals` of each client's clean rows."""
    is_worthwhile = len(points) >= _PRODUCT_FROM_MODELS and points.shape[1] >= _PRODUCT_FROM_WEIGHTS
    if is_worthwhile and isinstance(predictor, BuiltInPredictor) and predictor.architecture.layers is None:
        return predictor.totals_by_product(table, points)
    totals = predictor.totals(table, every_client(table, len(points)), points)
    return totals.reshape(len(totals), -1, len(points))


def models_a_reading(predictor: Predictor, table: ClientTable) -> int:
    """How many points `client_totals` should get at once, at least. A longer call would keep Ctrl-C waiting."""
    affordable = _LONGEST_READING_SECONDS / (table.every_row.size * predictor.seconds_a_row)
    return int(np.clip(affordable, 1, _MODELS_A_READING))


def every_client(table: ClientTable, points: int) -> RowSets:
    """Each client's clean rows for each of some points, as (client, point), so that its rows stay in the cache."""
    return rows_of(table, Batching(0), exact_batch(np.repeat(np.arange(table.flips_at.size), points)))


@kernel()
def _spread_rows(
    order: Integers, cumulative: Floats, streams: Integers, copy_index: Integers, strides: Floats, out: Integers
) -> None:
    for point in range(len(out)):
        offset = shared_uniform(streams[point], 0, copy_index[point], strides)
        for place in range(out.shape[1]):
            out[point, place] = order[first_above(cumulative, (place + offset) / out.shape[1] * cumulative[-1])]
