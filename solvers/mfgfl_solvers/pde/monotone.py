"""The monotone scheme: a Markov chain that stands in for the diffusion.

Along one axis, a node moves one cell up or down with probabilities (spread ± shift) / 2, where

    shift = drift · dt / h,    spread = max(variance rate · dt / h² + shift², |shift|).

A step then has the mean and variance of an Euler step, unless the `max` has to add diffusion to keep both
probabilities positive. Axes take turns, and a move into a wall stays where it is. A step that is cut short to a share
of dt is taken with that probability.
"""

from mfgfl_solvers.pde.chain import (
    IMMOBILE_MASS,
    AxisMove,
    BackwardArrays,
    Chain,
    choice_of,
    move_of,
    node_at,
    prices_of,
    shift_and_variance,
    with_standing_costs,
)
from mfgfl_solvers.pde.hamiltonian import best_rate, twice_hamiltonian, twice_least_hamiltonian
from mfgfl_solvers.pde.tally import add_tallies
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.extremes import if_greater, larger
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, Pack, Row, load, row_from, store, where_set

# Flows are settled after this many nodes, while they are still in the nearest cache.
_CHUNK = 384


@kernel(inline=True)
def _differences(move: AxisMove, later: Row, stride: int, index: int) -> tuple[Pack, Pack, Pack]:
    """The value, and its first and second differences."""
    value = load(later, index)
    down = where_set(move.has_below, index, load(later, index - stride) - value)
    up = where_set(move.has_above, index, load(later, index + stride) - value)
    return value, up - down, up + down


@kernel(inline=True)
def _cut_short(before: Row, after: Row, share: float, begin: int, end: int) -> None:
    if share != 1.0:
        for index in range(begin, end, PACK_SIZE):
            start = load(before, index)
            store(after, index, start + share * (load(after, index) - start))


@kernel(inline=True)
def step_values(
    chain: Chain, work: BackwardArrays, slot: int, step: int, kind: int, tile: int, scratch: Floats
) -> None:
    weights, margin, nodes = chain.strides.size, chain.margin, chain.tile_edges[-1]
    begin, end = chain.tile_edges[tile], chain.tile_edges[tile + 1]
    later, keeps_policy = row_from(work.values[(step + 1) & 1, kind], margin), work.policy.shape[0] > 0
    for axis in range(weights):
        # The nodes that later axes will look at are done here too, so that tiles never wait for each other.
        halo, stride = margin - chain.reach[axis + 1], chain.strides[axis]
        low, high = max(begin - halo, 0), min(end + halo, nodes)
        earlier = row_from(scratch[axis], margin - low) if halo else row_from(work.values[step & 1, kind], margin)
        move, choice = move_of(chain, work.field, step, kind, axis), choice_of(chain, kind, axis)
        prices, running = prices_of(chain, work.field, step, kind, axis), 0.0 if halo else chain.running * chain.dt
        if work.exact:
            for index in range(low, high, PACK_SIZE):
                value, rise, bend = _differences(move, later, stride, index)
                value = with_standing_costs(value, move, prices, running, index)
                store(earlier, index, value + 0.5 * twice_least_hamiltonian(choice, node_at(move, index), rise, bend))
        else:
            policy = row_from(work.policy[slot, kind, axis], 0)
            for index in range(low, high, PACK_SIZE):
                value, rise, bend = _differences(move, later, stride, index)
                value = with_standing_costs(value, move, prices, running, index)
                node = node_at(move, index)
                rate = best_rate(choice, node, rise, bend)
                store(earlier, index, value + 0.5 * twice_hamiltonian(choice, node, rise, bend, rate))
                if keeps_policy:
                    store(policy, index, rate)
        later = earlier
    _cut_short(row_from(work.values[(step + 1) & 1, kind], margin), later, chain.stage_lengths[step], begin, end)


@kernel(inline=True)
def _outflows(move: AxisMove, mass: Row, policy: Row, up: Row, down: Row, begin: int, end: int) -> None:
    for index in range(begin, end, PACK_SIZE):
        shift, variance = shift_and_variance(node_at(move, index), load(policy, index))
        spread, here = larger(variance + shift * shift, abs(shift)), load(mass, index)
        half = if_greater(abs(here), IMMOBILE_MASS, 0.5 * here, 0.0)
        store(up, index, half * (spread + shift))
        store(down, index, half * (spread - shift))


@kernel(inline=True)
def _settle(move: AxisMove, mass: Row, up: Row, down: Row, stride: int, moved: Row, begin: int, end: int) -> None:
    for index in range(begin, end, PACK_SIZE):
        from_below = where_set(move.has_below, index, load(up, index - stride) - load(down, index))
        from_above = where_set(move.has_above, index, load(down, index + stride) - load(up, index))
        store(moved, index, load(mass, index) + from_below + from_above)


@kernel(inline=True)
def step_masses(
    chain: Chain, field: Floats, step: int, kind: int, tile: int, masses: Floats, policy: Floats, tallies: Floats,
    scratch: Floats,
) -> None:  # fmt: skip
    begin, end, nodes = chain.tile_edges[tile], chain.tile_edges[tile + 1], chain.tile_edges[-1]
    origin = chain.margin - begin
    mass, up, down = row_from(masses[step & 1, kind], 0), row_from(scratch[0], origin), row_from(scratch[1], origin)
    for axis in range(chain.strides.size - 1, -1, -1):
        move, rates = move_of(chain, field, step, kind, axis), row_from(policy[kind, axis], 0)
        if tallies.shape[0] > 0:
            add_tallies(chain, move, field, step, kind, tile, axis, mass, rates, tallies)
        # The nodes that can still reach this tile are moved here too, so that tiles never wait for each other.
        before, after = chain.reach[axis + 1], chain.reach[axis]
        moved = row_from(scratch[2], origin) if axis else row_from(masses[(step + 1) & 1, kind], 0)
        settled, top = max(begin - after, 0), min(end + before, nodes)
        for low in range(max(begin - before, 0), top, _CHUNK):
            high = min(low + _CHUNK, top)
            ready = max(high - (before - after), settled) if high < top else min(end + after, nodes)
            _outflows(move, mass, rates, up, down, low, high)
            _settle(move, mass, up, down, chain.strides[axis], moved, settled, ready)
            settled = ready
        mass = moved
    _cut_short(row_from(masses[step & 1, kind], 0), mass, chain.stage_lengths[step], begin, end)
