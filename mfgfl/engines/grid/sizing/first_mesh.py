"""Where the refinement starts: the game's own grid where it gives one, and otherwise what a pilot suggests."""

from dataclasses import replace

import numpy as np

from mfgfl.engines.clock import LEAST_SIMULATED_STEPS
from mfgfl.engines.grid.mesh import Mesh, WindowSize, first_knots_for
from mfgfl.engines.grid.sizing.budget import iteration_seconds, tabulation_seconds
from mfgfl.engines.grid.sizing.pilot import Pilot, given_box, hull, run_pilots
from mfgfl.engines.grid.solving import Study, Trial
from mfgfl_solvers.mfg.response import MeanField
from mfgfl_solvers.pde.crowding import fitted_knots, usual_floor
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
_FEWEST_CELLS_WITH_WINDOWS = 20
_MOST_FIRST_WINDOW_STEPS = 1400
# The smallest of the windows that measure the error must still resolve a rate's kink within a cloud.
_EXTRA_WINDOW_CELLS = 1.35
_ITERATION_SECONDS = 2.0
_TABULATION_SECONDS = 20.0


def first_pilot(study: Study, guess: MeanField | None = None) -> Pilot | None:
    """None if the game gives the whole lattice."""
    grid = study.types.game.grid
    return None if grid.is_given and grid.points and grid.bounds else run_pilots(study, guess)


def first_meshes(study: Study, pilot: Pilot | None) -> list[Mesh]:
    """The mesh to start from, and perhaps a monotone one, in case the clouds prove too sharp for that."""
    game = study.types.game
    if game.grid.is_given or pilot is None:
        return [one_mesh(study, pilot)]
    if game.grid.scheme == MONOTONE.name:
        return [_monotone_mesh(pilot)]
    is_in_rounds = game.dynamics.aggregation == "rounds"
    box = pilot.box if is_in_rounds else pilot.tight_box
    # A pilot underrates a narrow cloud's width, and a grid too coarse costs less than one too fine.
    cells = np.clip(_deviations(pilot.trial, box) * (not is_in_rounds), *_CELLS[HIGH_ORDER][len(box)])
    if game.grid.scheme or _suits_high_order(pilot.trial, box):
        return [_chosen_mesh(pilot.trial, HIGH_ORDER, box, cells)]
    if _suits_high_order_with_windows(pilot.trial, box):
        return [_mesh_with_windows(pilot.trial, box)]
    if len(box) > 1 or is_in_rounds:
        return [_monotone_mesh(pilot)]
    return [_chosen_mesh(pilot.trial, HIGH_ORDER, box, cells), _monotone_mesh(pilot)]


def one_mesh(study: Study, pilot: Pilot | None, *others: Pilot | None) -> Mesh:
    """For work that refines nothing. An automatic box holds the clients of every pilot."""
    types = study.types
    grid = types.game.grid
    box = hull(*(own.box for own in (pilot, *others) if own)) if pilot else given_box(types)
    if pilot and not (grid.points and grid.is_given):
        lattice = _affordable_lattice(pilot.trial, MONOTONE, box, _monotone_cells(pilot.trial, box))
    else:
        lattice = Lattice.on(box, tuple(np.full(len(box), grid.points).tolist()))
    return replace(_mesh(study, lattice, scheme_named(grid.scheme)), steps=grid.steps if grid.is_given else None)


def _monotone_mesh(pilot: Pilot) -> Mesh:
    return _chosen_mesh(pilot.trial, MONOTONE, pilot.box, 0.8 * _monotone_cells(pilot.trial, pilot.box))


def _chosen_mesh(pilot: Trial, scheme: Scheme, box: Floats, cells: Floats) -> Mesh:
    mesh = _mesh(pilot.study, _affordable_lattice(pilot, scheme, box, cells), scheme)
    if pilot.game.grid.accuracy:
        mesh = replace(mesh, tolerance=min(mesh.tolerance, pilot.needed_tolerance()))
    crowd = pilot.flow.crowd
    if not (crowd and mesh.knots.size):
        return mesh
    knots = fitted_knots(crowd.crowding, crowd.densities, 2 * mesh.knots.size)
    # Ripples above the floor make a running cost's fixed point hard, so it is as high as the error allows.
    return replace(mesh, knots=knots, floor=min(0.25 / pilot.scale.share_of(pilot.allowed_error), 1e-3))


def _mesh_with_windows(pilot: Trial, box: Floats) -> Mesh:
    """Each iteration takes seconds, so neither the box nor the tolerance is more generous than it must be."""
    game = pilot.game
    if not game.grid.bounds:  # The pilot's margin is a whole cell, and its quantiles are off by half of one at most.
        box = box + np.outer(pilot.mesh.lattice.spacing / 2, [1, -1])
    mesh = _chosen_mesh(pilot, HIGH_ORDER, box, _cells_with_windows(pilot, box))
    steps = LEAST_SIMULATED_STEPS
    if game.grid.accuracy:
        steps = round(np.clip(_window_steps(pilot), steps, _MOST_FIRST_WINDOW_STEPS))
    if game.grid.accuracy and "tolerance" not in game.solver.model_fields_set:
        mesh = replace(mesh, tolerance=pilot.needed_tolerance())
    return replace(mesh, windows=WindowSize(extra_cells=_EXTRA_WINDOW_CELLS, steps=steps))


def _mesh(study: Study, lattice: Lattice, scheme: Scheme) -> Mesh:
    game = study.types.game
    anchor = None if game.grid.bounds else study.types.population.start_mean
    knots = first_knots_for(game, lattice)
    return Mesh(lattice, scheme, study.solver.tolerance, anchor, knots, usual_floor(lattice)).on(lattice)


def _deviations(pilot: Trial, box: Floats) -> Floats:
    """By weight: how many of the narrowest cloud's standard deviations span the box, without the pilot's diffusion."""
    true_std = pilot.resolution.narrowest * np.sqrt(np.maximum(1 - pilot.resolution.grid_share, 0.0))
    return _cells(pilot, box, true_std)


def _cells(pilot: Trial, box: Floats, lengths: Floats) -> Floats:
    """By weight: how many of the least of these lengths (type, weight), in the pilot's cells, span the box."""
    return np.ptp(box, axis=1) / pilot.mesh.lattice.spacing / np.maximum(lengths.min(axis=0), 1e-6)


def _monotone_cells(pilot: Trial, box: Floats) -> Floats:
    """The share of the diffusion that the scheme adds goes as the spacing."""
    fewest, most = _CELLS[MONOTONE][len(box)]
    if pilot.game.dynamics.aggregation == "rounds":
        return np.full(len(box), fewest)
    without_diffusion = _cells(pilot, box, 1 - pilot.resolution.grid_share)
    return np.clip(np.maximum(6 * _deviations(pilot, box), 1.5 * without_diffusion), fewest, most)


def _suits_high_order(pilot: Trial, box: Floats) -> bool:
    """Whether a grid with a few cells to each cloud's standard deviation, and enough for the drift, is affordable."""
    weights = len(box)
    for_clouds = (3 if weights == 1 else 2) * _deviations(pilot, box)
    cells = np.maximum(np.maximum(for_clouds, _cells_for_drift(pilot, box)), _CELLS[HIGH_ORDER][weights][0])
    if cells.max() > _MOST_HIGH_ORDER_CELLS[weights]:
        return False
    is_patient = pilot.game.grid.accuracy and not _do_windows_suffice(pilot, box)
    return _iteration_seconds(pilot, _lattice(box, cells), HIGH_ORDER) <= (15 if is_patient else 1) * _ITERATION_SECONDS


def _suits_high_order_with_windows(pilot: Trial, box: Floats) -> bool:
    """With three weights a grid can often hold the smooth value, though not the clouds. Windows then follow those.

    A cost of the density is read on the grid itself, and so needs its clouds.
    """
    cells = _cells_with_windows(pilot, box)
    if len(box) < 3 or pilot.flow.crowd or cells.max() > _MOST_HIGH_ORDER_CELLS[3]:
        return False
    return _iteration_seconds(pilot, _lattice(box, cells), HIGH_ORDER) <= _ITERATION_SECONDS


def _do_windows_suffice(pilot: Trial, box: Floats) -> bool:
    """Their error is of first order in their time step, so a high accuracy takes them longer than a fine grid."""
    return _window_steps(pilot) <= _MOST_FIRST_WINDOW_STEPS and _suits_high_order_with_windows(pilot, box)


def _window_steps(pilot: Trial) -> float:
    """Euler's error is about a quarter of the scale over the number of steps. So many make it a third of the aim."""
    return 0.75 * pilot.scale.share_of(pilot.allowed_error)


def _cells_for_drift(pilot: Trial, box: Floats) -> Floats:
    """The high-order scheme needs the drift across a cell to be at most four times the noise."""
    return _cells(pilot, box, 1 - pilot.resolution.noise_share) / 4


def _cells_with_windows(pilot: Trial, box: Floats) -> Floats:
    """So few that the ladder may have to climb, which is cheap, since each solve then starts from the last.

    The rung below has enough for the drift, and a cell is at most two of a cloud's standard deviations.
    """
    cells = np.maximum(1.7 * _cells_for_drift(pilot, box), _deviations(pilot, box) / 2)
    return np.maximum(cells, _FEWEST_CELLS_WITH_WINDOWS)


def _lattice(box: Floats, cells: Floats) -> Lattice:
    return Lattice.on(box, tuple((cells.round() + 1).astype(int).tolist()))


def _affordable_lattice(pilot: Trial, scheme: Scheme, box: Floats, cells: Floats) -> Lattice:
    fewest = _CELLS[scheme][len(box)][0] / 3
    while True:
        lattice = _lattice(box, cells)
        is_quick = _iteration_seconds(pilot, lattice, scheme) <= _ITERATION_SECONDS
        is_quick &= tabulation_seconds(pilot.study.losses, lattice.size) <= _TABULATION_SECONDS
        if is_quick or cells.max() <= max(fewest, 22):
            return lattice
        cells = np.minimum(cells, 0.9 * cells.max())


def _iteration_seconds(pilot: Trial, lattice: Lattice, scheme: Scheme) -> float:
    """Steps for drift go as 1/h, and steps for noise as 1/h²."""
    grid = pilot.grid
    for_noise = grid.types.game.duration * grid.largest_variance / lattice.spacing**2
    for_drift = pilot.stable_steps * grid.lattice.spacing / lattice.spacing
    steps = scheme.step_limit.rough_steps(for_drift, for_noise)
    return iteration_seconds(grid.types, lattice, grid.whole_steps(steps), scheme)
