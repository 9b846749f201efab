"""Multipliers Λ that depend on the round and the client alone."""

from typing import NamedTuple

from mfgfl_solvers.federated.round import RateFunction
from mfgfl_solvers.runtime.arrays import Floats, Integers


class RateTable(NamedTuple):
    values: Floats
    """(round, column, weight). A first or last axis of length 1 stands for all."""
    columns: Integers
    """(client,): which column each one follows."""

    def of(self, round_index: int, clients: Integers) -> Floats:
        return self.values[min(round_index, len(self.values) - 1)][self.columns[clients]]

    def in_round(self, round_index: int) -> RateFunction:
        return lambda batch, weights: self.of(round_index, batch.clients)
