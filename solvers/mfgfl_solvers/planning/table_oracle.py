"""A table's losses for the sampled simulator, through the same kernels as training."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.models.model import Model, gradient, hessian_product, new_scratch, value
from mfgfl_solvers.planning.paths import RiskUse
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.streams import below, draw, uniform
from mfgfl_solvers.runtime.threads import Team

_NO_DIRECTION = np.empty((0, 0))
_NO_VALUES = np.empty(0)
# Waking a thread and waiting for it take a good part of this.
_LEAST_SECONDS_TO_SHARE = 6e-4


class ClientRows(NamedTuple):
    features: Floats
    targets: Floats
    """(2, row): clean, and as a fault flips them."""
    first_row: Integers
    sizes: Integers
    flipped_from: Integers
    shares: Floats
    shuffled: Integers
    """All rows in a fixed random order, and"""
    cumulative: Floats
    """their running share of the pooled risk."""
    every_row: Integers


class TableOracle:
    def __init__(
        self,
        model: Model,
        rows: ClientRows,
        batch: int,
        noise_scale: float,
        risk_rows: dict[RiskUse, int],
        row_seconds: float,
    ) -> None:
        """`batch` is 0 for full batches. A batch's error is multiplied by `noise_scale`, for steps that are not η.

        `risk_rows` says from how many rows to estimate the risk for each use, or 0 for all.
        """
        self._model, self._rows, self._batch, self._noise_scale = model, rows, batch, noise_scale
        self._risk_rows, self._row_seconds = risk_rows, row_seconds
        self._teams: dict[tuple[int, bool], Team] = {}
        self._local = threading.local()

    def gradients(self, step: int, models: Floats, stream: int | None, along: Floats | None = None) -> Floats:
        if stream is None or not self._batch:
            return self._own(step, models, 0, 0, along, _NO_VALUES)
        sampled = self._own(step, models, self._batch, stream, along, _NO_VALUES)
        if self._noise_scale == 1:
            return sampled
        return self._noise_scale * sampled + (1 - self._noise_scale) * self.gradients(step, models, None, along)

    def own_losses(self, step: int, models: Floats) -> tuple[Floats, Floats]:
        values = np.empty(models.shape[:2])
        return values, self._own(step, models, 0, 0, None, values.reshape(-1))

    def risks(self, models: Floats, stream: int | None, use: RiskUse) -> tuple[Floats, Floats]:
        flat = np.ascontiguousarray(models).reshape(-1, models.shape[2])
        values, out = np.empty(len(flat)), np.empty_like(flat)
        count = 0 if stream is None else self._risk_rows[use]

        def work(first: int, last: int, chosen: Integers, spare: Floats, scratch: Floats) -> None:
            _risks(
                self._model,
                self._rows,
                count,
                stream or 0,
                models.shape[1],
                first,
                last,
                flat,
                values,
                out,
                chosen,
                spare,
                scratch,
            )

        self._run(flat.shape, 2 * (count or self._rows.every_row.size), work)
        return values.reshape(models.shape[:2]), out.reshape(models.shape)

    def _own(self, step: int, models: Floats, batch: int, stream: int, along: Floats | None, values: Floats) -> Floats:
        flat = models.reshape(-1, models.shape[2])
        directions, out = _NO_DIRECTION if along is None else along.reshape(flat.shape), np.empty_like(flat)

        def work(first: int, last: int, chosen: Integers, spare: Floats, scratch: Floats) -> None:
            _own(
                self._model,
                self._rows,
                batch,
                stream,
                step,
                models.shape[1],
                first,
                last,
                flat,
                directions,
                values,
                out,
                chosen,
                scratch,
            )

        self._run(flat.shape, batch or self._rows.every_row.size / len(models), work)
        return out.reshape(models.shape)

    def _run(
        self, shape: tuple[int, ...], task_rows: float, work: Callable[[int, int, Integers, Floats, Floats], None]
    ) -> None:
        tasks, weights = shape

        def with_buffers(first: int, last: int) -> None:
            if not hasattr(self._local, "buffers"):
                chosen = np.empty(max(self._batch, *self._risk_rows.values()), np.int64)
                self._local.buffers = chosen, np.empty(weights), new_scratch(self._model)
            work(first, last, *self._local.buffers)

        size = tasks, tasks * task_rows * self._row_seconds > _LEAST_SECONDS_TO_SHARE
        if size not in self._teams:
            self._teams[size] = Team(*size)
        self._teams[size].run(with_buffers)


@kernel()
def _own(
    model: Model, table: ClientRows, batch: int, stream: int, step: int, paths: int, first: int, last: int,
    models: Floats, directions: Floats, values: Floats, out: Floats, chosen: Integers, scratch: Floats,
) -> None:  # fmt: skip
    for task in range(first, last):
        client = task // paths
        begin, size = table.first_row[client], table.sizes[client]
        targets, own_stream = table.targets[int(step >= table.flipped_from[client])], draw(stream, task)
        for place in range(batch):
            chosen[place] = begin + below(own_stream, place, size)
        rows = chosen[:batch] if batch else table.every_row[begin : begin + size]
        if directions.size:
            hessian_product(model, table.features, targets, rows, models[task], directions[task], out[task], scratch)
        else:
            gradient(model, table.features, targets, rows, models[task], out[task], scratch)
        if values.size:
            values[task] = value(model, table.features, targets, rows, models[task], scratch)


@kernel()
def _risks(
    model: Model, table: ClientRows, count: int, stream: int, paths: int, first: int, last: int, models: Floats,
    values: Floats, out: Floats, chosen: Integers, spare: Floats, scratch: Floats,
) -> None:  # fmt: skip
    """The paths of a client share out evenly spaced rows, so that together they see the table almost exactly."""
    for task in range(first, last):
        weights, total = models[task], out[task]
        if count:
            group, path = divmod(task, paths)
            offset = path + uniform(stream, group)
            for place in range(count):
                chosen[place] = table.shuffled[_first_above(table.cumulative, (place + offset / paths) / count)]
            values[task] = value(model, table.features, table.targets[0], chosen[:count], weights, scratch)
            gradient(model, table.features, table.targets[0], chosen[:count], weights, total, scratch)
            continue
        values[task] = 0.0
        for index in range(total.size):
            total[index] = 0.0
        for client in range(table.sizes.size):
            rows = table.every_row[table.first_row[client] : table.first_row[client] + table.sizes[client]]
            values[task] += table.shares[client] * value(
                model, table.features, table.targets[0], rows, weights, scratch
            )
            gradient(model, table.features, table.targets[0], rows, weights, spare, scratch)
            for index in range(total.size):
                total[index] += table.shares[client] * spare[index]


@kernel(inline=True)
def _first_above(increasing: Floats, level: float) -> int:
    low, high = 0, increasing.size - 1
    # The rows usually weigh the same, and then this guess is right.
    guess = min(int(level * increasing.size), high)
    if increasing[guess] > level and (guess == 0 or increasing[guess - 1] <= level):
        return guess
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if increasing[middle] > level else (middle + 1, high)
    return low
