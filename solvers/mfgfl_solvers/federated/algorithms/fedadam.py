"""FedAdam (Reddi et al. 2021, Algorithm 2): Adam on the server, with no bias correction."""

from dataclasses import dataclass

import numpy as np

from mfgfl_solvers.federated.algorithms.fedavg import Sgd
from mfgfl_solvers.federated.rules import Algorithm, RoundWork, ServerRule
from mfgfl_solvers.runtime.arrays import Floats


@dataclass(frozen=True)
class ServerAdam(ServerRule):
    step: float
    beta: float
    beta2: float
    tau: float

    def init(self, server: Floats) -> tuple[Floats, Floats]:
        return np.zeros(server.shape), np.full(server.shape, self.tau**2)

    def update(self, state: tuple[Floats, Floats], work: RoundWork) -> tuple[Floats, tuple[Floats, Floats]]:
        (m, v), delta = state, work.mean_move()
        m = self.beta * m + (1 - self.beta) * delta
        v = self.second_moment(v, delta**2)
        # An infinite v would freeze the model in silence, so 0 · v turns it into NaN.
        return work.server + self.step * m / (np.sqrt(v) + self.tau) + 0 * v, (m, v)

    def second_moment(self, v: Floats, square: Floats) -> Floats:
        return self.beta2 * v + (1 - self.beta2) * square


def build(server_step: float, server_momentum: float, server_beta2: float, server_epsilon: float) -> Algorithm:
    return Algorithm(Sgd(), ServerAdam(server_step, server_momentum, server_beta2, server_epsilon))
