"""SCAFFOLD (Karimireddy et al. 2020, option II): control variates cancel each client's drift.

A client's state is its variate c_k, and the mean of all states is the server's c.
"""

import numpy as np

from mfgfl_solvers.federated.rules import Algorithm, ClientRule, LocalStep, LocalWork
from mfgfl_solvers.runtime.arrays import Floats


class CorrectedSgd(ClientRule):
    __slots__ = ()

    def init(self, weights: Floats) -> Floats:
        return np.zeros_like(weights)

    def direction(self, step: LocalStep, state: Floats) -> tuple[Floats, Floats]:
        return step.gradient(step.weights) - state + step.mean_state, state

    def send(self, work: LocalWork, state: Floats) -> tuple[Floats, Floats]:
        has_moved = work.rate_sum != 0  # A client learns nothing where its rate is 0, and keeps its c_k there.
        renewed = state - work.mean_state - work.move / np.where(has_moved, work.rate_sum, 1.0)
        return work.move, np.where(has_moved, renewed, state)


def build() -> Algorithm:
    return Algorithm(client=CorrectedSgd())
