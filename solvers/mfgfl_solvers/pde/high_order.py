"""The high-order scheme: differences over seven nodes, and the classical Runge-Kutta method.

Along an axis, in cells and stages, the generator is

    shift · ∂ + variance / 2 · ∂² + damping · δ⁶ / 60,    damping = max(the fastest |shift| of any rate − σ², 0).

The differences are of sixth order. The damping, of fifth, removes ripples of a few cells where the noise does not.
It does not depend on the rate chosen, so the Hamiltonian stays quadratic. Within three nodes of a wall the
differences are those of the monotone chain. The forward stage is the exact transpose of the backward one.
"""

from mfgfl_solvers.pde.chain import (
    IMMOBILE_MASS,
    AxisMove,
    BackwardArrays,
    Chain,
    Node,
    RateChoice,
    choice_of,
    move_of,
    node_at,
    prices_of,
    shift_and_variance,
    with_standing_costs,
)
from mfgfl_solvers.pde.hamiltonian import cell_rate
from mfgfl_solvers.pde.tally import add_tallies
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.extremes import if_greater, larger
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, Pack, Row, filled, load, row_from, store, where_set

RADIUS = 3
# The weights of the nodes 1, 2 and 3 cells away: in twice the first derivative, in the second, and in the damping.
RISE = (3 / 2, -3 / 10, 1 / 30)
BEND = (3 / 2, -3 / 20, 1 / 90)
ROUGH = (1 / 4, -1 / 10, 1 / 60)
# A time step is stable while the larger of |shift| / a + variance / b for these two (a, b), summed over the axes, is
# at most 1. The first holds the ripples that the drift turns fastest, and the second those that the noise damps most.
STABLE_MOVES = ((1.6, 3.0), (2.5, 0.9))
LEAST_POINTS = 9
# In cells. A wider ramp costs the clients more, and with none the means converge erratically.
_RAMP = 0.5
# So many nodes are worked on at a time, while they are in the nearest cache.
CHUNK = 384
FLOW_ROW = CHUNK + 2 * PACK_SIZE + 8


@kernel(inline=True)
def _damping(choice: RateChoice, node: Node) -> Pack:
    slowest, fastest = node.coast - choice.lowest * node.descent, node.coast - choice.highest * node.descent
    return larger(larger(abs(slowest), abs(fastest)) - node.base, 0.0)


@kernel(inline=True)
def differences(move: AxisMove, inner: Row, values: Row, stride: int, index: int) -> tuple[Pack, Pack, Pack]:
    """Twice the first derivative, the second, and what the damping multiplies."""
    value = load(values, index)
    down = where_set(move.has_below, index, load(values, index - stride) - value)
    up = where_set(move.has_above, index, load(values, index + stride) - value)
    down2, up2 = load(values, index - 2 * stride), load(values, index + 2 * stride)
    down3, up3 = load(values, index - 3 * stride), load(values, index + 3 * stride)
    odd, even, even2, even3 = up - down, up + down, up2 + down2 - 2.0 * value, up3 + down3 - 2.0 * value
    return (
        odd + where_set(inner, index, (RISE[0] - 1) * odd + RISE[1] * (up2 - down2) + RISE[2] * (up3 - down3)),
        even + where_set(inner, index, (BEND[0] - 1) * even + BEND[1] * even2 + BEND[2] * even3),
        0.5 * even + where_set(inner, index, (ROUGH[0] - 0.5) * even + ROUGH[1] * even2 + ROUGH[2] * even3),
    )


@kernel(inline=True)
def _finish_stage(
    stage: int, start: Row, second: Row, third: Row, fourth: Row, change: Row, length: float, low: int, high: int
) -> None:
    """The four rows hold each stage's input. The last stage overwrites the first's with the next time step's."""
    if stage == 3:
        for index in range(low, high, PACK_SIZE):
            base = load(start, index)
            gained = (load(second, index) - base) + 2.0 * (load(third, index) - base) + (load(fourth, index) - base)
            store(start, index, base + (1 / 3) * (gained + 2.0 * length * load(change, index)))
    else:
        target, span = (second, 2.0) if stage == 0 else (third, 2.0) if stage == 1 else (fourth, 4.0)
        for index in range(low, high, PACK_SIZE):
            store(target, index, load(start, index) + span * length * load(change, index))


@kernel(inline=True)
def step_values(
    chain: Chain, work: BackwardArrays, slot: int, step: int, kind: int, tile: int, scratch: Floats
) -> None:
    values, margin, end = work.values, chain.margin, chain.tile_edges[tile + 1]
    later, keeps_policy = row_from(values[(step + 1) & 3, kind], margin), work.policy.shape[0] > 0
    for low in range(chain.tile_edges[tile], end, 2 * CHUNK):
        high, change = min(low + 2 * CHUNK, end), row_from(scratch[0], -low)
        for axis in range(chain.strides.size):
            move, choice = move_of(chain, work.field, step, kind, axis), choice_of(chain, kind, axis)
            prices, running = prices_of(chain, work.field, step, kind, axis), 0.0 if axis else chain.running * chain.dt
            inner, stride = row_from(chain.inner[axis], 0), chain.strides[axis]
            policy, ramp = row_from(work.policy[slot, kind, axis], 0), 0.0 if work.exact else _RAMP
            for index in range(low, high, PACK_SIZE):
                rise, bend, rough = differences(move, inner, later, stride, index)
                node = node_at(move, index)
                rate = cell_rate(choice, node, rise, bend, ramp)
                shift, variance = shift_and_variance(node, rate)
                departure = rate - choice.reference
                total = with_standing_costs(load(change, index) if axis else filled(0.0), move, prices, running, index)
                twice = rise * shift + bend * variance + choice.effort * departure * departure
                store(change, index, total + _damping(choice, node) * rough + 0.5 * twice)
                if keeps_policy:
                    store(policy, index, rate)
        _finish_stage(
            3 - (step & 3), row_from(values[0, kind], margin), row_from(values[3, kind], margin),
            row_from(values[2, kind], margin), row_from(values[1, kind], margin), change,
            chain.stage_lengths[step], low, high,
        )  # fmt: skip


@kernel(inline=True)
def _send(
    move: AxisMove, choice: RateChoice, inner: Row, mass: Row, policy: Row, flows: Row, change: Row, low: int, high: int
) -> None:
    """Take what leaves each node from its `change`. The flows up and down by 1, 2 and 3 cells get a row each."""
    for index in range(low, high, PACK_SIZE):
        node, here = node_at(move, index), load(mass, index)
        half = if_greater(abs(here), IMMOBILE_MASS, 0.5 * here, 0.0)
        shift, variance = shift_and_variance(node, load(policy, index))
        carried, spread, damped = half * shift, half * variance, half * _damping(choice, node)
        odd = carried + where_set(inner, index, (RISE[0] - 1) * carried)
        even = spread + damped + where_set(inner, index, (BEND[0] - 1) * spread + (2 * ROUGH[0] - 1) * damped)
        up, down = where_set(move.has_above, index, even + odd), where_set(move.has_below, index, even - odd)
        store(flows, index, up)
        store(flows, index + FLOW_ROW, down)
        lost = up + down
        for far in range(1, RADIUS):
            odd = where_set(inner, index, RISE[far] * carried)
            even = where_set(inner, index, BEND[far] * spread + 2 * ROUGH[far] * damped)
            store(flows, index + 2 * far * FLOW_ROW, even + odd)
            store(flows, index + (2 * far + 1) * FLOW_ROW, even - odd)
            lost = lost + 2.0 * even
        store(change, index, load(change, index) - lost)
    for row in range(2 * RADIUS):
        store(flows, high + row * FLOW_ROW, filled(0.0))


@kernel(inline=True)
def _receive(flows: Row, stride: int, change: Row, low: int, high: int) -> None:
    """Each row of flows has a pack of zeros on both sides, so that whole packs of `change` can be written."""
    if stride == 1:
        for index in range(low, high, PACK_SIZE):
            total = load(change, index)
            for far in range(RADIUS):
                up, down = index + 2 * far * FLOW_ROW, index + (2 * far + 1) * FLOW_ROW
                total = total + (load(flows, up - far - 1) + load(flows, down + far + 1))
            store(change, index, total)
        below = above = filled(0.0)
        for far in range(RADIUS):
            above = above + load(flows, high + 2 * far * FLOW_ROW - far - 1)
            below = below + load(flows, low - PACK_SIZE + (2 * far + 1) * FLOW_ROW + far + 1)
        store(change, high, load(change, high) + above)
        store(change, low - PACK_SIZE, load(change, low - PACK_SIZE) + below)
        return
    for row in range(2 * RADIUS):
        jump = (row // 2 + 1) * (-stride if row & 1 else stride)
        for index in range((low + jump) & -PACK_SIZE, high + jump, PACK_SIZE):
            store(change, index, load(change, index) + load(flows, index - jump + row * FLOW_ROW))


@kernel(inline=True)
def step_masses(
    chain: Chain, field: Floats, step: int, kind: int, tile: int, masses: Floats, policy: Floats, tallies: Floats,
    scratch: Floats,
) -> None:  # fmt: skip
    begin, end, nodes = chain.tile_edges[tile], chain.tile_edges[tile + 1], chain.tile_edges[-1]
    margin = chain.margin
    mass, change = row_from(masses[step & 3, kind], 0), row_from(scratch[0], 2 * margin + PACK_SIZE - begin)
    for index in range(max(begin - margin, 0), min(end + margin, nodes), PACK_SIZE):
        store(change, index, filled(0.0))
    for axis in range(chain.strides.size):
        move, choice = move_of(chain, field, step, kind, axis), choice_of(chain, kind, axis)
        inner, rates, stride = row_from(chain.inner[axis], 0), row_from(policy[kind, axis], 0), chain.strides[axis]
        if tallies.shape[0] > 0:
            add_tallies(chain, move, field, step, kind, tile, axis, mass, rates, tallies)
        # The nodes that can reach this tile are moved here too, so that tiles never wait for each other.
        halo = (RADIUS * stride + PACK_SIZE - 1) & -PACK_SIZE
        top = min(end + halo, nodes)
        for low in range(max(begin - halo, 0), top, CHUNK):
            high, flows = min(low + CHUNK, top), row_from(scratch[1], PACK_SIZE - low)
            _send(move, choice, inner, mass, rates, flows, change, low, high)
            _receive(flows, stride, change, low, high)
    _finish_stage(
        step & 3, row_from(masses[0, kind], 0), row_from(masses[1, kind], 0), row_from(masses[2, kind], 0),
        row_from(masses[3, kind], 0), change, chain.stage_lengths[step], begin, end,
    )  # fmt: skip
