"""Terms that few games have: the cost of crowding, and the noise's covariance between weights.

Each is added to the change that a scheme has found along the axes. A game without them passes None for `AddedTerms`,
and its kernels are compiled without this file.

A covariance a_ij ∂_i ∂_j is a product of first differences along two axes. The product's weights have both signs, so
even the monotone scheme can then make masses negative.
"""

from typing import NamedTuple

from mfgfl_solvers.pde.coefficients import GameArrays, covariance_at
from mfgfl_solvers.pde.time_stepping import Turn
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, Pack, Row, copy_packs, filled, load, row_from, store


class AddedTerms(NamedTuple):
    """Nodes are padded. An array that is not wanted has no rows."""

    pairs: Integers
    """(pair, 2): the strides of two correlated weights, the longer first, in the order of the covariance's entries."""
    first_difference: Floats
    """The scheme's weights of the nodes 1, 2, … cells above."""
    first_knot: Integers
    """(stage,)"""
    knot_weights: Floats
    """(stage, knot from the first): each knot's part of the cost of crowding, times dt."""
    durations: Floats
    """(stage,): its weight in an integral over time."""
    saved_rows: Integers
    costs: Floats
    """(knot, node), which a backward pass reads."""
    masses: Floats
    """(saved row, type, node). A forward pass copies those at stage n to `saved_rows[n]`, unless that is negative."""
    exposure: Floats
    """(knot, type, node): the sum over stages that, times the costs, is what each type pays."""


@kernel(inline=True)
def add_to_values(
    game: GameArrays, added: AddedTerms, stage: int, client_type: int, value: Row, turn: Turn, scratch: Floats
) -> None:
    """After a stage's last turn. The stage began from `value`."""
    result = turn.result
    begin = turn.begin
    end = turn.end
    for knot in range(added.knot_weights.shape[1] if len(added.costs) else 0):
        cost = row_from(added.costs[added.first_knot[stage] + knot], 0)
        _add_multiple(result, turn.span * added.knot_weights[stage, knot], cost, begin, end)
    weights, nodes = game.positions.shape
    stencil = added.first_difference
    for pair in range(len(added.pairs)):
        long = added.pairs[pair, 0]
        short = added.pairs[pair, 1]
        # Nodes before the first whole stencil, and after the last, have no correlation.
        skipped = stencil.size * (long + short)
        low = max(begin, skipped & -PACK_SIZE)
        high = min(end, (nodes - skipped + PACK_SIZE - 1) & -PACK_SIZE)
        halo = stencil.size * long
        slope = row_from(scratch[0], halo - low)
        for index in range(low - halo, high + halo, PACK_SIZE):
            store(slope, index, _first_difference(stencil, value, short, index))
        for index in range(low, high, PACK_SIZE):
            covariance = covariance_at(game.noise, (stage, client_type, weights + pair), index, 0.0)
            change = covariance * _first_difference(stencil, slope, long, index)
            store(result, index, load(result, index) + turn.span * change)


@kernel(inline=True)
def add_to_masses(
    game: GameArrays, added: AddedTerms, stage: int, client_type: int, mass: Row, turn: Turn, scratch: Floats
) -> None:
    """The transpose of the covariance's term."""
    result = turn.result
    begin = turn.begin
    end = turn.end
    weights, nodes = game.positions.shape
    stencil = added.first_difference
    for pair in range(len(added.pairs)):
        long = added.pairs[pair, 0]
        short = added.pairs[pair, 1]
        near = (stencil.size * short + PACK_SIZE - 1) & -PACK_SIZE
        far = near + ((stencil.size * long + PACK_SIZE - 1) & -PACK_SIZE)
        sent = row_from(scratch[0], far - begin)
        slope = row_from(scratch[1], near - begin)
        for index in range(begin - far, end + far, PACK_SIZE):
            flow = filled(0.0)
            if 0 <= index < nodes:
                flow = load(mass, index) * covariance_at(game.noise, (stage, client_type, weights + pair), index, 0.0)
            store(sent, index, flow)
        for index in range(begin - near, end + near, PACK_SIZE):
            store(slope, index, _first_difference(stencil, sent, long, index))
        for index in range(begin, end, PACK_SIZE):
            store(result, index, load(result, index) + turn.span * _first_difference(stencil, slope, short, index))


@kernel(inline=True)
def record_masses(added: AddedTerms, stage: int, client_type: int, mass: Row, begin: int, end: int) -> None:
    """Once for each stage, when the masses have reached it."""
    if len(added.masses) and added.saved_rows[stage] >= 0:
        copy_packs(mass, row_from(added.masses[added.saved_rows[stage], client_type], 0), begin, end)
    if len(added.exposure) and stage < added.durations.size:
        for knot in range(added.knot_weights.shape[1]):
            exposure = row_from(added.exposure[added.first_knot[stage] + knot, client_type], 0)
            _add_multiple(exposure, added.durations[stage] * added.knot_weights[stage, knot], mass, begin, end)


@kernel(inline=True)
def _add_multiple(total: Row, factor: float, row: Row, begin: int, end: int) -> None:
    for index in range(begin, end, PACK_SIZE):
        store(total, index, load(total, index) + factor * load(row, index))


@kernel(inline=True)
def _first_difference(stencil: Floats, row: Row, stride: int, index: int) -> Pack:
    total = filled(0.0)
    for far in range(stencil.size):
        jump = (far + 1) * stride
        total = total + stencil[far] * (load(row, index + jump) - load(row, index - jump))
    return total
