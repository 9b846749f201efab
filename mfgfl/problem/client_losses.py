"""A game's losses as the solvers' `Model` and `Risk`."""

import math

import numpy as np

from mfgfl.data.federation import Rows
from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.problem.population import Population, first_step_from
from mfgfl_solvers.models.batches import Batching, ClientTable
from mfgfl_solvers.models.formula_model import FormulaModel, LossChange
from mfgfl_solvers.models.model import Model
from mfgfl_solvers.models.risk import FormulaRisk, Risk, TableRisk
from mfgfl_solvers.models.table_model import TableModel
from mfgfl_solvers.runtime.arrays import Floats


class ClientLosses:
    def __init__(self, game: Game, population: Population, precision: str = "float64") -> None:
        self._game, self._population, layout, training = game, population, population.layout, game.training
        self.formulas = [client.loss for client in game.client if client.loss]
        self.clean_rows: TableModel | None = None
        self.clients_risk: Risk
        if layout:
            table = client_table(layout.federation.train, precision, layout.federation.flipped_targets())
            batching = Batching(training.batch_rows or 0, bool(training.epochs and training.batch_rows))
            self.clean_rows = TableModel(layout.predictor(precision), table, batching)
            self.clients_risk = TableRisk(self.clean_rows.predictor, table, population.shares)
        else:
            self.clients_risk = FormulaRisk(self.formulas, population.shares)
        self.risk = FormulaRisk([game.cost.target], np.ones(1)) if game.cost.target else self.clients_risk

    def model(self, step_length: float, steps: int, batch_rows: int | None = None) -> Model:
        """For so many time steps, whose noise is the game's whatever their length.

        With `batch_rows`, the noise comes from so many rows, scaled to a real batch's, and so is nearer to normal.
        """
        game, clients = self._game, len(self._population.names)
        changes = [
            LossChange(client, -math.inf, loss, self._noise(client)) for client, loss in enumerate(self.formulas)
        ]
        changes += [
            LossChange(client, first_step_from(fault.time, step_length), fault.loss, self._noise(client))
            for client, fault in self._population.faults
            if fault.time / step_length - 1e-9 <= steps - 1
        ]
        rows = None
        if clean := self.clean_rows:
            flips_at = np.full(clients, np.inf)
            for change in reversed(changes):
                flips_at[change.client] = flips_at[change.client] if change.formula else change.step
            size = clean.batching.size and (batch_rows or clean.batching.size)
            variance = game.training.step / step_length * (size / clean.batching.size if size else 1.0)
            scale = 1.0 if math.isclose(variance, 1) else math.sqrt(variance)
            table, batching = clean.table._replace(flips_at=flips_at), clean.batching._replace(size=size)
            rows = TableModel(clean.predictor, table, batching, scale)
            if not any(change.formula for change in changes):
                return rows
        return FormulaModel(changes, clients, rows, step_length)

    def _noise(self, client: int) -> Floats:
        noise = 0.0 if self.clean_rows else self._game.client[client].gradient_noise
        return np.full(len(self._population.parameters), noise, dtype=float)


def client_table(rows: Rows, precision: str, flipped_targets: Floats | None = None) -> ClientTable:
    """Without faults."""
    labels = np.stack([rows.targets] if flipped_targets is None else [rows.targets, flipped_targets])
    with np.errstate(over="ignore"):
        features, targets = (np.require(values, precision, ["C", "W"]) for values in (rows.features, labels))
    if not all(np.isfinite([values.min(initial=0), values.max(initial=0)]).all() for values in (features, targets)):
        raise InputError(f'training.precision: the table holds a number too large for "{precision}".')
    starts = np.require(rows.starts, np.int64, ["C", "W"])
    return ClientTable(features, targets, starts, np.arange(rows.targets.size), np.full(starts.size - 1, np.inf))
