"""A game's clients as arrays, whether they came from formulas or from a table."""

import math
import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfgfl.data.federation import Federation
from mfgfl.data.loading import load_federation
from mfgfl.errors import InputError, suggest
from mfgfl.game.game import Game, require_game
from mfgfl.game.settings import Fault
from mfgfl.problem.noise import client_noise, typical_noise
from mfgfl.problem.weight_layout import WeightLayout, weight_layout
from mfgfl.text import composed
from mfgfl_solvers.noise import GeneralNoise
from mfgfl_solvers.runtime.arrays import Floats, Integers


@dataclass(frozen=True)
class Population:
    """Arrays are (client,), (weight,) or (client, weight)."""

    names: tuple[str, ...]
    parameters: tuple[str, ...]
    layout: WeightLayout | None
    """None for clients by formula."""
    shares: Floats
    """α: each client's share of the pooled risk L*."""
    sizes: Floats
    """What sampling and averaging "by size" go by: rows, or a formula's share."""
    noise: Floats
    """σ where it is one constant for each weight, and otherwise 0."""
    general_noise: GeneralNoise | None
    lowest_rate: Floats
    highest_rate: Floats
    reference_rate: Floats
    start_mean: Floats
    start_std: Floats
    initial_deviations: Floats
    """Of a network's random initialisation, which is drawn once for all clients."""
    faults: tuple[tuple[int, Fault], ...]
    """Each with its client's index, in order of time."""
    overridden: tuple[int, ...]
    """The clients that have a [[client]] table."""

    @property
    def federation(self) -> Federation | None:
        return self.layout.federation if self.layout else None

    @property
    def candidates(self) -> Integers:
        """The clients that can be in a cohort."""
        return np.flatnonzero(self.sizes > 0)

    def typical_noise(self, duration: float) -> Floats:
        return typical_noise(self.noise, self.general_noise, self.start_mean, duration)


def load_population(game: Game) -> Population:
    require_game(game)
    return build_population(game, weight_layout(game.data, load_federation(game.data)) if game.data else None)


def build_population(game: Game, layout: WeightLayout | None) -> Population:
    parameters = layout.parameters() if layout else _formula_parameters(game)
    federation, (initial_mean, initial_deviations) = (
        (layout.federation, layout.initial_weights()) if layout else (None, np.zeros((2, len(parameters))))
    )
    for key, length in game.lists_by_weight():
        if length != len(parameters):
            raise InputError(
                f"{key} has {length} {'entry' if length == 1 else 'entries'}, but the game's weights are "
                f"{', '.join(parameters[:6])}{', …' * (len(parameters) > 6)} ({len(parameters)} in all). "
                "Give one entry a weight, or a single number for all."
            )
    if federation is None:
        names = game.client_names
        sizes = np.array([client.share for client in game.client])
        shares = sizes / sizes.sum()
    else:
        names = federation.clients
        sizes = federation.train.sizes.astype(float)
        shares = federation.shares
    indices = {composed(name): index for index, name in enumerate(names)}

    def index_of(name: str, key: str) -> int:
        if composed(name) not in indices:
            if federation and composed(name) in map(composed, federation.held_out_clients):
                raise InputError(
                    f"{key}: '{name}' is held out whole, so it takes no part in the run. Name another client, or hold "
                    "out others by the seed or the values of data.test or data.validation."
                )
            raise InputError(f"{key}: the table has no client '{name}'. {suggest(name, names)}")
        return indices[composed(name)]

    overridden = tuple(index_of(name, f"client.{name}") for name in game.client_names)

    def by_weight(value: Any) -> Floats:
        return np.full(len(parameters), value, dtype=float)

    def by_client(key: str, default: Any) -> Floats:
        if not overridden:  # A view, since clients times weights can be large.
            return np.broadcast_to(by_weight(default), (len(names), len(parameters)))
        values = np.tile(by_weight(default), (len(names), 1))
        for index, client in zip(overridden, game.client, strict=True):
            if getattr(client, key) is not None:
                values[index] = getattr(client, key)
        return values

    lowest, highest = by_client("min", game.control.min), by_client("max", game.control.max)
    for index, weight in np.argwhere(lowest > highest)[:1]:
        own = index in overridden and game.client[overridden.index(index)].given().keys() & {"min", "max"}
        table = f"client.{names[index]}" if own else "control"
        raise InputError(
            f"{table}.min ({lowest[index, weight]:g}) is greater than {table}.max ({highest[index, weight]:g})."
        )
    faults = [(index_of(fault.client, "fault.client"), fault) for fault in game.fault]
    noise, general_noise = client_noise(game, len(names), len(parameters), overridden)
    return Population(
        names=names,
        parameters=parameters,
        layout=layout,
        shares=shares,
        sizes=sizes,
        noise=noise,
        general_noise=general_noise,
        lowest_rate=lowest,
        highest_rate=highest,
        reference_rate=by_weight(game.control.reference),
        start_mean=initial_mean + by_weight(game.start.mean),
        initial_deviations=initial_deviations,
        start_std=by_weight(game.start.std),
        overridden=overridden,
        faults=tuple(sorted(faults, key=lambda pair: pair[1].time)),
    )


def _formula_parameters(game: Game) -> tuple[str, ...]:
    """The weights of a game by formula: as many as most of its lists have entries."""
    count = statistics.mode([length for _, length in game.lists_by_weight()] or [1])
    return tuple(f"w{position}" for position in range(1, count + 1))


def first_step_from(time: float, step: float) -> int:
    """The first step that starts at or after `time`, forgiving the rounding of time / step."""
    return math.ceil(time / step - 1e-9)
