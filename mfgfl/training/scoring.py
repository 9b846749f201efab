"""Risk and metrics of models, on the clean data."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfgfl.game.game import Game
from mfgfl.limits import require_feasible
from mfgfl.problem.population import Population
from mfgfl.training.budget import seconds_per_scoring
from mfgfl.training.plan import as_table
from mfgfl_solvers.federated.scores import client_totals, penalties
from mfgfl_solvers.federated.setup import Table
from mfgfl_solvers.models.model import Model, new_scratch
from mfgfl_solvers.models.row_losses import LINEAR
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.threads import Team

_BLOCK_SECONDS = 0.02
_BLOCK_ENTRIES = 2**16


@dataclass(frozen=True)
class Spread:
    """A figure of each round's model over all clients, and how it varies between them."""

    pooled: Floats
    variance: Floats
    worst_tenth: Floats


class Scorer:
    """A `path` is (model, weight)."""

    def __init__(self, game: Game, population: Population, model: Model | None, table: Table | None) -> None:
        self._game, self._population, self._model = game, population, model
        self._splits: dict[str, tuple[Table, float]] = {}
        self.metrics: tuple[str, ...] = ()
        federation, training = population.federation, game.training
        if federation and model and table:
            tables = {"train": table._replace(starts=np.require(federation.train.starts, np.int64, ["C", "W"]))}
            if federation.test:
                tables["test"] = as_table(federation.test, training.precision)
            self._splits = {name: (rows, 0.0) for name, rows in tables.items()}
            if training.algorithm == "perfedavg":
                self._splits |= {f"adapted_{name}": (rows, training.inner_step) for name, rows in tables.items()}
            self.metrics = ("mae", "mape", "mse", "rmse") if model.link == LINEAR else ("accuracy", "log_loss")
        self.splits = tuple(self._splits)

    def risk(self, path: Floats) -> Floats:
        """L* of each model."""
        return self._pooled_risk(path, self.client_risk(path))

    def client_risk(self, path: Floats, totals: Floats | None = None) -> Floats:
        """(model, client): L_k, which is NaN for a client with no training rows."""
        with np.errstate(all="ignore"):
            if self._model is None:
                return np.column_stack([client.loss.value_at(path) for client in self._game.client if client.loss])
            penalty = np.empty(len(path))
            penalties(self._model.penalty, self._rounded(path), penalty)
            totals = self._totals(path, *self._splits["train"]) if totals is None else totals
            return totals[0] / self._population.sizes + penalty[:, None]

    def client_scores(self, weights: Floats, split: str, inner_step: float | None = None) -> Floats:
        """(metric, client), after one step of `inner_step` on each client's training rows if that is given."""
        table, usual_step = self._splits[split]
        totals = self._totals(weights[None], table, usual_step if inner_step is None else inner_step)
        return self._from_totals(totals, np.diff(table.starts))[:, 0]

    def history(self, path: Floats, report: Callable[[float], None]) -> tuple[Spread, Spread]:
        """The risk by (round,) and the scores by (round, split, metric). Nothing is kept by round and client."""
        risk, scores = np.empty((3, len(path))), np.empty((3, len(path), len(self.splits), len(self.metrics)))
        clients = len(self._population.names)
        block = max(1, min(_BLOCK_ENTRIES // clients, int(_BLOCK_SECONDS / self.seconds_per_model())))

        blocks, done = -(-len(path) // block), itertools.count(1)

        def fill(index: int) -> None:
            own = slice(index * block, (index + 1) * block)
            self._fill(path[own], risk[:, own], scores[:, own])
            report(next(done) / blocks)

        # A user's callables need not be safe in threads.
        Team(blocks, self._model is not None and not self._game.cost.target).map(fill)
        return Spread(*risk), Spread(*scores)

    def require_feasible_history(self, rounds: int) -> None:
        seconds = rounds * self.seconds_per_model()
        require_feasible(f"Scoring {rounds:,} rounds", memory=0.0, seconds=seconds, remedy="Lower training.rounds.")

    def seconds_per_model(self) -> float:
        training_rows = self._population.sizes.sum()
        rows = sum(table.every_row.size + 2 * training_rows * (step > 0) for table, step in self._splits.values())
        return seconds_per_scoring(rows, len(self._population.names), len(self._population.parameters), self._model)

    def _fill(self, path: Floats, risk: Floats, scores: Floats) -> None:
        totals = [self._totals(path, *split) for split in self._splits.values()]
        client_risk = self.client_risk(path, *totals[:1])
        risk[0] = self._pooled_risk(path, client_risk)
        risk[1:] = _spread(client_risk[:, self._population.sizes > 0])
        signs = np.array([-1.0 if metric == "accuracy" else 1.0 for metric in self.metrics])[:, None]
        for index, (table, _) in enumerate(self._splits.values()):
            sizes = np.diff(table.starts)
            with np.errstate(all="ignore"):
                pooled = self._from_totals(totals[index].sum(axis=2), sizes.sum())
            variance, worst = _spread(signs[..., None] * self._from_totals(totals[index], sizes)[..., sizes > 0])
            scores[:, :, index] = pooled.T, variance.T, (signs * worst).T

    def _pooled_risk(self, path: Floats, client_risk: Floats) -> Floats:
        shares, target = self._population.shares, self._game.cost.target
        with np.errstate(all="ignore"):
            # A matrix product's rounding would depend on the number of BLAS's threads.
            return target.value_at(path) if target else (np.where(shares > 0, client_risk, 0.0) * shares).sum(axis=1)

    def _rounded(self, path: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.require(path, self._game.training.precision, ["C", "W"])

    def _totals(self, path: Floats, table: Table, inner_step: float) -> Floats:
        assert self._model is not None
        path, totals = self._rounded(path), np.empty((3, len(path), len(self._population.names)))
        adapting_on, vectors = (
            self._splits["train"][0] if inner_step else None,
            np.empty((2, path.shape[1]), path.dtype),
        )
        client_totals(self._model, table, path, adapting_on, inner_step, totals, vectors, new_scratch(self._model))
        return totals

    def _from_totals(self, totals: Floats, sizes: Any) -> Floats:
        with np.errstate(all="ignore"):
            loss, error, relative_error = totals / sizes
            if "accuracy" in self.metrics:
                return np.stack([1 - error, loss])
            percentage = np.where(
                np.isfinite(relative_error), 100 * relative_error, np.nan
            )  # Undefined at a target of 0.
            return np.stack([error, percentage, 2 * loss, np.sqrt(2 * loss)])


def _spread(by_client: Floats) -> tuple[Floats, Floats]:
    """Along the last axis: the variance, and the mean of the highest tenth."""
    count = math.ceil(by_client.shape[-1] / 10)
    with np.errstate(all="ignore"):
        return by_client.var(axis=-1), np.partition(by_client, -count, axis=-1)[..., -count:].mean(axis=-1)
