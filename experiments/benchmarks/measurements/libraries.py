"""A whole solve of peer.toml beside other libraries, at no more than their error."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import mfgfl
from harness.environments import ask_peer
from harness.options import Options, case, expected_of
from harness.rows import Row, speed_up
from harness.timing import best_seconds
from harness.workloads import grid_of
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.runtime.arrays import Floats

_PEERS = {"MFGLib": 2000, "mfgsolver": None}
_PEER_POINTS = 101
_FEWEST_POINTS, _MOST_POINTS = 5, 601
_REFERENCE_TOLERANCE = 1e-3


def peer_game(options: Options) -> Iterator[Row]:
    game, steps = mfgfl.load_game(case("peer")), options.size(50, 10)
    reference = mfgfl.solve(game.updated({"grid.points": options.size(2401, 1201)}))
    for key, expected in expected_of("peer").items():
        np.testing.assert_allclose(getattr(reference, key), expected, atol=_REFERENCE_TOLERANCE)
    problem = grid_of(game.updated({"grid.points": _PEER_POINTS})).problem(steps)
    for peer, target in _PEERS.items():
        answer = ask_peer(peer.lower(), _described(problem) | {"repeats": options.repeats(3)})
        peer_error = _error(np.array(answer["final_mass"]) / problem.lattice.spacing, reference)
        note = f"{peer} has an L1 error of {peer_error:.3g}: {_PEER_POINTS} points, {steps} steps, {answer['setup']}."
        for coarse, error in _coarsest(game, reference, peer_error):
            (seconds,) = best_seconds([functools.partial(mfgfl.solve, coarse)], options.repeats(30))
            work = f"peer.toml at {coarse.grid.points} points, error {error:.3g}"
            yield speed_up(work, seconds, peer, answer["seconds"], target, note)
            note = f"At {peer}'s error, the first grid needs moving windows too. The second is the coarsest without."


def _error(final_density: Floats, reference: mfgfl.Equilibrium) -> float:
    """The L1 distance from the reference, of the density joined by straight lines."""
    nodes = np.linspace(reference.w1[0], reference.w1[-1], final_density.size)
    gap = np.interp(reference.w1, nodes, final_density) - reference.density[-1, 0]
    return float(np.trapezoid(np.abs(gap), reference.w1))


def _coarsest(game: mfgfl.Game, reference: mfgfl.Equilibrium, most_error: float) -> list[tuple[mfgfl.Game, float]]:
    """The coarsest grid that is good enough. If it needs moving windows, which cost time, also one that does not."""
    found: list[tuple[mfgfl.Game, float]] = []
    for points in range(_FEWEST_POINTS, _MOST_POINTS + 1):
        coarse = game.updated({"grid.points": points})
        result = mfgfl.solve(coarse)
        if (error := _error(result.density[-1, 0], reference)) <= most_error:
            found.append((coarse, error))
            if result.window_density is None:
                return [*found[:-1][:1], found[-1]]
    raise RuntimeError(f"{_MOST_POINTS} points do not reach an error of {most_error:.3g}.")


def _described(problem: GridProblem) -> dict[str, Any]:
    """The game as plain numbers, because the peers' environments have no mfgfl."""
    gradient, _, loss = problem.tables[0]
    return {
        "position": problem.lattice.axes[0].tolist(),
        "gradient": gradient.tolist(),
        "loss": loss.tolist(),
        "start_mass": problem.start_mass.tolist(),
        "steps": problem.motion.steps,
        "dt": problem.motion.dt,
        "coupling": problem.motion.coupling,
        "noise_variance": problem.motion.noise_variance.item(),
        "lowest": problem.lowest_rate.item(),
        "highest": problem.highest_rate.item(),
        "reference": problem.reference_rate.item(),
        "running": problem.costs.running,
        "terminal": problem.costs.terminal,
        "effort": problem.costs.effort,
    }
