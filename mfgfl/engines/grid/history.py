"""What the clients do over time, from the fixed grid or from moving windows."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from mfgfl.engines.clock import Clock
from mfgfl.engines.grid.statistics import marginal_masses, mean_and_std, negligible_width, policy_cost
from mfgfl.progress import Progress
from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER
from mfgfl_solvers.pde.cloud import follow
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import ForwardPass
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.pde.tilted import TiltedMasses
from mfgfl_solvers.pde.windows import Windows
from mfgfl_solvers.runtime.arrays import Floats


@dataclass(frozen=True)
class History:
    """The fields of an Equilibrium that follow from its densities."""

    cost: Floats
    mean: Floats
    std: Floats
    mean_rate: Floats
    rate_std: Floats
    server: Floats
    mean_gradient: Floats
    running_loss: Floats
    density: Floats
    marginal_origin: Floats
    marginal_spacing: Floats
    marginal_mass: Floats
    joint_centre: Floats | None = None
    joint_axes: Floats | None = None
    joint_mass: Floats | None = None
    window_origin: Floats | None = None
    window_spacing: Floats | None = None
    window_density: Floats | None = None

    def by_name(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}


def fixed_grid_history(problem: GridProblem, flow: ForwardPass, clock: Clock) -> History:
    """`flow` has the clock's kept times."""
    lattice, kept = problem.lattice, clock.kept
    saved, steps = np.searchsorted(kept, clock.saved), clock.grid_rows(clock.saved, problem)
    masses, marginals = flow.masses[saved], _stacked(marginal_masses(flow.masses, lattice))
    mean, std = mean_and_std(marginals[saved], _stacked(list(lattice.axes)))
    # In batches of about a megabyte, so that large grids need no second copy of the policy.
    batches = np.array_split(saved, min(flow.policy.nbytes // 2**20 + 1, saved.size))
    rates = np.hstack([mean_and_std(flow.masses[slots, :, None], flow.policy[slots]) for slots in batches])
    checked = np.searchsorted(kept, clock.compared)
    compared, middle, upright = marginals[checked], (lattice.low + lattice.high) / 2, np.diag(lattice.spacing)
    clouds = [[TiltedMasses(middle, upright, own.reshape(lattice.shape)) for own in flow.masses[at]] for at in checked]
    return History(
        cost=policy_cost(problem, flow),
        mean=mean,
        std=std,
        mean_rate=rates[0],
        rate_std=rates[1],
        server=flow.field[steps, SERVER],
        mean_gradient=flow.field[steps, MEAN_GRADIENT],
        running_loss=np.vecdot(masses, problem.tables[:, -1][problem.table_of[steps]]),
        density=masses.reshape(*masses.shape[:2], *lattice.shape) / lattice.spacing.prod(),
        marginal_origin=np.zeros(compared.shape[:3]) + lattice.low,
        marginal_spacing=np.zeros(compared.shape[:3]) + lattice.spacing,
        marginal_mass=compared,
        **_joint_fields(clouds),
    )


def window_history(
    windows: Windows, feedback: FeedbackPolicy, clock: Clock, progress: Progress
) -> tuple[History, float]:
    """With the most negative mass in a marginal of some width at a compared time."""
    motion, weights = windows.motion, np.eye(len(feedback.lattice.shape))
    edges = windows.times / clock.duration
    saved_steps, compared_steps = (set(clock.steps_among(ticks, edges)) for ticks in (clock.saved, clock.compared))
    saved, compared, rates, widths = [], [], [], []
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
    history = History(
        cost=windows.cost(),
        mean=mean,
        std=std,
        mean_rate=mean_rate,
        rate_std=rate_std,
        server=field[:, SERVER],
        mean_gradient=field[:, MEAN_GRADIENT],
        running_loss=running_loss,
        density=_on_fixed_grid(masses, origin, spacing, feedback.lattice),
        marginal_origin=marginal_origin[..., 0],
        marginal_spacing=marginal_spacing[..., 0],
        marginal_mass=marginal_mass,
        **_joint_fields(compared),
        window_origin=origin,
        window_spacing=spacing,
        window_density=masses / np.expand_dims(spacing.prod(axis=2), tuple(range(2, masses.ndim))),
    )
    has_width = np.array(widths) > negligible_width(mean, std, feedback.lattice)
    return history, mended[..., 0].max(where=has_width, initial=0.0)


def _by_field(records: list[Any]) -> list[Floats]:
    return [np.array(column) for column in zip(*records, strict=True)]


def _joint_fields(clouds: list[list[TiltedMasses]]) -> dict[str, Floats]:
    """From clouds by compared time and type. One weight's marginal is its whole law."""
    if len(clouds[0][0].centre) == 1:
        return {}
    mended = [[cloud.mended() for cloud in row] for row in clouds]
    parts = _by_field([_by_field([(own.centre, own.axes, own.masses) for own in row]) for row in mended])
    return dict(zip(("joint_centre", "joint_axes", "joint_mass"), parts, strict=True))


def _stacked(by_weight: list[Floats]) -> Floats:
    """(..., weight, cell), with zeros after the end of a shorter axis."""
    stacked = np.zeros((*by_weight[0].shape[:-1], len(by_weight), max(row.shape[-1] for row in by_weight)))
    for weight, row in enumerate(by_weight):
        stacked[..., weight, : row.shape[-1]] = row
    return stacked


def _on_fixed_grid(masses: Floats, origin: Floats, spacing: Floats, lattice: Lattice) -> Floats:
    """The windows' mass as a density on the grid: each window cell is shared among the grid cells it overlaps."""
    density = np.empty((*masses.shape[:2], *lattice.shape))
    for index in np.ndindex(masses.shape[:2]):
        mass = masses[index]
        for axis, nodes in enumerate(lattice.axes):
            edges = np.concatenate([[-np.inf], (nodes[1:] + nodes[:-1]) / 2, [np.inf]])
            places = np.clip((edges - origin[index][axis]) / spacing[index][axis] + 0.5, 0, len(mass))
            cells, along = np.fmin(places, len(mass) - 1).astype(int), np.moveaxis(mass, 0, -1)
            below = np.cumsum(along, axis=-1)[..., cells] - (cells + 1 - places) * along[..., cells]
            mass = np.maximum(np.diff(below), 0)
        density[index] = mass / lattice.spacing.prod()
    return density
