"""The time to an error of 1e-4 in smooth's costs, beside an implicit upwind solver with extrapolation.

Errors in space and in time can cancel by luck, so an error must hold on the next grid too.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

import mfgfl
from harness.options import Options, case, expected_of
from harness.rows import Row, speed_up
from harness.timing import best_seconds
from harness.workloads import grid_of
from mfgfl_solvers.runtime.arrays import Floats
from peers import implicit_upwind

_TARGET = 30
_FIXED_POINT_TOLERANCE = 1e-5
_DAMPINGS = (0.6, 0.7, 0.8, 0.9, 1.0)
_RUNG, _MOST_RUNGS = 2**0.25, 20


class Contest:
    def __init__(self) -> None:
        self.game = mfgfl.load_game(case("smooth"), {"solver.tolerance": _FIXED_POINT_TOLERANCE})
        self.damping = min(_DAMPINGS, key=lambda damping: self._upwind(200, 50, damping).sweeps)
        # The ratio of steps to cells at which the peer's two first-order errors are equal, which is the cheapest.
        cost = self._upwind(400, 50).cost
        in_space, in_time = (np.abs(cost - self._upwind(*finer).cost).max() for finer in ((800, 50), (400, 100)))
        self._steps_a_cell = 50 * in_time / (400 * in_space)

    def error(self, cost: Floats) -> float:
        return float(np.abs(cost - expected_of("smooth")["cost"]).max())

    def on_grid(self, scheme: str, cells: int) -> Floats:
        grid = {"grid.points": cells + 1, "grid.scheme": scheme, "grid.saved_times": 2}
        return mfgfl.solve(self.game.updated(grid)).cost

    def upwind(self, cells: int) -> Floats:
        return self._upwind(cells, math.ceil(cells * self._steps_a_cell)).cost

    def extrapolated_upwind(self, cells: int) -> Floats:
        coarse = self._upwind(cells, steps := math.ceil(cells * self._steps_a_cell))
        return 2 * self._upwind(2 * cells, 2 * steps, guess=coarse).cost - coarse.cost

    def _upwind(
        self, cells: int, steps: int, damping: float | None = None, guess: implicit_upwind.GridSolution | None = None
    ) -> implicit_upwind.GridSolution:
        problem = grid_of(self.game.updated({"grid.points": cells + 1})).problem(steps)
        return implicit_upwind.solve(problem, damping or self.damping, _FIXED_POINT_TOLERANCE, guess)


class _Held(NamedTuple):
    cells: int
    error: float


def smooth(options: Options) -> Iterator[Row]:
    contest, wanted = Contest(), options.size(1e-4, 2e-3)
    high_order = functools.partial(contest.on_grid, "high_order")
    ours = _climb(contest, high_order, _ladder(96), wanted)
    peer = _climb(contest, contest.extrapolated_upwind, _ladder(200), wanted)
    asked = contest.game.updated({"grid": {"accuracy": wanted, "saved_times": 2}})
    works = [
        lambda: high_order(ours.cells),
        lambda: mfgfl.solve(asked),
        lambda: contest.extrapolated_upwind(peer.cells),
    ]
    seconds, asked_seconds, peer_seconds = best_seconds(works, options.repeats(7))
    asked_error = contest.error(mfgfl.solve(asked).cost)
    note = (
        f"mfgfl's error is {ours.error:.1e} at {ours.cells + 1} points, and {asked_error:.1e} "
        f"when asked. The peer's is {peer.error:.1e}, from {peer.cells + 1} points and twice as many."
    )
    name = "implicit upwind, extrapolated"
    yield speed_up(f"An error of {wanted:.0e}, both on known grids", seconds, name, peer_seconds, _TARGET, note)
    yield speed_up(f"grid.accuracy = {wanted:.0e}, with its estimate", asked_seconds, name, peer_seconds, _TARGET)


def _ladder(cells: int) -> Iterator[int]:
    return (math.ceil(cells * _RUNG**rung) for rung in range(_MOST_RUNGS))


def _climb(contest: Contest, cost: Callable[[int], Floats], ladder: Iterable[int], wanted: float) -> _Held:
    held: list[_Held] = []
    for cells in ladder:
        error = contest.error(cost(cells))
        held = [*held, _Held(cells, error)] if error <= wanted else []
        if len(held) == 2:
            return held[0]
    raise RuntimeError(f"The error is still {error:.1e} at {cells} cells.")
