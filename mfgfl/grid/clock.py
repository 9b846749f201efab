"""Which steps are simulated, saved and compared."""

import math
from dataclasses import dataclass

import numpy as np

from mfgfl.game.game import Game
from mfgfl_solvers.arrays import Floats, Integers

_COMPARED_TIMES = 10
# So that particles do not share the error of a grid with very long steps.
_LEAST_SIMULATED_STEPS = 400


@dataclass(frozen=True)
class Clock:
    """Times are counted in ticks: SGD's steps under `rounds`, and the grid's otherwise."""

    duration: float
    ticks: int
    simulated_steps: int
    """Of windows and particles."""
    saved: Integers
    compared: Integers

    def times(self, ticks: Integers) -> Floats:
        return ticks / self.ticks * self.duration

    def steps(self, ticks: Integers, total_steps: int) -> Integers:
        return ticks * (total_steps // self.ticks)


def clock_of(game: Game, grid_steps: int, saved_times: int) -> Clock:
    if game.dynamics.aggregation == "continuous":
        saved, compared = _evenly(grid_steps, saved_times), _evenly(grid_steps, _COMPARED_TIMES + 1)[1:]
        simulated = grid_steps * math.ceil(_LEAST_SIMULATED_STEPS / grid_steps)
        return Clock(game.duration, grid_steps, simulated, saved, compared)
    saved, round_ends = _evenly(game.sgd_steps, saved_times), _evenly(game.sgd_steps, game.round_count + 1)
    # The ends of rounds are what a reader looks for, so the nearest saved times give way to them.
    if saved.size > round_ends.size:
        saved[_evenly(saved.size - 1, round_ends.size)] = round_ends
    else:
        saved = round_ends[_evenly(game.round_count, saved.size)]
    return Clock(game.duration, game.sgd_steps, game.sgd_steps, np.unique(saved), round_ends[1:])


def _evenly(last: int, count: int) -> Integers:
    return np.linspace(0, last, min(count, last + 1)).round().astype(np.int64)
