"""The method that [solver] names for finding a mean field."""

from mfgfl.game.settings import Solver
from mfgfl_solvers.fixed_point import Anderson, Update, fictitious_play, picard


def update_rule(solver: Solver) -> Update:
    if solver.method == "anderson":
        return Anderson()
    return picard(solver.damping) if solver.method == "picard" else fictitious_play()
