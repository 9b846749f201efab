"""A ladder of ever finer grids on one box: its scheme, and where it starts."""

from dataclasses import dataclass

import numpy as np

from mfgfl.engines.grid.sizing.automatic import Pilot, monotone_points, scaled_iteration_seconds
from mfgfl.engines.grid.sizing.budget import tabulation_seconds
from mfgfl_solvers.pde.high_order import LEAST_POINTS
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.schemes import HIGH_ORDER, MONOTONE, Scheme, scheme_named
from mfgfl_solvers.runtime.arrays import Floats

# By the number of weights: how much finer each grid is than the last.
RATIOS = {MONOTONE: {1: 2.0, 2: 1.5, 3: 1.25}, HIGH_ORDER: {1: 1.5, 2: 4 / 3, 3: 1.25}}
# The high-order scheme's third grid, which is the first that has an estimate.
_LEAST_CELLS, _CELLS_A_STD = {1: 96, 2: 56, 3: 36}, {1: 3.0, 2: 2.0, 3: 1.7}
_MOST_CELLS = {1: 1600, 2: 256, 3: 144}
# Past this ratio of a cell's drift to the noise, on the finest grid within reach, there is little noise.
_MOST_PECLET = 4.0
# The estimated seconds of an iteration.
_CHEAP_ITERATION, _USUAL_ITERATION, _LONG_ITERATION = 0.05, 2.0, 30.0
_MONOTONE_SHARE = 0.8
_TABULATION_SECONDS = 20.0


@dataclass(frozen=True)
class Ladder:
    scheme: Scheme
    third: Lattice
    iteration_seconds: float
    """How long an iteration may take, unless an accuracy was asked for."""
    fallback: "Ladder | None" = None
    """For little noise: the monotone ladder, in case the clouds prove too sharp for the high-order one."""


def choose_ladder(pilot: Pilot, box: Floats) -> Ladder:
    """The high-order scheme, if the noise makes clouds that it can resolve in a reasonable time."""
    grid, resolution, weights = pilot.grid, pilot.resolution, len(box)
    settings, is_in_rounds = grid.types.game.grid, grid.types.game.dynamics.aggregation == "rounds"
    monotone_box = box
    if not (settings.bounds or is_in_rounds):
        margin = 0.04 * np.ptp(pilot.truly_occupied, axis=1) + grid.lattice.spacing
        box = np.clip(pilot.truly_occupied + np.outer(margin, [-1, 1]), box[:, :1], box[:, 1:])

    def lattice_of(cells: Floats, box: Floats = box) -> Lattice:
        return Lattice(
            box[:, 0].copy(), box[:, 1].copy(), tuple(np.maximum(cells.round() + 1, 16).astype(int).tolist())
        )

    def within(seconds: float, cells: Floats) -> Floats:
        while cells.max() > 2 * LEAST_POINTS and not (
            scaled_iteration_seconds(pilot, lattice := lattice_of(cells), HIGH_ORDER) <= seconds
            and tabulation_seconds(grid.losses, lattice.size) <= _TABULATION_SECONDS
        ):
            cells = np.minimum(cells, 0.9 * cells.max())
        return cells

    pilot_cells = np.ptp(box, axis=1) / grid.lattice.spacing
    true_std = resolution.narrowest * np.sqrt(np.maximum(1 - resolution.grid_share, 0.0))
    resolving = _CELLS_A_STD[weights] * pilot_cells / np.maximum(true_std.min(axis=0), 1e-6)
    noisy = np.maximum(pilot_cells * pilot.peclet / _MOST_PECLET, _LEAST_CELLS[weights])

    def is_within_reach(cells: Floats) -> bool:
        seconds = _LONG_ITERATION if settings.accuracy else _USUAL_ITERATION
        return (
            cells.max() <= _MOST_CELLS[weights]
            and scaled_iteration_seconds(pilot, lattice_of(cells), HIGH_ORDER) <= seconds
        )

    def monotone() -> Ladder:
        third = lattice_of(_MONOTONE_SHARE * (np.array(monotone_points(pilot, monotone_box)) - 1), monotone_box)
        return Ladder(MONOTONE, third, max(scaled_iteration_seconds(pilot, third, MONOTONE), _CHEAP_ITERATION))

    def high_order(fallback: Ladder | None = None) -> Ladder:
        # A pilot underrates a narrow cloud's width, and a grid too coarse costs less than one too fine.
        cells = np.clip(resolving / 3 * (not is_in_rounds), _LEAST_CELLS[weights], _MOST_CELLS[weights] / 4)
        return Ladder(HIGH_ORDER, lattice_of(within(_USUAL_ITERATION, cells)), _USUAL_ITERATION, fallback)

    if settings.scheme:
        return high_order() if scheme_named(settings.scheme) is HIGH_ORDER else monotone()
    if is_within_reach(np.maximum(resolving, noisy)):
        return high_order()
    return high_order(monotone()) if weights == 1 and not is_in_rounds else monotone()


def finer(lattice: Lattice, scheme: Scheme, rungs: int) -> Lattice:
    """The same box, so many rungs up the ladder, or down."""
    factor = RATIOS[scheme][len(lattice.shape)] ** rungs
    least = LEAST_POINTS if scheme is HIGH_ORDER else 3
    return Lattice(lattice.low, lattice.high, tuple(max(round((n - 1) * factor) + 1, least) for n in lattice.shape))
