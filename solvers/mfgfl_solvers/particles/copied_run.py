"""Real SGD on many copies of each client, as a cloud that can be measured, and what each pays along its path."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.federated.continuum import CopiedClients
from mfgfl_solvers.federated.round import RateFunction
from mfgfl_solvers.models.model import Batch, exact_batch
from mfgfl_solvers.models.risk import Risk
from mfgfl_solvers.motion import Costs
from mfgfl_solvers.runtime.arrays import Floats, Integers


class CopiedRun:
    def __init__(self, clients: CopiedClients, start: Floats, rates: RateFunction, seed: int) -> None:
        """`start` is (weight, replica · seat), as `positions` are."""
        self.motion = clients.motion
        self.positions = start
        self._clients = clients
        self._rates = rates
        self._seed = seed

    def field(self) -> Floats:
        """(channel, weight), without the mean gradient."""
        server = self._clients.average(self.positions.T)[0]
        return np.array([np.full_like(server, np.nan), server])

    def steps(self) -> Iterator[int]:
        """Yield 0, and then each step as it is reached, before any averaging there."""
        yield 0
        starts = np.ascontiguousarray(self.positions.T)
        server = self._clients.average(starts)
        momentum = np.zeros(server.shape)
        for index in range(-(-self.motion.steps // self.motion.round_steps)):
            this_round = self._clients.start_round(index, self._seed, server, momentum)
            for step, seats in enumerate(self._clients.local_steps(this_round, self._rates, None if index else starts)):
                self.positions = seats.weights.reshape(starts.shape).T
                if step:
                    yield index * self.motion.round_steps + step
            server, momentum, _, _ = this_round.close(seats)[0]


class ClientCost(NamedTuple):
    """The terms of J. A client's F is its own loss with the weight `personal`, and the risk with the rest."""

    weights: Costs
    risk: Risk
    personal: float
    reference: Floats


class PathCosts:
    """J of some of a run's copies, each along its own path."""

    def __init__(self, cost: ClientCost, clients: CopiedClients, payers: Integers) -> None:
        """`payers` are places in the run's weights (replica · seat, weight)."""
        self._cost = cost
        self._clients = clients
        self._payers = payers
        self._paid = np.zeros(payers.size)

    def add_step(self, batch: Batch, weights: Floats, rates: Floats) -> None:
        """From all seats' weights before the step, and their rates in it."""
        costs = self._cost.weights
        self._members = batch.clients[self._payers]
        departure = rates[self._payers] - self._cost.reference
        loss = self._losses(int(batch.clock[0]), weights) if costs.running else 0.0
        offset_squared = self._offsets_squared(weights) if costs.spread else 0.0
        self._paid += self._clients.motion.dt * costs.rate(loss, np.vecdot(departure, departure), offset_squared)

    def total(self, final_weights: Floats) -> Floats:
        costs = self._cost.weights
        loss = self._losses(self._clients.motion.steps, final_weights) if costs.terminal else 0.0
        return self._paid + costs.at_the_end(loss, self._offsets_squared(final_weights))

    def _losses(self, step: int, weights: Floats) -> Floats:
        own = weights[self._payers]
        personal = self._cost.personal
        losses = np.zeros(len(own))
        if personal < 1:
            losses += (1 - personal) * self._cost.risk.values(own)
        if personal:
            losses += personal * self._clients.problem.model.losses(own, exact_batch(self._members, step))
        return losses

    def _offsets_squared(self, weights: Floats) -> Floats:
        replicas = self._payers // self._clients.places.shape[1]
        offsets = weights[self._payers] - self._clients.average(weights)[replicas]
        return np.vecdot(offsets, offsets)
