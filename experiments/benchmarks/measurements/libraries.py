"""A whole solve of peer.toml beside other libraries, at no more than their error."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

import mfgfl
from harness.environments import ask_peer
from harness.options import Options, case, expected_of
from harness.rows import Row, duration, speed_up
from harness.timing import best_seconds
from harness.workloads import grid_of
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.runtime.arrays import Floats

_PEERS = ("MFGLib", "mfgsolver")
_PEER_POINTS = 101
_FEWEST_POINTS, _MOST_POINTS = 9, 601
_REFERENCE_TOLERANCE, _ENTROPY = 1e-3, 0.05


def peer_game(options: Options) -> Iterator[Row]:
    game, reference = peer_game_and_reference(options)
    for peer in _PEERS:
        seconds, error, setup = ask_library(peer, game, reference, options)
        coarse, own_error = _coarsest(game, reference, error)
        (own_seconds,) = best_seconds([functools.partial(mfgfl.solve, coarse)], options.repeats(50))
        work = f"peer.toml, {coarse.grid.scheme} at {coarse.grid.points} points, error {own_error:.3g}"
        yield speed_up(work, own_seconds, peer, seconds, note=f"{peer} has an L1 error of {error:.3g}: {setup}.")


def entropy_game(options: Options) -> Iterator[Row]:
    """MFGLib's error on the game without the entropy is its own, and the gap with the entropy should be no larger."""
    game, plain = peer_game_and_reference(options)
    crowded = game.updated({"cost.interaction": {"kind": "entropy", "weight": _ENTROPY}})
    reference = mfgfl.solve(crowded.updated({"grid.points": plain.w1.size}))
    _, own_error, _ = ask_library("MFGLib", game, plain, options)
    seconds, gap, _ = ask_library("MFGLib", game, reference, options, entropy=_ENTROPY)
    effect = density_error(plain.density[-1, 0], reference)
    note = f"The L1 gap is {gap:.3g}, MFGLib's own error {own_error:.3g}, and the entropy's effect {effect:.3g}."
    yield Row("peer.toml with an entropy", peer="MFGLib", theirs=duration(seconds), met=gap <= own_error, note=note)


def peer_game_and_reference(options: Options) -> tuple[mfgfl.Game, mfgfl.Equilibrium]:
    game = mfgfl.load_game(case("peer"))
    reference = mfgfl.solve(game.updated({"grid.points": options.size(2401, 1201)}))
    for key, expected in expected_of("peer").items():
        np.testing.assert_allclose(getattr(reference, key), expected, atol=_REFERENCE_TOLERANCE)
    return game, reference


def ask_library(
    peer: str, game: mfgfl.Game, reference: mfgfl.Equilibrium, options: Options, entropy: float = 0.0
) -> tuple[float, float, str]:
    """Its seconds, its error and its setup."""
    steps = options.size(50, 10)
    problem = grid_of(game.updated({"grid.points": _PEER_POINTS})).problem(steps)
    answer = ask_peer(peer.lower(), _described(problem) | {"repeats": options.repeats(3), "entropy": entropy})
    error = density_error(np.array(answer["final_mass"]) / problem.lattice.spacing, reference)
    return answer["seconds"], error, f"{_PEER_POINTS} points, {steps} steps, {answer['setup']}"


def density_error(final_density: Floats, reference: mfgfl.Equilibrium) -> float:
    """The L1 distance from the reference, of the density joined by straight lines."""
    nodes = np.linspace(reference.w1[0], reference.w1[-1], final_density.size)
    gap = np.interp(reference.w1, nodes, final_density) - reference.density[-1, 0]
    return float(np.trapezoid(np.abs(gap), reference.w1))


def _coarsest(game: mfgfl.Game, reference: mfgfl.Equilibrium, most_error: float) -> tuple[mfgfl.Game, float]:
    """The coarsest grid that is good enough and needs no moving windows, which cost time."""
    for points, scheme in itertools.product(range(_FEWEST_POINTS, _MOST_POINTS + 1), ("monotone", "high_order")):
        coarse = game.updated({"grid.points": points, "grid.scheme": scheme, "grid.saved_times": 2})
        result = mfgfl.solve(coarse)
        if (error := density_error(result.density[-1, 0], reference)) <= most_error and result.window_density is None:
            return coarse, error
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
