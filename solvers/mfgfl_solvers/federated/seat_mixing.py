"""Whether a client rule lets one seat bear on another, which no real client could do. It is a trial, not a proof."""

import numpy as np

from mfgfl_solvers.federated.rule_calls import RuleError, call_with_seat_states
from mfgfl_solvers.federated.rules import ClientRule, LocalStep, LocalWork
from mfgfl_solvers.runtime.arrays import Floats

_SEATS = 3
_CHANGES = (-1e3, 1e-3)


@np.errstate(all="ignore")
def mixes_seats(rule: ClientRule, weights: int) -> bool:
    """For a rule without state. False too if it is random, or broken, which its run will say."""

    def of_other_seats(first_seats_factor: float) -> Floats:
        values = np.random.default_rng(0).normal(size=(1, _SEATS, weights))
        values[:, 0] *= first_seats_factor
        server = np.zeros((1, 1, weights))
        rate = np.full((1, _SEATS, 1), 0.1)
        step = LocalStep(values, server, None, rate, 1, 1, lambda at, *_: values + at, lambda at, along, *_: along)
        direction, _ = call_with_seat_states(rule, "direction", values.shape, step, None)
        update, _ = call_with_seat_states(rule, "send", values.shape, LocalWork(values, server, None, rate, 1), None)
        return np.stack([direction, update])[:, :, 1:]

    try:
        usual, again, *changed = map(of_other_seats, (1.0, 1.0, *_CHANGES))
    except RuleError:
        return False
    return np.array_equal(usual, again) and not np.allclose(changed, usual, rtol=1e-9, atol=0)
