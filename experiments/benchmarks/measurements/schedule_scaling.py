"""An iteration of the schedule engine with ten times the clients or the rounds, on one core."""

from collections.abc import Iterator

import mfgfl
from harness.options import Options, own_game
from harness.rows import Row, growth

# No plan meets this tolerance, so every solve uses all of its iterations.
_SOLVER = {"engine": "schedule", "objective": "server", "tolerance": 1e-14, "max_iterations": 8}


def clients(options: Options) -> Iterator[Row]:
    yield _tenfold("clients", "data.generator.clients", options.size(200, 5), options)


def rounds(options: Options) -> Iterator[Row]:
    yield _tenfold("rounds", "training.rounds", options.size(10, 2), options)


def _tenfold(what: str, key: str, count: int, options: Options) -> Row:
    settings = {"solver": _SOLVER, "control.shape": "scalar", "data.generator.clients": options.size(200, 5)}
    games = [mfgfl.load_game(own_game("many_clinics"), settings | {key: size}) for size in (count, 10 * count)]
    # The first turn compiles, and so is never the fastest.
    turns = [[_seconds_an_iteration(game) for game in games] for _ in range(1 + options.repeats(2))]
    small, large = map(min, zip(*turns, strict=True))
    return growth(f"{10 * count:,} {what}: an iteration of a schedule", small, large)


def _seconds_an_iteration(game: mfgfl.Game) -> float:
    try:
        result = mfgfl.solve(game)
    except mfgfl.NotConverged as stopped:
        result = stopped.result
    assert result.engine == "schedule", f"The {result.engine} engine solved it."
    return result.seconds / result.iterations
