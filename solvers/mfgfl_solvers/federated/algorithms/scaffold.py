"""SCAFFOLD (Karimireddy et al. 2020, option II): control variates cancel each client's drift."""

from typing import NamedTuple

import numpy as np

from mfgfl_solvers.federated.algorithms.fedavg import Averaging, Sgd
from mfgfl_solvers.federated.cohorts import Cohort
from mfgfl_solvers.federated.rules import Algorithm, RoundWork
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel


class Variates(NamedTuple):
    own: Floats
    """(replica, client, weight): c_k."""
    mean: Floats
    """(replica, weight): c = Σ shares · c_k, over all clients."""
    shares: Floats


class CorrectedSgd(Sgd):
    def init(self, server: Floats, averaging_weights: Floats) -> Variates:
        own = np.zeros((len(server), averaging_weights.size, server.shape[1]), server.dtype)
        return Variates(own, np.zeros_like(server), averaging_weights / averaging_weights.sum())

    def corrections(self, state: Variates, cohort: Cohort) -> Floats:
        return state.mean[:, None] - state.own[np.arange(len(state.own))[:, None], cohort.members]

    def update(self, state: Variates, work: RoundWork) -> Variates:
        corrections = self.corrections(state, work.cohort)
        _renew(*state, corrections, work.cohort.members, work.rate_sums(), work.server, work.ends)
        return state


@kernel()
def _renew(
    own: Floats, mean: Floats, shares: Floats, corrections: Floats, members: Integers, rate_sums: Floats,
    server: Floats, ends: Floats,
) -> None:  # fmt: skip
    """c_k ← c_k − c + (w − w_k) / (K ηΛ). A client keeps c_k where its rate is 0, and with two seats the later's."""
    for replica in range(len(members)):
        for seat in range(members.shape[1]):
            client, rates = members[replica, seat], rate_sums[replica, seat]
            c_k, c, share, last = own[replica, client], mean[replica], shares[client], rates.size - 1
            w, w_k, c_minus_c_k = server[replica], ends[replica, seat], corrections[replica, seat]
            for i in range(c.size):
                rate = rates[i] if last else rates[0]
                renewed = (w[i] - w_k[i]) / rate - c_minus_c_k[i] if rate != 0 else c_k[i]
                c[i] += share * (renewed - c_k[i])
                c_k[i] = renewed


def build(server_step: float) -> Algorithm:
    return Algorithm(CorrectedSgd(), Averaging(server_step))
