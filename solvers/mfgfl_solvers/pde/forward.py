"""The Fokker-Planck equation: the transpose of the HJB step.

All types advance together, and each step's mean field is read from that step's own masses. A pass therefore
returns the mean field that its policy really produces. `masses` is (2, type, node), and step n lives in
`masses[n % 2]`.
"""

from typing import NamedTuple

from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER
from mfgfl_solvers.pde.chain import (
    DRIFT_A_CELL,
    GREATEST_PUSH,
    INFLUENCE,
    LEAST_PUSH,
    AxisMove,
    Chain,
    move_of,
    node_at,
    push_of,
    shift_and_variance,
)
from mfgfl_solvers.pde.tally import add_tallies
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.extremes import if_greater, larger
from mfgfl_solvers.runtime.simd.lanes import lane_sum
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, Row, copy_packs, filled, load, row_from, store, where_set
from mfgfl_solvers.runtime.stages import StageBoard, claim_task, finish_task, open_next_stage, stop_stages, task_count
from mfgfl_solvers.runtime.threads import Team

# Less mass than this stays where it is. That conserves it, and keeps tails clear of slow denormal numbers.
_IMMOBILE_MASS = 1e-150
# Flows are settled after this many nodes, while they are still in the nearest cache.
_CHUNK = 384


class ForwardOutputs(NamedTuple):
    """What a forward pass writes."""

    field: Floats
    moments: Floats
    """(type, tile, channel, weight): each tile's part of the current mean field."""
    tallies: Floats
    """(step, type, tile, weight, tally), with no steps if they are not wanted."""
    slots: Integers
    saved: Floats
    """The masses of step n go to `saved[slots[n]]`, unless that is negative."""


@kernel(inline=True)
def _outflows(move: AxisMove, mass: Row, policy: Row, up: Row, down: Row, begin: int, end: int) -> None:
    for index in range(begin, end, PACK_SIZE):
        shift, variance = shift_and_variance(node_at(move, index), load(policy, index))
        spread, here = larger(variance + shift * shift, abs(shift)), load(mass, index)
        half = if_greater(here, _IMMOBILE_MASS, 0.5 * here, 0.0)
        store(up, index, half * (spread + shift))
        store(down, index, half * (spread - shift))


@kernel(inline=True)
def _settle(move: AxisMove, mass: Row, up: Row, down: Row, stride: int, moved: Row, begin: int, end: int) -> None:
    for index in range(begin, end, PACK_SIZE):
        from_below = where_set(move.has_below, index, load(up, index - stride) - load(down, index))
        from_above = where_set(move.has_above, index, load(down, index + stride) - load(up, index))
        store(moved, index, load(mass, index) + from_below + from_above)


@kernel(inline=True)
def _add_moments(chain: Chain, step: int, kind: int, tile: int, mass: Row, outputs: ForwardOutputs) -> None:
    begin, end = chain.tile_edges[tile], chain.tile_edges[tile + 1]
    # Positions repeat from plane to plane, but for a shift. So every tile reads the first planes', which stay cached.
    skipped = begin - begin % chain.strides[0]
    for axis in range(chain.strides.size):
        position = row_from(chain.positions[axis], -skipped)
        gradient = row_from(chain.tables[chain.table_of[step, kind], axis], 0)
        total = mean = mean_gradient = filled(0.0)
        for index in range(begin, end, PACK_SIZE):
            here = load(mass, index)
            total, mean = total + here, mean + here * load(position, index)
            mean_gradient = mean_gradient + here * load(gradient, index)
        shift = chain.positions[axis, skipped] - chain.positions[axis, 0]
        outputs.moments[kind, tile, SERVER, axis] = lane_sum(mean + shift * total)
        outputs.moments[kind, tile, MEAN_GRADIENT, axis] = lane_sum(mean_gradient) * chain.by_axis[axis, DRIFT_A_CELL]


@kernel(inline=True)
def _step_tile(
    chain: Chain,
    step: int,
    kind: int,
    tile: int,
    masses: Floats,
    policy: Floats,
    outputs: ForwardOutputs,
    scratch: Floats,
) -> None:
    begin, end, nodes = chain.tile_edges[tile], chain.tile_edges[tile + 1], chain.tile_edges[-1]
    origin = chain.reach[-1] - begin
    mass, up, down = row_from(masses[step & 1, kind], 0), row_from(scratch[0], origin), row_from(scratch[1], origin)
    for axis in range(chain.strides.size - 1, -1, -1):
        move, rates = move_of(chain, outputs.field, step, kind, axis), row_from(policy[kind, axis], 0)
        if outputs.tallies.shape[0] > 0:
            tallies = outputs.tallies[step, kind, tile, axis]
            add_tallies(chain, move, kind, axis, outputs.field[step, SERVER, axis], mass, rates, begin, end, tallies)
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
    _add_moments(chain, step + 1, kind, tile, mass, outputs)
    if outputs.slots[step + 1] >= 0:
        copy_packs(mass, row_from(outputs.saved[outputs.slots[step + 1], kind], 0), begin, end)


@kernel(inline=True)
def _gather_field(chain: Chain, step: int, outputs: ForwardOutputs) -> bool:
    """Add the tiles up in a fixed order. False if the chain is not stable in that field."""
    is_stable = True
    for axis in range(chain.strides.size):
        for channel in (MEAN_GRADIENT, SERVER):
            total = 0.0
            for kind in range(outputs.moments.shape[0]):
                for tile in range(outputs.moments.shape[1]):
                    total += chain.by_type[kind, axis, INFLUENCE] * outputs.moments[kind, tile, channel, axis]
            outputs.field[step, channel, axis] = total
        push = push_of(chain, outputs.field, step, axis)
        is_stable &= chain.by_axis[axis, LEAST_PUSH] <= push <= chain.by_axis[axis, GREATEST_PUSH]
    return is_stable


@kernel()
def read_field(chain: Chain, step: int, masses: Floats, outputs: ForwardOutputs) -> bool:
    """The mean field of masses that were set from outside."""
    for kind in range(masses.shape[1]):
        for tile in range(chain.tile_edges.size - 1):
            _add_moments(chain, step, kind, tile, row_from(masses[step & 1, kind], 0), outputs)
    return _gather_field(chain, step, outputs)


@kernel()
def tally_final(chain: Chain, masses: Floats, policy: Floats, outputs: ForwardOutputs) -> None:
    """Tally the final time, from which no step starts."""
    step = outputs.field.shape[0] - 1
    for kind in range(masses.shape[0]):
        for axis in range(chain.strides.size):
            add_tallies(
                chain, move_of(chain, outputs.field, step, kind, axis), kind, axis, outputs.field[step, SERVER, axis],
                row_from(masses[kind], 0), row_from(policy[kind, axis], 0), chain.tile_edges[0], chain.tile_edges[-1],
                outputs.tallies[step, kind, 0, axis],
            )  # fmt: skip


@kernel()
def _step_tasks(
    chain: Chain, first: int, steps: tuple[int, int], tasks: tuple[int, int], masses: Floats, policy: Floats,
    outputs: ForwardOutputs, scratch: Floats,
) -> bool:  # fmt: skip
    """A task is a tile of a type. Whoever has all the tasks also gathers the field, and can take many steps."""
    tiles = chain.tile_edges.size - 1
    for step in range(steps[0], steps[1]):
        rates = policy[min(step - first, policy.shape[0] - 1)]
        kind, tile = divmod(tasks[0], tiles) if tasks[0] else (0, 0)
        for _ in range(tasks[0], tasks[1]):
            _step_tile(chain, step, kind, tile, masses, rates, outputs, scratch)
            kind, tile = (kind, tile + 1) if tile + 1 < tiles else (kind + 1, 0)
        if tasks[1] - tasks[0] == masses.shape[1] * tiles and not _gather_field(chain, step + 1, outputs):
            return False
    return True


def forward_steps(
    chain: Chain, first: int, last: int, masses: Floats, policy: Floats, outputs: ForwardOutputs, scratch: Floats,
    team: Team | None,
) -> bool:  # fmt: skip
    """Take the masses from step `first` to `last`. False if the mean field left the stable range on the way.

    Step n follows `policy[n − first]`, or its last step if it is too short.
    """
    if team is None:
        tasks = 0, masses.shape[1] * (chain.tile_edges.size - 1)
        return _step_tasks(chain, first, (first, last), tasks, masses, policy, outputs, scratch[0])
    board = StageBoard(last - first, team.size)
    team.run_stages(
        board, lambda own: _share_steps(chain, first, masses, policy, outputs, board.counters, own, scratch)
    )
    return not board.was_stopped


@kernel()
def _share_steps(
    chain: Chain, first: int, masses: Floats, policy: Floats, outputs: ForwardOutputs, counters: Integers, member: int,
    scratch: Floats,
) -> None:  # fmt: skip
    count, parts = masses.shape[1] * (chain.tile_edges.size - 1), task_count(counters)
    while True:
        done, part = claim_task(counters, member)
        if part < 0:
            return
        step, tasks = first + done, (count * part // parts, count * (part + 1) // parts)
        _step_tasks(chain, first, (step, step + 1), tasks, masses, policy, outputs, scratch[member])
        if finish_task(counters):
            if not _gather_field(chain, step + 1, outputs):
                stop_stages(counters)
            open_next_stage(counters)
