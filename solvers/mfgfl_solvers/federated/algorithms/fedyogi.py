"""FedYogi (Reddi et al. 2021, Algorithm 2): FedAdam with a second moment that changes by additive steps."""

import numpy as np

from mfgfl_solvers.federated.algorithms.fedadam import ServerAdam
from mfgfl_solvers.federated.rules import Algorithm
from mfgfl_solvers.runtime.arrays import Floats


class ServerYogi(ServerAdam):
    def second_moment(self, v: Floats, square: Floats) -> Floats:
        return v - (1 - self.server_beta2) * square * np.sign(v - square)


def build(server_momentum: float, server_beta2: float, server_epsilon: float) -> Algorithm:
    return Algorithm(server=ServerYogi(server_momentum, server_beta2, server_epsilon))
