"""How far a solve's costs and final moments may be off. Each source is measured by a solve that varies it alone.

All but the cells are varied on the coarsest of three lattices, where that is cheap.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from itertools import pairwise
from typing import assert_never

import numpy as np

from mfgfl.engines.grid.discretisation import Discretisation
from mfgfl.engines.grid.mesh import RATIOS, Mesh, WindowSize
from mfgfl.engines.grid.observing import Observation, WindowRunner
from mfgfl.engines.grid.solving import ROUNDING, Trial
from mfgfl_solvers.mfg.estimates import Estimates, pooled, remaining_error
from mfgfl_solvers.mfg.response import MeanField
from mfgfl_solvers.pde.crowding import fitted_knots
from mfgfl_solvers.pde.schemes import HIGH_ORDER

_WINDOW_ORDER = 2.0
# As shares of the box. A user's functions may not be defined beyond `grid.bounds`, so those walls are drawn in.
_PUSHED_OUT = 0.1
_DRAWN_IN = -0.03


class Source(StrEnum):
    CELLS = auto()
    STEPS = auto()
    KNOTS = auto()
    WALLS = auto()
    FLOOR = auto()
    WINDOWS = auto()
    ITERATION = auto()


Errors = dict[Source, Estimates]
_MARGINS = {Source.STEPS: 1.05, Source.WALLS: 3.0, Source.KNOTS: 2.0, Source.FLOOR: 2.0}
"""Each multiplies the change that its probe shows. Doubling a linear cause needs at least 1, and halving it 2."""


@dataclass(frozen=True)
class _Sample:
    """What is kept of a trial."""

    mesh: Mesh
    grid: Discretisation
    steps: int
    mean_field: MeanField
    residual: float
    estimates: Estimates


class ErrorMeter:
    """For the trials of one ladder, whose meshes differ only in their cells and steps."""

    def __init__(self, first: Trial, windows: WindowSize | None, amplification: float, tolerance: float) -> None:
        """`amplification` turns a residual into a distance from the fixed point. `tolerance` is for varied solves."""
        self._tolerance = tolerance
        self._study = first.study
        self._amplification = amplification
        weights = len(first.mesh.lattice.shape)
        self._window_ratio = RATIOS[HIGH_ORDER][weights]
        # Small windows show how one policy differs from another about as well as large ones, where they save time.
        self._saves_on_windows = weights > 1 or first.game.dynamics.aggregation == "continuous"
        if windows and self._saves_on_windows:
            windows = windows.finer(self._window_ratio**-2)
        self._windows = windows and WindowRunner(first.grid, windows)
        self._own = self._sample(first)
        self._ladder = [self._varied(self._own, first.mesh.finer(-1)), self._own]

    def add(self, trial: Trial) -> None:
        """One on the next rung, or on the last with more steps."""
        has_climbed = trial.mesh.lattice.shape != self._own.mesh.lattice.shape
        self._own = self._sample(trial)
        self._ladder = [*(self._ladder[-2:] if has_climbed else self._ladder[:-1]), self._own]

    def cell_order(self, trial: Trial) -> float:
        """The highest that is believed. Where a rate meets an end of its box, errors can be small by luck."""
        if trial.has_jumping_rate and _is_changed_by_sgd_steps(trial, self._own.estimates):
            return 1.0  # One step then takes clients on the two sides of a jump far apart.
        is_narrow = np.any(trial.types.population.start_std < trial.mesh.lattice.spacing)
        # A cost of the density feels a start under a cell wide, and windows read the policy by linear interpolation.
        is_rough = trial.has_jumping_rate or (trial.mesh.knots.size and is_narrow) or self._windows
        return 2.0 if is_rough else trial.mesh.scheme.cell_order

    def known_errors(self, trial: Trial) -> Errors:
        """Those that take no further solve. None are known if another source may be what the ladder shows."""
        by_rung = [sample.estimates for sample in self._ladder]
        *earlier, later = (abs(one - other).share_of(trial.scale) for one, other in pairwise(by_rung))
        is_converging = all(change > trial.mesh.ratio * later for change in earlier) and self._amplification < 2
        return self._of_ladder(trial, by_rung, self._ladder) if is_converging else {}

    def grid_errors(self, trial: Trial) -> Errors:
        """All but what the trial's own windows add."""
        if trial.game.grid.is_given:  # A user's grid may be too coarse to go two rungs down.
            self._ladder.append(self._varied(self._own, trial.mesh.finer(1)))
        elif len(self._ladder) < 3:
            self._ladder.insert(0, self._varied(self._ladder[0], trial.mesh.finer(-2)))
        coarsest = self._ladder[0]
        order = trial.mesh.scheme.time_order
        shorter = self._varied(coarsest, replace(coarsest.mesh, steps=None, least_steps=1.4 * coarsest.steps))
        share_gone = 1 - (coarsest.steps / shorter.steps) ** order
        coarsest_step_error = (coarsest.estimates - shorter.estimates) * (1 / share_gone)

        def step_error(sample: _Sample) -> Estimates:
            return coarsest_step_error * (coarsest.steps / sample.steps) ** order

        def exact_in_time(sample: _Sample) -> Estimates:
            return sample.estimates - step_error(sample)

        probes = {source: self._varied(coarsest, mesh) for source, mesh in _probes(coarsest)}
        samples = [*self._ladder, shorter, *probes.values()]
        errors = self._of_ladder(trial, [exact_in_time(sample) for sample in self._ladder], samples)
        errors[Source.STEPS] = abs(step_error(self._own)) * _MARGINS[Source.STEPS]
        for source, probe in probes.items():
            change = pooled(abs(exact_in_time(probe) - exact_in_time(coarsest)))
            if source is Source.WALLS:
                # Beside a wall the order is low, so much of the change may be gone on the trial's own lattice.
                left = pooled(abs(exact_in_time(probe) - exact_in_time(self._own)))
                # The wall's effects can also cancel by luck, which the mass beside it cannot.
                least = (change * (1 / 6)).at_least(trial.scale * (0.2 * trial.resolution.edge_mass.max()))
                change = change.at_most(left).at_least(least)
            errors[source] = change * _MARGINS[source]
        return errors

    def with_window_errors(self, errors: Errors, trial: Trial, observed: Observation) -> Errors:
        if not observed.windows:
            return errors
        walls = errors[Source.WALLS] + trial.scale * observed.windows.outside_mass.max()
        return errors | {Source.WALLS: walls, Source.WINDOWS: self._window_error(trial, observed)}

    def _of_ladder(self, trial: Trial, by_rung: list[Estimates], samples: list[_Sample]) -> Errors:
        cells = remaining_error(by_rung, trial.mesh.ratio, self.cell_order(trial), trial.scale)
        if self._own is not self._ladder[-1]:
            cells += abs(by_rung[1] - by_rung[2])
        residuals = np.array([sample.residual for sample in samples])
        has_converged = residuals <= self._tolerance
        # A coarse lattice on which the iteration does not settle is cured by finer cells, and not by a lower tolerance.
        cells += trial.scale * residuals.max(where=~has_converged, initial=0.0)
        distance = 2 * self._amplification * residuals.max(where=has_converged, initial=ROUNDING)
        return {Source.CELLS: cells, Source.ITERATION: trial.scale * distance}

    def _window_error(self, trial: Trial, observed: Observation) -> Estimates:
        assert observed.windows
        middling = observed.windows.runner.finer(1 / self._window_ratio)
        small = self._own.estimates
        if not self._saves_on_windows:
            small = middling.finer(1 / self._window_ratio).estimates(trial)
        by_size = [small, middling.estimates(trial), observed.estimates]
        error = remaining_error(by_size, self._window_ratio, _WINDOW_ORDER, trial.scale)
        error += observed.windows.trimmed
        return error.at_least(observed.windows.gap) if observed.windows.gap else error

    def _varied(self, sample: _Sample, mesh: Mesh) -> _Sample:
        grid = sample.grid if mesh.has_grid_of(sample.mesh) else None
        # A solve that stops at its guess would miss an effect that the mean field amplifies.
        mesh = replace(mesh, tolerance=max(self._tolerance / (1 if self._amplification < 2 else 10), ROUNDING))
        return self._sample(self._study.solve(mesh, sample.mean_field, grid=grid))

    def _sample(self, trial: Trial) -> _Sample:
        estimates = self._windows.estimates(trial) if self._windows else trial.estimates
        return _Sample(trial.mesh, trial.grid, trial.steps, trial.mean_field, trial.residuals[-1], estimates)


def _probes(sample: _Sample) -> Iterator[tuple[Source, Mesh]]:
    mesh = replace(sample.mesh, steps=sample.steps)
    share = _DRAWN_IN if sample.grid.types.game.grid.bounds else _PUSHED_OUT
    walled = mesh.widened(np.full((len(mesh.lattice.shape), 2), share))
    floor = mesh.floor * walled.lattice.size / mesh.lattice.size
    yield Source.WALLS, replace(walled, least_steps=sample.steps, floor=floor)
    if mesh.knots.size:
        yield Source.KNOTS, replace(mesh, knots=np.union1d(mesh.knots, (mesh.knots[1:] + mesh.knots[:-1]) / 2))
    if sample.mean_field.crowding:
        # The error is in proportion to the floor, and a lower one would be harder to solve for.
        yield Source.FLOOR, replace(mesh, floor=2 * mesh.floor)


def finer_in(source: Source, mesh: Mesh, trial: Trial, excess: float) -> Mesh | None:
    """The mesh that should cut a source's error by somewhat more than `excess`, or None if there is none."""

    def factor(order: float) -> float:
        return float(np.clip((2 * excess) ** (1 / order), 1.3, 4.0))

    match source:
        case Source.CELLS:
            return mesh.finer(1)
        case Source.STEPS:
            return replace(mesh, least_steps=trial.steps * factor(mesh.scheme.time_order))
        case Source.KNOTS if crowd := trial.flow.crowd:
            count = math.ceil(mesh.knots.size * min(1.2 * factor(4), 2))
            knots = fitted_knots(crowd.crowding, crowd.densities, count)
            return replace(mesh, knots=knots, least_steps=max(mesh.least_steps, 2 * count))
        case Source.FLOOR if mesh.floor > ROUNDING:
            return replace(mesh, floor=mesh.floor / max(5 * excess, 2))
        case Source.WINDOWS if mesh.windows:
            return replace(mesh, windows=mesh.windows.finer(min(factor(_WINDOW_ORDER), mesh.ratio**2)))
        case Source.ITERATION if mesh.tolerance > ROUNDING:
            return replace(mesh, tolerance=max(mesh.tolerance / max(30 * excess, 10), ROUNDING))
        case Source.KNOTS | Source.FLOOR | Source.WINDOWS | Source.ITERATION | Source.WALLS:
            return None  # The loop moves the walls itself, and the others are as fine as they can be.
        case _:
            assert_never(source)


def _is_changed_by_sgd_steps(trial: Trial, followed: Estimates) -> bool:
    """Whether SGD's steps change a final spread by a tenth, on a grid that resolves the clouds in continuous time."""
    is_changed = not np.allclose(followed.final_std, trial.estimates.final_std, rtol=0.1, atol=0)
    return is_changed and trial.game.dynamics.aggregation == "rounds" and not trial.coarseness
