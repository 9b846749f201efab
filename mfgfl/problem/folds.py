"""A game's clients once for each fold of its training rows."""

from collections.abc import Iterator
from dataclasses import replace

from mfgfl.data.hold_outs import validation_folds
from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.problem.population import Population, build_population


def population_folds(game: Game, population: Population, folds: int, seed: int) -> Iterator[Population]:
    """Held out as the test rows are, by row or by client. A client that the game names is never held out whole."""
    layout = population.layout
    if layout is None or game.data is None:
        raise InputError("This game has no [data] table, so it has no rows to hold out for validation.")
    by = game.data.test.by if game.data.test else "row"
    federations = validation_folds(layout.federation, folds, seed, by, population.singled_out)
    return (build_population(game, replace(layout, federation=own)) for own in federations)
