"""What some clients of a simulated run pay, each along its own path."""

from typing import NamedTuple

import numpy as np

from mfgfl_solvers.federated.continuum import CopiedClients
from mfgfl_solvers.models.model import Batch, exact_batch
from mfgfl_solvers.models.risk import Risk
from mfgfl_solvers.motion import Costs
from mfgfl_solvers.runtime.arrays import Floats, Integers


class ClientCost(NamedTuple):
    """The terms of J."""

    weights: Costs
    risk: Risk
    personal: float
    reference: Floats


class Bill:
    def __init__(self, cost: ClientCost, clients: CopiedClients, payers: Integers) -> None:
        """`payers` are places in the run's weights (replica · seat, weight)."""
        self._cost, self._clients, self._payers = cost, clients, payers
        self._replicas, self._paid = payers // clients.places.shape[1], np.zeros(payers.size)

    def add_step(self, batch: Batch, weights: Floats, rates: Floats) -> None:
        """From all seats' weights before the step, and their rates in it."""
        costs, departure = self._cost.weights, rates[self._payers] - self._cost.reference
        self._members = batch.clients[self._payers]
        standing = self._standing(int(batch.clock[0]), weights, costs.running, costs.spread)
        self._paid += self._clients.motion.dt * (standing + costs.effort / 2 * np.vecdot(departure, departure))

    def total(self, final_weights: Floats) -> Floats:
        costs, steps = self._cost.weights, self._clients.motion.steps
        return self._paid + self._standing(steps, final_weights, costs.terminal, costs.terminal_spread)

    def _standing(self, step: int, weights: Floats, loss_weight: float, spread: float) -> Floats:
        own, personal, total = weights[self._payers], self._cost.personal, np.zeros(self._payers.size)
        if loss_weight and personal < 1:
            total += loss_weight * (1 - personal) * self._cost.risk.values(own)
        if loss_weight and personal:
            total += loss_weight * personal * self._clients.problem.model.losses(own, exact_batch(self._members, step))
        if spread:
            away = own - self._clients.average(weights)[self._replicas]
            total += spread / 2 * np.vecdot(away, away)
        return total
