"""Choosing the box and the number of points from coarse pilot solves."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mfgfl.engines.grid.discretisation import Discretisation
from mfgfl.engines.grid.sizing.budget import iteration_seconds, tabulation_seconds
from mfgfl.engines.grid.sizing.reach import reachable_distance
from mfgfl.engines.grid.statistics import Resolution, marginal_masses, measure_resolution
from mfgfl.errors import InputError
from mfgfl.game.settings import Solver
from mfgfl.problem.client_types import ClientTypes, TypeLosses
from mfgfl.problem.type_losses import NotFinite
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import ForwardPass, Passes, Policy
from mfgfl_solvers.runtime.arrays import Flags, Floats

# Points along each axis, by the number of weights.
_PILOT_POINTS = {1: 97, 2: 33, 3: 17}
_USUAL_POINTS = {1: 401, 2: 97, 3: 41}
_MOST_POINTS = {1: 1601, 2: 193, 3: 65}
_ITERATION_SECONDS_WANTED = 2.0
_TABULATION_SECONDS_WANTED = 20.0
_CELLS_A_STD_WANTED = 6.0
_TAIL_MASS = 1e-5
_MOST_PILOTS = 25
_CHEAP_PILOT_STEPS = 3000

PolicyOn = Callable[[Discretisation, Passes], Policy]


@dataclass(frozen=True)
class Pilot:
    grid: Discretisation
    field: Floats
    resolution: Resolution
    occupied: Floats
    """(weight, 2): the range that holds all but the tails of every type at every time."""


def choose_lattice(
    types: ClientTypes, losses: TypeLosses, guess: Floats | None, also_holding: PolicyOn | None = None
) -> tuple[Lattice, Floats | None]:
    """The game's own grid, completed where it is silent, and the best guess of the mean field.

    An automatic box holds the equilibrium, and the clients under the policy `also_holding` too.
    """
    grid, weights = types.game.grid, len(types.parameters)
    box = np.full((weights, 2), grid.bounds, dtype=float) if grid.bounds else None
    shape = tuple(np.full(weights, grid.points).tolist()) if grid.points else None
    if box is not None:
        _require_start_inside(types, box)
        if shape:
            return _lattice(box, shape), guess
        pilot = _run_pilot(_pilot_grid(types, losses, box), _equilibrium_policy(guess))
    else:
        pilot, box = _fit_box(types, losses, guess, None)
        if also_holding:
            _, other = _fit_box(types, losses, None, also_holding)
            box = np.stack([np.minimum(box, other)[:, 0], np.maximum(box, other)[:, 1]], axis=1)
    lattice = _lattice(box, shape or _choose_points(pilot, box))
    if not grid.bounds:
        lattice = _with_node_at(types.population.start_mean, lattice)
    return lattice, pilot.field if guess is None else guess


def widened(lattice: Lattice, walls: Flags, start: Floats) -> Lattice:
    """With the walls (weight, low or high) pushed out."""
    push = 0.75 * (lattice.high - lattice.low)
    return _with_node_at(
        start, Lattice(lattice.low - push * walls[:, 0], lattice.high + push * walls[:, 1], lattice.shape)
    )


def _lattice(box: Floats, shape: tuple[int, ...]) -> Lattice:
    return Lattice(box[:, 0].copy(), box[:, 1].copy(), shape)


def _with_node_at(point: Floats, lattice: Lattice) -> Lattice:
    """Slid by under half a cell, so that a start with no spread is held exactly."""
    cells = (point - lattice.low) / lattice.spacing
    slide = (cells - np.round(cells)) * lattice.spacing
    return Lattice(lattice.low + slide, lattice.high + slide, lattice.shape)


def _require_start_inside(types: ClientTypes, box: Floats) -> None:
    for name, mean, (low, high) in zip(types.parameters, types.population.start_mean, box, strict=True):
        if not low <= mean <= high:
            raise InputError(f"start.mean: {mean:g} is outside grid.bounds, which are [{low:g}, {high:g}] for {name}.")


def _pilot_grid(types: ClientTypes, losses: TypeLosses, box: Floats) -> Discretisation:
    return Discretisation(types, losses, _lattice(box, (_PILOT_POINTS[len(box)],) * len(box)))


def _equilibrium_policy(guess: Floats | None) -> PolicyOn:
    rough = Solver(tolerance=3e-3, max_iterations=8)
    return lambda grid, passes: grid.equilibrium(passes, rough, guess, lambda residuals: None).policy


def _run_pilot(grid: Discretisation, policy_on: PolicyOn) -> Pilot:
    def survey(passes: Passes) -> tuple[ForwardPass, Resolution]:
        steps = np.unique((np.linspace(0, 1, 25) ** 2 * passes.problem.motion.steps).round().astype(int))
        flow = passes.flow(policy_on(grid, passes), steps)
        return flow, measure_resolution(passes.problem, flow, grid.types.population.start_std)

    flow, resolution = grid.run(survey, grid.automatic_steps())
    occupied = resolution.reach.copy()
    for ends, axis, masses in zip(occupied, grid.lattice.axes, marginal_masses(flow.masses, grid.lattice), strict=True):
        below = np.cumsum(masses, axis=-1)
        inner = axis[((below > _TAIL_MASS) & (below - masses < 1 - _TAIL_MASS)).any(axis=(0, 1))]
        ends[:] = min(ends[0], inner[0]), max(ends[1], inner[-1])
    return Pilot(grid, flow.field, resolution, occupied)


def _fit_box(
    types: ClientTypes, losses: TypeLosses, guess: Floats | None, policy_on: PolicyOn | None
) -> tuple[Pilot, Floats]:
    """Push out each wall that the clients reach, then draw in those that they leave far behind."""
    grid, has_grown = _first_pilot_grid(types, losses), False
    for _ in range(_MOST_PILOTS):
        pilot = _run_pilot(grid, policy_on or _equilibrium_policy(guess))
        box, guess = np.stack([grid.lattice.low, grid.lattice.high], axis=1), pilot.field
        width, outward = np.ptp(box, axis=1, keepdims=True), np.array([-1, 1])
        touched = pilot.resolution.edge_mass > _TAIL_MASS
        if touched.any():
            grid, has_grown = _pilot_grid(types, losses, box + 0.4 * width * outward * touched), True
            continue
        margin = 0.05 * np.ptp(pilot.occupied, axis=1, keepdims=True) + 1.5 * grid.lattice.spacing[:, None]
        fitted = np.clip(pilot.occupied + margin * outward, box[:, :1], box[:, 1:])
        if has_grown or np.all(np.ptp(fitted, axis=1, keepdims=True) > 0.6 * width):
            return pilot, fitted
        # Clients that could move fast but choose to stay would need ever more steps in an ever smaller box.
        tighter = _pilot_grid(types, losses, fitted)
        if np.any(np.ptp(fitted, axis=1) < 1e-6 * np.abs(fitted).max(axis=1)) or not _is_cheap(tighter, grid):
            return pilot, box
        grid = tighter
    if touched.any():
        raise InputError(
            "The clients run away: no box holds them until the horizon. Check that each loss has a minimum and "
            "that control.min is not negative, or set grid.bounds."
        )
    return pilot, box


def _is_cheap(tighter: Discretisation, wider: Discretisation) -> bool:
    """Or else it is the noise that takes the steps, and the noise needs the resolution."""
    types = tighter.types
    noise_steps = types.game.duration * np.max((types.noise / tighter.lattice.spacing) ** 2)
    return tighter.stable_steps() <= max(_CHEAP_PILOT_STEPS, 2 * wider.stable_steps(), 4 * noise_steps)


def _first_pilot_grid(types: ClientTypes, losses: TypeLosses) -> Discretisation:
    """As far as a client could get, drawn in while the losses are steep out there."""
    centre, std = types.population.start_mean, types.population.start_std
    reach = reachable_distance(types, losses)

    def grid_within(distance: Floats) -> Discretisation | None:
        try:
            return _pilot_grid(types, losses, centre[:, None] + distance[:, None] * [-1, 1])
        except NotFinite:
            return None

    # A negative rate may climb over a steep ridge into another basin.
    most_steps = _CHEAP_PILOT_STEPS * (10 if types.lowest_rate.min() < 0 else 1)
    grid = grid_within(reach)
    for _ in range(100):
        if grid and grid.stable_steps() <= most_steps:
            break
        reach = np.maximum(reach / 2, 5 * std)
        smaller = grid_within(reach)
        if grid and smaller and smaller.stable_steps() > 0.8 * grid.stable_steps():
            break
        grid = smaller
    return grid or _pilot_grid(types, losses, centre[:, None] + reach[:, None] * [-1, 1])


def _choose_points(pilot: Pilot, box: Floats) -> tuple[int, ...]:
    """Enough to resolve the narrowest cloud without the grid's own diffusion, as far as a budget allows."""
    grid, resolution, weights = pilot.grid, pilot.resolution, len(box)
    true_share = np.maximum(1 - resolution.grid_share, 1e-6)
    # Where it acts, the grid's diffusion is proportional to the spacing.
    finer = np.maximum(1.5 / true_share, _CELLS_A_STD_WANTED / np.maximum(resolution.narrowest * true_share**0.5, 1e-6))
    width = np.ptp(box, axis=1)
    cells = np.clip(finer.max(axis=0) * width / grid.lattice.spacing, _USUAL_POINTS[weights] - 1, None)
    # Under `rounds` the windows resolve the clouds, and the grid has only the smooth value to hold.
    is_in_rounds = grid.types.game.dynamics.aggregation == "rounds"
    cells = np.minimum(cells, (_USUAL_POINTS if is_in_rounds else _MOST_POINTS)[weights] - 1)
    while True:
        lattice = _lattice(box, tuple(8 * math.ceil(count / 8) + 1 for count in cells))
        is_affordable = (
            iteration_seconds(grid.types, lattice, _scaled_steps(pilot, lattice)) <= _ITERATION_SECONDS_WANTED
            and tabulation_seconds(grid.losses, lattice.size) <= _TABULATION_SECONDS_WANTED
        )
        if is_affordable or cells.max() <= 1.4 * _PILOT_POINTS[weights]:
            return lattice.shape
        cells = np.minimum(cells, 0.9 * cells.max())


def _scaled_steps(pilot: Pilot, lattice: Lattice) -> int:
    """Steps for drift go as 1/h, and steps for noise as 1/h²."""
    grid, weights = pilot.grid, len(lattice.shape)
    fastest = np.maximum(np.abs(grid.types.lowest_rate), np.abs(grid.types.highest_rate)).max(axis=0)
    variance = grid.types.noise.max(axis=0) ** 2 + fastest**2 * grid.tables[:, weights:-1].max(axis=(0, 2))
    for_noise = grid.types.game.duration * np.max(variance / lattice.spacing**2)
    for_drift = grid.stable_steps(pilot.field) * np.max(grid.lattice.spacing / lattice.spacing)
    return grid.whole_steps(max(for_noise, for_drift))
