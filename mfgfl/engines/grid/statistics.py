"""Costs, moments and measures of accuracy, read from a forward pass."""

from dataclasses import dataclass

import numpy as np

from mfgfl.problem.client_types import ClientTypes
from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.pde import tally
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import ForwardPass
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.pde.tally import follow_grid_variance
from mfgfl_solvers.runtime.arrays import Floats


def policy_cost(problem: GridProblem, flow: ForwardPass) -> Floats:
    """J by type, of the policy that made the flow."""
    costs, total = problem.costs, problem.integral(flow.tallies[:-1])
    # The last axis moves first, so its tally is of the step's starting masses.
    running = (
        costs.running * total[:, -1, tally.LOSS]
        + costs.effort / 2 * total[..., tally.RATE_SQUARED].sum(axis=1)
        + costs.spread / 2 * total[..., tally.OFFSET_SQUARED].sum(axis=1)
    )
    final = flow.tallies[-1]
    terminal = costs.terminal * final[:, -1, tally.LOSS] + costs.terminal_spread / 2 * final[
        ..., tally.OFFSET_SQUARED
    ].sum(axis=1)
    return problem.motion.dt * running + terminal + (flow.crowd.paid if flow.crowd else 0.0)


def cost_at_stake(types: ClientTypes, cost: Floats, running_loss: Floats) -> Floats:
    """By type: J less what the least mean loss of any time would cost, so that a constant in F does not count."""
    constant = (types.costs.running * types.game.duration + types.costs.terminal) * running_loss.min(axis=0)
    return np.maximum(cost - constant, 1e-4 * np.abs(cost))


def marginal_masses(masses: Floats, lattice: Lattice) -> list[Floats]:
    """For each weight, (..., its points) from (..., node)."""
    shaped = masses.reshape(*masses.shape[:-1], *lattice.shape)
    axes = range(-len(lattice.shape), 0)
    return [shaped.sum(axis=tuple(other for other in axes if other != axis)) for axis in axes]


def mean_and_std(masses: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Over the last axis."""
    mean = np.vecdot(masses, values)
    return mean, np.sqrt(np.vecdot(masses, (values - mean[..., None]) ** 2))


def negligible_width(mean: Floats, std: Floats, box: Lattice) -> Floats:
    """By weight: a thousandth of the range that the clouds cover. A narrower one is a point."""
    return np.maximum(1e-3 * (np.ptp(mean, axis=(0, 1)) + std.max(axis=(0, 1))), 1e-6 * (box.high - box.low))


@dataclass(frozen=True)
class Resolution:
    """How well a lattice holds a flow. The first tenth of the horizon, where a point mass opens, is excused."""

    grid_share: Floats
    """(type, weight): the largest share of a cloud's variance that the grid's own diffusion made."""
    noise_share: Floats
    """(type, weight): the grid's share of all the diffusion. It smears each peak of a cloud, however wide the whole."""
    narrowest: Floats
    """(type, weight): the least standard deviation, in cells."""
    negative_mass: float
    """The most that any type ever has: the high-order scheme's ripples around what it cannot resolve."""
    edge_mass: Floats
    """(weight, 2): the most that any type ever has beside the low and the high wall."""
    reach: Floats
    """(weight, 2): the range of the types' means, widened by a standard deviation."""


def measure_resolution(problem: GridProblem, flow: ForwardPass, start_std: Floats) -> Resolution:
    tallies, motion, spacing = flow.tallies, problem.motion, problem.lattice.spacing
    offset = tallies[..., tally.OFFSET]
    variance = np.maximum(tallies[..., tally.OFFSET_SQUARED] - offset**2, 0) / spacing**2
    artificial = np.empty_like(variance)
    artificial[0] = np.maximum(variance[0] - (start_std / spacing) ** 2, 0)
    follow_grid_variance(tallies, variance, motion.round_steps, artificial)
    judged = slice(motion.round_steps - 1, None, motion.round_steps)
    if motion.round_steps == motion.steps:
        judged = slice(motion.steps // 10, None)
    mean, width = offset + flow.field[:, None, SERVER], np.sqrt(variance) * spacing
    added, true = (tallies[:-1, ..., part].sum(axis=0) for part in (tally.GRID_VARIANCE, tally.TRUE_VARIANCE))
    return Resolution(
        noise_share=added / np.maximum(added + true, 1e-12),
        grid_share=(artificial[judged] / np.maximum(variance[judged], 1e-12)).max(axis=0),
        narrowest=np.sqrt(variance[judged].min(axis=0)),
        negative_mass=float(tallies[judged, ..., tally.NEGATIVE_MASS].max()),
        edge_mass=tallies[..., [tally.AT_LOW_EDGE, tally.AT_HIGH_EDGE]].max(axis=(0, 1)),
        reach=np.stack([(mean - width).min(axis=(0, 1)), (mean + width).max(axis=(0, 1))], axis=1),
    )
