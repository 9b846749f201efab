"""`mfgfl compare` on the public tables, with the cache warm."""

from collections.abc import Iterator
from pathlib import Path

from harness.commands import Usage, run_warm, set_keys
from harness.options import Options, own_game
from harness.rows import Row, within

_QUICK = ["--set=grid.points=25", "--particles=200", "--replicas=10"]


def heart_continuous(options: Options) -> Iterator[Row]:
    usage = _compare(options, own_game("heart_continuous"), "heart.csv", [], _QUICK)
    yield within("compare heart_continuous", *usage, 30, 2)


def heart_rounds(options: Options) -> Iterator[Row]:
    usage = _compare(options, own_game("heart_rounds"), "heart.csv", ["--particles=10000", "--replicas=10000"], _QUICK)
    yield within("compare heart_rounds", *usage, 30, None)


def radon(options: Options) -> Iterator[Row]:
    usage = _compare(options, own_game("radon"), "radon.csv", [], [*_QUICK, "--set=training.rounds=1"])
    yield within("compare radon, 85 types", *usage, 120, 4)


def chem97(options: Options) -> Iterator[Row]:
    usage = _compare(options, own_game("chem97"), "chem97.csv", [], [*_QUICK, "--set=training.rounds=1"])
    yield within("compare Chem97, 8 types", *usage, 120, 4)


def _compare(options: Options, game: Path, table: str, full: list[str], quick: list[str]) -> Usage:
    source = set_keys({"data.file": options.table(table)})
    return run_warm("compare", game, *source, *options.size(full, quick), "-o", "result.h5")
