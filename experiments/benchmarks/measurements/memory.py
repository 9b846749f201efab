"""The peak memory of solving and saving the largest grids. Their games' noises are correlated, so none separates."""

from collections.abc import Iterator

from harness.commands import run_warm, set_keys
from harness.options import Options, own_game
from harness.rows import Row, within

_MOST_GIGABYTES = 2


def two_weights(options: Options) -> Iterator[Row]:
    points = options.size(257, 33)
    yield _solve(f"{points}² with four types", "four_types", points)


def three_weights(options: Options) -> Iterator[Row]:
    points = options.size(65, 17)
    yield _solve(f"{points}³ with two types", "three_weights", points)


def _solve(work: str, game: str, points: int) -> Row:
    usage = run_warm("solve", own_game(game), *set_keys({"grid.points": points}), "-o", "result.h5")
    return within(work, *usage, None, _MOST_GIGABYTES)
