"""The method that [solver] names for finding a mean field."""

from mfgfl.errors import InputError
from mfgfl.game.settings import Solver
from mfgfl_solvers.fixed_point import (
    Anderson,
    AndersonThenNewton,
    NewtonKrylov,
    ResidualAt,
    Update,
    fictitious_play,
    picard,
)


def update_rule(solver: Solver) -> Update:
    """For a map that has no derivative to go by, as one that is sampled."""
    if solver.method == "newton":
        raise InputError('solver.method: "newton" needs the grid engine. For schedules, remove the key.')
    if solver.method == "picard":
        return picard(solver.damping)
    return fictitious_play() if solver.method == "fictitious_play" else Anderson()


def grid_update_rule(solver: Solver, residual_at: ResidualAt) -> Update:
    if solver.method == "auto":
        return AndersonThenNewton(residual_at)
    return NewtonKrylov(residual_at) if solver.method == "newton" else update_rule(solver)
