"""FedAdagrad (Reddi et al. 2021, Algorithm 2): FedAdam with a second moment that never forgets."""

from mfgfl_solvers.federated.algorithms.fedadam import ServerAdam
from mfgfl_solvers.federated.rules import Algorithm
from mfgfl_solvers.runtime.arrays import Floats


class ServerAdagrad(ServerAdam):
    def second_moment(self, v: Floats, square: Floats) -> Floats:
        return v + square


def build(server_momentum: float, server_epsilon: float) -> Algorithm:
    return Algorithm(server=ServerAdagrad(server_momentum, 1.0, server_epsilon))
