"""Choosing among a game's equilibria, and searching for more of them. It is a search, and no proof."""

import itertools

import numpy as np

from mfgfl.engines.grid.mesh import first_knots_for
from mfgfl.engines.grid.refining import RefinedSolution, Refinement
from mfgfl.engines.grid.sizing.first_mesh import first_meshes, first_pilot
from mfgfl.engines.grid.sizing.pilot import Pilot, run_pilots, widest_grid
from mfgfl.engines.grid.solving import Study
from mfgfl.game.interactions import needs_density
from mfgfl_solvers.mfg.estimates import Estimates, total
from mfgfl_solvers.mfg.response import MeanField, gathered_at, halfway
from mfgfl_solvers.mfg.stability import departures
from mfgfl_solvers.runtime.arrays import Floats

MOST_EQUILIBRIA = 12
# As a share of the scale: solutions whose costs and final moments are closer than this are one.
_SAME_EQUILIBRIUM = 0.01


def equilibria_from(study: Study, guess: MeanField | None, wants_estimate: bool) -> list[RefinedSolution]:
    """The one that the method finds, and any others that `auto` meets. The best comes first.

    `auto` looks on both sides of an unstable equilibrium, and of a first guess that repels its iteration. So it does
    for a planner among several basins, since the iteration reaches only the optimum of one.
    """
    game = study.types.game
    is_auto = study.solver.method == "auto"
    search = _Search(study, wants_estimate, leaves_unstable=is_auto)
    was_repelled = search.start_from(guess)
    # A running cost of the density repels by its stiffness alone.
    is_on_a_ridge = was_repelled and not needs_density(game.cost.interaction)
    may_plan_better = game.solver.objective == "social" and game.may_have_basins
    if is_auto and guess is None and (is_on_a_ridge or may_plan_better):
        axes = np.eye(len(study.types.parameters))
        search.start_towards(0.3 * np.vstack([axes, -axes]))
    return search.ranked()


def all_equilibria(study: Study, guess: MeanField | None, wants_estimate: bool) -> list[RefinedSolution]:
    """Also from guesses all over the box, and from between the stable ones. The best comes first."""
    search = _Search(study, wants_estimate, leaves_unstable=True)
    search.start_from(guess)
    directions = [own for own in itertools.product((-1, 0, 1), repeat=len(study.types.parameters)) if any(own)]
    for share in (0.1, 0.3, 0.8):
        search.start_towards(share * np.array(directions))
    stable = [found.trial.mean_field for found in search.ranked() if found.is_stable]
    for one, other in itertools.combinations(stable, 2):
        # Anderson's method goes to the nearest equilibrium, stable or not.
        search.start_from(halfway(one, other), method="anderson")
    return search.ranked()


class _Search:
    def __init__(self, study: Study, wants_estimate: bool, leaves_unstable: bool) -> None:
        self._study = study
        # Newton-Krylov follows the clients' learning, and so stays in a guess's basin.
        self._learning = study.with_solver(method="newton")
        self._wants_estimate = wants_estimate
        self._leaves_unstable = leaves_unstable
        self._found: list[RefinedSolution] = []
        self._piloted: list[Estimates] = []

    def start_from(self, guess: MeanField | None, method: str | None = None, pilot: Pilot | None = None) -> bool:
        """Returns whether the guess repelled the iteration."""
        if len(self._found) >= MOST_EQUILIBRIA:
            return False
        study = self._study.with_solver(method=method) if method else self._study
        if pilot := pilot or first_pilot(study, guess):
            self._piloted.append(pilot.trial.estimates)
            guess = guess or pilot.trial.mean_field
        refined = Refinement(study, self._wants_estimate).run(guess, *first_meshes(study, pilot))
        trial = refined.trial
        if not self._found or (trial.converged and not any(_are_one(refined, known) for known in self._found)):
            self._found.append(refined)
            if self._leaves_unstable and refined.stability and refined.stability.eigenvalue.real >= 1:
                for departure in departures(trial, refined.stability):
                    self.start_from(self._learning.solve(trial.mesh, departure).mean_field)
        return (pilot or trial).was_repelled

    def start_towards(self, offsets: Floats) -> None:
        """From guesses that everyone gathers at one place. `offsets` are shares of the way from the start to a wall."""
        grid = widest_grid(self._study)
        start = self._study.types.population.start_mean
        passes = grid.passes(grid.whole_steps(1), first_knots_for(grid.types.game, grid.lattice))
        for offset in offsets if passes.answers_mean_field else ():
            place = start + offset * np.where(offset > 0, grid.lattice.high - start, start - grid.lattice.low)
            pilot = run_pilots(self._learning, gathered_at(passes.problem, place))
            gaps = (abs(pilot.trial.estimates - earlier) for earlier in self._piloted)
            if not any(gap.share_of(pilot.trial.scale) < _SAME_EQUILIBRIUM for gap in gaps):
                self.start_from(None, pilot=pilot)

    def ranked(self) -> list[RefinedSolution]:
        """The stable ones come first, and among them the least costly. A solve that failed stands only alone."""
        shares = self._study.types.shares
        converged = [found for found in self._found if found.trial.converged] or self._found
        return sorted(converged, key=lambda found: (not found.is_stable, shares @ found.observed.history.cost))


def _are_one(one: RefinedSolution, other: RefinedSolution) -> bool:
    allowed = one.trial.scale * _SAME_EQUILIBRIUM
    if one.errors and other.errors:
        allowed = allowed * 0.01 + total([*one.errors.values(), *other.errors.values()]) * 3
    gap = abs(one.observed.estimates - other.observed.estimates)
    return one.is_stable == other.is_stable and gap.share_of(allowed) < 1
