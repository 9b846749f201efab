"""A feedback policy or a schedule, as the rates of real local steps."""

import numpy as np

from mfgfl.engines.given_rates import Feedback, Strategy, interval_at
from mfgfl_solvers.federated.round import RateFunction
from mfgfl_solvers.models.model import Batch
from mfgfl_solvers.pde.interpolation import BLOCK, interpolate_by_kind, new_cells
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.threads import Team

_POINTS_FOR_THREADS = 30_000


def step_rates(policy: Strategy, kinds: Integers, step_length: float, horizon: float, added: float = 0) -> RateFunction:
    """Each step has the rate of its start, plus `added`. `kinds` (client,) are the clients' types."""
    if isinstance(policy, tuple):
        return _feedback_rates(policy, kinds, step_length, added)

    def rates(batch: Batch, weights: Floats) -> Floats:
        return policy[interval_at(batch.clock * step_length, horizon, len(policy)), kinds[batch.clients]] + added

    return rates


def _feedback_rates(policy: Feedback, kinds: Integers, step_length: float, added: float) -> RateFunction:
    weights_a_part = len(policy[0].lattice.shape)

    def at_moment(moment: int, clients: Integers, weights: Floats) -> Floats:
        by_part = np.ascontiguousarray(weights.reshape(len(weights), len(policy), -1).swapaxes(0, 1), float)
        tables = [part.at(moment * step_length) for part in policy]
        out = np.empty(by_part.shape)

        def work(first: int, last: int) -> None:
            room = new_cells(weights_a_part), np.empty((2, weights_a_part, BLOCK))
            own_kinds = kinds[clients[first:last]]
            for part, table, points, rates in zip(policy, tables, by_part, out, strict=True):
                interpolate_by_kind(part.lattice.frame, table, own_kinds, points[first:last], *room, rates[first:last])

        Team(clients.size, weights.size >= _POINTS_FOR_THREADS).run(work)
        return out.swapaxes(0, 1).reshape(weights.shape) + added

    def rates(batch: Batch, weights: Floats) -> Floats:
        if batch.clock.min() == batch.clock.max():
            return at_moment(batch.clock[0], batch.clients, weights)
        out = np.empty(weights.shape)
        for moment in np.unique(batch.clock):  # With epochs, each client has its own pace.
            now = batch.clock == moment
            out[now] = at_moment(moment, batch.clients[now], weights[now])
        return out

    return rates
