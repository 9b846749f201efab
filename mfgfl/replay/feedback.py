"""A feedback policy or a schedule, as the rates of real local steps."""

import numpy as np

from mfgfl.engines.given_rates import Strategy, interval_at
from mfgfl_solvers.federated.round import RateFunction
from mfgfl_solvers.models.model import Batch
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.interpolation import interpolate, new_cells
from mfgfl_solvers.runtime.arrays import Floats, Integers


def step_rates(policy: Strategy, kinds: Integers, step_length: float, horizon: float, added: float = 0) -> RateFunction:
    """Each step has the rate of its start."""
    if isinstance(policy, FeedbackPolicy):
        return feedback_rates(policy, kinds, step_length, added)

    def rates(batch: Batch, weights: Floats) -> Floats:
        return policy[interval_at(batch.clock * step_length, horizon, len(policy)), kinds[batch.clients]] + added

    return rates


def feedback_rates(policy: FeedbackPolicy, kinds: Integers, step_length: float, added: float) -> RateFunction:
    """`kinds` (client,) are the clients' types, and `added` joins every rate."""
    frame = policy.lattice.frame
    cells = new_cells(frame.shape[1])

    def rates(batch: Batch, weights: Floats) -> Floats:
        # One group for each type and moment, in order of time. There are several moments only with epochs.
        groups = batch.clock * (kinds.max() + 1) + kinds[batch.clients]
        order = slice(None) if np.all(groups[1:] >= groups[:-1]) else np.argsort(groups, kind="stable")
        groups, out = groups[order], np.empty(weights.shape)
        edges, ordered = np.flatnonzero(groups[1:] != groups[:-1]) + 1, weights[order]
        for first, last in zip([0, *edges], [*edges, groups.size], strict=True):
            moment, kind = divmod(groups[first], kinds.max() + 1)
            points = np.array(ordered[first:last].T, float, order="C")
            points[np.isnan(points)] = 0.0
            values = np.empty(points.shape)
            interpolate(frame, policy.at(moment * step_length)[kind], points, cells, values)
            out[slice(first, last) if isinstance(order, slice) else order[first:last]] = (values + added).T
        return out

    return rates
