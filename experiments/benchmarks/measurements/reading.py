"""Training on large tables, where reading them is most of the work."""

import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import mfgfl
from harness.commands import FIRST_RELEASE, release, run_warm
from harness.options import Options
from harness.rows import Row, speed_up, within
from harness.timing import best_seconds
from mfgfl.data.loading import read_federation

_MOST_SECONDS, _MOST_GIGABYTES = 5, 0.6


def million_rows(options: Options) -> Iterator[Row]:
    rows = options.size(10**6, 1000)
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder) / "table.csv"
        # In a process of its own, since a child's peak memory starts from its parent's.
        _write_apart("CSV", table, rows)
        game = _game_file(table)
        work = f"A CSV of {rows:,} rows and 8 features"
        usage = min(run_warm("train", game) for _ in range(options.repeats(3)))
        yield within(f"{work}: a whole `train`", *usage, _MOST_SECONDS, _MOST_GIGABYTES)
        if not options.quick:
            earlier = run_warm("train", game, source=release(FIRST_RELEASE))
            yield speed_up(f"{work}: a whole `train`", usage.seconds, "0.1.0", earlier.seconds)
        data = mfgfl.load_game(game).data
        ours, theirs = best_seconds([lambda: read_federation(data), lambda: _with_pandas(table)], options.repeats(3))
        yield speed_up(f"{work}: read, standardised and sorted by client", ours, "pandas", theirs)


def estimates(options: Options) -> Iterator[Row]:
    """The least memory limit that lets a table through must not be below the peak of training on it."""
    for form, (name, rows, _) in _FORMS.items():
        with tempfile.TemporaryDirectory() as folder:
            rows = options.size(rows, 200)
            _write_apart(form, table := Path(folder) / name, rows)
            game = _game_file(table)
            peak, estimate = run_warm("train", game).peak_bytes / 1e9, _least_limit(game)
        ratio = estimate / peak
        yield Row(
            f"{form}, {rows:,} rows", f"{peak:.2f} GB", "its estimate", f"{estimate:.2f} GB", ratio, "≥ 1", ratio >= 1
        )


def _with_pandas(path: Path) -> np.ndarray:
    """The same values to the last bit, but with no checks and no checksum."""
    frame = pd.read_csv(path, float_precision="round_trip")
    features = frame.drop(columns=["user", "y"]).to_numpy()
    order = np.argsort(pd.factorize(frame["user"])[0], kind="stable")
    return ((features - features.mean(axis=0)) / features.std(axis=0))[order]


def _least_limit(game: Path) -> float:
    """Each refusal says what it needs, and the next run is given that."""
    limit, command = 0.01, [sys.executable, "-m", "mfgfl", "train", game]
    while True:
        run = subprocess.run(command, env=os.environ | {"MFGFL_MAX_GB": str(limit)}, capture_output=True, text=True)
        if not (needed := re.search(r"needs about (\S+) GB", run.stderr)):
            run.check_returncode()
            return limit
        limit = 1.005 * float(needed[1])


def _game_file(table: Path) -> Path:
    game = table.with_name("game.toml")
    client = "" if table.is_dir() else 'client = "user"\n'
    game.write_text(f'[data]\nfile = "{table.name}"\n{client}target = "y"\n[training]\nrounds = 10\n')
    return game


def _write_apart(form: str, path: Path, rows: int) -> None:
    code = f"from measurements.reading import _write; _write({form!r}, {str(path)!r}, {rows})"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], check=True)


def _write(form: str, path: str, rows: int) -> None:
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 8))).add_prefix("x")
    frame["y"] = frame.sum(axis=1) + random.normal(size=rows)
    frame.insert(0, "user", np.char.add("site", random.integers(100, size=rows).astype(str)))
    _FORMS[form][2](frame, Path(path))


def _folder(frame: pd.DataFrame, path: Path) -> None:
    path.mkdir()
    for name, rows in frame.groupby("user"):
        rows.drop(columns="user").to_csv(path / f"{name}.csv", index=False)


def _leaf(frame: pd.DataFrame, path: Path) -> None:
    samples = {
        name: {"x": rows.filter(like="x").to_numpy().tolist(), "y": rows.y.tolist()}
        for name, rows in frame.groupby("user")
    }
    path.write_text(json.dumps({"users": list(samples), "user_data": samples}))


def _csv(frame: pd.DataFrame) -> str:
    return frame.to_csv(index=False)


_FORMS: dict[str, tuple[str, int, Callable[[pd.DataFrame, Path], object]]] = {
    "CSV": ("t.csv", 10**6, lambda frame, path: path.write_text(_csv(frame))),
    "CSV of short numbers": ("t.csv", 10**6, lambda frame, path: path.write_text(_csv(frame.round(1)))),
    "CSV of prices": (
        "t.csv",
        200_000,
        lambda frame, path: path.write_text(_csv(frame.assign(x0=frame.x0.map("${:.9f}".format)))),
    ),
    "CSV in UTF-16": ("t.csv", 300_000, lambda frame, path: path.write_text(_csv(frame), "utf-16")),
    "CSV with ragged ends": ("t.csv", 300_000, lambda frame, path: path.write_text(_csv(frame).replace("y\n", "y,\n"))),
    "gzip": ("t.csv.gz", 500_000, lambda frame, path: path.write_bytes(gzip.compress(_csv(frame).encode(), 1))),
    "A folder": ("clients", 500_000, _folder),
    "Parquet": ("t.parquet", 10**6, lambda frame, path: frame.to_parquet(path)),
    "xlsx": ("t.xlsx", 30_000, lambda frame, path: frame.to_excel(path, index=False)),
    "LEAF": ("t.json", 200_000, _leaf),
}
