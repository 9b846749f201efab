"""Two threads against one, with identical results."""

import functools
from collections.abc import Callable, Iterator
from typing import TypeVar

import numba
import numpy as np

import mfgfl
from harness.options import Options, case
from harness.roofline import arithmetic_in_threads
from harness.rows import Row, Skipped, speed_up
from harness.timing import best_seconds
from harness.workloads import ParticleRun, Sweep, softmax_trainer, with_types
from mfgfl_solvers.runtime.arrays import Floats

_TARGET = 1.7

Work = Callable[[], Floats]
Outcome = TypeVar("Outcome")


def one_type(options: Options) -> Iterator[Row]:
    return _sweeps("one type", 1, options)


def four_types(options: Options) -> Iterator[Row]:
    return _sweeps("four types", 4, options)


def particles(options: Options) -> Iterator[Row]:
    run = ParticleRun(mfgfl.load_game(case("smooth")), steps=options.size(400, 20))
    return _compare("particles", lambda: run.of(100_000), options)


def training(options: Options) -> Iterator[Row]:
    trainer = softmax_trainer(options.size(1000, 50), "float64")
    return _compare("training", lambda: lambda: trainer.run(0).server, options)


def _sweeps(label: str, types: int, options: Options) -> Iterator[Row]:
    game = with_types(mfgfl.load_game(case("two_weights"), options.size({}, {"grid.points": 97})), types)
    return _compare(f"two weights, {label}", lambda: Sweep(game), options)


def _compare(label: str, prepare: Callable[[], Work], options: Options) -> Iterator[Row]:
    if numba.get_num_threads() < 2:
        raise Skipped("There is only one core.")
    # A sweep chooses its threads when it is prepared, and the others when they run.
    works = [functools.partial(_on_threads, threads, _on_threads(threads, prepare)) for threads in (1, 2)]
    controls = [functools.partial(arithmetic_in_threads, threads) for threads in (1, 2)]
    one, two, control_one, control_two = best_seconds([*works, *controls], options.repeats(15))
    assert np.array_equal(works[0](), works[1]()), "The results differ between one thread and two."
    note = f"In the same turns, independent arithmetic gained {control_one / control_two:.2f} times from two threads."
    yield speed_up(f"Two threads: {label}", two, "one thread", one, _TARGET, note)


def _on_threads(threads: int, work: Callable[[], Outcome]) -> Outcome:
    numba.set_num_threads(threads)
    return work()
