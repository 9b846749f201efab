"""Costs, moments and measures of resolution, read from a forward pass.

A type's cost is J = E [∫ (q F + ρ/2 |Λ − Λ_ref|² + ε/2 |w − w̄|²) dt + q_T F + ε_T/2 |w − w̄|²], and what it pays for
the density.
"""

from dataclasses import dataclass

import numpy as np

from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.pde import tally
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import ForwardPass
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.pde.tally import follow_grid_variance
from mfgfl_solvers.pde.windows import POINT_WIDTH
from mfgfl_solvers.runtime.arrays import Floats, Integers


def policy_cost(problem: GridProblem, flow: ForwardPass) -> Floats:
    """J by type, of the policy that made the flow."""
    # The last axis moves first, so its tally of the loss is that of the step's starting masses.
    total = problem.integral(flow.tallies[:-1])
    all_axes = total.sum(axis=1)
    running = problem.costs.rate(
        total[:, -1, tally.LOSS], all_axes[:, tally.RATE_SQUARED], all_axes[:, tally.OFFSET_SQUARED]
    )
    final = flow.tallies[-1]
    terminal = problem.costs.at_the_end(final[:, -1, tally.LOSS], final[..., tally.OFFSET_SQUARED].sum(axis=1))
    return problem.motion.dt * running + terminal + flow.paid_for_density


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
    unresolved = np.maximum(1e-6 * (box.high - box.low), 1e-9 * np.abs(box.high))
    return np.maximum(POINT_WIDTH * (np.ptp(mean, axis=(0, 1)) + std.max(axis=(0, 1))), unresolved)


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
    tallies = flow.tallies
    motion = problem.motion
    spacing = problem.lattice.spacing
    offset = tallies[..., tally.OFFSET]
    variance = np.maximum(tallies[..., tally.OFFSET_SQUARED] - offset**2, 0) / spacing**2
    artificial = np.empty_like(variance)
    artificial[0] = np.maximum(variance[0] - (start_std / spacing) ** 2, 0)
    follow_grid_variance(tallies, variance, motion.round_steps, artificial)
    judged = slice(motion.round_steps - 1, None, motion.round_steps)
    if motion.round_steps == motion.steps:
        judged = slice(int(np.searchsorted(problem.stage_starts, 0.0999 * problem.duration)), None)
    mean = offset + flow.field[:, None, SERVER]
    width = np.sqrt(variance) * spacing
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


def jumping_mass(problem: GridProblem, flow: ForwardPass) -> float:
    """The most that a type has, on average, beside a node whose rate differs by over half of its range."""
    sampled = slice(None, None, len(flow.masses) // 8 + 1)
    halves = (problem.highest_rate - problem.lowest_rate) / 2
    by_weight = []
    for weight, stride in enumerate(problem.lattice.strides):
        rates = flow.policy[sampled, :, weight]
        is_jump = np.abs(rates[..., stride:] - rates[..., :-stride]) > halves[:, weight, None]
        by_weight.append(np.vecdot(flow.masses[sampled, :, stride:], is_jump).mean(axis=0))
    return float(np.max(by_weight))


def occupied_boxes(
    lattice: Lattice, flow: ForwardPass, rows: Integers, start_std: Floats, tail: float
) -> tuple[Floats, Floats]:
    """(weight, low or high): what holds every saved cloud but for a mass of `tail` on each side.

    In the second, each cloud is shrunk by about what the grid's own diffusion added to it. `rows` are the saved steps.
    """
    added, true = (flow.tallies[..., part].cumsum(axis=0)[rows] for part in (tally.GRID_VARIANCE, tally.TRUE_VARIANCE))
    shrinking = np.sqrt(1 - added / np.maximum(added + true + (start_std / lattice.spacing) ** 2, 1e-30))
    occupied, truly_occupied = np.empty((2, len(lattice.shape), 2))
    for weight, (axis, masses) in enumerate(zip(lattice.axes, marginal_masses(flow.masses, lattice), strict=True)):
        below = np.cumsum(masses, axis=-1)
        is_inner = (below > tail) & (below - masses < 1 - tail)
        ends = np.array([axis[is_inner.argmax(axis=-1)], axis[::-1][is_inner[..., ::-1].argmax(axis=-1)]])
        mean = masses @ axis
        true_ends = mean + shrinking[..., weight] * (ends - mean)
        occupied[weight] = ends.min(), ends.max()
        truly_occupied[weight] = true_ends.min(), true_ends.max()
    return occupied, truly_occupied
