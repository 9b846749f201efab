"""Recomputing a result's policy at every step, from its game and its mean field."""

import numpy as np

from mfgfl.clients.client_types import ClientTypes, type_losses
from mfgfl.clients.playable import client_types
from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.grid.discretisation import Discretisation
from mfgfl.grid.engine import field_of
from mfgfl.results.equilibrium import Equilibrium, GridEquilibrium
from mfgfl_solvers.grid.feedback import Feedback
from mfgfl_solvers.grid.sweeper import Sweeper
from mfgfl_solvers.lattice import Lattice


def lattice_of(result: GridEquilibrium) -> Lattice:
    low, high = np.array([axis[[0, -1]] for axis in result.axes]).T.copy()
    return Lattice(low, high, tuple(axis.size for axis in result.axes))


def solved_types(result: Equilibrium, game: Game | None) -> ClientTypes:
    """The players of the result's own game. `game` lends the table and callables that a file does not hold."""
    own = result.game
    if game is not None and result.origin.live_game is None:
        own = own.with_objects_of(game)
    types = client_types(own)
    if types.data_sha256 != result.origin.data_sha256:
        source = own.data.file if own.data and own.data.file else "The table"
        raise InputError(f"{source} has changed since this result was solved: its SHA-256 differs. Solve again.")
    return types


def solved_feedback(result: GridEquilibrium, types: ClientTypes) -> Feedback:
    lattice = lattice_of(result)
    problem = Discretisation(types, type_losses(types), lattice).problem(result.steps)
    sweeper = Sweeper(problem)
    feedback = Feedback(sweeper, sweeper.best_response(field_of(result)))
    stored = result.policy[0].reshape(*problem.lowest_rate.shape, -1)
    gap = np.abs(feedback.at(0.0)[..., : lattice.size] - stored) @ problem.start_mass
    if not np.all(gap <= 1e-4 * (problem.highest_rate - problem.lowest_rate)):
        raise InputError("This game's losses are not those that the result was solved with. Solve again.")
    return feedback


def require_same_players(result: Equilibrium, types: ClientTypes) -> None:
    for what, solved, given in (
        ("types", result.types, types.names),
        ("weights", result.parameters, types.parameters),
        ("horizon", f"{result.time[-1]:.9g}", f"{types.game.duration:.9g}"),
        ("aggregation", result.aggregation, types.game.dynamics.aggregation),
    ):
        if solved != given:
            raise InputError(f"The result does not fit this game: its {what} should be {given}, not {solved}.")
