"""What the clients do under a schedule."""

from typing import Any

import numpy as np

from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER
from mfgfl_solvers.planning.objectives import ScheduleGame
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.streams import draw

_PATHS_WANTED, _SECONDS_WANTED, _LEAST_DRAWS = 4000, 4.0, 4


def describe_clients(game: ScheduleGame, schedule: Floats, saved: Integers, seed: int) -> dict[str, Any]:
    """Fields of a result: the mean field at every step, and the types at the saved steps, before any averaging."""
    simulator, within = game.simulator, game.within[:, None]
    draws = 1
    if simulator.paths:
        draws = int(max(min(_PATHS_WANTED / simulator.paths, _SECONDS_WANTED / simulator.seconds), _LEAST_DRAWS))
    totals, final_means = _one_draw(game, schedule, saved, draw(seed, 0)), []
    first_mean, shift_squares = totals[0].copy(), np.zeros_like(totals[0])
    final_means.append(first_mean[-1])
    for index in range(1, draws):
        parts = _one_draw(game, schedule, saved, draw(seed, index))
        totals = [total + part for total, part in zip(totals, parts, strict=True)]
        shift_squares += (parts[0] - first_mean) ** 2
        final_means.append(parts[0][-1])
    mean, variance, loss, mean_gradient, field = (total / draws for total in totals)
    # The variance within a small draw misses that of the draw's own mean.
    variance = np.maximum(variance + shift_squares / draws - (mean - first_mean) ** 2, 0)
    type_mean = game.by_type(within * mean, axis=1)
    by_draw = game.by_type(within * np.array(final_means), axis=1)
    return {
        "mean": type_mean,
        "std": np.sqrt(game.by_type(within * (variance + (mean - type_mean[:, game.kind]) ** 2), axis=1)),
        "running_loss": game.by_type(game.within * loss, axis=1),
        "server": field[saved, SERVER],
        "mean_gradient": mean_gradient,
        "field_gradient": field[:, MEAN_GRADIENT],
        "field_server": field[:, SERVER],
        "sampling_error": float(by_draw.std(axis=0, ddof=1).max() / np.sqrt(draws)) if draws > 1 else None,
    }


def _one_draw(game: ScheduleGame, schedule: Floats, saved: Integers, seed: int) -> list[Floats]:
    """The fields of `ClientStatistics` over all stages, and then the mean field."""
    length, start, fields, statistics_by_stage = game.simulator.setting.motion.round_steps, None, [], []
    for stage, part in enumerate(game.stages_of(schedule)):
        run = game.run_stage(stage, start, part, "nash", seed)
        start = run.end
        fields.append(run.field[1 if stage else 0 :])
        if (times := saved[np.maximum(saved - 1, 0) // length == stage] - stage * length).size:
            statistics_by_stage.append(game.simulator.statistics(run, times))
    return [*map(np.concatenate, zip(*statistics_by_stage, strict=True)), np.concatenate(fields)]
