"""Which steps are simulated, saved and compared."""

import math
from dataclasses import dataclass

import numpy as np

from mfgfl.game.game import Game
from mfgfl.problem.client_types import SAME_TIME
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.runtime.arrays import Floats, Integers

_COMPARED_TIMES = 10
# So that particles do not share the error of a grid with very long steps.
LEAST_SIMULATED_STEPS = 400


@dataclass(frozen=True)
class Clock:
    """Times are counted in ticks: SGD's steps under `rounds`, and the grid's otherwise."""

    duration: float
    ticks: int
    saved: Integers
    compared: Integers
    kept: Integers
    """Those at which the fixed grid's masses are needed. Under `rounds`, windows are compared in their place."""

    def times(self, ticks: Integers) -> Floats:
        return ticks / self.ticks * self.duration

    def steps_among(self, ticks: Integers, edges: Floats) -> Integers:
        """For steps with these edges, as shares of the horizon, that land on the ticks."""
        return np.searchsorted(edges, ticks / self.ticks - SAME_TIME)

    def grid_rows(self, ticks: Integers, problem: GridProblem) -> Integers:
        return problem.scheme.stages * self.steps_among(ticks, problem.step_edges)


def step_edges(steps: int, landings: Floats) -> Floats:
    """Even steps from 0 to 1, each cut at any of the landings that lies within it."""
    even = np.arange(steps + 1) / steps
    is_within = (np.abs(landings - np.round(landings * steps) / steps) > SAME_TIME) & (landings < 1)
    return np.union1d(even, landings[is_within]) if is_within.any() else even


def clock_of(game: Game, grid_steps: int, saved_times: int) -> Clock:
    if game.dynamics.aggregation == "rounds":
        ticks = game.sgd_steps
        compared = _evenly(ticks, game.round_count + 1)
    else:
        ticks = grid_steps
        compared = _evenly(ticks, _COMPARED_TIMES + 1)
    saved = saved_ticks(game, ticks, saved_times)
    kept = saved if game.dynamics.aggregation == "rounds" else np.union1d(saved, compared)
    return Clock(game.duration, ticks, saved, compared[1:], kept)


def simulated_steps(game: Game, grid_steps: int) -> int:
    """Of windows and particles: a whole number for each of the clock's ticks."""
    if game.dynamics.aggregation == "rounds":
        return game.sgd_steps
    return grid_steps * math.ceil(LEAST_SIMULATED_STEPS / grid_steps)


def saved_ticks(game: Game, ticks: int, count: int) -> Integers:
    saved = _evenly(ticks, count)
    if game.dynamics.aggregation == "continuous":
        return saved
    # The ends of rounds are what a reader looks for, so the nearest saved times give way to them.
    round_ends = _evenly(ticks, game.round_count + 1)
    if saved.size <= round_ends.size:
        return round_ends[_evenly(game.round_count, saved.size)]
    saved[_evenly(saved.size - 1, round_ends.size)] = round_ends
    return np.unique(saved)


def _evenly(last: int, count: int) -> Integers:
    return np.linspace(0, last, min(count, last + 1)).round().astype(np.int64)
