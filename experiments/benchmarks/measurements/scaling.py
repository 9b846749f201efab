"""Ten times the types, particles, clients or horizon, on one core."""

import functools
import tracemalloc
from collections.abc import Iterator

import pandas as pd

import mfgfl
from harness.options import Options, case, own_game
from harness.rows import Row, growth
from harness.timing import best_seconds
from harness.workloads import ParticleRun, Sweep, with_types


def types(options: Options) -> Iterator[Row]:
    for label, game in _grid_games(options).items():
        sweeps = [Sweep(with_types(game, count)) for count in (2, 20)]
        yield growth(f"20 types: a sweep, {label}", *best_seconds(sweeps, options.repeats(5)))


def horizon(options: Options) -> Iterator[Row]:
    for label, game in _grid_games(options).items():
        short = Sweep(game)
        long = Sweep(game.updated({"horizon": 10 * game.duration, "grid.steps": 10 * short.problem.motion.steps}))
        yield growth(f"Ten times the horizon: a sweep, {label}", *best_seconds([short, long], options.repeats(5)))


def particles(options: Options) -> Iterator[Row]:
    run, count = (
        ParticleRun(mfgfl.load_game(case("smooth")), options.size(200, 20)),
        options.size(100_000, 1000),
    )
    yield growth(
        f"{10 * count:,} particles a type", *best_seconds([run.of(count), run.of(10 * count)], options.repeats(3))
    )


def clients(options: Options) -> Iterator[Row]:
    count = options.size(2000, 20)
    games = [
        mfgfl.load_game(own_game("many_clinics"), {"data.generator.clients": size}) for size in (count, 10 * count)
    ]
    runs = [functools.partial(mfgfl.train, game) for game in games]
    yield growth(f"{10 * count:,} clients: a whole `train`", *best_seconds(runs, options.repeats(3)))


def chem97(options: Options) -> Iterator[Row]:
    table, runs, peaks = pd.read_csv(options.table("chem97.csv")), [], []
    for copies in (1, 10):
        rows = pd.concat([table.assign(school=table.school + 10_000 * copy) for copy in range(copies)])
        data = {"table": rows, "client": "school", "target": "score", "features": ["gcsescore", "gender", "age"]}
        runs.append(functools.partial(mfgfl.train, mfgfl.Game(data=data, training={"rounds": options.size(20, 1)})))
    seconds = best_seconds(runs, options.repeats(3))
    for run in runs:
        tracemalloc.start()
        run()
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    note = f"The arrays' peak is {peaks[1]:.3g} MB against {peaks[0]:.3g} MB, or {peaks[1] / peaks[0]:.1f} times."
    yield growth("Chem97 ten times over: a whole `train`", *seconds, note)


def _grid_games(options: Options) -> dict[str, mfgfl.Game]:
    return {
        "one weight": mfgfl.load_game(case("smooth"), options.size({}, {"grid.points": 101})),
        "two weights": mfgfl.load_game(case("two_weights"), {"grid.points": options.size(97, 25)}),
    }
