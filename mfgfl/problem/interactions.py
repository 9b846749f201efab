"""A game's costs of the density, as the solvers call them, and who cannot take them."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.game.interactions import AnyInteraction, EntropyCost, needs_density, spread_weight
from mfgfl.game.section import UserFunction
from mfgfl.problem.user_calls import UserCall
from mfgfl_solvers.pde.crowding import DensityCost, DensityCosts
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.runtime.arrays import Floats

_KEYS = ("interaction", "terminal_interaction")


def density_costs(game: Game, floor: float) -> DensityCosts | None:
    running, terminal = (_density_cost(f"cost.{key}", getattr(game.cost, key)) for key in _KEYS)
    return DensityCosts(running, terminal, game.duration, floor) if running or terminal else None


def require_grid_takes_interactions(game: Game) -> None:
    for key in _KEYS:
        if not needs_density(getattr(game.cost, key)):
            continue
        if game.solver.objective == "social":
            raise InputError(
                f"cost.{key}: the planner prices a client's effect on m and w̄, but not on the density. Use "
                'solver.objective = "nash", or the kind "spread".'
            )
        if game.dynamics.aggregation == "rounds":
            raise InputError(
                f"cost.{key}: each averaging gathers the clients in one point, where they have no density. Use "
                'dynamics.aggregation = "continuous", or the kind "spread".'
            )


def require_schedules_take_interactions(game: Game) -> None:
    """They take only a running spread, which adds to `cost.spread`."""
    for key in _KEYS:
        interaction = getattr(game.cost, key)
        if game.solver.objective == "server" and (needs_density(interaction) or spread_weight(interaction)):
            raise InputError(
                f'cost.{key}: the objective "server" counts only the risk of w̄ and the effort. Remove the key, or '
                'use solver.objective = "nash".'
            )
        if needs_density(interaction) or (key == "terminal_interaction" and spread_weight(interaction)):
            limit = ", which takes up to three weights" if needs_density(interaction) else ""
            lack = "follows no density" if needs_density(interaction) else "has no terminal cost but the loss"
            raise InputError(f'cost.{key}: the schedule engine {lack}. Set solver.engine = "grid"{limit}.')


def _density_cost(key: str, interaction: AnyInteraction | None) -> DensityCost | None:
    if isinstance(interaction, EntropyCost) and needs_density(interaction):
        return lambda times, lattice, densities: interaction.weight * np.log(densities)
    if not isinstance(interaction, UserFunction):
        return None
    call = UserCall(key, interaction, "(n,)", lambda shape, of_points: shape == of_points[:1])
    takes_volume = _takes_volume(interaction.function)

    def at_one_time(time: float, lattice: Lattice, density: Floats) -> Floats:
        points = lattice.positions.T
        named = {"volume": float(lattice.spacing.prod())} if takes_volume else {}
        return call(time, points, lambda part: (points[part].copy(), density[part].copy()), **named)

    return lambda times, lattice, densities: np.array(
        [at_one_time(time, lattice, density) for time, density in zip(times, densities, strict=True)]
    )


def _takes_volume(function: Callable[..., Any] | None) -> bool:
    """A `volume` with a default is the function's own business."""
    try:
        parameters = inspect.signature(function).parameters  # type: ignore[arg-type]
    except (TypeError, ValueError):  # It is not stored, or it is a built-in.
        return False
    return "volume" in list(parameters)[2:] and parameters["volume"].default is inspect.Parameter.empty
