"""The settings of the noise σ as the solvers take them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mfgfl.game.game import Game
from mfgfl.game.section import UserFunction
from mfgfl.problem.user_calls import UserCall
from mfgfl_solvers.noise import GeneralNoise, NoiseSource, factor_at
from mfgfl_solvers.runtime.arrays import Floats

_SAMPLED_TIMES = 9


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
        (key, value) = settings[position]
        is_own = setting_of == position
        if (widths := independent_widths(value)) is not None:
            plain[is_own] = widths
        else:
            source_of[is_own] = len(sources)
            sources.append(_checked(key, value) if isinstance(value, UserFunction) else np.array(value))
    return plain, GeneralNoise(tuple(sources), source_of) if sources else None


def typical_noise(plain: Floats, general: GeneralNoise | None, start: Floats, duration: float) -> Floats:
    """(client, weight): σ's largest size at the start over a few times, for choosing boxes and limits."""
    if general is None:
        return plain

    def size(source: NoiseSource, time: float) -> Floats:
        return np.linalg.norm(factor_at(source, time, start[None]).reshape(start.size, -1), axis=1)

    times = np.linspace(0, duration, _SAMPLED_TIMES)
    sizes = [np.max([size(source, time) for time in times], axis=0) for source in general.sources]
    return plain + np.array([*sizes, np.zeros(start.size)])[general.source_of]


def independent_widths(value: Any) -> Any:
    """None unless the weights' noises are constant and independent."""
    if isinstance(value, UserFunction):
        return None
    if np.ndim(value) < 2:
        return value
    covariance = np.inner(value, value)
    return None if np.tril(covariance, -1).any() else np.sqrt(np.diag(covariance))


def _checked(key: str, setting: UserFunction) -> NoiseSource:
    call = UserCall(
        key,
        setting,
        "(n, d) or (n, d, m). The number of weights comes from the game's lists, such as start.mean",
        lambda shape, of_points: shape[:2] == of_points and len(shape) <= 3 and 0 not in shape,
    )
    return lambda time, points: call(time, points, lambda part: (float(time), points[part].copy()))
