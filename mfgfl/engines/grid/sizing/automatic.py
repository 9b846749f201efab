"""Choosing the box and the number of points from coarse pilot solves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mfgfl.engines.grid.discretisation import Discretisation
from mfgfl.engines.grid.sizing.budget import iteration_seconds, tabulation_seconds
from mfgfl.engines.grid.sizing.reach import reachable_distance
from mfgfl.engines.grid.statistics import Resolution, marginal_masses, measure_resolution
from mfgfl.errors import InputError
from mfgfl.game.settings import Solver
from mfgfl.problem.client_types import ClientTypes, TypeLosses
from mfgfl.problem.type_losses import NotFinite
from mfgfl_solvers.pde import tally
from mfgfl_solvers.pde.high_order import STABLE_MOVES
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import ForwardPass, Passes, Policy
from mfgfl_solvers.pde.schemes import HIGH_ORDER, MONOTONE, Scheme
from mfgfl_solvers.runtime.arrays import Flags, Floats, Integers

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

FlowOn = Callable[[Discretisation, Passes, Integers], ForwardPass]
"""With these steps saved."""


@dataclass(frozen=True)
class Pilot:
    grid: Discretisation
    field: Floats
    resolution: Resolution
    occupied: Floats
    """(weight, 2): the range that holds all but the tails of every type at every time."""
    truly_occupied: Floats
    """The same, with each cloud shrunk by about what the pilot's own diffusion added to it."""
    peclet: Floats
    """By weight: how many times its noise a type's drift across a cell is, at the most. It is at least 1."""

    @cached_property
    def steps(self) -> float:
        return self.grid.stable_steps(self.field)


def choose_lattice(
    types: ClientTypes, losses: TypeLosses, guess: Floats | None, also_holding: Callable[[Passes], Policy] | None = None
) -> tuple[Lattice, Floats | None]:
    """The game's own grid, completed where it is silent, and the best guess of the mean field.

    An automatic box holds the equilibrium, and the clients under the policy `also_holding` too.
    """
    grid, weights = types.game.grid, len(types.parameters)
    shape = tuple(np.full(weights, grid.points).tolist()) if grid.points and grid.is_given else None
    if shape and grid.bounds:
        return _lattice(_given_box(types), shape), guess
    pilot, box = choose_box(types, losses, guess)
    if also_holding and not grid.bounds:
        _, other = _fit_box(types, losses, None, lambda _, passes, steps: passes.flow(also_holding(passes), steps))
        box = np.stack([np.minimum(box, other)[:, 0], np.maximum(box, other)[:, 1]], axis=1)
    lattice = _lattice(box, shape or monotone_points(pilot, box))
    if not grid.bounds:
        lattice = with_node_at(types.population.start_mean, lattice)
    return lattice, pilot.field if guess is None else guess


def choose_box(types: ClientTypes, losses: TypeLosses, guess: Floats | None) -> tuple[Pilot, Floats]:
    """`grid.bounds` or an automatic box (weight, low or high), and a coarse solve in it."""
    if not types.game.grid.bounds:
        return _fit_box(types, losses, guess, None)
    box = _given_box(types)
    return _run_pilot(_pilot_grid(types, losses, box), _equilibrium_flow(guess)), box


def widened(lattice: Lattice, walls: Flags, start: Floats, scheme: Scheme) -> Lattice:
    """With the walls (weight, low or high) pushed out. The high-order scheme's box is tight, and seldom far short."""
    push = (0.25 if scheme is HIGH_ORDER else 0.75) * (lattice.high - lattice.low)
    return with_node_at(
        start, Lattice(lattice.low - push * walls[:, 0], lattice.high + push * walls[:, 1], lattice.shape)
    )


def _lattice(box: Floats, shape: tuple[int, ...]) -> Lattice:
    return Lattice(box[:, 0].copy(), box[:, 1].copy(), shape)


def with_node_at(point: Floats, lattice: Lattice) -> Lattice:
    """Slid by under half a cell, so that a start with no spread is held exactly."""
    cells = (point - lattice.low) / lattice.spacing
    slide = (cells - np.round(cells)) * lattice.spacing
    return Lattice(lattice.low + slide, lattice.high + slide, lattice.shape)


def _given_box(types: ClientTypes) -> Floats:
    box = np.full((len(types.parameters), 2), types.game.grid.bounds, dtype=float)
    for name, mean, (low, high) in zip(types.parameters, types.population.start_mean, box, strict=True):
        if not low <= mean <= high:
            raise InputError(f"start.mean: {mean:g} is outside grid.bounds, which are [{low:g}, {high:g}] for {name}.")
    return box


def _pilot_grid(types: ClientTypes, losses: TypeLosses, box: Floats) -> Discretisation:
    return Discretisation(types, losses, _lattice(box, (_PILOT_POINTS[len(box)],) * len(box)))


def _equilibrium_flow(guess: Floats | None) -> FlowOn:
    def flow_on(grid: Discretisation, passes: Passes, steps: Integers) -> ForwardPass:
        flow = grid.equilibrium(passes, Solver(tolerance=3e-3, max_iterations=8), guess, lambda _: None, steps).flow
        assert flow
        return flow

    return flow_on


def _run_pilot(grid: Discretisation, flow_on: FlowOn) -> Pilot:
    def survey(passes: Passes) -> tuple[ForwardPass, Resolution, Integers]:
        steps = np.unique((np.linspace(0, 1, 25) ** 2 * passes.problem.motion.steps).round().astype(int))
        flow = flow_on(grid, passes, steps)
        return flow, measure_resolution(passes.problem, flow, grid.types.population.start_std), steps

    flow, resolution, steps = grid.run(survey, grid.automatic_steps())
    added, true = (flow.tallies[..., part].cumsum(axis=0) for part in (tally.GRID_VARIANCE, tally.TRUE_VARIANCE))
    whole = (added + true)[steps] + (grid.types.population.start_std / grid.lattice.spacing) ** 2
    shrinking = np.sqrt(1 - added[steps] / np.maximum(whole, 1e-30))
    occupied, truly_occupied, tail = resolution.reach.copy(), np.empty_like(resolution.reach), _tail_mass(grid)
    for weight, (axis, masses) in enumerate(
        zip(grid.lattice.axes, marginal_masses(flow.masses, grid.lattice), strict=True)
    ):
        below, mean = np.cumsum(masses, axis=-1), masses @ axis
        is_inner = (below > tail) & (below - masses < 1 - tail)
        low, high = axis[is_inner.argmax(axis=-1)], axis[::-1][is_inner[..., ::-1].argmax(axis=-1)]
        occupied[weight] = min(occupied[weight, 0], low.min()), max(occupied[weight, 1], high.max())
        low, high = (mean + shrinking[..., weight] * (end - mean) for end in (low, high))
        truly_occupied[weight] = low.min(), high.max()
    peclet = 1 + (added[-2] / np.maximum(true[-2], 1e-30)).max(axis=0)
    return Pilot(grid, flow.field, resolution, occupied, truly_occupied, peclet)


def _tail_mass(grid: Discretisation) -> float:
    """What a box may leave out."""
    accuracy, width = grid.types.game.grid.accuracy or math.inf, np.max(grid.lattice.high - grid.lattice.low)
    return float(np.clip(0.1 * accuracy / width, 1e-12, _TAIL_MASS))


def _fit_box(
    types: ClientTypes, losses: TypeLosses, guess: Floats | None, flow_on: FlowOn | None
) -> tuple[Pilot, Floats]:
    """Push out each wall that the clients reach, then draw in those that they leave far behind."""
    grid, has_grown = _first_pilot_grid(types, losses), False
    for _ in range(_MOST_PILOTS):
        pilot = _run_pilot(grid, flow_on or _equilibrium_flow(guess))
        box, guess = np.stack([grid.lattice.low, grid.lattice.high], axis=1), pilot.field
        width, outward = np.ptp(box, axis=1, keepdims=True), np.array([-1, 1])
        touched = pilot.resolution.edge_mass > _tail_mass(grid)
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
    noise_steps = types.game.duration * np.max((tighter.largest_noise / tighter.lattice.spacing) ** 2)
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


def monotone_points(pilot: Pilot, box: Floats) -> tuple[int, ...]:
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
            scaled_iteration_seconds(pilot, lattice, MONOTONE) <= _ITERATION_SECONDS_WANTED
            and tabulation_seconds(grid.losses, lattice.size) <= _TABULATION_SECONDS_WANTED
        )
        if is_affordable or cells.max() <= 1.4 * _PILOT_POINTS[weights]:
            return lattice.shape
        cells = np.minimum(cells, 0.9 * cells.max())


def scaled_iteration_seconds(pilot: Pilot, lattice: Lattice, scheme: Scheme) -> float:
    """Steps for drift go as 1/h, and steps for noise as 1/h²."""
    grid, weights = pilot.grid, len(lattice.shape)
    fastest = np.maximum(np.abs(grid.types.lowest_rate), np.abs(grid.types.highest_rate)).max(axis=0)
    variance = grid.largest_noise**2 + fastest**2 * grid.tables[:, weights:-1].max(axis=(0, 2))
    for_noise = grid.types.game.duration * variance / lattice.spacing**2
    for_drift = pilot.steps * grid.lattice.spacing / lattice.spacing
    steps = max(for_noise.max(), for_drift.max())
    if scheme is HIGH_ORDER:
        steps = max(np.sum(for_drift / shift + for_noise / noise) for shift, noise in STABLE_MOVES)
    return iteration_seconds(grid.types, lattice, grid.whole_steps(steps), scheme)
