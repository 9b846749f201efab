"""Whole solves to an accuracy that is asked for."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

import mfgfl
from harness.commands import FIRST_RELEASE, release, run_warm, set_keys
from harness.options import Options, case, expected_of
from harness.rows import Row, speed_up, within
from harness.timing import best_seconds


def two_weights(options: Options) -> Iterator[Row]:
    settings = {"grid": f"{{accuracy = {options.size(2e-4, 2e-2)}}}"}
    usage = run_warm("solve", case("two_weights"), *set_keys(settings))
    result = mfgfl.solve(mfgfl.load_game(case("two_weights"), {"grid": {"accuracy": options.size(2e-4, 2e-2)}}))
    error = max(np.abs(getattr(result, key) - value).max() for key, value in expected_of("two_weights").items())
    note = f"It took {result.summary()['grid']['points']} points, and is within {error:.1e} of the reference."
    earlier = usage if options.quick else run_warm("solve", case("two_weights"), source=release(FIRST_RELEASE))
    yield speed_up("solve two_weights to 2e-4", usage.seconds, "0.1.0 at 161²", earlier.seconds, 1, note)


def three_weights_tilted(options: Options) -> Iterator[Row]:
    """Its correlated noise needs the full grid. A solve that misses its accuracy fails the benchmark."""
    settings = options.size({}, {"grid": "{points = 13}"})
    usage = run_warm("solve", case("three_weights_tilted"), *set_keys(settings))
    yield within("solve three_weights_tilted to 1e-2", *usage, 30, 2)


def entropy(options: Options) -> Iterator[Row]:
    for name, grid in itertools.product(("linear_quadratic", "smooth"), ({}, {"points": options.size(701, 101)})):
        plain = mfgfl.load_game(case(name), {"grid": grid})
        games = plain.updated({"cost.interaction": {"kind": "entropy", "weight": 0.1}}), plain
        seconds = best_seconds([functools.partial(mfgfl.solve, game) for game in games], options.repeats(2))
        yield speed_up(f"{name} with an entropy, grid = {grid}", seconds[0], "without", seconds[1], 0.2)


def crowd(options: Options) -> Iterator[Row]:
    rows = [
        {},
        {"dynamics.noise": 0.2, "horizon": 10},
        {"dynamics.noise": 1, "horizon": 50, "cost.interaction.weight": 0.5},
    ]
    for settings, accuracy in itertools.product(options.size(rows, rows[:1]), options.size([None, 1e-3], [None])):
        keys = settings | ({"grid.accuracy": accuracy} if accuracy else {})
        yield within(f"solve crowd with {keys}", *run_warm("solve", case("crowd"), *set_keys(keys)), 10, None)


def wide_box(options: Options) -> Iterator[Row]:
    usage = run_warm("solve", case("wide_box"), may_fall_short=True)
    yield within("solve wide_box, until its accuracy proves out of reach", *usage, 2, None)
