"""Expectations over the masses at each stage, from which the costs and the measures of resolution are read."""

from types import ModuleType
from typing import Any

from mfgfl_solvers.pde.coefficients import PackedAxis, node_at, variance_at
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.elementary import if_greater, larger
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, Row, filled, lane_sum, load

# Offsets are from the server, rates from the reference, and variances are those of one stage in cells².
OFFSET, OFFSET_SQUARED, RATE_SQUARED, LOSS, TRUE_VARIANCE, GRID_VARIANCE, AT_LOW_EDGE, AT_HIGH_EDGE = range(8)
NEGATIVE_MASS = 8
TALLIES = 9


@kernel(inline=True)
def add_tallies(
    scheme: ModuleType, constants: Any, axis: PackedAxis, mass: Row, rates: Row, tallies: Floats, begin: int, end: int
) -> None:
    offset = offset_squared = rate_squared = loss = true_variance = grid_variance = filled(0.0)
    at_low = at_high = negative = filled(0.0)
    for index in range(begin, end, PACK_SIZE):
        here = load(mass, index)
        position = load(axis.position, index)
        rate = load(rates, index)
        node = node_at(axis, index)
        away = position - axis.server
        departure = rate - axis.control.reference
        offset = offset + here * away
        offset_squared = offset_squared + here * away * away
        rate_squared = rate_squared + here * departure * departure
        loss = loss + here * load(axis.loss, index)
        true_variance = true_variance + here * variance_at(node, rate)
        grid_variance = grid_variance + here * scheme.added_variance(node, rate)
        at_low = at_low + if_greater(constants.low_edge, position, abs(here), 0.0)
        at_high = at_high + if_greater(position, constants.high_edge, abs(here), 0.0)
        negative = negative + larger(-here, 0.0)
    tallies[OFFSET] = lane_sum(offset)
    tallies[OFFSET_SQUARED] = lane_sum(offset_squared)
    tallies[RATE_SQUARED] = lane_sum(rate_squared)
    tallies[LOSS] = lane_sum(loss)
    tallies[TRUE_VARIANCE] = lane_sum(true_variance)
    tallies[GRID_VARIANCE] = lane_sum(grid_variance)
    tallies[AT_LOW_EDGE] = lane_sum(at_low)
    tallies[AT_HIGH_EDGE] = lane_sum(at_high)
    tallies[NEGATIVE_MASS] = lane_sum(negative)


@kernel()
def follow_grid_variance(tallies: Floats, variance: Floats, round_steps: int, artificial: Floats) -> None:
    """Split each cloud's variance (step, type, weight), in cells², into the true part and the grid's own.

    A step adds to both, and the drift is taken to stretch both alike. `artificial[0]` is the start's.
    """
    for step in range(1, variance.shape[0]):
        was_averaged = step % round_steps == 0 and step < variance.shape[0] - 1
        for client_type in range(variance.shape[1]):
            for axis in range(variance.shape[2]):
                added = tallies[step - 1, client_type, axis]
                now = variance[step, client_type, axis]
                carried = larger(now - added[TRUE_VARIANCE] - added[GRID_VARIANCE], 0.0)
                share = artificial[step - 1, client_type, axis] / larger(variance[step - 1, client_type, axis], 1e-12)
                part = share * carried + added[GRID_VARIANCE]
                artificial[step, client_type, axis] = now if was_averaged or part > now else part
