"""A game's losses as the solvers' `Model` and `Risk`. Training calls them, and the grid tabulates them.

The risk L* is the clients' Σ α_k L_k, unless `cost.target` or the mean loss of the validation rows replaces it.
"""

import math

import numpy as np

from mfgfl.data.federation import Rows
from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.problem.population import Population, first_step_from
from mfgfl_solvers.models.batches import Batching, ClientTable
from mfgfl_solvers.models.formula_model import FormulaModel, LossChange
from mfgfl_solvers.models.model import Model
from mfgfl_solvers.models.predictor import Predictor
from mfgfl_solvers.models.risk import FormulaRisk, Risk, TableRisk
from mfgfl_solvers.models.table_model import TableModel
from mfgfl_solvers.runtime.arrays import Floats


class ClientLosses:
    def __init__(self, game: Game, population: Population, precision: str = "float64") -> None:
        self._game = game
        self._population = population
        layout = population.layout
        self.formulas = [client.loss for client in game.client if client.loss]
        self.clean_rows: TableModel | None = None
        """The table's model with no faults, or None for clients by formula."""
        self.clients_risk: Risk
        """Σ α_k L_k"""
        if layout:
            table = client_table(layout.federation.train, precision, layout.federation.flipped_targets())
            batch_rows = game.training.batch_rows or 0
            batching = Batching(batch_rows, by_epochs=bool(game.training.epochs and batch_rows))
            self.clean_rows = TableModel(layout.predictor(precision), table, batching)
            self.clients_risk = TableRisk(self.clean_rows.predictor, table, population.shares)
        else:
            self.clients_risk = FormulaRisk(self.formulas, population.shares)
        self.risk = self.clients_risk
        """L*"""
        if game.cost.target:
            self.risk = FormulaRisk([game.cost.target], np.ones(1))
        elif layout and self.clean_rows and (rows := layout.federation.validation):
            self.risk = _held_out_risk(self.clean_rows.predictor, rows, precision)

    def model(self, step_length: float, steps: int, batch_rows: int | None = None) -> Model:
        """The losses over so many time steps, faults included. Their noise is the game's, whatever the steps' length.

        With `batch_rows`, the noise comes from so many rows, scaled to a real batch's, and so is nearer to normal.
        """
        changes = [
            LossChange(client, -math.inf, loss, self.gradient_noise(client))
            for client, loss in enumerate(self.formulas)
        ]
        for client, fault in self._population.faults:
            if fault.time / step_length - 1e-9 <= steps - 1:
                first_step = first_step_from(fault.time, step_length)
                changes.append(LossChange(client, first_step, fault.loss, self.gradient_noise(client)))
        rows = self.clean_rows and self._rows_under(self.clean_rows, changes, step_length, batch_rows)
        if rows and not any(change.formula for change in changes):
            return rows
        return FormulaModel(changes, len(self._population.names), rows, step_length)

    def gradient_noise(self, client: int) -> Floats:
        """(weight,): the constant part of s(w) under a formula. A table's clients have none."""
        noise = 0.0 if self.clean_rows else self._game.client[client].gradient_noise
        return np.full(len(self._population.parameters), noise, dtype=float)

    def _rows_under(
        self, clean: TableModel, changes: list[LossChange], step_length: float, batch_rows: int | None
    ) -> TableModel:
        """The table's model with the changes that flip labels, and with its noise scaled to steps of this length."""
        flips_at = clean.table.flips_at.copy()
        for change in changes:
            if not change.formula:
                flips_at[change.client] = min(flips_at[change.client], change.step)
        batching = clean.batching
        variance = self._game.training.step / step_length
        if batch_rows and batching.size:
            variance *= batch_rows / batching.size
            batching = batching._replace(size=batch_rows)
        scale = 1.0 if math.isclose(variance, 1) else math.sqrt(variance)
        return TableModel(clean.predictor, clean.table._replace(flips_at=flips_at), batching, scale)


def _held_out_risk(predictor: Predictor, rows: Rows, precision: str) -> TableRisk:
    """The mean loss of the rows, without the penalty."""
    table = client_table(rows, precision)
    pooled = table._replace(starts=table.starts[[0, -1]], flips_at=table.flips_at[:1])
    return TableRisk(predictor.without_penalty(), pooled, np.ones(1))


def client_table(rows: Rows, precision: str, flipped_targets: Floats | None = None) -> ClientTable:
    """The rows as the solvers take them. No client's labels flip yet."""
    labels = np.stack([rows.targets] if flipped_targets is None else [rows.targets, flipped_targets])
    with np.errstate(over="ignore"):
        features, targets = (np.require(values, precision, ["C", "W"]) for values in (rows.features, labels))
    if not all(np.isfinite([values.min(initial=0), values.max(initial=0)]).all() for values in (features, targets)):
        raise InputError(f'training.precision: the table holds a number too large for "{precision}".')
    starts = np.require(rows.starts, np.int64, ["C", "W"])
    return ClientTable(features, targets, starts, np.arange(rows.targets.size), np.full(starts.size - 1, np.inf))
