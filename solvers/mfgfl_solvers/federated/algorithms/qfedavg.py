"""q-FedAvg (Li, Sanjabi, Beirami and Smith 2020): clients with larger losses count for more."""

from dataclasses import dataclass

import numpy as np

from mfgfl_solvers.federated.algorithms.fedavg import Averaging, Sgd
from mfgfl_solvers.federated.rules import Algorithm, RoundWork, ServerRule
from mfgfl_solvers.runtime.arrays import Floats


class NegativeLoss(ArithmeticError):
    """Its arguments are the client, its loss, and the round's index."""


@dataclass(frozen=True)
class FairAveraging(ServerRule):
    step: float
    q: float
    lipschitz: float

    def update(self, state: None, work: RoundWork) -> tuple[Floats, None]:
        losses = np.where(work.shares > 0, work.losses(), 0.0)
        for seat in zip(*np.nonzero(losses < 0), strict=True):
            raise NegativeLoss(work.cohort.members[seat], losses[seat], work.cohort.round_index)
        # The paper's Δ and h are both divided by L and by the largest loss to the power q, which could overflow.
        weights = np.where(losses != 0, work.shares * (losses / losses.max(axis=1, keepdims=True)) ** self.q, 0.0)
        moves = work.ends - work.server[:, None]
        bends = 1 + self.q * self.lipschitz * np.einsum("rsw,rsw->rs", moves, moves, dtype=float) / losses
        h = np.sum(weights * bends, axis=1, where=weights != 0, keepdims=True)
        # An infinite h would freeze the model in silence.
        scale = np.where(h == 0, 0.0, np.where(np.isfinite(h), self.step / h, np.nan))
        return work.server + scale * work.mean_move(weights), state


def build(server_step: float, q: float, lipschitz: float) -> Algorithm:
    return Algorithm(Sgd(), FairAveraging(server_step, q, lipschitz) if q else Averaging(server_step))
