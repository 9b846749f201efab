"""Recomputing a result's policy at every step, from its game and its mean field."""

import numpy as np

from mfgfl.engines.grid.crowded import stored_crowding
from mfgfl.engines.grid.discretisation import Discretisation
from mfgfl.engines.grid.engine import field_of
from mfgfl.errors import InputError
from mfgfl.problem.client_types import ClientTypes, type_losses
from mfgfl.results.equilibrium import GridEquilibrium
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import Passes
from mfgfl_solvers.pde.schemes import scheme_named


def lattice_of(result: GridEquilibrium) -> Lattice:
    low, high = np.array([axis[[0, -1]] for axis in result.axes]).T.copy()
    return Lattice(low, high, tuple(axis.size for axis in result.axes))


def solved_feedback(result: GridEquilibrium, types: ClientTypes) -> FeedbackPolicy:
    lattice = lattice_of(result)
    problem = Discretisation(types, type_losses(types), lattice, scheme_named(result.scheme)).problem(result.steps)
    passes = Passes(problem)
    feedback = FeedbackPolicy(passes, passes.best_response(field_of(result), stored_crowding(result, lattice)))
    stored = result.policy[0].reshape(*problem.lowest_rate.shape, -1)
    gap = np.abs(feedback.at(0.0)[..., : lattice.size] - stored) @ problem.start_mass
    if not np.all(gap <= 1e-4 * (problem.highest_rate - problem.lowest_rate)):
        raise InputError("This game's losses are not those that the result was solved with. Solve again.")
    return feedback
