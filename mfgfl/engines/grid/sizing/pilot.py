"""Finding the box that holds the clients, by coarse monotone solves."""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from mfgfl.engines.grid.discretisation import Discretisation
from mfgfl.engines.grid.mesh import Mesh, first_knots_for
from mfgfl.engines.grid.solving import ROUGH_TOLERANCE, Study, Trial
from mfgfl.errors import InputError, NotFinite
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.type_losses import TypeLosses
from mfgfl_solvers.mfg.response import MeanField
from mfgfl_solvers.pde.crowding import usual_floor
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.schemes import MONOTONE
from mfgfl_solvers.pde.statistics import occupied_boxes
from mfgfl_solvers.runtime.arrays import Floats

# Along each axis, by the number of weights.
_POINTS = {1: 97, 2: 33, 3: 17}
_TAIL_MASS = 1e-5
_MOST_PILOTS = 25
_CHEAP_STEPS = 3000
_GROWTH = 0.25
_MOST_GROWTHS = 60
_OUTWARD = np.array([-1, 1])


@dataclass(frozen=True)
class Pilot:
    trial: Trial
    box: Floats
    """(weight, low or high): it holds all but the tails of every type at every time."""
    tight_box: Floats
    """The same, with each cloud shrunk by about what the pilot's own diffusion added to it."""
    was_repelled: bool
    """Whether the first iteration of any pilot raised the residual."""


def run_pilots(study: Study, guess: MeanField | None) -> Pilot:
    """In `grid.bounds`. Or else push out each wall that the clients reach, and draw in those far from them."""
    types = study.types
    study = replace(study, saved_times=26).with_solver(max_iterations=min(study.solver.max_iterations, 40))
    grid = widest_grid(study)
    least_width = 1e-9 * (grid.lattice.high - grid.lattice.low)  # Or the box would close on clients who never move.
    has_grown = False
    was_repelled = False
    for _ in range(_MOST_PILOTS):
        trial = study.solve(_pilot_mesh(types, grid.lattice), guess, is_saved=True, grid=grid)
        guess = trial.mean_field
        was_repelled |= trial.was_repelled
        box = np.stack([grid.lattice.low, grid.lattice.high], axis=1)
        if types.game.grid.bounds:
            return Pilot(trial, box, box, was_repelled)
        width = np.ptp(box, axis=1, keepdims=True)
        is_touched = trial.resolution.edge_mass > _tail_mass(trial)
        if is_touched.any():
            grid = _grid_on(study, box + 0.4 * width * _OUTWARD * is_touched)
            has_grown = True
            continue
        pilot = Pilot(trial, *_fitted_boxes(trial, box), was_repelled)
        if has_grown or np.all(np.ptp(pilot.box, axis=1, keepdims=True) > 0.6 * width):
            return pilot
        has_width = np.all(np.ptp(pilot.box, axis=1) >= np.maximum(least_width, 1e-6 * np.abs(pilot.box).max(axis=1)))
        if not (has_width and _is_cheap(grid := _grid_on(study, pilot.box), trial.grid)):
            return replace(pilot, box=box)
    if is_touched.any():
        raise InputError(
            "The clients run away: no box holds them until the horizon. Check that each loss has a minimum and "
            "that control.min is not negative, or set grid.bounds."
        )
    return replace(pilot, box=box)


def given_box(types: ClientTypes) -> Floats:
    box = np.full((len(types.parameters), 2), types.game.grid.bounds, dtype=float)
    for name, mean, (low, high) in zip(types.parameters, types.population.start_mean, box, strict=True):
        if not low <= mean <= high:
            raise InputError(f"start.mean: {mean:g} is outside grid.bounds, which are [{low:g}, {high:g}] for {name}.")
    return box


def widest_grid(study: Study) -> Discretisation:
    """`grid.bounds`. Or else as far as a client could get, drawn in while the losses are steep out there."""
    types = study.types
    if types.game.grid.bounds:
        return _grid_on(study, given_box(types))

    @cache
    def grid_within(*distance: float) -> Discretisation:
        return _grid_on(study, types.population.start_mean[:, None] + np.outer(distance, _OUTWARD))

    def steps_within(distance: Floats) -> float:
        try:
            return grid_within(*distance).stable_steps()
        except NotFinite:
            return math.inf

    # A negative rate may climb over a steep ridge into another basin.
    most_steps = _CHEAP_STEPS * (10 if types.lowest_rate.min() < 0 else 1)
    reach = reachable_distance(types, study.losses)
    steps = steps_within(reach)
    for _ in range(100):
        if steps <= most_steps:
            break
        nearer = np.maximum(reach / 2, 5 * types.population.start_std)
        fewer_steps = steps_within(nearer)
        if math.inf > fewer_steps > 0.8 * steps:
            break
        reach = nearer
        steps = fewer_steps
    return grid_within(*reach)


def reachable_distance(types: ClientTypes, losses: TypeLosses) -> Floats:
    """By weight: about how far from the start a client could get by the horizon, whatever its policy.

    That is what the start's drift and noise cover, and then onwards for as long as a slope leads out.
    """
    game = types.game
    centre = types.population.start_mean
    tables = [loss.tabulate(centre[:, None]) for loss in losses.losses]
    fastest = np.maximum(np.abs(types.lowest_rate), np.abs(types.highest_rate)).max(axis=0)
    speed = (fastest + game.dynamics.coupling) * np.max([np.abs(table.gradient[:, 0]) for table in tables], axis=0)
    variance = types.noise.max(axis=0) ** 2 + fastest**2 * np.max([table.variance[:, 0] for table in tables], axis=0)
    reach = 6 * types.population.start_std + 5 * np.sqrt(variance * game.duration) + speed * game.duration
    reach = np.maximum(np.where(reach > 0, reach, reach.max() or 1.0), 1e-6 * np.abs(centre))
    offsets = np.array([-reach, reach])
    time_left = np.full(offsets.shape, game.duration)
    for _ in range(_MOST_GROWTHS):
        with np.errstate(all="ignore"):
            time_left -= _GROWTH * np.abs(offsets) / _outward_speed(types, losses, offsets)
        if not np.any(time_left > 0):
            break
        offsets[time_left > 0] *= 1 + _GROWTH
    return np.abs(offsets).max(axis=0)


def _outward_speed(types: ClientTypes, losses: TypeLosses, offsets: Floats) -> Floats:
    """The greatest that any rate gives, at offsets (side, weight) along each axis through the start."""
    points = types.population.start_mean[:, None] + np.hstack([np.diag(side) for side in offsets])
    try:
        gradients = np.array([loss.tabulate(points).gradient for loss in losses.losses])
    except NotFinite:
        return np.zeros_like(offsets)
    downhill = -np.sign(offsets) * np.einsum("lwsw->lsw", gradients.reshape(len(gradients), -1, *offsets.shape))
    speeds = np.maximum(types.lowest_rate.min(axis=0) * downhill, types.highest_rate.max(axis=0) * downhill).max(axis=0)
    return np.where(speeds > 0, speeds, 0.0)


def _pilot_mesh(types: ClientTypes, lattice: Lattice) -> Mesh:
    knots = first_knots_for(types.game, lattice)
    return Mesh(lattice, MONOTONE, ROUGH_TOLERANCE, knots=knots, floor=3e-3 if knots.size else usual_floor(lattice))


def _grid_on(study: Study, box: Floats) -> Discretisation:
    return study.grid(_pilot_mesh(study.types, Lattice.on(box, (_POINTS[len(box)],) * len(box))))


def _tail_mass(trial: Trial) -> float:
    """What a box may leave out."""
    accuracy = trial.study.cost_share * (trial.game.grid.accuracy or math.inf)
    width = np.max(trial.mesh.lattice.high - trial.mesh.lattice.low)
    return float(np.clip(0.1 * accuracy / width, 1e-12, _TAIL_MASS))


def _fitted_boxes(trial: Trial, outer: Floats) -> tuple[Floats, Floats]:
    lattice = trial.mesh.lattice
    tail = _tail_mass(trial)
    population = trial.types.population
    rows = trial.rows(trial.clock.kept)
    occupied, truly_occupied = occupied_boxes(lattice, trial.flow, rows, population.start_std, tail)
    # A pilot's cells may be wider than the start.
    start_reach = population.start_std * math.sqrt(-2 * math.log(30 * tail))
    start = population.start_mean[:, None] + np.outer(start_reach, _OUTWARD)

    def with_margin(inner: Floats, least: Floats) -> Floats:
        margin = 0.04 * np.ptp(inner, axis=1) + least
        return np.clip(inner + np.outer(margin, _OUTWARD), outer[:, :1], outer[:, 1:])

    # The tight box is the high-order scheme's, which has a lower order within three cells of a wall.
    tight_margin = np.maximum(lattice.spacing, 0.045 * np.ptp(truly_occupied, axis=1))
    box = with_margin(hull(occupied, trial.resolution.reach, start), 1.5 * lattice.spacing)
    return box, with_margin(hull(truly_occupied, start), tight_margin)


def hull(*boxes: Floats) -> Floats:
    return np.sort(np.hstack(boxes))[:, [0, -1]]


def _is_cheap(tighter: Discretisation, wider: Discretisation) -> bool:
    """Clients that could move fast but choose to stay would need ever more steps in an ever smaller box.

    Steps that σ takes do not count, since it needs the resolution. So does the gradients' noise, if clients incur it.
    """
    steps_a_variance = 4 * tighter.types.game.duration / tighter.lattice.spacing**2
    for_noise = np.max(steps_a_variance * tighter.types.noise.max(axis=0) ** 2)
    for_gradient_noise = min(np.max(steps_a_variance * tighter.largest_variance), 10 * _CHEAP_STEPS)
    return tighter.stable_steps() <= max(_CHEAP_STEPS, 2 * wider.stable_steps(), for_noise, for_gradient_noise)
