"""The losses of clients who hold rows of a table. A step's gradient is ∇L + noise_scale · (a batch's gradient − ∇L)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mfgfl_solvers.models.batches import Batching, ClientTable, equal_sets, rows_of
from mfgfl_solvers.models.model import Batch
from mfgfl_solvers.models.predictor import Predictor, mean_losses
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.threads import Team

# Several times what it takes to wake a thread, and little enough for a block's rows to stay in the cache.
_BLOCK_SECONDS = 1e-3
_BLOCK_NUMBERS = 2**20


@dataclass(frozen=True)
class TableModel:
    predictor: Predictor
    table: ClientTable
    batching: Batching
    noise_scale: float = 1.0
    """Multiplies a batch's error, for time steps that are not SGD's own."""

    @property
    def batch_variance(self) -> float:
        """The covariance of a step's gradient, as a multiple of one row's."""
        return self.noise_scale**2 / self.batching.size if self.batching.size else 0.0

    def losses(self, weights: Floats, batch: Batch) -> Floats:
        def work(part: slice) -> Floats:
            sets = rows_of(self.table, self.batching, batch.exact().part(part))
            return mean_losses(self.predictor, self.table, sets, weights[part])

        return self._in_blocks(work, batch.exact())

    def gradients(self, weights: Floats, batch: Batch) -> Floats:
        return self._derivatives(weights, None, batch)

    def hessian_products(self, weights: Floats, directions: Floats, batch: Batch) -> Floats:
        return self._derivatives(weights, directions, batch)

    def gradient_covariances(self, weights: Floats, batch: Batch) -> Floats:
        if not self.batching.size:
            return np.zeros((*weights.shape, weights.shape[1]))
        return self.row_covariances(weights, batch) * self.batch_variance

    def row_covariances(self, weights: Floats, batch: Batch) -> Floats:
        """(point, weight, weight): of the gradient of one row, drawn from the client's."""
        means = self.gradients(weights, batch.exact())
        out = np.zeros((*weights.shape, weights.shape[1]))
        sets = rows_of(self.table, self.batching, batch.exact())
        stride = max(1, _BLOCK_NUMBERS // weights.shape[1])
        for point, (first, last, flipped) in enumerate(zip(*sets[1:], strict=True)):
            for start in range(first, last, stride):
                rows = equal_sets(sets.rows[start : min(start + stride, last), None], flipped)
                errors = self.predictor.gradients(self.table, rows, weights[point, None]) - means[point]
                out[point] += errors.T @ errors / (last - first)
        return out

    def _derivatives(self, weights: Floats, along: Floats | None, batch: Batch) -> Floats:
        def work(part: slice) -> Floats:
            sets = rows_of(self.table, self.batching, batch.part(part))
            return self.predictor.gradients(self.table, sets, weights[part], None if along is None else along[part])

        values = self._in_blocks(work, batch)
        if self.noise_scale == 1 or batch.streams is None or not self.batching.size:
            return values
        return self.noise_scale * values + (1 - self.noise_scale) * self._derivatives(weights, along, batch.exact())

    def _in_blocks(self, work: Callable[[slice], Floats], batch: Batch) -> Floats:
        points = batch.clients.size
        mean_size = self.table.every_row.size / self.table.flips_at.size
        rows = (batch.streams is not None and self.batching.size) or mean_size
        blocks = min(points, int(points * (rows + 4) * self.predictor.seconds_a_row / _BLOCK_SECONDS))
        if blocks < 2 or not self.predictor.is_thread_safe:
            return work(slice(None))
        edges = np.arange(blocks + 1) * points // blocks
        return np.concatenate(Team(blocks).map(lambda block: work(slice(edges[block], edges[block + 1]))))
