"""A feedback policy or a schedule, as the rates of real local steps."""

import numpy as np

from mfgfl.engines.given_rates import Strategy, interval_at
from mfgfl_solvers.federated.round import RateFunction
from mfgfl_solvers.models.model import Batch
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.interpolation import BLOCK, interpolate_by_kind, new_cells
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.threads import Team

_POINTS_FOR_THREADS = 30_000


def step_rates(policy: Strategy, kinds: Integers, step_length: float, horizon: float, added: float = 0) -> RateFunction:
    """Each step has the rate of its start."""
    if isinstance(policy, FeedbackPolicy):
        return feedback_rates(policy, kinds, step_length, added)

    def rates(batch: Batch, weights: Floats) -> Floats:
        return policy[interval_at(batch.clock * step_length, horizon, len(policy)), kinds[batch.clients]] + added

    return rates


def feedback_rates(policy: FeedbackPolicy, kinds: Integers, step_length: float, added: float) -> RateFunction:
    """`kinds` (client,) are the clients' types, and `added` joins every rate."""
    frame, weight_count = policy.lattice.frame, len(policy.lattice.shape)

    def at_moment(moment: int, clients: Integers, weights: Floats) -> Floats:
        tables, points, out = (
            policy.at(moment * step_length),
            np.ascontiguousarray(weights, float),
            np.empty(weights.shape),
        )

        def work(first: int, last: int) -> None:
            room = new_cells(weight_count), np.empty((2, weight_count, BLOCK))
            interpolate_by_kind(frame, tables, kinds[clients[first:last]], points[first:last], *room, out[first:last])

        Team(clients.size, clients.size >= _POINTS_FOR_THREADS).run(work)
        return out + added if added else out

    def rates(batch: Batch, weights: Floats) -> Floats:
        if batch.clock.min() == batch.clock.max():
            return at_moment(batch.clock[0], batch.clients, weights)
        out = np.empty(weights.shape)
        for moment in np.unique(batch.clock):  # With epochs, each client has its own pace.
            now = batch.clock == moment
            out[now] = at_moment(moment, batch.clients[now], weights[now])
        return out

    return rates
