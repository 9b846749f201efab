"""What the clients do over time, from the fixed grid or from moving windows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mfgfl.engines.clock import Clock
from mfgfl.problem.client_types import ClientTypes
from mfgfl.progress import Progress
from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER
from mfgfl_solvers.pde.cloud import follow
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.passes import ForwardPass
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.pde.statistics import marginal_masses, mean_and_std, negligible_width, policy_cost
from mfgfl_solvers.pde.tilted import TiltedMasses, density_on_lattice
from mfgfl_solvers.pde.windows import Windows
from mfgfl_solvers.runtime.arrays import Floats


@dataclass(frozen=True)
class History:
    """The fields of an Equilibrium that follow from its densities."""

    cost: Floats
    mean: Floats
    std: Floats
    server: Floats
    running_loss: Floats
    only_stored: dict[str, Any]
    """The others, by name."""

    def by_name(self) -> dict[str, Any]:
        return {name: own for name, own in vars(self).items() if own is not self.only_stored} | self.only_stored


def cost_at_stake(types: ClientTypes, cost: Floats, running_loss: Floats) -> Floats:
    """By type: J less what the least mean loss of any time would cost, so that a constant in F does not count."""
    constant = (types.costs.running * types.game.duration + types.costs.terminal) * running_loss.min(axis=0)
    return np.maximum(cost - constant, 1e-4 * np.abs(cost))


def fixed_grid_history(problem: GridProblem, flow: ForwardPass, clock: Clock) -> History:
    """`flow` has the clock's kept times."""
    lattice = problem.lattice
    kept = clock.kept
    saved = np.searchsorted(kept, clock.saved)
    steps = clock.grid_rows(clock.saved, problem)
    masses = flow.masses[saved]
    marginals = stacked_by_weight(marginal_masses(flow.masses, lattice))
    mean, std = mean_and_std(marginals[saved], stacked_by_weight(list(lattice.axes)))
    # In batches of about a megabyte, so that large grids need no second copy of the policy.
    batches = np.array_split(saved, min(flow.policy.nbytes // 2**20 + 1, saved.size))
    rates = np.hstack([mean_and_std(flow.masses[slots, :, None], flow.policy[slots]) for slots in batches])
    checked = np.searchsorted(kept, clock.compared)
    compared = marginals[checked]
    middle = (lattice.low + lattice.high) / 2
    upright = np.diag(lattice.spacing)
    clouds = [[TiltedMasses(middle, upright, own.reshape(lattice.shape)) for own in flow.masses[at]] for at in checked]
    only_stored = _joint_fields(clouds) | {
        "mean_rate": rates[0],
        "rate_std": rates[1],
        "mean_gradient": flow.field[steps, MEAN_GRADIENT],
        "density": masses.reshape(*masses.shape[:2], *lattice.shape) / lattice.spacing.prod(),
        "marginal_origin": np.zeros(compared.shape[:3]) + lattice.low,
        "marginal_spacing": np.zeros(compared.shape[:3]) + lattice.spacing,
        "marginal_mass": compared,
    }
    running_loss = np.vecdot(masses, problem.tables[:, -1][problem.table_of[steps]])
    return History(policy_cost(problem, flow), mean, std, flow.field[steps, SERVER], running_loss, only_stored)


def window_history(
    windows: Windows, feedback: FeedbackPolicy, clock: Clock, progress: Progress
) -> tuple[History, float, float]:
    """With two signs of detail finer than a cell, from the marginals at the compared times.

    They are the most negative mass, and the widest cell in standard deviations. A point has no detail.
    """
    motion = windows.motion
    weights = np.eye(len(feedback.lattice.shape))
    edges = windows.times / clock.duration
    saved_steps, compared_steps = (set(clock.steps_among(ticks, edges)) for ticks in (clock.saved, clock.compared))
    saved = []
    compared = []
    rates = []
    widths = []
    for step in follow(windows, feedback):
        progress.advance_to(step / motion.steps)
        # A step's rates are known once it has been taken, and the final time repeats the last.
        rates += [windows.rates.copy() for _ in range((step - 1 in saved_steps) + (step == motion.steps))]
        if step in saved_steps:
            upright = _by_field([cloud.along(weights)[:3] for cloud in windows.clouds()])
            saved.append((*upright, *windows.mean_and_std(), windows.field(), windows.mean_loss.copy()))
        if step in compared_steps:
            compared.append(windows.clouds())
            widths.append(windows.mean_and_std()[1])
    origin, spacing, masses, mean, std, field, running_loss = _by_field(saved)
    marginal_origin, marginal_spacing, marginal_mass, mended = (
        part.reshape(*np.shape(widths), -1)
        for part in _by_field([cloud.along(axis[None]) for row in compared for cloud in row for axis in weights])
    )
    mean_rate, rate_std = _by_field(rates)
    only_stored = {
        **_joint_fields(compared),
        **window_fields(origin, spacing, masses),
        "mean_rate": mean_rate,
        "rate_std": rate_std,
        "mean_gradient": field[:, MEAN_GRADIENT],
        "density": density_on_lattice(masses, origin, spacing, feedback.lattice),
        "marginal_origin": marginal_origin[..., 0],
        "marginal_spacing": marginal_spacing[..., 0],
        "marginal_mass": marginal_mass,
    }
    history = History(windows.cost(), mean, std, field[:, SERVER], running_loss, only_stored)
    point = negligible_width(mean, std, feedback.lattice)
    cells = marginal_spacing[..., 0]
    negative_mass = mended[..., 0].max(where=np.maximum(widths, 6 * cells) > point, initial=0.0)
    return history, negative_mass, np.max(cells / np.maximum(widths, point))


def window_fields(origin: Floats, spacing: Floats, masses: Floats) -> dict[str, Floats]:
    """From upright masses by time and type."""
    volumes = np.expand_dims(spacing.prod(axis=2), tuple(range(2, masses.ndim)))
    return {"window_origin": origin, "window_spacing": spacing, "window_density": masses / volumes}


def _by_field(records: list[Any]) -> list[Floats]:
    return [np.array(column) for column in zip(*records, strict=True)]


def _joint_fields(clouds: list[list[TiltedMasses]]) -> dict[str, Floats]:
    """From clouds by compared time and type. One weight's marginal is its whole law."""
    if len(clouds[0][0].centre) == 1:
        return {}
    mended = [[cloud.mended() for cloud in row] for row in clouds]
    parts = _by_field([_by_field([(own.centre, own.axes, own.masses) for own in row]) for row in mended])
    return dict(zip(("joint_centre", "joint_axes", "joint_mass"), parts, strict=True))


def stacked_by_weight(by_weight: list[Floats]) -> Floats:
    """(..., weight, cell), with zeros after the end of a shorter axis."""
    stacked = np.zeros((*by_weight[0].shape[:-1], len(by_weight), max(row.shape[-1] for row in by_weight)))
    for weight, row in enumerate(by_weight):
        stacked[..., weight, : row.shape[-1]] = row
    return stacked
