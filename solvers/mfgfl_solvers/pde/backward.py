"""One stage of the HJB equation, backwards in time. `backward` in `mfg/equations.py` is the same in plain NumPy.

The equation is −∂v/∂t = min over Λ of { generator v + effort } + state cost.
"""

from types import ModuleType
from typing import Any, NamedTuple

from mfgfl_solvers.pde.added_terms import add_to_values
from mfgfl_solvers.pde.coefficients import GameArrays, axis_of
from mfgfl_solvers.pde.time_stepping import TimeStage, state_after
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import copy_packs, row_from

TYPES_INTERACT = False
"""The mean field is given, so each type may run ahead of the others."""


class BackwardArrays(NamedTuple):
    field: Floats
    is_exact: bool
    """Whether to take the grid's true minimum."""
    values: Floats
    """(type, slot, node), as in `TimeStage`. Stages are taken from the last, so stage n leaves its value in slot −n."""
    first_stage: int
    policy: Floats
    """(stage from the first, type, weight, node), with no weights if it is not wanted."""
    saved_rows: Integers
    saved: Floats
    """The value at stage n + `saved_lead` goes to `saved[saved_rows[n]]`, unless that is negative."""
    saved_lead: int


@kernel(inline=True)
def take_stage(
    scheme: ModuleType, game: GameArrays, arrays: BackwardArrays, added: Any, stage: int, client_type: int, tile: int,
    begin: int, end: int, between: Floats, scratch: Floats,
) -> None:  # fmt: skip
    """Take a type's value from `stage` + 1 to `stage`, at the nodes from `begin` to `end`."""
    own = TimeStage(arrays.values[client_type], game.margin, -(stage + 1), game.step_lengths[stage], begin, end)
    policy = arrays.policy[stage - arrays.first_stage, client_type]
    halo = game.margin
    for weight in range(len(game.positions)):
        axis = axis_of(game, arrays.field, stage, client_type, weight)
        rates = row_from(policy[weight], 0) if len(policy) else row_from(scratch[0], game.margin - begin)
        halo -= axis.reach
        turn = scheme.next_turn(own, weight, halo, between)
        scheme.value_change(axis, turn, rates, arrays.is_exact)
    if added is not None:
        add_to_values(game, added, stage, client_type, state_after(own, own.taken), turn, scratch)
    saved_row = arrays.saved_rows[stage]
    if saved_row >= 0:
        value = state_after(own, -(stage + arrays.saved_lead))
        copy_packs(value, row_from(arrays.saved[saved_row, client_type], 0), begin, end)


@kernel(inline=True)
def end_stage(constants: Any, arrays: BackwardArrays, stage: int) -> bool:
    return True
