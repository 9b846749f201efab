"""Euler's method and the classical Runge-Kutta method, for the value and the masses alike.

A stage is one evaluation of the equation's right side, the change, and a time step has one stage or four. Within a
stage, each axis has a turn to find its part of the change. Each method here says what its namesake in
`mfg/equations.py` does with that part, and the scheme does so at each node as it goes: a second pass over the nodes
would cost a fifth more.
"""

from typing import NamedTuple

from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, Pack, Row, load, row_from, store


class TimeStage(NamedTuple):
    """One type's stage, at the nodes from `begin` to `end`."""

    states: Floats
    """(slot, node), with a margin on both sides. The state after n stages is in slot n, modulo their number."""
    margin: int
    taken: int
    """How many stages came before. Going backwards it is −(stage + 1), which also grows by one a stage."""
    length: float
    """Of its time step."""
    begin: int
    end: int


class Turn(NamedTuple):
    """From `begin` to `end`, an axis is to write result = base + span · change(state)."""

    result: Row
    base: Row
    span: float
    state: Row
    begin: int
    end: int


@kernel(inline=True)
def apply_change(turn: Turn, index: int, change: Pack) -> None:
    store(turn.result, index, load(turn.base, index) + turn.span * change)


@kernel(inline=True)
def state_after(stage: TimeStage, taken: int) -> Row:
    return row_from(stage.states[taken & (len(stage.states) - 1)], stage.margin)


@kernel(inline=True)
def euler(stage: TimeStage, count: int, halo: int, between: Floats) -> Turn:
    """The turn after `count` others. Each axis takes a whole step from where the one before it left the state.

    The axes that follow read as far as the `halo` beyond both ends, from the two rows of `between`.
    """
    start = state_after(stage, stage.taken)
    state = row_from(between[(count - 1) % 2], stage.margin - stage.begin) if count else start
    if halo:
        result = row_from(between[count % 2], stage.margin - stage.begin)
        nodes = stage.states.shape[1] - 2 * stage.margin
        return Turn(result, state, 1.0, state, max(stage.begin - halo, 0), min(stage.end + halo, nodes))
    result = state_after(stage, stage.taken + 1)
    if stage.length == 1.0:
        return Turn(result, state, 1.0, state, stage.begin, stage.end)
    # A step that is cut short takes that share of every axis's change.
    for index in range(stage.begin, stage.end, PACK_SIZE):
        store(result, index, load(start, index) + stage.length * (load(state, index) - load(start, index)))
    return Turn(result, result, stage.length, state, stage.begin, stage.end)


@kernel(inline=True)
def runge_kutta(stage: TimeStage, count: int, halo: int, between: Floats) -> Turn:
    """The turn after `count` others. All axes read the same state, and their changes add up.

    The four stages write start + k1 / 2, start + k2 / 2, start + k3, and start + (k1 + 2 k2 + 2 k3 + k4) / 6.
    """
    start = state_after(stage, 0)
    result = state_after(stage, stage.taken + 1)
    span = stage.length * (1 / 2, 1 / 2, 1.0, 1 / 6)[stage.taken % 4]
    if stage.taken % 4 == 3 and count == 0:
        # The result takes the start's slot. The first three changes are read back from the states that they made.
        first, second, third = state_after(stage, 1), state_after(stage, 2), state_after(stage, 3)
        for index in range(stage.begin, stage.end, PACK_SIZE):
            here = load(start, index)
            k1 = 2.0 * (load(first, index) - here)
            k2 = 2.0 * (load(second, index) - here)
            k3 = load(third, index) - here
            store(result, index, here + (1 / 6) * (k1 + 2.0 * k2 + 2.0 * k3))
    return Turn(result, result if count else start, span, state_after(stage, stage.taken), stage.begin, stage.end)
