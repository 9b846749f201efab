"""FedNova (Wang et al. 2020): each move is divided by its steps, so a client that takes more does not count more."""

import numpy as np

from mfgfl_solvers.federated.rules import Aggregator, Algorithm, RoundWork
from mfgfl_solvers.runtime.arrays import Floats


class NormalisedMean(Aggregator):
    __slots__ = ()

    def aggregate(self, work: RoundWork) -> Floats:
        steps = work.cohort.steps
        effective_steps = (work.shares * steps).sum(axis=1, keepdims=True)
        by_step = work.updates / np.maximum(steps, 1)[..., None]
        return effective_steps * super().aggregate(work._replace(updates=by_step))


def build() -> Algorithm:
    return Algorithm(aggregator=NormalisedMean())
