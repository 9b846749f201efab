"""How far a solve's costs and final moments may be off. Each source is measured by a solve that varies it alone.

All but the cells are varied on the coarsest of three lattices, where that is cheap.
"""

import math
from dataclasses import dataclass, replace
from enum import StrEnum, auto

import numpy as np

from mfgfl.engines.grid.mesh import RATIOS, Mesh
from mfgfl.engines.grid.observing import Observation
from mfgfl.engines.grid.solving import Trial
from mfgfl.engines.grid.statistics import Estimates
from mfgfl.engines.grid.windowing import WindowRunner
from mfgfl_solvers.mfg.response import MeanField
from mfgfl_solvers.pde.crowding import fitted_knots
from mfgfl_solvers.pde.schemes import HIGH_ORDER, MONOTONE

ROUNDING = 1e-13
# Where a rate meets an end of its box the errors change sign from grid to grid, and can be small by luck. So no higher
# order is believed than the scheme is sure to have there.
_LEAST_ORDER = 0.7
CELL_ORDER = {MONOTONE: 2.0, HIGH_ORDER: 3.0}
_TIME_ORDER = {MONOTONE: 1.0, HIGH_ORDER: 2.0}
_WINDOW_ORDER = 2.0
_JUMPING_MASS = 2e-3
# As shares of the box. A user's functions may not be defined beyond `grid.bounds`, so those walls are drawn in.
_PUSHED_OUT, _DRAWN_IN = 0.1, -0.03


class Source(StrEnum):
    CELLS = auto()
    STEPS = auto()
    KNOTS = auto()
    WALLS = auto()
    FLOOR = auto()
    WINDOWS = auto()
    ITERATION = auto()


Errors = dict[Source, Estimates]
_MARGINS = {Source.STEPS: 1.05, Source.WALLS: 3.0, Source.KNOTS: 2.0, Source.FLOOR: 1.5}


@dataclass(frozen=True)
class _Sample:
    """What is kept of a trial."""

    mesh: Mesh
    steps: int
    mean_field: MeanField
    residual: float
    estimates: Estimates


class ErrorMeter:
    """For the trials of one ladder, whose meshes differ only in their cells and steps."""

    def __init__(self, first: Trial, windows: WindowRunner | None, amplification: float, tolerance: float) -> None:
        """`amplification` turns a residual into a distance from the fixed point. `tolerance` is for varied solves."""
        self._tolerance = tolerance
        self._study = first.study
        self._amplification = amplification
        weights = len(first.mesh.lattice.shape)
        self._window_ratio = RATIOS[HIGH_ORDER][weights]
        # Small windows show how one policy differs from another about as well as large ones, where they save time.
        self._saves_on_windows = weights > 1 or self._study.types.game.dynamics.aggregation == "continuous"
        self._windows = windows.finer(self._window_ratio**-2) if windows and self._saves_on_windows else windows
        self._own = self._sample(first)
        coarser = self._varied(self._own, first.mesh.finer(-1))
        if self._study.types.game.grid.is_given:  # A user's grid may be too coarse to go two rungs down.
            self._ladder = [coarser, self._own, self._varied(self._own, first.mesh.finer(1))]
        else:
            self._ladder = [self._varied(coarser, first.mesh.finer(-2)), coarser, self._own]

    def add(self, trial: Trial) -> None:
        """One on the next rung, or on the last with more steps."""
        has_climbed = trial.mesh.lattice.shape != self._own.mesh.lattice.shape
        self._own = self._sample(trial)
        self._ladder = [*(self._ladder[1:] if has_climbed else self._ladder[:2]), self._own]

    def is_converging(self, trial: Trial) -> bool:
        """If not, another source may be what the ladder shows."""
        coarse, middle, fine = (sample.estimates for sample in self._ladder)
        fall = abs(middle - coarse).share_of(trial.scale) / max(abs(fine - middle).share_of(trial.scale), 1e-300)
        return fall > trial.mesh.ratio and self._amplification < 2

    def known_errors(self, trial: Trial) -> Errors:
        """Those that take no further solve. The cells' includes that of the time steps that shrank with them."""
        return self._of_ladder(trial, [sample.estimates for sample in self._ladder], self._ladder)

    def all_errors(self, trial: Trial, seen: Observation) -> Errors:
        coarsest, order = self._ladder[0], _TIME_ORDER[trial.mesh.scheme]
        shorter = self._varied(coarsest, replace(coarsest.mesh, steps=None, least_steps=1.4 * coarsest.steps))
        share_gone = 1 - (coarsest.steps / shorter.steps) ** order
        coarsest_step_error = (coarsest.estimates - shorter.estimates) * (1 / share_gone)

        def step_error(sample: _Sample) -> Estimates:
            return coarsest_step_error * (coarsest.steps / sample.steps) ** order

        def exact_in_time(sample: _Sample) -> Estimates:
            return sample.estimates - step_error(sample)

        probes = {Source.WALLS: self._with_other_walls(coarsest)}
        if coarsest.mesh.knots.size:
            probes[Source.KNOTS] = self._with_twice_the_knots(coarsest)
        if coarsest.mean_field.crowding:
            # The error is in proportion to the floor, and a lower one would be harder to solve for.
            doubled = replace(coarsest.mesh, floor=2 * coarsest.mesh.floor, steps=coarsest.steps)
            probes[Source.FLOOR] = self._varied(coarsest, doubled)
        samples = [*self._ladder, shorter, *probes.values()]
        errors = self._of_ladder(trial, [exact_in_time(sample) for sample in self._ladder], samples)
        errors[Source.STEPS] = abs(step_error(self._own)) * _MARGINS[Source.STEPS]
        for source, probe in probes.items():
            # On the coarsest lattice a wall acts from up to a cell further out, and a start is blurred.
            errors[source] = _pooled(abs(exact_in_time(probe) - exact_in_time(coarsest))) * _MARGINS[source]
        if seen.windows:
            errors[Source.WALLS] += trial.scale * seen.windows.outside_mass.max()
            errors[Source.WINDOWS] = self._window_error(trial, seen)
        return errors

    def _of_ladder(self, trial: Trial, by_rung: list[Estimates], samples: list[_Sample]) -> Errors:
        # Windows read the policy by linear interpolation.
        order = CELL_ORDER[MONOTONE if self._windows or _is_rough(trial) else trial.mesh.scheme]
        cells = _remaining_error(by_rung, trial.mesh.ratio, order, trial.scale)
        if self._own is not self._ladder[-1]:
            cells += abs(by_rung[1] - by_rung[2])
        residuals = np.array([sample.residual for sample in samples])
        has_converged = residuals <= self._tolerance
        # A coarse lattice on which the iteration does not settle is cured by finer cells, and not by a lower tolerance.
        cells += trial.scale * residuals.max(where=~has_converged, initial=0.0)
        distance = 2 * self._amplification * residuals.max(where=has_converged, initial=ROUNDING)
        return {Source.CELLS: cells, Source.ITERATION: trial.scale * distance}

    def _with_other_walls(self, sample: _Sample) -> _Sample:
        share = _DRAWN_IN if self._study.types.game.grid.bounds else _PUSHED_OUT
        mesh = sample.mesh.widened(np.full((len(sample.mesh.lattice.shape), 2), share))
        floor = sample.mesh.floor * mesh.lattice.size / sample.mesh.lattice.size
        return self._varied(sample, replace(mesh, least_steps=sample.steps, floor=floor))

    def _with_twice_the_knots(self, sample: _Sample) -> _Sample:
        knots = sample.mesh.knots
        doubled = np.union1d(knots, (knots[1:] + knots[:-1]) / 2)
        return self._varied(sample, replace(sample.mesh, knots=doubled, steps=sample.steps))

    def _window_error(self, trial: Trial, seen: Observation) -> Estimates:
        assert seen.windows
        middling = seen.windows.runner.finer(1 / self._window_ratio)
        small = (
            self._own.estimates if self._saves_on_windows else middling.finer(1 / self._window_ratio).estimates(trial)
        )
        by_size = [small, middling.estimates(trial), seen.estimates]
        error = _remaining_error(by_size, self._window_ratio, _WINDOW_ORDER, trial.scale)
        gap = seen.windows.gap
        return error.at_least(Estimates(*np.array([gap.cost, gap.moments, gap.moments]))) if gap else error

    def _varied(self, sample: _Sample, mesh: Mesh) -> _Sample:
        return self._sample(self._study.solve(replace(mesh, tolerance=self._tolerance), sample.mean_field))

    def _sample(self, trial: Trial) -> _Sample:
        solution = trial.solution
        estimates = self._windows.estimates(trial) if self._windows else trial.estimates
        return _Sample(trial.mesh, trial.steps, solution.mean_field, solution.residuals[-1], estimates)


def finer_in(source: Source, mesh: Mesh, trial: Trial, excess: float) -> Mesh | None:
    """The mesh that should cut a source's error by somewhat more than `excess`, or None if there is none."""

    def factor(order: float) -> float:
        return float(np.clip((2 * excess) ** (1 / order), 1.3, 4.0))

    match source:
        case Source.CELLS:
            return mesh.finer(1)
        case Source.STEPS:
            return replace(mesh, least_steps=trial.steps * factor(_TIME_ORDER[mesh.scheme]))
        case Source.KNOTS if crowd := trial.solution.flow.crowd:
            count = math.ceil(mesh.knots.size * min(1.2 * factor(4), 2))
            knots = fitted_knots(crowd.crowding, crowd.densities, count)
            return replace(mesh, knots=knots, least_steps=max(mesh.least_steps, 2 * count))
        case Source.FLOOR if mesh.floor > ROUNDING:
            return replace(mesh, floor=mesh.floor / max(5 * excess, 2))
        case Source.WINDOWS if mesh.windows:
            return replace(mesh, windows=mesh.windows.finer(min(factor(_WINDOW_ORDER), mesh.ratio**2)))
        case Source.ITERATION if mesh.tolerance > ROUNDING:
            return replace(mesh, tolerance=max(mesh.tolerance / max(30 * excess, 10), ROUNDING))
    return None


def _is_rough(trial: Trial) -> bool:
    """No scheme keeps its order where a rate jumps, or where a cost of the density feels a start under a cell wide."""
    problem, flow, lattice = trial.solution.passes.problem, trial.solution.flow, trial.mesh.lattice
    if trial.mesh.knots.size and np.any(trial.study.types.population.start_std < lattice.spacing):
        return True
    sampled = slice(None, None, len(flow.masses) // 8 + 1)
    halves = (problem.highest_rate - problem.lowest_rate) / 2
    for weight, stride in enumerate(lattice.strides):
        rates = flow.policy[sampled, :, weight]
        is_jump = np.abs(rates[..., stride:] - rates[..., :-stride]) > halves[:, weight, None]
        if np.vecdot(flow.masses[sampled, :, stride:], is_jump).mean(axis=0).max() > _JUMPING_MASS:
            return True
    return False


def _remaining_error(by_grid: list[Estimates], ratio: float, most_order: float, scale: Estimates) -> Estimates:
    """On the last of three grids, whose spacings fall by `ratio`. `scale` makes costs and lengths comparable.

    If errors fall as the spacing to some order, the changes still to come are a geometric series. Its first term is
    taken from whichever of the two observed changes gives the larger.
    """
    coarse, middle, fine = by_grid
    earlier, later = abs(middle - coarse), abs(fine - middle)
    fall = max(earlier.share_of(scale), 1e-300) / max(later.share_of(scale), 1e-300)
    order = min(max(math.log(fall, ratio), _LEAST_ORDER), most_order)
    return _pooled(later.at_least(earlier * ratio**-order)) * (1.5 / (ratio**order - 1))


def _pooled(changes: Estimates) -> Estimates:
    """One figure's change can vanish by luck, so none is taken to be far below the largest of its kind."""
    in_moments = np.maximum(changes.final_mean, changes.final_std).max(axis=0)
    return changes.at_least(Estimates(changes.cost.max(), in_moments, in_moments) * 0.4)
