"""The Fokker-Planck equation: the transpose of the HJB step.

All types advance together, and each step's mean field is read from that step's own masses. A pass therefore
returns the mean field that its policy really produces. `masses` is (slot, type, node), and step n lives in
slot n modulo their number.
"""

from typing import Any, NamedTuple

from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER
from mfgfl_solvers.pde.chain import DRIFT_A_CELL, GREATEST_PUSH, INFLUENCE, LEAST_PUSH, Chain, move_of, push_of
from mfgfl_solvers.pde.high_order import step_masses as high_order_step
from mfgfl_solvers.pde.monotone import step_masses as monotone_step
from mfgfl_solvers.pde.tally import add_tallies
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.lanes import lane_sum
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, Row, copy_packs, filled, load, row_from
from mfgfl_solvers.runtime.stages import StageBoard, claim_task, finish_task, open_next_stage, stop_stages, task_count
from mfgfl_solvers.runtime.threads import Team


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
    chain: Chain, inner: Any, step: int, kind: int, tile: int, masses: Floats, policy: Floats, outputs: ForwardOutputs,
    scratch: Floats,
) -> None:  # fmt: skip
    if inner is None:  # Numba settles this test of an argument early, and compiles only the scheme in use.
        monotone_step(chain, outputs.field, step, kind, tile, masses, policy, outputs.tallies, scratch)
    else:
        high_order_step(chain, outputs.field, step, kind, tile, masses, policy, outputs.tallies, scratch)
    begin, end = chain.tile_edges[tile], chain.tile_edges[tile + 1]
    mass = row_from(masses[(step + 1) & (len(masses) - 1), kind], 0)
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
            _add_moments(chain, step, kind, tile, row_from(masses[step & (len(masses) - 1), kind], 0), outputs)
    return _gather_field(chain, step, outputs)


@kernel()
def tally_final(chain: Chain, masses: Floats, policy: Floats, outputs: ForwardOutputs) -> None:
    """Tally the final time, from which no step starts."""
    step = outputs.field.shape[0] - 1
    for kind in range(masses.shape[0]):
        for axis in range(chain.strides.size):
            move, mass = move_of(chain, outputs.field, step, kind, axis), row_from(masses[kind], 0)
            for tile in range(chain.tile_edges.size - 1):
                rates = row_from(policy[kind, axis], 0)
                add_tallies(chain, move, outputs.field, step, kind, tile, axis, mass, rates, outputs.tallies)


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
            _step_tile(chain, chain.inner, step, kind, tile, masses, rates, outputs, scratch)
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
