"""Games that separate: each weight is then a game of its own.

If every loss is a sum over the weights, their noises are independent, and no cost but a spread depends on the density,
then v(t, w) = Σ v_i(t, w_i), and each type's density is the product of its marginals.
"""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from mfgfl.game.game import Game
from mfgfl.game.interactions import needs_density
from mfgfl.game.losses import Loss
from mfgfl.game.section import Section, UserFunction
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.population import independent_widths, load_population

AnySection = TypeVar("AnySection", bound=Section)


def separates(types: ClientTypes) -> bool:
    return len(types.parameters) > 1 and not what_couples(types.game)


def what_couples(game: Game) -> str:
    """The first setting that ties the weights together, as a clause, or nothing."""
    if game.data:
        return "each row of the table in [data] has one loss for all of them"
    for key, loss in game.formulas().items():
        if not loss.is_sum_over_weights:
            kind = "a Python loss, which is " if isinstance(loss, Loss) else ""
            return f"{key} is {kind}not known to be a sum over them"
    for key, noise in _noises_of(game).items():
        if isinstance(noise, UserFunction):
            return f"{key} is a Python function of all of them"
        if independent_widths(noise) is None:
            return f"{key} correlates their noises"
    for key in ("interaction", "terminal_interaction"):
        if needs_density(getattr(game.cost, key)):
            return f"cost.{key} depends on their joint density"
    return 'control.shape = "scalar" gives them one rate' if game.control.shape == "scalar" else ""


def _noises_of(game: Game) -> dict[str, Any]:
    """The settings of σ that apply to some client, by key."""
    noises = {f"client.{name}.noise": own.noise for name, own in zip(game.client_names, game.client, strict=True)}
    if None in noises.values():
        noises["dynamics.noise"] = game.dynamics.noise
    return {key: noise for key, noise in noises.items() if noise is not None}


def types_of_weight(types: ClientTypes, weight: int) -> ClientTypes:
    """The same players in the game of one weight alone, which keeps its name."""
    game = _of_weight(types.game, weight)
    return ClientTypes(game, replace(load_population(game), parameters=(types.parameters[weight],)))


def _of_weight(section: AnySection, weight: int) -> AnySection:
    settings = {key: _setting_of_weight(key, value, weight) for key, value in section.given().items()}
    return section.model_copy(update=settings)


def _setting_of_weight(key: str, value: Any, weight: int) -> Any:
    if isinstance(value, Section):
        return _of_weight(value, weight)
    if not (isinstance(value, tuple) and value):
        return value
    if isinstance(value[0], Section):
        return tuple(_of_weight(section, weight) for section in value)
    if key == "bounds":
        return value if len(value) == 1 else (value[weight],)
    is_row_of_a_matrix = isinstance(value[weight], tuple)
    return float(np.linalg.norm(value[weight])) if is_row_of_a_matrix else value[weight]
