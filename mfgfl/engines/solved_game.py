"""Setting up again the game that a result was solved for."""

from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.game_scope import client_types
from mfgfl.results.equilibrium import Equilibrium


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
