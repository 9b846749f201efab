"""Expectations over a tile's masses."""

from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.pde.chain import HIGH_EDGE, LOW_EDGE, REFERENCE, AxisMove, Chain, node_at, shift_and_variance
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.extremes import if_greater, larger
from mfgfl_solvers.runtime.simd.lanes import lane_sum
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, Row, filled, load

# Offsets are from the server, rates from the reference, and variances are those of one step in cells².
OFFSET, OFFSET_SQUARED, RATE_SQUARED, LOSS, TRUE_VARIANCE, GRID_VARIANCE, AT_LOW_EDGE, AT_HIGH_EDGE = range(8)
NEGATIVE_MASS, TALLIES = 8, 9


@kernel(inline=True)
def add_tallies(
    chain: Chain, move: AxisMove, field: Floats, step: int, kind: int, tile: int, axis: int, mass: Row, policy: Row,
    by_step: Floats,
) -> None:  # fmt: skip
    server, tallies = field[step, SERVER, axis], by_step[step, kind, tile, axis]
    reference = chain.by_type[kind, axis, REFERENCE]
    low, high = chain.by_axis[axis, LOW_EDGE], chain.by_axis[axis, HIGH_EDGE]
    offset = offset_squared = rate_squared = loss = true_variance = grid_variance = filled(0.0)
    at_low = at_high = negative = filled(0.0)
    for index in range(chain.tile_edges[tile], chain.tile_edges[tile + 1], PACK_SIZE):
        here, position, rate = load(mass, index), load(move.position, index), load(policy, index)
        shift, noise = shift_and_variance(node_at(move, index), rate)
        away, departure = position - server, rate - reference
        offset = offset + here * away
        offset_squared = offset_squared + here * away * away
        rate_squared = rate_squared + here * departure * departure
        loss = loss + here * load(move.loss, index)
        true_variance = true_variance + here * noise
        grid_variance = grid_variance + here * larger(abs(shift) - shift * shift - noise, 0.0)
        at_low = at_low + if_greater(low, position, abs(here), 0.0)
        at_high = at_high + if_greater(position, high, abs(here), 0.0)
        negative = negative + larger(-here, 0.0)
    tallies[OFFSET], tallies[OFFSET_SQUARED] = lane_sum(offset), lane_sum(offset_squared)
    tallies[RATE_SQUARED], tallies[LOSS] = lane_sum(rate_squared), lane_sum(loss)
    tallies[TRUE_VARIANCE], tallies[GRID_VARIANCE] = lane_sum(true_variance), lane_sum(grid_variance)
    tallies[AT_LOW_EDGE], tallies[AT_HIGH_EDGE] = lane_sum(at_low), lane_sum(at_high)
    tallies[NEGATIVE_MASS] = lane_sum(negative)


@kernel()
def follow_grid_variance(tallies: Floats, variance: Floats, round_steps: int, artificial: Floats) -> None:
    """Split each cloud's variance (step, type, weight), in cells², into the true part and the grid's own.

    A step adds to both, and the drift is taken to stretch both alike. `artificial[0]` is the start's.
    """
    for step in range(1, variance.shape[0]):
        was_averaged = step % round_steps == 0 and step < variance.shape[0] - 1
        for kind in range(variance.shape[1]):
            for axis in range(variance.shape[2]):
                added, now = tallies[step - 1, kind, axis], variance[step, kind, axis]
                carried = larger(now - added[TRUE_VARIANCE] - added[GRID_VARIANCE], 0.0)
                share = artificial[step - 1, kind, axis] / larger(variance[step - 1, kind, axis], 1e-12)
                part = share * carried + added[GRID_VARIANCE]
                artificial[step, kind, axis] = now if was_averaged or part > now else part
