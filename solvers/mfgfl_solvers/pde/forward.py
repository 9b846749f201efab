"""One stage of the Fokker-Planck equation. `forward` in `mfg/equations.py` is the same in plain NumPy.

The equation is ∂μ/∂t = generatorᵀ μ. Each stage's mean field is read from that stage's own masses, so a pass returns
what its policy really produces.
"""

from types import ModuleType
from typing import Any, NamedTuple

from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER
from mfgfl_solvers.pde.added_terms import add_to_masses, record_masses
from mfgfl_solvers.pde.coefficients import GameArrays, axis_of, push_of
from mfgfl_solvers.pde.tally import add_tallies
from mfgfl_solvers.pde.time_stepping import TimeStage, state_after
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, Row, copy_packs, filled, lane_sum, load, row_from

TYPES_INTERACT = True
"""All types make the mean field, so they advance together."""


class ForwardArrays(NamedTuple):
    masses: Floats
    """(type, slot, node), as in `TimeStage`."""
    first_stage: int
    policy: Floats
    """(stage from the first, type, weight, node). Its last stage stands for any later ones."""
    field: Floats
    moments: Floats
    """(type, tile, channel, weight): each tile's part of the current mean field."""
    tallies: Floats
    """(stage, type, tile, weight, tally), with no weights if they are not wanted."""
    saved_rows: Integers
    saved: Floats
    """The masses at stage n go to `saved[saved_rows[n]]`, unless that is negative."""


@kernel(inline=True)
def take_stage(
    scheme: ModuleType, game: GameArrays, arrays: ForwardArrays, added: Any, stage: int, client_type: int, tile: int,
    begin: int, end: int, between: Floats, scratch: Floats,
) -> None:  # fmt: skip
    """Take a type's masses from `stage` to `stage` + 1, at the nodes from `begin` to `end`, and measure them there.

    At `first_stage` − 1 it only measures the given masses. At the final time it only tallies.
    """
    own = TimeStage(arrays.masses[client_type], game.margin, stage, game.step_lengths[stage], begin, end)
    moves = stage >= arrays.first_stage
    if moves:
        policy = arrays.policy[min(stage - arrays.first_stage, len(arrays.policy) - 1), client_type]
        tallies = arrays.tallies[stage, client_type, tile]
        halo = game.margin
        for count in range(len(policy)):
            weight = len(policy) - 1 - count  # A transpose reverses the order of the axes.
            axis = axis_of(game, arrays.field, stage, client_type, weight)
            rates = row_from(policy[weight], 0)
            halo -= axis.reach
            turn = scheme.next_turn(own, count, halo, between)
            if len(tallies):
                add_tallies(
                    scheme, game.constants[client_type, weight], axis, turn.state, rates, tallies[weight], begin, end
                )
            scheme.mass_change(axis, turn, rates, scratch)
        if added is not None:
            add_to_masses(game, added, stage, client_type, state_after(own, stage), turn, scratch)
    if stage + 1 < len(arrays.field):
        mass = state_after(own, stage + 1)
        gradients = game.tables[game.table_of[stage + 1, client_type]]
        _measure(
            game.constants[client_type], game.positions, gradients, mass, arrays.moments[client_type, tile], begin, end
        )
        if added is not None and (moves or stage < 0):
            record_masses(added, stage + 1, client_type, mass, begin, end)
        saved_row = arrays.saved_rows[stage + 1]
        if moves and saved_row >= 0:
            copy_packs(mass, row_from(arrays.saved[saved_row, client_type], 0), begin, end)


@kernel(inline=True)
def _measure(
    constants: Any, positions: Floats, gradients: Floats, mass: Row, moments: Floats, begin: int, end: int
) -> None:
    """These nodes' part of w̄ and m."""
    # Positions repeat from plane to plane, but for a shift. So every tile reads the first planes', which stay cached.
    skipped = begin - begin % constants[0].stride if begin else 0
    for weight in range(len(positions)):
        own = constants[weight]
        position = row_from(positions[weight], -skipped)
        gradient = row_from(gradients[weight], 0)
        total = mean = mean_gradient = filled(0.0)
        for index in range(begin, end, PACK_SIZE):
            here = load(mass, index)
            total = total + here
            mean = mean + here * load(position, index)
            mean_gradient = mean_gradient + here * load(gradient, index)
        shift = positions[weight, skipped] - positions[weight, 0]
        moments[SERVER, weight] = own.influence * lane_sum(mean + shift * total)
        moments[MEAN_GRADIENT, weight] = own.influence * own.h_over_dt * lane_sum(mean_gradient)


@kernel(inline=True)
def end_stage(constants: Any, arrays: ForwardArrays, stage: int) -> bool:
    """Add the mean field up, in a fixed order. Returns whether the time steps are stable in it."""
    if stage + 1 == len(arrays.field):
        return True
    moments = arrays.moments
    is_stable = True
    for weight in range(moments.shape[3]):
        server = mean_gradient = 0.0
        for client_type in range(moments.shape[0]):
            for tile in range(moments.shape[1]):
                server += moments[client_type, tile, SERVER, weight]
                mean_gradient += moments[client_type, tile, MEAN_GRADIENT, weight]
        arrays.field[stage + 1, SERVER, weight] = server
        arrays.field[stage + 1, MEAN_GRADIENT, weight] = mean_gradient
        own = constants[0, weight]
        is_stable &= own.least_push <= push_of(own, server, mean_gradient) <= own.greatest_push
    return is_stable
