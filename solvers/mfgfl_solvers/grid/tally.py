"""Expectations over a tile's masses."""

from mfgfl_solvers.arrays import Floats
from mfgfl_solvers.grid.chain import Chain, Rule, larger, node_of, shift_and_variance
from mfgfl_solvers.jit import kernel
from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER

# Offsets are from the server, rates from the reference, and variances are those of one step in cells².
OFFSET, OFFSET_SQUARED, RATE_SQUARED, LOSS, TRUE_VARIANCE, GRID_VARIANCE, AT_LOW_EDGE, AT_HIGH_EDGE = range(8)
TALLIES = 8
EDGE_SHARE = 0.01


@kernel(reorder=True)
def add_moments(chain: Chain, step: int, kind: int, begin: int, mass: Floats, moments: Floats) -> None:
    for axis in range(chain.strides.size):
        position, gradient = chain.positions[axis, begin:], chain.tables[chain.table_of[step, kind], axis, begin:]
        mean = mean_gradient = 0.0
        for i in range(mass.size):
            mean += mass[i] * position[i]
            mean_gradient += mass[i] * gradient[i]
        moments[SERVER, axis], moments[MEAN_GRADIENT, axis] = mean, mean_gradient


@kernel(reorder=True)
def add_tallies(
    rule: Rule, mass: Floats, position: Floats, gradient: Floats, variance: Floats, loss: Floats,
    policy: Floats, tallies: Floats,
) -> None:  # fmt: skip
    edge = EDGE_SHARE * (rule.high_wall - rule.low_wall)
    offset = offset_squared = rate_squared = mean_loss = true_variance = grid_variance = at_low = at_high = 0.0
    for i in range(mass.size):
        here, away = mass[i], position[i] - rule.server
        shift, noise = shift_and_variance(node_of(rule, position[i], gradient[i], variance[i]), policy[i])
        offset += here * away
        offset_squared += here * away * away
        rate_squared += here * (policy[i] - rule.reference) ** 2
        mean_loss += here * loss[i]
        true_variance += here * noise
        grid_variance += here * larger(abs(shift) - shift * shift - noise, 0.0)
        at_low += here * (1.0 if position[i] < rule.low_wall + edge else 0.0)
        at_high += here * (1.0 if position[i] > rule.high_wall - edge else 0.0)
    tallies[OFFSET], tallies[OFFSET_SQUARED] = offset, offset_squared
    tallies[RATE_SQUARED], tallies[LOSS] = rate_squared, mean_loss
    tallies[TRUE_VARIANCE], tallies[GRID_VARIANCE] = true_variance, grid_variance
    tallies[AT_LOW_EDGE], tallies[AT_HIGH_EDGE] = at_low, at_high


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
