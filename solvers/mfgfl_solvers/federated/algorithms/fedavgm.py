"""FedAvgM (Hsu, Qi and Brown 2019): momentum on the server."""

from dataclasses import dataclass

import numpy as np

from mfgfl_solvers.federated.algorithms.fedavg import Sgd
from mfgfl_solvers.federated.rules import Algorithm, MomentumForm, RoundWork, ServerRule
from mfgfl_solvers.runtime.arrays import Floats


@dataclass(frozen=True)
class ServerMomentum(ServerRule):
    by_round: MomentumForm

    def init(self, server: Floats) -> Floats:
        return np.zeros(server.shape)

    def update(self, state: Floats, work: RoundWork) -> tuple[Floats, Floats]:
        step, beta = self.by_round.at(work.cohort.round_index)
        m = beta * state + work.mean_move()
        return work.server + step * m, m

    def momentum_form(self) -> MomentumForm:
        return self.by_round


def build(server_step: float, server_momentum: float) -> Algorithm:
    return Algorithm(Sgd(), ServerMomentum(MomentumForm(np.array([server_step]), np.array([server_momentum]))))
