"""The grid's one loop: solve, measure each source of error, and refine the one that dominates.

A trial goes through the checks in order, and the first that it fails gives the next mesh.
What the user gave stays as it is. So on a given grid the loop only moves automatic walls out of the clients' way.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mfgfl.engines.grid import warnings as checks
from mfgfl.engines.grid.error_sources import ErrorMeter, Errors, Source, finer_in
from mfgfl.engines.grid.mesh import Mesh
from mfgfl.engines.grid.observing import Observation, needs_windows, observe
from mfgfl.engines.grid.sizing.budget import iteration_seconds, require_affordable, tabulation_seconds, window_seconds
from mfgfl.engines.grid.solving import Study, Trial
from mfgfl.errors import InputError
from mfgfl.limits import time_limit_seconds
from mfgfl_solvers.mfg.estimates import total
from mfgfl_solvers.mfg.response import MeanField
from mfgfl_solvers.mfg.stability import Stability, stability_of
from mfgfl_solvers.pde.schemes import HIGH_ORDER, MONOTONE
from mfgfl_solvers.runtime.arrays import Flags

_MOST_WIDENINGS = 12
# As shares of the box. The high-order scheme's is tight, and seldom far short.
_WIDENING = {HIGH_ORDER: 0.25, MONOTONE: 0.75}
_MOST_HIGH_ORDER_POINTS = 700
_USUAL_REGRET = 2e-6
# Past this an eigenvalue decides something, so it is found on the result's own lattice.
_DOUBTFUL_EIGENVALUE = 0.5
# What one more mesh may take: with no accuracy asked for, and for one that the limits will not let it meet.
_USUAL_SECONDS = {HIGH_ORDER: 12.0, MONOTONE: 1.5}
_PATIENT_SECONDS = 30.0
_WALLS_TOO_NEAR = "the walls are too near. Set wider grid.bounds."


@dataclass(frozen=True)
class RefinedSolution:
    """All that a result is made from."""

    trial: Trial
    observed: Observation
    stability: Stability | None
    errors: Errors
    """Empty if there is no estimate."""
    warnings: tuple[str, ...]

    @property
    def is_stable(self) -> bool:
        return bool(self.stability and self.stability.is_stable)


class Refinement:
    """Each `_for_…` method returns the mesh that its check calls for, or None if the check is passed or cannot be."""

    def __init__(self, study: Study, wants_estimate: bool) -> None:
        self._study = study
        game = study.types.game
        self._is_chosen = not (game.grid.is_given or study.given_policy)
        self._wants_estimate = wants_estimate or self._is_chosen
        self._widenings_left = 0 if game.grid.bounds else _MOST_WIDENINGS
        has_own_tolerance = "tolerance" in game.solver.model_fields_set
        self._may_lower_tolerance = self._is_chosen and bool(game.grid.accuracy or not has_own_tolerance)
        self._may_retry = self._is_chosen
        self._obstacle = ""
        self._stability: Stability | None = None
        self._meter: ErrorMeter | None = None

    def run(self, guess: MeanField | None, mesh: Mesh, fallback: Mesh | None = None) -> RefinedSolution:
        """`fallback` is a monotone mesh, for clouds that prove too sharp for the high-order scheme."""
        while True:
            self._trial = self._study.solve(mesh, guess, is_saved=True)
            self._observed: Observation | None = None
            self._errors: Errors = {}
            finer = self._for_walls_reached() or self._for_convergence() or self._for_sharp_clouds(fallback)
            finer = finer or self._for_errors() or self._for_walls_passed()
            if finer is None:
                return self._concluded()
            mesh = finer
            guess = self._trial.mean_field
            del self._trial, self._observed  # Their memory goes before the next is made.

    def _observation(self) -> Observation:
        self._observed = self._observed or observe(self._trial)
        return self._observed

    @property
    def _mesh(self) -> Mesh:
        """The trial's, with the windows that it proved to need."""
        windows = self._observed and self._observed.windows
        return replace(self._trial.mesh, windows=windows.runner.size) if windows else self._trial.mesh

    def _restarted(self, mesh: Mesh) -> Mesh:
        """For a change that the coarser lattices' results do not share."""
        self._meter = self._stability = None
        return mesh

    def _widened(self, mesh: Mesh, walls: Flags, share: float) -> Mesh | None:
        if not (self._widenings_left and walls.any()):
            return None
        self._widenings_left -= 1
        return self._restarted(mesh.widened(np.where(walls, share, 0.0), keeps_points=not self._is_chosen))

    def _for_walls_reached(self) -> Mesh | None:
        share = _WIDENING[self._mesh.scheme]
        return self._widened(self._mesh, self._trial.resolution.edge_mass > checks.EDGE_MASS, share)

    def _for_walls_passed(self) -> Mesh | None:
        """SGD's steps can overshoot the fixed grid's density."""
        windows = self._observation().windows
        return self._widened(self._trial.mesh, windows.outside_mass > checks.EDGE_MASS, 0.5) if windows else None

    def _for_convergence(self) -> Mesh | None:
        """On a coarse lattice a jumping rate or ripples above the floor can keep the iteration from settling."""
        if self._trial.converged or not self._may_retry:
            return None
        self._may_retry = False
        finer = replace(self._mesh.finer(1), floor=10 * self._mesh.floor)
        return None if _obstacle_to(finer, self._trial, is_needed=bool(finer.knots.size)) else self._restarted(finer)

    def _for_sharp_clouds(self, fallback: Mesh | None) -> Mesh | None:
        """Under `rounds` the windows resolve the clouds, and the grid has only the smooth value to hold."""
        trial = self._trial
        is_continuous = trial.game.dynamics.aggregation == "continuous"
        may_ripple = is_continuous and trial.mesh.scheme.has_signed_masses and not trial.mesh.windows
        if not (self._is_chosen and may_ripple and trial.converged and trial.coarseness):
            return None
        finer = trial.mesh.finer(1)
        obstacle = _obstacle_to(finer, trial)
        if fallback and (obstacle or trial.mesh.lattice.size > _MOST_HIGH_ORDER_POINTS):
            return self._restarted(fallback)
        return None if obstacle else self._restarted(finer)

    def _for_errors(self) -> Mesh | None:
        trial = self._trial
        if not trial.converged or self._study.given_policy:
            return None
        if self._stability is None or _is_doubtful(self._stability, trial):
            self._stability = _stability(trial)
        if not self._wants_estimate:
            return None
        tolerance = trial.mesh.tolerance
        if self._may_lower_tolerance:
            tolerance = trial.needed_tolerance(self._stability.amplification)
        if tolerance < 0.3 * trial.mesh.tolerance and not self._meter:
            # Near a bifurcation no other source can be measured until the iteration is far more exact.
            return replace(trial.mesh, tolerance=tolerance)
        if self._meter and (trial.mesh.windows or not needs_windows(trial)):
            self._meter.add(trial)
        else:
            is_sized = trial.mesh.windows and trial.mesh.windows.steps
            if needs_windows(trial) and not is_sized and (wider := self._for_walls_passed()):
                return wider
            tolerance = max(tolerance, trial.mesh.tolerance)
            self._meter = ErrorMeter(trial, self._mesh.windows, self._stability.amplification, tolerance)
        if finer := self._for_dominant(self._meter.known_errors(trial)):
            return finer
        errors = self._meter.grid_errors(trial)
        if self._mesh.windows and (finer := self._for_dominant(errors)):
            return finer  # Before the dearest measure.
        self._errors = self._meter.with_window_errors(errors, trial, self._observation())
        return self._for_dominant(self._errors) or self._for_regret()

    def _for_regret(self) -> Mesh | None:
        """A rate that jumps is smoothed over a cell, which on a high-order grid is wide enough to cost something."""
        trial = self._trial
        observed = self._observation()
        game = trial.game
        is_usual = self._is_chosen and not (game.grid.accuracy or observed.windows) and game.solver.objective == "nash"
        usual_regret = max(_USUAL_REGRET, trial.residuals[-1])  # No finer grid cures what a loose iteration leaves.
        is_exploitable = trial.types.shares @ observed.regret > usual_regret * trial.scale.cost.max()
        if is_usual and is_exploitable and trial.mesh.scheme.smooths_jumps:
            return self._refined(Source.CELLS, 1.0)
        return None

    def _for_dominant(self, errors: Errors) -> Mesh | None:
        """A source that cannot be refined is passed over, while the others are large enough beside it to matter."""
        if not self._is_chosen or total(errors.values()).share_of(self._trial.allowed_error) <= 1:
            return None
        shares = {source: error.share_of(self._trial.allowed_error) for source, error in errors.items()}
        stuck = 0.0
        for source in sorted(shares, key=lambda source: -shares[source]):
            room = 1 - stuck if stuck < 0.9 else stuck
            if sum(shares.values()) - stuck <= room:
                break
            if finer := self._refined(source, shares[source] / room):
                return finer
            stuck += shares[source]
        return None

    def _refined(self, source: Source, excess: float) -> Mesh | None:
        """`excess` is the source's error over all that is allowed."""
        trial = self._trial
        mesh = self._mesh
        if source is Source.WALLS:
            edge_mass = trial.resolution.edge_mass
            finer = self._widened(mesh, edge_mass >= 0.03 * edge_mass.max(), 0.12)
        elif source is Source.ITERATION and not self._may_lower_tolerance:
            finer = None
        else:
            finer = finer_in(source, mesh, trial, excess)
        if finer is None:
            obstacle = _WALLS_TOO_NEAR if source is Source.WALLS else "rounding leaves no more to gain."
        elif source is Source.CELLS and self._meter:
            obstacle = _obstacle_to(finer, trial, min(excess, 1e30), self._meter.cell_order(trial))
        else:
            obstacle = _obstacle_to(finer, trial)
        self._obstacle = (self._obstacle or obstacle) if obstacle else ""  # The first since a mesh was last refined.
        if finer is None or obstacle:
            return None
        return finer if source in (Source.CELLS, Source.STEPS) else self._restarted(finer)

    def _concluded(self) -> RefinedSolution:
        trial = self._trial
        observed = self._observation()
        error = total(self._errors.values()) if self._is_chosen and self._errors else None
        warnings = tuple(checks.trial_warnings(trial, observed.windows, error, self._obstacle))
        return RefinedSolution(trial, observed, self._stability if trial.converged else None, self._errors, warnings)


def _stability(trial: Trial) -> Stability:
    study = trial.study
    mean_field = trial.mean_field
    study.progress.label = "Testing the equilibrium's stability"
    if trial.passes.answers_mean_field and not trial.game.has_callable_interaction:
        coarse = study.grid(trial.mesh.finer(-2))
        steps = coarse.first_steps(mean_field, is_saved=False)
        stability = stability_of(coarse.passes(steps, trial.mesh.knots, is_saved=False), mean_field)
        if not _is_doubtful(stability, trial):
            return stability
    return stability_of(trial.passes, mean_field)


def _is_doubtful(stability: Stability, trial: Trial) -> bool:
    """Whether a finer lattice might change the verdict. A callable can reward patterns too fine for a coarse one."""
    return not stability.eigenvalue.real < _DOUBTFUL_EIGENVALUE or trial.game.has_callable_interaction


def _obstacle_to(mesh: Mesh, trial: Trial, excess: float = 1.0, order: float = 2.0, is_needed: bool = False) -> str:
    """Why this mesh should not follow the trial's, or nothing.

    The cells' error is `excess` times what is allowed, and is believed to fall at this order at the most.
    """
    types = trial.types
    losses = trial.study.losses
    finer_cells = float((trial.mesh.lattice.spacing / mesh.lattice.spacing).max())
    steps = math.ceil(max(trial.steps * finer_cells**2, mesh.least_steps))
    in_windows = window_seconds(types, mesh.windows) if mesh.windows else 0.0
    in_passes = (trial.evaluations + 3) * iteration_seconds(types, mesh.lattice, steps, mesh.scheme)
    seconds = in_passes + 4 * in_windows + tabulation_seconds(losses, mesh.lattice.size)
    if not (is_needed or types.game.grid.accuracy) and seconds > _USUAL_SECONDS[mesh.scheme]:
        return "a finer grid would be slow."
    try:
        require_affordable(types, losses, mesh.lattice, steps, mesh.scheme, mesh.windows, remedy="")
    except InputError as refusal:
        return f"it would take more. {refusal}".strip()
    weights = len(mesh.lattice.shape)
    if order <= 1 and in_passes * (excess / mesh.ratio) ** (weights + 2) > _PATIENT_SECONDS:
        return (
            "errors fall too slowly where SGD's long steps meet a rate that jumps. Use more and smaller local steps, "
            'set grid.points, or set solver.engine = "schedule".'
        )
    hoped_growth = (excess ** (1 / (order + 1)) / mesh.ratio) ** (weights + 1)
    if seconds > _PATIENT_SECONDS and in_passes * max(hoped_growth, 1) > time_limit_seconds():
        return "the grid that it needs would take longer than MFGFL_MAX_HOURS allows."
    return ""
