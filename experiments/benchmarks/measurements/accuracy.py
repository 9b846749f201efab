"""The time to an error of 1e-4 in smooth's costs, beside an implicit upwind solver.

Errors in space and in time can cancel by luck, which no user could count on. Neither solver gains from that here.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import mfgfl
from harness.options import Options, case, expected_of
from harness.rows import Row, speed_up
from harness.timing import best_seconds
from harness.workloads import grid_of
from mfgfl_solvers.runtime.arrays import Floats
from peers import implicit_upwind

_TARGET = 100
_FIXED_POINT_TOLERANCE = 1e-5
_DAMPINGS = (0.6, 0.7, 0.8, 0.9, 1.0)
_MOST_PEER_SECONDS = 60
_RUNG, _MOST_RUNGS = 2**0.25, 20


class Resolution(NamedTuple):
    cells: int
    steps: int

    def finer(self, in_space: float, in_time: float) -> "Resolution":
        return Resolution(math.ceil(self.cells * in_space), math.ceil(self.steps * in_time))

    def __str__(self) -> str:
        return f"{self.cells + 1:,} points and {self.steps:,} steps"


@dataclass(frozen=True)
class Method:
    """Its error is O(h^order + Δt). `solve` takes a resolution and a guess, and returns something with a `cost`."""

    order: int
    pilot: Resolution
    solve: Callable[[Resolution, Any], Any]

    def cost(self, resolution: Resolution) -> Floats:
        return self.solve(resolution, None).cost

    def refined(self, resolution: Resolution, factor: float) -> Resolution:
        return resolution.finer(factor, factor**self.order)

    def extrapolated_cost(self, resolution: Resolution) -> Floats:
        coarse = self.solve(resolution, None)
        fine = self.solve(self.refined(resolution, 2), coarse)
        return fine.cost + (fine.cost - coarse.cost) / (2**self.order - 1)


class Contest:
    def __init__(self, options: Options) -> None:
        self._game = mfgfl.load_game(case("smooth"), {"solver.tolerance": _FIXED_POINT_TOLERANCE})
        self._exact, self.wanted = np.array(expected_of("smooth")["cost"]), options.size(1e-4, 2e-3)
        self.damping = min(_DAMPINGS, key=lambda damping: self._upwind(damping, Resolution(200, 50), None).sweeps)
        self.ours = Method(2, Resolution(800, 8000), self._mfgfl)
        self.peer = Method(
            1, Resolution(options.size(1600, 400), options.size(200, 50)), functools.partial(self._upwind, self.damping)
        )

    def error(self, cost: Floats) -> float:
        return float(np.abs(cost - self._exact).max())

    def stable(self, resolution: Resolution) -> Resolution:
        """With the steps that mfgfl would choose, if they are more."""
        least = mfgfl.solve(self._game.updated({"grid.points": resolution.cells + 1})).steps
        return Resolution(resolution.cells, max(resolution.steps, least))

    def _mfgfl(self, resolution: Resolution, guess: mfgfl.Equilibrium | None) -> mfgfl.Equilibrium:
        grid = {"grid.points": resolution.cells + 1, "grid.steps": resolution.steps, "grid.saved_times": 2}
        return mfgfl.solve(self._game.updated(grid), guess=guess)

    def _upwind(
        self, damping: float, resolution: Resolution, guess: implicit_upwind.GridSolution | None
    ) -> implicit_upwind.GridSolution:
        problem = grid_of(self._game.updated({"grid.points": resolution.cells + 1})).problem(resolution.steps)
        return implicit_upwind.solve(problem, damping, _FIXED_POINT_TOLERANCE, guess)


def direct(options: Options) -> Iterator[Row]:
    contest = Contest(options)
    ours, peer = contest.ours, contest.peer
    ladder = map(contest.stable, _ladder(ours, _cheapest(contest, ours)))
    resolution, error = _climb(contest, ours.cost, ladder, rungs_that_hold=1)
    (seconds,) = best_seconds([lambda: ours.cost(resolution)], options.repeats(5))
    note = f"mfgfl's error is {error:.1e} at {resolution}. The peer, damped by {contest.damping}, "

    needed, timed = _cheapest(contest, peer), peer.pilot.finer(4, 1)
    (timed_seconds,) = best_seconds([lambda: peer.cost(timed)], options.repeats(2))
    peer_seconds = timed_seconds * math.prod(needed) / math.prod(timed)
    if peer_seconds > options.size(_MOST_PEER_SECONDS, 1):
        name = "implicit upwind, estimated"
        note += (
            f"was NOT RUN to the end. Its error is {contest.error(peer.cost(timed)):.1e} at {timed}. At first order it "
            f"needs {needed}, and its time is scaled up in proportion."
        )
    else:
        name, (needed, peer_error) = (
            "implicit upwind",
            _climb(contest, peer.cost, _ladder(peer, needed), rungs_that_hold=1),
        )
        (peer_seconds,) = best_seconds([lambda: peer.cost(needed)], 1)
        note += f"has {peer_error:.1e} at {needed}."
    yield speed_up(f"An error of {contest.wanted:.0e}", seconds, name, peer_seconds, _TARGET, note)


def extrapolated(options: Options) -> Iterator[Row]:
    contest = Contest(options)
    ours, peer, balanced = contest.ours, contest.peer, _cheapest(contest, contest.peer)
    our_ladder = map(contest.stable, _ladder(ours, Resolution(100, 1)))
    peer_ladder = _ladder(peer, Resolution(200, math.ceil(200 * balanced.steps / balanced.cells)))
    resolution, error = _climb(contest, ours.extrapolated_cost, our_ladder, rungs_that_hold=2)
    needed, peer_error = _climb(contest, peer.extrapolated_cost, peer_ladder, rungs_that_hold=2)
    works = [lambda: ours.extrapolated_cost(resolution), lambda: peer.extrapolated_cost(needed)]
    seconds, peer_seconds = best_seconds(works, options.repeats(3))
    note = (
        f"Both solve twice, the second time with half the spacing and a warm start. mfgfl's error is {error:.1e} "
        f"from {resolution}, and the peer's {peer_error:.1e} from {needed}."
    )
    work = f"An error of {contest.wanted:.0e}, both by Richardson"
    yield speed_up(work, seconds, "implicit upwind", peer_seconds, _TARGET, note)


def _cheapest(contest: Contest, method: Method) -> Resolution:
    """Measure the errors in space and in time at the pilot, and share the allowance so that cells × steps is least."""
    pilot, order, cost = method.pilot, method.order, method.cost(method.pilot)
    in_space = (cost - method.cost(pilot.finer(2, 1))) / (1 - 2**-order)
    in_time = (cost - method.cost(pilot.finer(1, 2))) * 2
    limit = cost - in_space - in_time
    assert contest.error(limit) < 0.2 * (np.abs(in_space) + np.abs(in_time)).max(), "It does not converge at its order."
    shares = np.linspace(0.05, 0.95, 19)
    by_space = (np.abs(in_space).max() / (shares * contest.wanted)) ** (1 / order)
    left_for_time = contest.wanted - np.abs(in_space) / by_space[:, None] ** order
    return min(map(pilot.finer, by_space, (np.abs(in_time) / left_for_time).max(axis=1)), key=math.prod)


def _ladder(method: Method, start: Resolution) -> Iterator[Resolution]:
    return (method.refined(start, _RUNG**rung) for rung in range(_MOST_RUNGS))


def _climb(
    contest: Contest, cost: Callable[[Resolution], Floats], ladder: Iterable[Resolution], rungs_that_hold: int
) -> tuple[Resolution, float]:
    """Refine until the error is small enough on so many rungs in a row. Return the first of them, and its error."""
    held: list[tuple[Resolution, float]] = []
    for resolution in ladder:
        error = contest.error(cost(resolution))
        held = [*held, (resolution, error)] if error <= contest.wanted else []
        if len(held) == rungs_that_hold:
            return held[0]
    raise RuntimeError(f"The error is still {error:.1e} at {resolution}.")
