"""q-FedAvg (Li, Sanjabi, Beirami and Smith 2020): clients with larger losses count for more."""

from dataclasses import dataclass

import numpy as np

from mfgfl_solvers.federated.rules import Aggregator, Algorithm, RoundWork
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.autodiff import untraced


class NegativeLoss(ArithmeticError):
    """Its arguments are the client, its loss, and the round's index."""


@dataclass(frozen=True)
class FairMean(Aggregator):
    q: float
    lipschitz: float

    def aggregate(self, work: RoundWork) -> Floats:
        losses = np.where(work.shares > 0, work.losses(), 0.0)
        for seat in zip(*np.nonzero(losses < 0), strict=True):
            raise NegativeLoss(work.cohort.members[seat], untraced(losses)[seat], work.cohort.round_index)
        counts = losses != 0
        # The paper's Δ and h are both divided by L and by the largest loss to the power q, which could overflow.
        largest = untraced(losses).max(axis=1, keepdims=True)
        largest = np.where(largest == 0, 1.0, largest)
        losses = np.where(counts, losses, largest)
        weights = counts * work.shares * (losses / largest) ** self.q
        squares = np.sum(work.updates.astype(float) ** 2, axis=2)
        h = np.sum(weights * (1 + self.q * self.lipschitz * squares / losses), axis=1, keepdims=True)
        total = np.sum(weights, axis=1, keepdims=True)
        mean = super().aggregate(work._replace(shares=weights / np.where(total == 0, 1.0, total)))
        # An infinite h would freeze the model in silence, so 0 · h turns it into NaN.
        return total * mean / np.where(h == 0, 1.0, h) + 0 * h


def build(q: float, lipschitz: float) -> Algorithm:
    return Algorithm(aggregator=FairMean(q, lipschitz) if q else Aggregator())
