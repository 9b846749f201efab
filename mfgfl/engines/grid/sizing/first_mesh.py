"""Where the refinement starts: the game's own grid where it gives one, and otherwise what a pilot suggests."""

from dataclasses import dataclass, replace

import numpy as np

from mfgfl.engines.grid.mesh import Mesh, first_knots_for
from mfgfl.engines.grid.sizing.budget import iteration_seconds, tabulation_seconds
from mfgfl.engines.grid.sizing.pilot import Pilot, given_box, run_pilots
from mfgfl.engines.grid.solving import Study
from mfgfl.engines.grid.statistics import ITERATION_SHARE, allowed_error
from mfgfl_solvers.mfg.response import MeanField
from mfgfl_solvers.pde.crowding import fitted_knots, usual_floor
from mfgfl_solvers.pde.high_order import STABLE_MOVES
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.schemes import HIGH_ORDER, MONOTONE, Scheme, scheme_named
from mfgfl_solvers.runtime.arrays import Floats

# Along an axis, by the number of weights: the fewest and the most cells to start from.
_CELLS = {
    MONOTONE: {1: (400, 1600), 2: (96, 192), 3: (40, 64)},
    HIGH_ORDER: {1: (96, 400), 2: (48, 64), 3: (36, 36)},
}
# The high-order scheme is chosen if it would resolve the clouds with at most so many cells.
_MOST_HIGH_ORDER_CELLS = {1: 1600, 2: 256, 3: 144}
_ITERATION_SECONDS, _TABULATION_SECONDS = 2.0, 20.0


@dataclass(frozen=True)
class FirstMesh:
    mesh: Mesh
    pilot: Pilot | None
    fallback: Mesh | None = None
    """A monotone mesh, in case the clouds prove too sharp for the high-order scheme."""


def first_mesh(study: Study, guess: MeanField | None) -> FirstMesh:
    game = study.types.game
    if game.grid.is_given:
        return one_mesh(study, guess)
    pilot = run_pilots(study, guess)
    is_in_rounds = game.dynamics.aggregation == "rounds"
    tight_box = pilot.box if is_in_rounds else pilot.tight_box
    scale = pilot.trial.scale
    relative_error = 1 / scale.share_of(allowed_error(game.grid.accuracy, scale))

    def mesh_of(scheme: Scheme, box: Floats, cells: Floats) -> Mesh:
        mesh = _mesh(study, _affordable_lattice(pilot, scheme, box, cells), scheme)
        if game.grid.accuracy:
            mesh = replace(mesh, tolerance=min(mesh.tolerance, max(ITERATION_SHARE * relative_error, 1e-13)))
        crowd = pilot.trial.solution.flow.crowd
        if not (crowd and mesh.knots.size):
            return mesh
        knots = fitted_knots(crowd.crowding, crowd.densities, 2 * mesh.knots.size)
        # Ripples above the floor make a running cost's fixed point hard, so it is as high as the error allows.
        return replace(mesh, knots=knots, floor=min(0.25 * relative_error, 1e-3))

    def monotone() -> Mesh:
        return mesh_of(MONOTONE, pilot.box, 0.8 * _monotone_cells(pilot, pilot.box))

    # A pilot underrates a narrow cloud's width, and a grid too coarse costs less than one too fine.
    cells = np.clip(_deviations(pilot, tight_box) * (not is_in_rounds), *_CELLS[HIGH_ORDER][len(tight_box)])
    if game.grid.scheme == MONOTONE.name:
        return FirstMesh(monotone(), pilot)
    if game.grid.scheme or _suits_high_order(pilot, tight_box):
        return FirstMesh(mesh_of(HIGH_ORDER, tight_box, cells), pilot)
    if len(tight_box) == 1 and not is_in_rounds:
        return FirstMesh(mesh_of(HIGH_ORDER, tight_box, cells), pilot, monotone())
    return FirstMesh(monotone(), pilot)


def one_mesh(study: Study, guess: MeanField | None, also_holding: Study | None = None) -> FirstMesh:
    """For work that refines nothing. An automatic box also holds the clients of the other study."""
    types, grid = study.types, study.types.game.grid
    scheme = scheme_named(grid.scheme)
    shape = tuple(np.full(len(types.parameters), grid.points).tolist()) if grid.points and grid.is_given else None
    if shape and grid.bounds:
        return FirstMesh(_mesh(study, Lattice.on(given_box(types), shape), scheme), None)
    pilot = run_pilots(study, guess)
    box = pilot.box
    if also_holding and not grid.bounds:
        corners = np.hstack([box, run_pilots(also_holding, None).box])
        box = np.stack([corners.min(axis=1), corners.max(axis=1)], axis=1)
    shape = shape or _affordable_lattice(pilot, MONOTONE, box, _monotone_cells(pilot, box)).shape
    return FirstMesh(_mesh(study, Lattice.on(box, shape), scheme), pilot)


def _mesh(study: Study, lattice: Lattice, scheme: Scheme) -> Mesh:
    game = study.types.game
    anchor = None if game.grid.bounds else study.types.population.start_mean
    knots = first_knots_for(game, lattice)
    return Mesh(lattice, scheme, study.solver.tolerance, anchor, knots, usual_floor(lattice)).on(lattice)


def _pilot_cells(pilot: Pilot, box: Floats) -> Floats:
    return np.ptp(box, axis=1) / pilot.trial.mesh.lattice.spacing


def _deviations(pilot: Pilot, box: Floats) -> Floats:
    """By weight: how many of the narrowest cloud's standard deviations span the box, without the pilot's diffusion."""
    resolution = pilot.trial.resolution
    true_std = resolution.narrowest * np.sqrt(np.maximum(1 - resolution.grid_share, 0.0))
    return _pilot_cells(pilot, box) / np.maximum(true_std.min(axis=0), 1e-6)


def _cells_without_diffusion(pilot: Pilot, box: Floats, added_share: Floats) -> Floats:
    """By weight. Where the monotone scheme adds a share (type, weight) of the diffusion, that goes as the spacing."""
    return _pilot_cells(pilot, box) / np.maximum(1 - added_share.max(axis=0), 1e-6)


def _monotone_cells(pilot: Pilot, box: Floats) -> Floats:
    fewest, most = _CELLS[MONOTONE][len(box)]
    if pilot.trial.study.types.game.dynamics.aggregation == "rounds":
        return np.full(len(box), fewest)
    without_diffusion = _cells_without_diffusion(pilot, box, pilot.trial.resolution.grid_share)
    return np.clip(np.maximum(6 * _deviations(pilot, box), 1.5 * without_diffusion), fewest, most)


def _suits_high_order(pilot: Pilot, box: Floats) -> bool:
    """It needs a few cells to a standard deviation, and a drift across a cell of at most four times the noise."""
    weights = len(box)
    for_clouds = (3 if weights == 1 else 2) * _deviations(pilot, box)
    for_noise = _cells_without_diffusion(pilot, box, pilot.trial.resolution.noise_share) / 4
    cells = np.maximum(np.maximum(for_clouds, for_noise), _CELLS[HIGH_ORDER][weights][0])
    if cells.max() > _MOST_HIGH_ORDER_CELLS[weights]:
        return False
    patience = 15 if pilot.trial.study.types.game.grid.accuracy else 1
    return _iteration_seconds(pilot, _lattice(box, cells), HIGH_ORDER) <= patience * _ITERATION_SECONDS


def _lattice(box: Floats, cells: Floats) -> Lattice:
    return Lattice.on(box, tuple((cells.round() + 1).astype(int).tolist()))


def _affordable_lattice(pilot: Pilot, scheme: Scheme, box: Floats, cells: Floats) -> Lattice:
    fewest = _CELLS[scheme][len(box)][0] / 3
    while True:
        lattice = _lattice(box, cells)
        is_affordable = (
            _iteration_seconds(pilot, lattice, scheme) <= _ITERATION_SECONDS
            and tabulation_seconds(pilot.trial.study.losses, lattice.size) <= _TABULATION_SECONDS
        )
        if is_affordable or cells.max() <= max(fewest, 22):
            return lattice
        cells = np.minimum(cells, 0.9 * cells.max())


def _iteration_seconds(pilot: Pilot, lattice: Lattice, scheme: Scheme) -> float:
    """Steps for drift go as 1/h, and steps for noise as 1/h²."""
    grid = pilot.trial.grid
    for_noise = grid.types.game.duration * grid.largest_variance / lattice.spacing**2
    for_drift = pilot.stable_steps * grid.lattice.spacing / lattice.spacing
    steps = max(for_noise.max(), for_drift.max())
    if scheme is HIGH_ORDER:
        steps = max(np.sum(for_drift / shift + for_noise / noise) for shift, noise in STABLE_MOVES)
    return iteration_seconds(grid.types, lattice, grid.whole_steps(steps), scheme)
