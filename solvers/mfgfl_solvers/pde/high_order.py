"""The high-order scheme's space operators. `HighOrder` in `mfg/equations.py` is the same in plain NumPy.

Along an axis, the generator is

    drift · ∂ + variance / 2 · ∂² + damping · δ⁶ / 60,    damping = max(the fastest |drift| of any rate − σ², 0).

The differences span seven nodes, and are of sixth order. The damping, of fifth, removes ripples of a few cells where
the noise does not. It does not depend on the rate chosen, so the Hamiltonian stays quadratic. Within three nodes of a
wall the differences span three nodes, as the monotone scheme's do. Lengths are in cells, and times in dt.
"""

from mfgfl_solvers.pde.coefficients import (
    TIE_BREAKER,
    Node,
    PackedAxis,
    RateTerms,
    drift_at,
    half_mobile_mass,
    node_at,
    state_cost_at,
    variance_at,
)
from mfgfl_solvers.pde.time_stepping import Turn, apply_change, runge_kutta
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.elementary import clip, larger, smaller
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, Pack, Row, filled, load, row_from, store, where_set

next_turn = runge_kutta

RADIUS = 3
# The weights of the nodes 1, 2 and 3 cells above, in ∂, in ∂² and in δ⁶ / 60.
FIRST = (3 / 4, -3 / 20, 1 / 60)
SECOND = (3 / 2, -3 / 20, 1 / 90)
SIXTH = (1 / 4, -1 / 10, 1 / 60)
# A time step is stable while the larger of |drift| / a + variance / b for these two (a, b), summed over the axes, is
# at most 1. The first holds the ripples that the drift turns fastest, and the second those that the noise damps most.
STABLE_MOVES = ((1.6, 3.0), (2.5, 0.9))
# In cells. A wider ramp costs the clients more, and with none the means converge erratically.
RAMP = 0.5
# Flows arrive after this many nodes have sent theirs, while they are still in the nearest cache.
_CHUNK = 384
_FLOW_ROW = _CHUNK + 2 * PACK_SIZE + 8
FLOWS_SIZE = 2 * RADIUS * _FLOW_ROW + PACK_SIZE
"""The least length of a row of the scratch."""


@kernel(inline=True)
def differences(axis: PackedAxis, value: Row, index: int) -> tuple[Pack, Pack, Pack]:
    """The first, the second and the sixth: each over three nodes, plus what seven add where there is room."""
    stride = axis.stride
    here = load(value, index)
    down = where_set(axis.has_below, index, load(value, index - stride) - here)
    up = where_set(axis.has_above, index, load(value, index + stride) - here)
    odd = up - down
    even = up + down
    down2 = load(value, index - 2 * stride)
    up2 = load(value, index + 2 * stride)
    odd2 = up2 - down2
    even2 = up2 + down2 - 2.0 * here
    down3 = load(value, index - 3 * stride)
    up3 = load(value, index + 3 * stride)
    odd3 = up3 - down3
    even3 = up3 + down3 - 2.0 * here
    return (
        0.5 * odd + where_set(axis.is_inner, index, (FIRST[0] - 0.5) * odd + FIRST[1] * odd2 + FIRST[2] * odd3),
        even + where_set(axis.is_inner, index, (SECOND[0] - 1) * even + SECOND[1] * even2 + SECOND[2] * even3),
        0.5 * even + where_set(axis.is_inner, index, (SIXTH[0] - 0.5) * even + SIXTH[1] * even2 + SIXTH[2] * even3),
    )


@kernel(inline=True)
def damping_at(control: RateTerms, node: Node) -> Pack:
    fastest = larger(abs(drift_at(node, control.lowest)), abs(drift_at(node, control.highest)))
    return larger(fastest - node.noise_variance, 0.0)


@kernel(inline=True)
def added_variance(node: Node, rate: Pack) -> Pack:
    """The damping changes no moment below the sixth, except within three nodes of a wall."""
    return filled(0.0)


@kernel(inline=True)
def best_rate(control: RateTerms, node: Node, first_difference: Pack, second_difference: Pack, ramp: float) -> Pack:
    """The minimiser of the Hamiltonian, except that it takes at least `ramp` cells from one bound to the other.

    A node in whose cell the rate jumps then has the cell's mean rate, and so depends continuously on the value.
    """
    effort = control.effort + TIE_BREAKER
    curvature = second_difference * node.gradient_variance + effort
    pull = node.gradient * first_difference + effort * control.reference
    width = control.highest - control.lowest
    middle = control.lowest + (0.5 + 1e-12) * width  # Nudged, so that a tie goes to an end.
    least_curvature = abs(node.gradient * second_difference) * (ramp / (width + 1e-100)) + smaller(curvature, 0.0)
    divisor = larger(larger(curvature, least_curvature), TIE_BREAKER)
    return clip(middle + (pull - curvature * middle) / divisor, control.lowest, control.highest)


@kernel(inline=True)
def hamiltonian(control: RateTerms, node: Node, first_difference: Pack, second_difference: Pack, rate: Pack) -> Pack:
    """The generator applied to the value, but for the damping, plus the effort."""
    departure = rate - control.reference
    second_order = variance_at(node, rate) * second_difference + control.effort * departure * departure
    return drift_at(node, rate) * first_difference + 0.5 * second_order


@kernel(inline=True)
def value_change(axis: PackedAxis, turn: Turn, rates: Row, is_exact: bool) -> None:
    """The right side of the HJB equation along one axis. It writes the best `rates` too.

    `is_exact` takes the grid's true minimum, with no ramp.
    """
    ramp = 0.0 if is_exact else RAMP
    for index in range(turn.begin, turn.end, PACK_SIZE):
        node = node_at(axis, index)
        state_cost = state_cost_at(axis, index)
        first_difference, second_difference, sixth_difference = differences(axis, turn.state, index)
        rate = best_rate(axis.control, node, first_difference, second_difference, ramp)
        least = hamiltonian(axis.control, node, first_difference, second_difference, rate)
        damped = damping_at(axis.control, node) * sixth_difference
        apply_change(turn, index, state_cost + damped + least)
        store(rates, index, rate)


@kernel(inline=True)
def mass_change(axis: PackedAxis, turn: Turn, rates: Row, scratch: Floats) -> None:
    """The right side of the Fokker-Planck equation along one axis: each node sends mass to six others."""
    change = row_from(scratch[0], 2 * axis.reach + PACK_SIZE - turn.begin)
    for index in range(turn.begin, turn.end, PACK_SIZE):
        store(change, index, filled(0.0))
    senders_end = min(turn.end + axis.reach, axis.nodes)
    for low in range(max(turn.begin - axis.reach, 0), senders_end, _CHUNK):
        high = min(low + _CHUNK, senders_end)
        flows = row_from(scratch[1], PACK_SIZE - low)
        _send(axis, turn.state, rates, flows, change, low, high)
        _receive(flows, axis.stride, change, low, high)
    for index in range(turn.begin, turn.end, PACK_SIZE):
        apply_change(turn, index, load(change, index))


@kernel(inline=True)
def _send(axis: PackedAxis, mass: Row, rates: Row, flows: Row, change: Row, low: int, high: int) -> None:
    """Take what leaves each node from its `change`. The flows up and down by 1, 2 and 3 cells get a row each."""
    for index in range(low, high, PACK_SIZE):
        node = node_at(axis, index)
        rate = load(rates, index)
        half = half_mobile_mass(load(mass, index))
        carried = half * drift_at(node, rate)
        diffused = half * variance_at(node, rate)
        damped = half * damping_at(axis.control, node)
        odd = carried + where_set(axis.is_inner, index, (2 * FIRST[0] - 1) * carried)
        wide_even = (SECOND[0] - 1) * diffused + (2 * SIXTH[0] - 1) * damped
        even = diffused + damped + where_set(axis.is_inner, index, wide_even)
        up = where_set(axis.has_above, index, even + odd)
        down = where_set(axis.has_below, index, even - odd)
        store(flows, index, up)
        store(flows, index + _FLOW_ROW, down)
        lost = up + down
        for far in range(1, RADIUS):
            odd = where_set(axis.is_inner, index, 2 * FIRST[far] * carried)
            even = where_set(axis.is_inner, index, SECOND[far] * diffused + 2 * SIXTH[far] * damped)
            store(flows, index + 2 * far * _FLOW_ROW, even + odd)
            store(flows, index + (2 * far + 1) * _FLOW_ROW, even - odd)
            lost = lost + 2.0 * even
        store(change, index, load(change, index) - lost)
    for row in range(2 * RADIUS):
        store(flows, low - PACK_SIZE + row * _FLOW_ROW, filled(0.0))
        store(flows, high + row * _FLOW_ROW, filled(0.0))


@kernel(inline=True)
def _receive(flows: Row, stride: int, change: Row, low: int, high: int) -> None:
    """Add the flows to `change` where they arrive. A pack of zeros on both sides of each lets whole packs be added."""
    if stride > 1:
        for row in range(2 * RADIUS):
            jump = (row // 2 + 1) * (-stride if row & 1 else stride)
            for index in range((low + jump) & -PACK_SIZE, high + jump, PACK_SIZE):
                store(change, index, load(change, index) + load(flows, index - jump + row * _FLOW_ROW))
        return
    # Along the last axis all six arrive close by, and one loop takes them.
    for index in range(low, high, PACK_SIZE):
        total = load(change, index)
        for far in range(RADIUS):
            from_below = load(flows, index + 2 * far * _FLOW_ROW - far - 1)
            from_above = load(flows, index + (2 * far + 1) * _FLOW_ROW + far + 1)
            total = total + (from_below + from_above)
        store(change, index, total)
    below = above = filled(0.0)
    for far in range(RADIUS):
        above = above + load(flows, high + 2 * far * _FLOW_ROW - far - 1)
        below = below + load(flows, low - PACK_SIZE + (2 * far + 1) * _FLOW_ROW + far + 1)
    store(change, high, load(change, high) + above)
    store(change, low - PACK_SIZE, load(change, low - PACK_SIZE) + below)
