"""`mfgfl solve` by the schedule engine, with the cache warm."""

from collections.abc import Iterator
from pathlib import Path

from harness.commands import Usage, run_warm, set_keys
from harness.options import Options, own_game
from harness.rows import Row, within

_QUICK = {"training.rounds": 2, "solver.tolerance": 1}
_QUICK_GENERATOR = {"data.generator.clients": 4, "data.generator.features": 3, "data.generator.classes": 3}


def heart(options: Options) -> Iterator[Row]:
    yield within("solve heart_schedule", *_solve(options, own_game("heart_schedule"), "heart.csv"), 20, None)


def heart_fault(options: Options) -> Iterator[Row]:
    yield within("solve heart_fault", *_solve(options, own_game("heart_fault"), "heart.csv"), 20, None)


def chem97(options: Options) -> Iterator[Row]:
    yield within("solve Chem97, 2,410 clients", *_solve(options, own_game("chem97_schedule"), "chem97.csv"), 120, 4)


def synthetic(options: Options) -> Iterator[Row]:
    yield within("solve Synthetic(1, 1), 610 weights", *_solve(options, own_game("synthetic_schedule"), None), 120, 4)


def _solve(options: Options, game: Path, table: str | None) -> Usage:
    source = {"data.file": options.table(table)} if table else options.size({}, _QUICK_GENERATOR)
    return run_warm("solve", game, *set_keys(source | options.size({}, _QUICK)), "-o", "result.h5")
