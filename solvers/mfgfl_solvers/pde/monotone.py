"""The monotone scheme's space operators. `Monotone` in `mfg/equations.py` is the same in plain NumPy.

A Markov chain stands in for the diffusion. Along one axis, a node moves one cell up or down with the probabilities
(diffusion ± drift) / 2, where

    diffusion = max(variance + drift², |drift|).

A move then has the mean and variance of an Euler step, unless the `max` has to add to keep both probabilities
positive. A move into a wall stays where it is. Lengths are in cells, and times in dt.
"""

import math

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
from mfgfl_solvers.pde.time_stepping import Turn, apply_change, euler
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.elementary import clip, if_greater, larger, smaller
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, Pack, Row, load, row_from, store, where_set

next_turn = euler

# Flows arrive after this many nodes have sent theirs, while they are still in the nearest cache.
_CHUNK = 384


@kernel(inline=True)
def differences(axis: PackedAxis, value: Row, index: int) -> tuple[Pack, Pack]:
    """The first and the second."""
    here = load(value, index)
    down = where_set(axis.has_below, index, load(value, index - axis.stride) - here)
    up = where_set(axis.has_above, index, load(value, index + axis.stride) - here)
    return 0.5 * (up - down), up + down


@kernel(inline=True)
def diffusion_at(node: Node, rate: Pack) -> Pack:
    drift = drift_at(node, rate)
    return larger(variance_at(node, rate) + drift * drift, abs(drift))


@kernel(inline=True)
def added_variance(node: Node, rate: Pack) -> Pack:
    """What the `max` adds."""
    drift = drift_at(node, rate)
    return larger(abs(drift) - drift * drift - variance_at(node, rate), 0.0)


@kernel(inline=True)
def best_rate(control: RateTerms, node: Node, first_difference: Pack, second_difference: Pack) -> Pack:
    """The minimiser of the Hamiltonian, as if the `max` added nothing."""
    effort = control.effort + TIE_BREAKER
    curvature = second_difference * (node.gradient_variance + node.gradient * node.gradient) + effort
    pull = node.gradient * (first_difference + second_difference * node.uncontrolled_drift) + effort * control.reference
    # Where the Hamiltonian is not convex, the gain has the sign of H(lowest) − H(highest), and a tiny divisor sends
    # it to the better end. The middle is nudged so that a tie goes to an end too.
    middle = control.lowest + (0.5 + 1e-12) * (control.highest - control.lowest)
    gain = pull - smaller(curvature, 0.0) * middle
    return clip(gain / larger(curvature, TIE_BREAKER), control.lowest, control.highest)


@kernel(inline=True)
def hamiltonian(control: RateTerms, node: Node, first_difference: Pack, second_difference: Pack, rate: Pack) -> Pack:
    """The generator applied to the value, plus the effort."""
    departure = rate - control.reference
    generated = drift_at(node, rate) * first_difference + diffusion_at(node, rate) * (0.5 * second_difference)
    return generated + 0.5 * control.effort * departure * departure


@kernel(inline=True)
def exact_rate(control: RateTerms, node: Node, first_difference: Pack, second_difference: Pack) -> Pack:
    """The true minimiser. It is at an end, at the bottom of one of the three pieces of the `max`, or where two meet."""
    best = best_rate(control, node, first_difference, second_difference)
    least = hamiltonian(control, node, first_difference, second_difference, best)
    # The pieces where diffusion = sign · drift. A candidate that does not exist is NaN, which clips to an end.
    for sign in (1.0, -1.0):
        upwind_difference = first_difference + 0.5 * sign * second_difference
        bottom = control.reference + node.gradient * upwind_difference * (1 / control.effort)
        quadratic = node.gradient_variance + node.gradient * node.gradient
        linear = node.gradient * (node.uncontrolled_drift - 0.5 * sign)
        constant = node.noise_variance + node.uncontrolled_drift * (node.uncontrolled_drift - sign)
        root = linear + math.copysign(math.sqrt(linear * linear - quadratic * constant), linear)
        end = 0.0 * best + (control.highest if sign > 0 else control.lowest)  # One for each sign, as a pack.
        for candidate in (bottom, root / quadratic, constant / root, end):
            rate = clip(candidate, control.lowest, control.highest)
            own = hamiltonian(control, node, first_difference, second_difference, rate)
            best = if_greater(least, own, rate, best)
            least = smaller(own, least)
    return best


@kernel(inline=True)
def value_change(axis: PackedAxis, turn: Turn, rates: Row, is_exact: bool) -> None:
    """The right side of the HJB equation along one axis. It writes the best `rates` too.

    `is_exact` takes the grid's true minimum. It has a loop of its own, which keeps the usual one short.
    """
    if is_exact:
        for index in range(turn.begin, turn.end, PACK_SIZE):
            _change_value_at(axis, turn, rates, index, True)
    else:
        for index in range(turn.begin, turn.end, PACK_SIZE):
            _change_value_at(axis, turn, rates, index, False)


@kernel(inline=True)
def _change_value_at(axis: PackedAxis, turn: Turn, rates: Row, index: int, is_exact: bool) -> None:
    node = node_at(axis, index)
    state_cost = state_cost_at(axis, index)
    first_difference, second_difference = differences(axis, turn.state, index)
    if is_exact:
        rate = exact_rate(axis.control, node, first_difference, second_difference)
    else:
        rate = best_rate(axis.control, node, first_difference, second_difference)
    least = hamiltonian(axis.control, node, first_difference, second_difference, rate)
    apply_change(turn, index, state_cost + least)
    store(rates, index, rate)


@kernel(inline=True)
def mass_change(axis: PackedAxis, turn: Turn, rates: Row, scratch: Floats) -> None:
    """The right side of the Fokker-Planck equation along one axis: each node sends mass up and down, and gets some."""
    up = row_from(scratch[0], axis.reach - turn.begin)
    down = row_from(scratch[1], axis.reach - turn.begin)
    senders_end = min(turn.end + axis.reach, axis.nodes)
    arrived = turn.begin
    for low in range(max(turn.begin - axis.reach, 0), senders_end, _CHUNK):
        high = min(low + _CHUNK, senders_end)
        for index in range(low, high, PACK_SIZE):
            node = node_at(axis, index)
            rate = load(rates, index)
            drift = drift_at(node, rate)
            diffusion = diffusion_at(node, rate)
            half = half_mobile_mass(load(turn.state, index))
            store(up, index, half * (diffusion + drift))
            store(down, index, half * (diffusion - drift))
        ready = max(high - axis.reach, arrived) if high < senders_end else turn.end
        for index in range(arrived, ready, PACK_SIZE):
            from_below = where_set(axis.has_below, index, load(up, index - axis.stride) - load(down, index))
            from_above = where_set(axis.has_above, index, load(down, index + axis.stride) - load(up, index))
            apply_change(turn, index, from_below + from_above)
        arrived = ready
