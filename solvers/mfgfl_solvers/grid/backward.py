"""The HJB equation: the chain's expectation under the best rate, from the last step to the first.

`values` is (2, type, padded node), and step n lives in `values[n % 2]`. Each row, like each row of `scratch`,
has a margin of one plane on both sides, so that neighbours are plain slices.
"""

from numba import prange

from mfgfl_solvers.arrays import Floats, Integers
from mfgfl_solvers.grid.chain import Chain, Rule, node_of, rule_of
from mfgfl_solvers.grid.hamiltonian import best_rate, hamiltonian, least_hamiltonian
from mfgfl_solvers.jit import kernel


@kernel(inline=True)
def _differences(rule: Rule, position: float, below: float, here: float, above: float) -> tuple[float, float]:
    down = below - here if position > rule.low_wall else 0.0
    up = above - here if position < rule.high_wall else 0.0
    return 0.5 * (up - down), 0.5 * (up + down)


@kernel(inline=True)
def _axis_cost(rule: Rule, position: float, gradient: float) -> float:
    away = position - rule.server
    return (0.5 * rule.spread * away + rule.position_price) * away + rule.gradient_price * gradient


@kernel()
def _expect_along_axis(
    rule: Rule, running: float, exact: bool, below: Floats, here: Floats, above: Floats, position: Floats,
    gradient: Floats, variance: Floats, loss: Floats, earlier: Floats, policy: Floats,
) -> None:  # fmt: skip
    if exact:
        for i in range(earlier.size):
            slope, bend = _differences(rule, position[i], below[i], here[i], above[i])
            node = node_of(rule, position[i], gradient[i], variance[i])
            cost = running * loss[i] + _axis_cost(rule, position[i], gradient[i])
            earlier[i] = here[i] + (least_hamiltonian(rule, node, slope, bend) + cost)
        return
    for i in range(earlier.size):
        slope, bend = _differences(rule, position[i], below[i], here[i], above[i])
        node = node_of(rule, position[i], gradient[i], variance[i])
        cost = running * loss[i] + _axis_cost(rule, position[i], gradient[i])
        rate = best_rate(rule, node, slope, bend)
        earlier[i] = here[i] + (hamiltonian(rule, node, slope, bend, rate) + cost)
        policy[i] = rate


@kernel()
def _step_tile(
    chain: Chain, field: Floats, step: int, task: int, exact: bool, values: Floats, policy: Floats,
    slot: int, saved: Floats, scratch: Floats,
) -> None:  # fmt: skip
    kind, tile = divmod(task, chain.tile_edges.size - 1)
    begin, end = chain.tile_edges[tile], chain.tile_edges[tile + 1]
    weights, margin = chain.strides.size, chain.strides[0]
    table = chain.tables[chain.table_of[step, kind]]
    later = values[(step + 1) % 2, kind, begin:]
    for axis in range(weights):
        is_last, stride = axis == weights - 1, chain.strides[axis]
        earlier = values[step % 2, kind, begin:] if is_last else scratch[axis]
        _expect_along_axis(
            rule_of(chain, field, step, kind, axis),
            chain.running * chain.dt if is_last else 0.0,
            exact,
            later[margin - stride :],
            later[margin:],
            later[margin + stride :],
            chain.positions[axis, begin:],
            table[axis, begin:],
            table[weights + axis, begin:],
            table[2 * weights, begin:],
            earlier[margin : margin + end - begin],
            policy[kind, axis, begin:],
        )
        later = earlier
    if slot >= 0:
        copy_into(saved[slot, kind, begin:end], later[margin:])


@kernel()
def copy_into(target: Floats, source: Floats) -> None:
    for i in range(target.size):
        target[i] = source[i]


@kernel()
def backward_steps(
    chain: Chain, field: Floats, first: int, last: int, exact: bool, values: Floats, policy: Floats,
    slots: Integers, saved: Floats, scratch: Floats,
) -> None:  # fmt: skip
    """Take the value from step `last` to `first`, and save step n in `saved[slots[n]]` unless that is negative.

    The policy of step n goes to `policy[n − first]`, wrapping around if that is too short. With `exact`, the
    value is the grid's true minimum, and no policy is written.
    """
    tiles = chain.tile_edges.size - 1
    for kind in range(values.shape[1]):
        for step in range(last - 1, first - 1, -1):
            rates = policy[(step - first) % policy.shape[0]]
            for task in range(kind * tiles, (kind + 1) * tiles):
                _step_tile(chain, field, step, task, exact, values, rates, slots[step], saved, scratch[0])


@kernel(parallel=True)
def backward_steps_threaded(
    chain: Chain, field: Floats, first: int, last: int, exact: bool, values: Floats, policy: Floats,
    slots: Integers, saved: Floats, scratch: Floats,
) -> None:  # fmt: skip
    tasks, threads = values.shape[1] * (chain.tile_edges.size - 1), scratch.shape[0]
    for step in range(last - 1, first - 1, -1):
        rates = policy[(step - first) % policy.shape[0]]
        for index in prange(threads):
            thread = int(index)
            for task in range(tasks * thread // threads, tasks * (thread + 1) // threads):
                _step_tile(chain, field, step, task, exact, values, rates, slots[step], saved, scratch[thread])
