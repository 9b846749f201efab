"""What the clients do over time, from the fixed grid or from moving windows."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from mfgfl.engines.clock import Clock
from mfgfl.engines.grid.statistics import marginal_masses, mean_and_std, negligible_width, policy_cost
from mfgfl.progress import Progress
from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER
from mfgfl_solvers.pde import windows as window_tally
from mfgfl_solvers.pde.cloud import follow
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import ForwardPass
from mfgfl_solvers.pde.problem import GridProblem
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
    window_origin: Floats | None = None
    window_spacing: Floats | None = None
    window_density: Floats | None = None

    def by_name(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}


@dataclass(frozen=True)
class WindowQuality:
    grid_share: float
    """The largest share of a cloud's variance that its window made, at any compared time."""
    cut_mass: float
    """The most that a window held back at its edge in one step."""
    outside_mass: Floats
    """(weight, 2): the most that any type ever has below and above the grid's box."""


def fixed_grid_history(problem: GridProblem, flow: ForwardPass, clock: Clock) -> History:
    """`flow` has the clock's saved and compared times."""
    lattice, kept = problem.lattice, np.union1d(clock.saved, clock.compared)
    saved, steps = np.searchsorted(kept, clock.saved), clock.steps(clock.saved, problem.motion.steps)
    masses, marginals = flow.masses[saved], _stacked(marginal_masses(flow.masses, lattice))
    mean, std = mean_and_std(marginals[saved], _stacked(list(lattice.axes)))
    # In batches of about a megabyte, so that large grids need no second copy of the policy.
    batches = np.array_split(saved, min(flow.policy.nbytes // 2**20 + 1, saved.size))
    rates = np.hstack([mean_and_std(flow.masses[slots, :, None], flow.policy[slots]) for slots in batches])
    compared = marginals[np.searchsorted(kept, clock.compared)]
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
    )


def window_history(
    windows: Windows, feedback: FeedbackPolicy, clock: Clock, progress: Progress
) -> tuple[History, WindowQuality]:
    motion, unit = windows.motion, windows.unit_window
    saved_steps, compared_steps = (set(clock.steps(ticks, motion.steps)) for ticks in (clock.saved, clock.compared))
    saved, compared, rates, shares = [], [], [], []
    cut_mass = 0.0
    for step in follow(windows, feedback):
        progress.advance_to(step / motion.steps)
        cut_mass = max(cut_mass, windows.tallies[..., window_tally.CUT_MASS].max())
        # A step's rates are known once it has been taken, and the final time repeats the last.
        for _ in range((step - 1 in saved_steps) + (step == motion.steps)):
            rates.append(windows.tallies[..., [window_tally.RATE, window_tally.RATE_VARIANCE]])
        frame = (windows.centre + unit.low * windows.spacing, windows.spacing.copy())
        if step in saved_steps:
            saved.append((*frame, windows.masses.copy(), windows.field(), windows.mean_loss.copy()))
        if step in compared_steps:
            compared.append((*frame, _stacked(marginal_masses(windows.masses, unit))))
            shares.append(windows.tallies[..., window_tally.GRID_SHARE].copy())
    origin, spacing, masses, field, running_loss = map(np.array, zip(*saved, strict=True))
    marginal_origin, marginal_spacing, marginal_mass = map(np.array, zip(*compared, strict=True))
    place, width = mean_and_std(_stacked(marginal_masses(masses, unit)), np.arange(unit.shape[0], dtype=float))
    mean_rate, rate_variance = np.moveaxis(np.array(rates), -1, 0)
    shaped = masses.reshape(*masses.shape[:2], *unit.shape)
    history = History(
        cost=windows.cost(),
        mean=origin + place * spacing,
        std=width * spacing,
        mean_rate=mean_rate,
        rate_std=np.sqrt(rate_variance),
        server=field[:, SERVER],
        mean_gradient=field[:, MEAN_GRADIENT],
        running_loss=running_loss,
        density=_on_fixed_grid(shaped, origin, spacing, feedback.lattice),
        marginal_origin=marginal_origin,
        marginal_spacing=marginal_spacing,
        marginal_mass=marginal_mass,
        window_origin=origin,
        window_spacing=spacing,
        window_density=shaped / np.expand_dims(spacing.prod(axis=2), tuple(range(2, shaped.ndim))),
    )
    widths = mean_and_std(marginal_mass, np.arange(unit.shape[0], dtype=float))[1] * marginal_spacing
    matters = widths > negligible_width(history.mean, history.std, feedback.lattice)
    grid_share = float(np.max(shares, where=matters, initial=0.0))
    return history, WindowQuality(grid_share, cut_mass, windows.outside.max(axis=0))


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
            places = (edges - origin[index][axis]) / spacing[index][axis] + 0.5
            overlap = np.diff(np.clip(places - np.arange(len(mass))[:, None], 0, 1), axis=1)
            mass = np.tensordot(mass, overlap, axes=(0, 0))
        density[index] = mass / lattice.spacing.prod()
    return density
