"""A game's clients as arrays, whether they came from formulas or from a table."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mfgfl.data.federation import Federation
from mfgfl.data.hold_outs import validation_folds
from mfgfl.data.loading import load_federation
from mfgfl.errors import InputError, suggest
from mfgfl.game.game import Game, require_game
from mfgfl.game.section import UserFunction
from mfgfl.game.settings import Fault
from mfgfl.problem.user_calls import UserCall
from mfgfl.problem.weight_layout import WeightLayout, weight_layout
from mfgfl.text import composed
from mfgfl_solvers.noise import GeneralNoise, NoiseSource, factor_at
from mfgfl_solvers.runtime.arrays import Floats, Integers

_SAMPLED_TIMES = 9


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

    @property
    def singled_out(self) -> list[int]:
        """The clients with a fault or with settings of their own."""
        return sorted({*self.overridden, *(client for client, _ in self.faults)})

    def typical_noise(self, duration: float) -> Floats:
        """(client, weight): σ's largest size at the start over a few times, for choosing boxes and limits."""
        general = self.general_noise
        if general is None:
            return self.noise
        start = self.start_mean

        def size(source: NoiseSource, time: float) -> Floats:
            return np.linalg.norm(factor_at(source, time, start[None]).reshape(start.size, -1), axis=1)

        times = np.linspace(0, duration, _SAMPLED_TIMES)
        sizes = [np.max([size(source, time) for time in times], axis=0) for source in general.sources]
        return self.noise + np.array([*sizes, np.zeros(start.size)])[general.source_of]


def load_population(game: Game) -> Population:
    require_game(game)
    return build_population(game, weight_layout(game.data, load_federation(game.data)) if game.data else None)


def build_population(game: Game, layout: WeightLayout | None) -> Population:
    parameters = layout.parameters() if layout else _formula_parameters(game)
    federation = layout.federation if layout else None
    initial_mean, initial_deviations = layout.initial_weights() if layout else np.zeros((2, len(parameters)))
    _require_one_entry_a_weight(game, parameters)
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

    lowest = by_client("min", game.control.min)
    highest = by_client("max", game.control.max)
    for index, weight in np.argwhere(lowest > highest)[:1]:
        is_own = index in overridden and game.client[overridden.index(index)].given().keys() & {"min", "max"}
        table = f"client.{names[index]}" if is_own else "control"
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


def _require_one_entry_a_weight(game: Game, parameters: tuple[str, ...]) -> None:
    for key, length in game.lists_by_weight():
        if length != len(parameters):
            raise InputError(
                f"{key} has {length} {'entry' if length == 1 else 'entries'}, but the game's weights are "
                f"{', '.join(parameters[:6])}{', …' * (len(parameters) > 6)} ({len(parameters)} in all). "
                "Give one entry a weight, or a single number for all."
            )


def first_step_from(time: float, step: float) -> int:
    """The first step that starts at or after `time`, forgiving the rounding of time / step."""
    return math.ceil(time / step - 1e-9)


def client_noise(
    game: Game, clients: int, weights: int, overridden: Sequence[int]
) -> tuple[Floats, GeneralNoise | None]:
    """σ by (client, weight), which is 0 for the clients that the general noise covers instead.

    `overridden` numbers the clients of the [[client]] tables, or is empty to leave those out.
    """
    settings = [("dynamics.noise", game.dynamics.noise)]
    setting_of = np.zeros(clients, np.int64)
    for index, name, client in zip(overridden, game.client_names, game.client, strict=False):
        if client.noise is not None:
            setting_of[index] = len(settings)
            settings.append((f"client.{name}.noise", client.noise))
    plain = np.zeros((clients, weights))
    sources = list[NoiseSource]()
    source_of = np.full(clients, -1)
    for position in np.unique(setting_of):
        key, value = settings[position]
        is_own = setting_of == position
        if (widths := independent_widths(value)) is not None:
            plain[is_own] = widths
        else:
            source_of[is_own] = len(sources)
            sources.append(_checked_noise(key, value) if isinstance(value, UserFunction) else np.array(value))
    return plain, GeneralNoise(tuple(sources), source_of) if sources else None


def independent_widths(value: Any) -> Any:
    """None unless the weights' noises are constant and independent."""
    if isinstance(value, UserFunction):
        return None
    if np.ndim(value) < 2:
        return value
    covariance = np.inner(value, value)
    return None if np.tril(covariance, -1).any() else np.sqrt(np.diag(covariance))


def _checked_noise(key: str, setting: UserFunction) -> NoiseSource:
    call = UserCall(
        key,
        setting,
        "(n, d) or (n, d, m). The number of weights comes from the game's lists, such as start.mean",
        lambda shape, of_points: shape[:2] == of_points and len(shape) <= 3 and 0 not in shape,
    )
    return lambda time, points: call(time, points, lambda part: (float(time), points[part].copy()))


def population_folds(game: Game, population: Population, folds: int, seed: int) -> Iterator[Population]:
    """The clients once for each fold of their training rows.

    A fold is held out as the test rows are, by row or by client. A client that the game names is never held out whole.
    """
    layout = population.layout
    if layout is None or game.data is None:
        raise InputError("This game has no [data] table, so it has no rows to hold out for validation.")
    by = game.data.test.by if game.data.test else "row"
    federations = validation_folds(layout.federation, folds, seed, by, population.singled_out)
    return (build_population(game, replace(layout, federation=own)) for own in federations)
