"""FedAdam (Reddi et al. 2021, Algorithm 2): Adam on the server, with no bias correction."""

from dataclasses import dataclass

import numpy as np

from mfgfl_solvers.federated.rules import Algorithm, ServerRule, ServerStep
from mfgfl_solvers.runtime.arrays import Floats

Moments = tuple[Floats, Floats]


@dataclass(frozen=True)
class ServerAdam(ServerRule):
    server_momentum: float
    server_beta2: float
    server_epsilon: float

    def init(self, weights: Floats) -> Moments:
        zeros = np.zeros(weights.shape)
        return zeros, zeros + self.server_epsilon**2

    def direction(self, step: ServerStep, state: Moments) -> tuple[Floats, Moments]:
        m, v = state
        m = self.server_momentum * m + (1 - self.server_momentum) * step.update
        v = self.second_moment(v, step.update**2)
        # An infinite v would freeze the model in silence, so 0 · v turns it into NaN.
        return m / (np.sqrt(v) + self.server_epsilon) + 0 * v, (m, v)

    def second_moment(self, v: Floats, square: Floats) -> Floats:
        return self.server_beta2 * v + (1 - self.server_beta2) * square


def build(server_momentum: float, server_beta2: float, server_epsilon: float) -> Algorithm:
    return Algorithm(server=ServerAdam(server_momentum, server_beta2, server_epsilon))
