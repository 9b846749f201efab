"""The Fokker-Planck equation: the transpose of the HJB step.

All types advance together, and each step's mean field is read from that step's own masses. A pass therefore
returns the mean field that its policy really produces. `masses` is (slot, type, node), and step n lives in
slot n modulo their number.
"""

from typing import Any, NamedTuple

from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER
from mfgfl_solvers.pde.added_terms import AddedTerms, record_masses
from mfgfl_solvers.pde.chain import DRIFT_A_CELL, GREATEST_PUSH, INFLUENCE, LEAST_PUSH, Chain, push_of
from mfgfl_solvers.pde.cross_terms import add_cross_to_masses
from mfgfl_solvers.pde.high_order import step_masses as high_order_step
from mfgfl_solvers.pde.monotone import step_masses as monotone_step
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.lanes import lane_sum
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, Row, copy_packs, filled, load, row_from
from mfgfl_solvers.runtime.stages import (
    NO_BOARD,
    StageBoard,
    claim_task,
    finish_task,
    open_next_stage,
    stop_stages,
    task_count,
)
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


def forward_steps(
    chain: Chain, first: int, last: int, masses: Floats, policy: Floats, outputs: ForwardOutputs, scratch: Floats,
    team: Team | None, added: AddedTerms | None = None,
) -> bool:  # fmt: skip
    """Take the masses from step `first` to `last`. False if the mean field left the stable range on the way.

    Step n follows `policy[n − first]`, or its last step if it is too short. A step from the final time is only tallied.
    """

    def step_types(counters: Integers, member: int) -> bool:
        arrays = masses, policy, outputs, counters
        return _step_types(chain, chain.reach, chain.inner, added, first, last, *arrays, member, scratch[member])

    if team is None:
        return step_types(NO_BOARD, 0)
    board = StageBoard(last - first + 1, team.size)
    team.run_stages(board, lambda own: step_types(board.counters, own))
    return not board.was_stopped


@kernel()
def _step_types(
    chain: Chain, reach: Any, inner: Any, added: Any, first: int, last: int, masses: Floats, policy: Floats,
    outputs: ForwardOutputs, counters: Integers, member: int, scratch: Floats,
) -> bool:  # fmt: skip
    """A task is a tile of a type. The turn before the first step moves nothing, and reads the given masses' field.

    Numba drops the branch of an argument that is None, and so compiles only the scheme in use.
    """
    tiles, is_shared = chain.tile_edges.size - 1, len(counters) > 0
    count, step = masses.shape[1] * tiles, first - 1
    low, high = 0, count
    while True:
        if is_shared:
            done, part = claim_task(counters, member)
            if part < 0:
                return True
            parts = task_count(counters)
            step, low, high = first - 1 + done, count * part // parts, count * (part + 1) // parts
        kind, tile = divmod(low, tiles) if low else (0, 0)
        is_within = step + 1 < len(outputs.field)
        for _ in range(low, high):
            if step >= first:
                rates = policy[min(step - first, len(policy) - 1)]
                if reach is not None:
                    monotone_step(chain, outputs.field, step, kind, tile, masses, rates, outputs.tallies, scratch)
                if inner is not None:
                    high_order_step(chain, outputs.field, step, kind, tile, masses, rates, outputs.tallies, scratch)
                if added is not None:
                    add_cross_to_masses(chain, chain.noise, added, masses, step, kind, tile, scratch)
            if is_within:
                mass = row_from(masses[(step + 1) & (len(masses) - 1), kind], 0)
                _add_moments(chain, step + 1, kind, tile, mass, outputs)
                if added is not None and (step >= first or step < 0):
                    record_masses(added, masses, step + 1, kind, chain.tile_edges[tile], chain.tile_edges[tile + 1])
                if step >= first and outputs.slots[step + 1] >= 0:
                    saved = row_from(outputs.saved[outputs.slots[step + 1], kind], 0)
                    copy_packs(mass, saved, chain.tile_edges[tile], chain.tile_edges[tile + 1])
            kind, tile = (kind, tile + 1) if tile + 1 < tiles else (kind + 1, 0)
        if not is_shared or finish_task(counters):
            is_stable = not is_within or _gather_field(chain, step + 1, outputs)
            step += 1
            if is_shared:
                if not is_stable:
                    stop_stages(counters)
                open_next_stage(counters)
            elif step == last or not is_stable:
                return is_stable
