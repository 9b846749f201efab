"""Risk and metrics of models on the clean data, and telling a run that has blown up from one that is merely poor."""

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
from mfgfl.training.budget import rounds_key
from mfgfl_solvers.models.batches import ClientTable
from mfgfl_solvers.models.predictor import LOSS, penalties
from mfgfl_solvers.models.risk import client_totals, every_client, models_a_reading
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.threads import Team
from mfgfl_solvers.runtime.work import InPasses, Seconds, how_many_fit

_BLOCK_SECONDS = 0.02
_BLOCK_ENTRIES = 2**17
# A run has diverged if its risk ends this many times above the game's ordinary losses.
_EXPLOSION = 1e3


@dataclass(frozen=True)
class Spread:
    """A figure of each round's model over all clients, and how it varies between them."""

    pooled: Floats
    variance: Floats
    worst_tenth: Floats

    def by_round(self, scored: Integers) -> "Spread":
        """Spread out over all rounds. Its rows are those of the `scored` rounds, and the others get NaN."""
        return Spread(*(by_round(values, scored) for values in (self.pooled, self.variance, self.worst_tenth)))


def scored_rounds(game: Game, last: int | None = None) -> Integers:
    """The start, every `training.score_every`-th round, and the last, which is by default the game's."""
    last = game.round_count if last is None else last
    return np.append(np.arange(0, last, game.training.score_every), last)


def evenly_spaced_rounds(last: int, count: int) -> Integers:
    """At most `count` rounds, from 0 to `last`."""
    return np.unique(np.linspace(0, last, count).round().astype(int))


def by_round(values: Floats, scored: Integers) -> Floats:
    """(round, …) from (scored round, …), with NaN between."""
    every = np.full((scored[-1] + 1, *values.shape[1:]), np.nan)
    every[scored] = values
    return every


class Scorer:
    """Scores models of one game. A `path` is an array (model, weight)."""

    def __init__(self, game: Game, population: Population, losses: ClientLosses) -> None:
        self._game = game
        self._population = population
        self._losses = losses
        self._rows = losses.clean_rows
        self._splits: dict[str, tuple[ClientTable, float]] = {}
        """Each split's rows, and the step by which a client adapts the model before it is scored on them."""
        self.metrics: tuple[str, ...] = ()
        federation = population.federation
        training = game.training
        if federation and self._rows:
            tables = {
                name: self._rows.table if name == "train" else client_table(rows, training.precision)
                for name, rows in federation.splits.items()
            }
            self._splits = {name: (rows, 0.0) for name, rows in tables.items()}
            if training.algorithm == "perfedavg":
                # A client that is held out whole has no training rows to adapt on.
                adaptable = {name: rows for name, rows in tables.items() if rows.starts[len(population.names)]}
                self._splits |= {f"adapted_{name}": (rows, training.inner_step) for name, rows in adaptable.items()}
            self.metrics = (
                ("accuracy", "log_loss") if self._rows.predictor.classifies else ("mae", "mape", "mse", "rmse")
            )
        self.splits = tuple(self._splits)
        self._client_count = len(population.names) + (len(federation.held_out_clients) if federation else 0)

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
        """(metric, client), after one step of `inner_step` on each client's training rows if that is given.

        In a held-out split, the federation's `held_out_clients` follow those of the run.
        """
        table, usual_step = self._splits[split]
        totals = self._totals(weights[None], table, usual_step if inner_step is None else inner_step)
        return self._from_totals(totals, np.diff(table.starts))[:, 0]

    def history(self, path: Floats, report: Callable[[float], None] = lambda share: None) -> tuple[Spread, Spread]:
        """The risk by (round,) and the scores by (round, split, metric). Nothing is kept by round and client."""
        risk = np.empty((3, len(path)))
        scores = np.empty((3, len(path), len(self.splits), len(self.metrics)))
        block = self._models_a_block(path.shape[1])
        blocks = math.ceil(len(path) / block)
        done = itertools.count(1)

        def fill(index: int) -> None:
            own = slice(index * block, (index + 1) * block)
            self._fill(path[own], risk[:, own], scores[:, own])
            report(next(done) / blocks)

        # A user's callables need not be safe in threads.
        Team(blocks, bool(self._rows and self._rows.predictor.is_thread_safe and not self._game.cost.target)).map(fill)
        return Spread(*risk), Spread(*scores)

    def risk_limit(self, start: Floats) -> float:
        """The risk above which a run from `start` has diverged: a thousand times this game's ordinary losses.

        The risk at the start is no yardstick alone, since a run may start at an optimum where it is 0.
        """
        game = self._game
        root_time = math.sqrt(game.duration)
        reach = self._population.typical_noise(game.duration).max(axis=0) * root_time
        if self._population.federation is None:
            reach = reach + 1 + max(np.max(client.gradient_noise) for client in game.client) * root_time
        fault_centres = [getattr(fault.loss, "center", 0.0) for fault in game.fault]
        probes = np.stack(np.broadcast_arrays(start, 0.0, start - reach, start + reach, *fault_centres))
        losses = np.abs(np.column_stack([self.client_risk(probes), self.risk(probes)]))
        return _EXPLOSION * float(losses[np.isfinite(losses)].max(initial=0.0))

    def diverged_round(self, path: Floats, risk: Floats, limit: float) -> int | None:
        """The round from which the risk stayed beyond the limit, or None if the run ends within it.

        `risk` is NaN in the rounds that were not scored, and the answer is as if they had been.
        """
        earliest = _first_round_beyond(path, risk, limit)
        if earliest is None or self._game.training.score_every == 1:
            return earliest
        return earliest + (_first_round_beyond(path[earliest:], self.risk(path[earliest:]), limit) or 0)

    def require_feasible_history(self) -> None:
        rounds = scored_rounds(self._game).size
        require_feasible(
            f"Scoring {rounds:,} rounds",
            memory=0.0,
            seconds=rounds * self.seconds_per_model(),
            remedy=f"Raise training.score_every, or lower {rounds_key(self._game)}.",
        )

    def seconds_per_model(self) -> float:
        training_rows = self._population.sizes.sum()
        rows = sum(table.every_row.size + 2 * training_rows * (step > 0) for table, step in self._splits.values())
        row_seconds = self._rows.predictor.seconds_a_row if self._rows else 0.0
        return Seconds.SCORED_CLIENT * self._client_count + InPasses.SCORED_ROW * rows * row_seconds

    def _models_a_block(self, weights: int) -> int:
        adapts = any(step for _, step in self._splits.values())
        entries_a_model = self._client_count * (1 + adapts * weights // 16)
        least = models_a_reading(self._rows.predictor, self._rows.table) if self._rows else 1
        most = max(1, _BLOCK_ENTRIES // entries_a_model)
        return how_many_fit(_BLOCK_SECONDS, self.seconds_per_model(), least, most)

    def _fill(self, path: Floats, risk: Floats, scores: Floats) -> None:
        """The first axis of `risk` and of `scores` holds the three fields of a `Spread`."""
        totals = [self._totals(path, *split) for split in self._splits.values()]
        client_risk = self.client_risk(path, *totals[:1])
        risk[0] = self._pooled(client_risk) if self._losses.risk is self._losses.clients_risk else self.risk(path)
        risk[1:] = _spread(client_risk[:, self._population.sizes > 0])
        # With these signs, the highest score is the worst.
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
        models = np.tile(path, (len(table.starts) - 1, 1)).astype(np.result_type(path, gradients), copy=False)
        models[: len(gradients)] -= inner_step * gradients
        totals = predictor.totals(table, every_client(table, len(path)), models)
        return totals.reshape(len(totals), -1, len(path)).swapaxes(1, 2)

    @np.errstate(all="ignore")
    def _from_totals(self, totals: Floats, sizes: Any) -> Floats:
        """The metrics, from the predictor's totals over so many rows."""
        _, misfit, error, relative_error = totals / sizes
        if "accuracy" in self.metrics:
            return np.stack([1 - error, misfit])
        percentage = np.where(np.isfinite(relative_error), 100 * relative_error, np.nan)  # Undefined at a target of 0.
        return np.stack([error, percentage, misfit, np.sqrt(misfit)])


def _first_round_beyond(path: Floats, risk: Floats, limit: float) -> int | None:
    ordinary = np.flatnonzero((np.abs(risk) <= limit) & np.isfinite(path).all(axis=1))
    following = int(ordinary[-1]) + 1 if ordinary.size else 0
    return following if following < risk.size else None


def _spread(by_client: Floats) -> tuple[Floats, Floats]:
    """Along the last axis: the variance, and the mean of the highest tenth."""
    count = math.ceil(by_client.shape[-1] / 10)
    with np.errstate(all="ignore"):
        return by_client.var(axis=-1), np.partition(by_client, -count, axis=-1)[..., -count:].mean(axis=-1)
