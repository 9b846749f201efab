"""FedAvgM (Hsu, Qi and Brown 2019): momentum on the server."""

from dataclasses import dataclass

import numpy as np

from mfgfl_solvers.federated.rules import Algorithm, ServerRule, ServerStep
from mfgfl_solvers.runtime.arrays import Floats


@dataclass(frozen=True)
class ServerMomentum(ServerRule):
    server_momentum: float = 0.0

    def init(self, weights: Floats) -> Floats:
        return np.zeros(weights.shape)

    def direction(self, step: ServerStep, state: Floats) -> tuple[Floats, Floats]:
        m = self.server_momentum * state + step.update
        return m, m


def build(server_momentum: float) -> Algorithm:
    return Algorithm(server=ServerMomentum(server_momentum))
