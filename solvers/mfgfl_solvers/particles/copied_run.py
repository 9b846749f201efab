"""Real SGD on many copies of each client, as a cloud that can be measured."""

from collections.abc import Iterator

import numpy as np

from mfgfl_solvers.federated.continuum import CopiedClients
from mfgfl_solvers.federated.round import RateFunction
from mfgfl_solvers.federated.rules import ServerRule
from mfgfl_solvers.runtime.arrays import Floats


class CopiedRun:
    def __init__(
        self,
        clients: CopiedClients,
        start: Floats,
        rates: RateFunction,
        seed: int,
        server_rule: ServerRule | None = None,
    ) -> None:
        """`start` is (weight, replica · seat), as `positions` are. By default the server only averages."""
        self._server_rule = server_rule or clients.problem.algorithm.server
        self.motion, self.positions = clients.motion, start
        self._clients, self._rates, self._seed = clients, rates, seed

    def field(self) -> Floats:
        """(channel, weight), without the mean gradient."""
        server = self._clients.average(self.positions.T)[0]
        return np.array([np.full_like(server, np.nan), server])

    def steps(self) -> Iterator[int]:
        """Yield 0, and then each step as it is reached, before any averaging there."""
        yield 0
        server, starts = self._clients.average(self.positions.T), self.positions.T
        state = self._server_rule.init(server)
        for index in range(-(-self.motion.steps // self.motion.round_steps)):
            this_round = self._clients.start_round(index, self._seed, server, None if index else starts)
            self.positions = this_round.weights.T
            for batch, _ in self._clients.local_steps(this_round, self._rates):
                yield int(batch.clock[0]) + 1
            server, state = self._server_rule.update(state, this_round.close()[1])
