"""The server's step."""

import math

from mfgfl_solvers.federated.setup import Rule
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel


@kernel(reorder=True)
def aggregate(
    rule: Rule,
    weights: Floats,
    members: Integers,
    steps: Integers,
    models: Floats,
    losses: Floats,
    server: Floats,
    total: Floats,
    out: Floats,
) -> bool:
    """Average the `models` (seat, weight) of the seats that took steps, and say whether `out` is finite.

    With q > 0 it is q-FFL's step, and `losses` are the seats' own at `server`. Its Δ and h are both divided by L
    and by the largest loss to the power q, which cancel and could overflow. `total` is a float64 scratch.
    """
    largest = 0.0
    if rule.q > 0:
        for seat in range(members.size):
            if steps[seat] > 0:
                largest = max(largest, losses[seat])
    for index in range(total.size):
        total[index] = 0.0
    denominator = 0.0
    for seat in range(members.size):
        if steps[seat] == 0 or (rule.q > 0 and losses[seat] == 0):
            continue
        weight, model = weights[members[seat]], models[seat]
        if rule.q > 0:
            weight *= (losses[seat] / largest) ** rule.q
            squared_distance = 0.0
            for index in range(total.size):
                squared_distance += float(model[index] - server[index]) ** 2
            denominator += weight * rule.q * rule.lipschitz * squared_distance / losses[seat]
        denominator += weight
        for index in range(total.size):
            total[index] += weight * (model[index] - server[index])
    scale = 0.0 if denominator == 0 else rule.server_step / denominator
    if not math.isfinite(denominator):
        scale = math.nan  # An overflow here would otherwise freeze the model in silence.
    finite = True
    for index in range(total.size):
        out[index] = server[index] + scale * total[index]
        finite &= abs(out[index]) < math.inf
    return finite
