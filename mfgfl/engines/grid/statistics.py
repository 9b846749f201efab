"""Costs, moments and measures of accuracy, read from a forward pass."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mfgfl.problem.client_types import ClientTypes
from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.pde import tally
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import ForwardPass
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.pde.tally import follow_grid_variance
from mfgfl_solvers.runtime.arrays import Floats

# What is aimed at when no accuracy is asked for, as shares of the scale.
_USUAL_COST_ERROR, _USUAL_LENGTH_ERROR = 5e-4, 8e-4
ITERATION_SHARE = 0.033
"""The residual that is aimed at, as a share of the relative error allowed."""


@dataclass(frozen=True, eq=False)
class Estimates:
    """The figures whose error is estimated, or their errors, or the errors allowed."""

    cost: Floats
    """(type,)"""
    final_mean: Floats
    final_std: Floats
    """Both (type, weight)."""

    def __iter__(self) -> Iterator[Floats]:
        return iter((self.cost, self.final_mean, self.final_std))

    def __add__(self, other: "Estimates") -> "Estimates":
        return Estimates(*map(np.add, self, other))

    def __sub__(self, other: "Estimates") -> "Estimates":
        return Estimates(*map(np.subtract, self, other))

    def __mul__(self, factor: float) -> "Estimates":
        return Estimates(*(factor * own for own in self))

    def __abs__(self) -> "Estimates":
        return Estimates(*map(np.abs, self))

    def at_least(self, other: "Estimates") -> "Estimates":
        return Estimates(*map(np.maximum, self, other))

    def share_of(self, allowed: "Estimates") -> float:
        """The largest ratio of an error to its tolerance."""
        return float(np.max([(own / limit).max() for own, limit in zip(self, allowed, strict=True)]))


def estimates_of(problem: GridProblem, flow: ForwardPass) -> Estimates:
    final = flow.tallies[-1]
    offset = final[..., tally.OFFSET]
    std = np.sqrt(np.maximum(final[..., tally.OFFSET_SQUARED] - offset**2, 0))
    return Estimates(policy_cost(problem, flow), flow.field[-1, SERVER] + offset, std)


def scale_of(problem: GridProblem, flow: ForwardPass) -> Estimates:
    """What an error is large or small beside, in any units: the size of the cost's parts, and a quarter of the box.

    The parts count by their sizes and swings, since their sum may be near 0 by chance.
    """
    loss = flow.tallies[:, :, -1, tally.LOSS]
    loss_weight = problem.costs.running * problem.duration + problem.costs.terminal
    start_swing = np.abs(problem.tables[0, -1] - loss[0, 0]) @ np.abs(problem.start_mass)
    for_density = flow.crowd.paid if flow.crowd else 0.0
    parts = np.abs(policy_cost(problem, flow) - for_density) + np.abs(for_density)
    cost = max(parts.max(), loss_weight * (np.ptp(loss) + start_swing), 1e-100)
    if flow.crowd:
        masses = flow.crowd.densities * problem.lattice.spacing.prod()
        swings = mean_and_std(masses, flow.crowd.crowding.table)[1]
        cost = max(cost, problem.duration * swings[:-1].max(initial=0.0) + swings[-1])
    length = np.broadcast_to((problem.lattice.high - problem.lattice.low) / 4, problem.lowest_rate.shape)
    return Estimates(np.full(len(length), cost), length, length)


def allowed_error(accuracy: float | None, scale: Estimates) -> Estimates:
    if accuracy:
        return Estimates(*np.full(3, accuracy))
    return replace(scale * _USUAL_LENGTH_ERROR, cost=_USUAL_COST_ERROR * scale.cost)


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
    """(weight, 2): the most that any type ever has beside the low and the high wall, unless ripples may make it up."""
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
        judged = slice(int(np.searchsorted(problem.stage_starts, 0.0999 * problem.duration)), None)
    mean, width = offset + flow.field[:, None, SERVER], np.sqrt(variance) * spacing
    added, true = (tallies[:-1, ..., part].sum(axis=0) for part in (tally.GRID_VARIANCE, tally.TRUE_VARIANCE))
    negative_mass = float(tallies[judged, ..., tally.NEGATIVE_MASS].max())
    edge_mass = tallies[..., [tally.AT_LOW_EDGE, tally.AT_HIGH_EDGE]].max(axis=(0, 1))
    return Resolution(
        noise_share=added / np.maximum(added + true, 1e-12),
        grid_share=(artificial[judged] / np.maximum(variance[judged], 1e-12)).max(axis=0),
        narrowest=np.sqrt(variance[judged].min(axis=0)),
        negative_mass=negative_mass,
        edge_mass=np.where(edge_mass > negative_mass, edge_mass, 0.0),
        reach=np.stack([(mean - width).min(axis=(0, 1)), (mean + width).max(axis=(0, 1))], axis=1),
    )
