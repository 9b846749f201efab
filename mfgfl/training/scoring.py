"""Risk and metrics of models, on the clean data."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfgfl.game.game import Game
from mfgfl.limits import require_feasible
from mfgfl.problem.client_losses import ClientLosses, client_table
from mfgfl.problem.population import Population
from mfgfl_solvers.models.batches import ClientTable
from mfgfl_solvers.models.predictor import LOSS, penalties
from mfgfl_solvers.models.risk import client_totals, every_client, models_a_reading
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.threads import Team

_BLOCK_SECONDS = 0.02
_BLOCK_ENTRIES = 2**17


@dataclass(frozen=True)
class Spread:
    """A figure of each round's model over all clients, and how it varies between them."""

    pooled: Floats
    variance: Floats
    worst_tenth: Floats

    def by_round(self, scored: Integers) -> "Spread":
        """With NaN in the rounds between the `scored` ones, which are those of its rows."""
        return Spread(*(by_round(values, scored) for values in (self.pooled, self.variance, self.worst_tenth)))


def scored_rounds(game: Game, last: int | None = None) -> Integers:
    """The start, every `training.score_every`-th round, and the last, which is by default the game's."""
    last = game.round_count if last is None else last
    return np.append(np.arange(0, last, game.training.score_every), last)


def by_round(values: Floats, scored: Integers) -> Floats:
    """(round, …) from (scored round, …), with NaN between."""
    every = np.full((scored[-1] + 1, *values.shape[1:]), np.nan)
    every[scored] = values
    return every


class Scorer:
    """A `path` is (model, weight)."""

    def __init__(self, game: Game, population: Population, losses: ClientLosses) -> None:
        self._game, self._population, self._losses, self._rows = game, population, losses, losses.clean_rows
        self._splits: dict[str, tuple[ClientTable, float]] = {}
        self.metrics: tuple[str, ...] = ()
        federation, training = population.federation, game.training
        if federation and self._rows:
            tables = {"train": self._rows.table}
            if federation.test:
                tables["test"] = client_table(federation.test, training.precision)
            self._splits = {name: (rows, 0.0) for name, rows in tables.items()}
            if training.algorithm == "perfedavg":
                self._splits |= {f"adapted_{name}": (rows, training.inner_step) for name, rows in tables.items()}
            self.metrics = (
                ("accuracy", "log_loss") if self._rows.predictor.classifies else ("mae", "mape", "mse", "rmse")
            )
        self.splits = tuple(self._splits)

    @np.errstate(all="ignore")
    def risk(self, path: Floats) -> Floats:
        """L* of each model."""
        return self._losses.risk.values(path)

    @np.errstate(all="ignore")
    def client_risk(self, path: Floats, totals: Floats | None = None) -> Floats:
        """(model, client): L_k, which is NaN for a client with no training rows."""
        if self._rows is None:
            return np.column_stack([formula.value_at(path) for formula in self._losses.formulas])
        totals = self._totals(path, *self._splits["train"]) if totals is None else totals
        return totals[LOSS] / self._population.sizes + penalties(self._rows.predictor, path)[:, None]

    def client_scores(self, weights: Floats, split: str, inner_step: float | None = None) -> Floats:
        """(metric, client), after one step of `inner_step` on each client's training rows if that is given."""
        table, usual_step = self._splits[split]
        totals = self._totals(weights[None], table, usual_step if inner_step is None else inner_step)
        return self._from_totals(totals, np.diff(table.starts))[:, 0]

    def history(self, path: Floats, report: Callable[[float], None]) -> tuple[Spread, Spread]:
        """The risk by (round,) and the scores by (round, split, metric). Nothing is kept by round and client."""
        risk, scores = np.empty((3, len(path))), np.empty((3, len(path), len(self.splits), len(self.metrics)))
        adapts = any(step for _, step in self._splits.values())
        clients = len(self._population.names) * (1 + adapts * path.shape[1] // 16)
        least = models_a_reading(self._rows.predictor, self._rows.table) if self._rows else 1
        block = max(1, min(_BLOCK_ENTRIES // clients, max(least, int(_BLOCK_SECONDS / self.seconds_per_model()))))

        blocks, done = -(-len(path) // block), itertools.count(1)

        def fill(index: int) -> None:
            own = slice(index * block, (index + 1) * block)
            self._fill(path[own], risk[:, own], scores[:, own])
            report(next(done) / blocks)

        # A user's callables need not be safe in threads.
        Team(blocks, bool(self._rows and self._rows.predictor.is_thread_safe and not self._game.cost.target)).map(fill)
        return Spread(*risk), Spread(*scores)

    def require_feasible_history(self) -> None:
        rounds = scored_rounds(self._game).size
        remedy = "Raise training.score_every, or lower training.rounds."
        require_feasible(
            f"Scoring {rounds:,} rounds", memory=0.0, seconds=rounds * self.seconds_per_model(), remedy=remedy
        )

    def seconds_per_model(self) -> float:
        training_rows = self._population.sizes.sum()
        rows = sum(table.every_row.size + 2 * training_rows * (step > 0) for table, step in self._splits.values())
        return 5e-8 * len(self._population.names) + (
            0.5 * rows * self._rows.predictor.seconds_a_row if self._rows else 0
        )

    def _fill(self, path: Floats, risk: Floats, scores: Floats) -> None:
        totals = [self._totals(path, *split) for split in self._splits.values()]
        client_risk = self.client_risk(path, *totals[:1])
        risk[0] = self.risk(path) if self._game.cost.target else self._pooled(client_risk)
        risk[1:] = _spread(client_risk[:, self._population.sizes > 0])
        signs = np.array([-1.0 if metric == "accuracy" else 1.0 for metric in self.metrics])[:, None]
        for index, (table, _) in enumerate(self._splits.values()):
            sizes = np.diff(table.starts)
            with np.errstate(all="ignore"):
                pooled = self._from_totals(totals[index].sum(axis=2), sizes.sum())
            variance, worst = _spread(signs[..., None] * self._from_totals(totals[index], sizes)[..., sizes > 0])
            scores[:, :, index] = pooled.T, variance.T, (signs * worst).T

    @np.errstate(all="ignore")
    def _pooled(self, client_risk: Floats) -> Floats:
        shares = self._population.shares
        return (np.where(shares > 0, client_risk, 0.0) * shares).sum(axis=1)

    @np.errstate(all="ignore")
    def _totals(self, path: Floats, table: ClientTable, inner_step: float) -> Floats:
        """(total, model, client), after each client's one full-batch step on its training rows."""
        assert self._rows
        predictor = self._rows.predictor
        training_rows = self._rows.table
        if not inner_step:
            return client_totals(predictor, table, path).swapaxes(1, 2)
        gradients = predictor.gradients(training_rows, every_client(training_rows, len(path)), path)
        models = np.tile(path, (len(self._population.names), 1)) - inner_step * gradients
        totals = predictor.totals(table, every_client(table, len(path)), models)
        return totals.reshape(len(totals), -1, len(path)).swapaxes(1, 2)

    def _from_totals(self, totals: Floats, sizes: Any) -> Floats:
        with np.errstate(all="ignore"):
            _, misfit, error, relative_error = totals / sizes
            if "accuracy" in self.metrics:
                return np.stack([1 - error, misfit])
            percentage = np.where(
                np.isfinite(relative_error), 100 * relative_error, np.nan
            )  # Undefined at a target of 0.
            return np.stack([error, percentage, misfit, np.sqrt(misfit)])


def _spread(by_client: Floats) -> tuple[Floats, Floats]:
    """Along the last axis: the variance, and the mean of the highest tenth."""
    count = math.ceil(by_client.shape[-1] / 10)
    with np.errstate(all="ignore"):
        return by_client.var(axis=-1), np.partition(by_client, -count, axis=-1)[..., -count:].mean(axis=-1)
