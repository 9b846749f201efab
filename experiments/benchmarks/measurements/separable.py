"""Games that are solved weight by weight."""

import functools
import tracemalloc
from collections.abc import Iterator

import numpy as np

import mfgfl
from harness.commands import LATEST_RELEASE, release, run_warm, set_keys
from harness.options import Options, case
from harness.rows import Row, growth, speed_up, within
from harness.timing import best_seconds


def three_weights(options: Options) -> Iterator[Row]:
    game = case("three_weights_smooth")
    usage = min(run_warm("solve", game) for _ in range(options.repeats(3)))
    yield within("solve three_weights_smooth to 1e-3", *usage, 3, None)
    yield within("the same, and saving it", *run_warm("solve", game, "-o", "result.h5"), None, None)
    if not options.quick:
        coarse = set_keys({"grid": "{points = 33}"})
        earlier = run_warm("solve", game, *coarse, source=release(LATEST_RELEASE))
        note = "The release does not reach 1e-3 in minutes. On this grid its error is 8e-3."
        yield speed_up("the same", usage.seconds, "0.2.0 at 33³", earlier.seconds, note=note)


def hundred_weights(options: Options) -> Iterator[Row]:
    yield within("solve power_law, 100 weights to 1e-2", *run_warm("solve", "power_law"), 15, 1)
    if not options.quick:
        yield within("the same, and saving it", *run_warm("solve", "power_law", "-o", "result.h5"), 15, 1)
        yield within("compare power_law", *run_warm("compare", "power_law"), None, None)


def tenfold(options: Options) -> Iterator[Row]:
    """Both games have the same ten curvatures, and may err by as much for each weight."""
    weights = options.size(20, 4)
    solves = [functools.partial(mfgfl.solve, _repeating(count)) for count in (weights, 10 * weights)]
    yield growth(f"solve {10 * weights} weights", *best_seconds(solves, options.repeats(2)))
    small, large = map(_peak_bytes, solves)
    ratio = large / small
    yield Row("its memory", f"{large / 1e6:.0f} MB", "a tenth", f"{small / 1e6:.0f} MB", ratio, "≤ 12", ratio <= 12)


def _repeating(weights: int) -> mfgfl.Game:
    curvatures = np.resize(1 / np.arange(1, 11), weights)
    settings = {f"client.{name}.loss.curvature": curvatures for name in ("quiet", "noisy")}
    return mfgfl.load_game("power_law").updated(settings | {"grid.accuracy": 1e-4 * weights})


def _peak_bytes(work: functools.partial) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak
