"""FedNova (Wang et al. 2020): each move is divided by its steps, so a client that takes more does not count more."""

from dataclasses import dataclass

import numpy as np

from mfgfl_solvers.federated.algorithms.fedavg import Sgd
from mfgfl_solvers.federated.rules import Algorithm, RoundWork, ServerRule
from mfgfl_solvers.runtime.arrays import Floats


@dataclass(frozen=True)
class NormalisedAveraging(ServerRule):
    step: float

    def update(self, state: None, work: RoundWork) -> tuple[Floats, None]:
        p, steps = work.shares, work.cohort.steps
        effective_steps = (p * steps).sum(axis=1, keepdims=True)
        return work.server + self.step * effective_steps * work.mean_move(p / np.maximum(steps, 1)), state


def build(server_step: float) -> Algorithm:
    return Algorithm(Sgd(), NormalisedAveraging(server_step))
