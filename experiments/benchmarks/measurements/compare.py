"""`mfgfl compare` on the public tables, with the cache warm."""

from collections.abc import Iterator
from pathlib import Path

from harness.commands import FIRST_RELEASE, release, run_warm, set_keys
from harness.options import Options, own_game
from harness.rows import Row, speed_up, within

_QUICK = ["--set=grid.points=25", "--particles=200", "--replicas=10"]


def heart_continuous(options: Options) -> Iterator[Row]:
    return _beside_release(options, "heart_continuous", [])


def heart_rounds(options: Options) -> Iterator[Row]:
    return _beside_release(options, "heart_rounds", ["--particles=10000", "--replicas=10000"])


def radon(options: Options) -> Iterator[Row]:
    yield within("compare radon, 85 types", *run_warm(*_command(options, "radon", "radon.csv", [])), None, None)


def chem97(options: Options) -> Iterator[Row]:
    yield within("compare Chem97, 8 types", *run_warm(*_command(options, "chem97", "chem97.csv", [])), None, None)


def _beside_release(options: Options, game: str, flags: list[str]) -> Iterator[Row]:
    command = _command(options, game, "heart.csv", flags)
    usage = run_warm(*command)
    yield within(f"compare {game}", *usage, None, None)
    if not options.quick:
        yield speed_up(
            f"compare {game}", usage.seconds, "0.1.0", run_warm(*command, source=release(FIRST_RELEASE)).seconds
        )


def _command(options: Options, game: str, table: str, flags: list[str]) -> list[str | Path]:
    source, quick = set_keys({"data.file": options.table(table)}), [*_QUICK, "--set=training.rounds=1"]
    sizes = options.size(flags, _QUICK if game == "heart_continuous" else quick)
    return ["compare", own_game(game), *source, *sizes, "-o", "result.h5"]
