"""The manual's figure of error against time."""

import functools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from matplotlib.axes import Axes

import mfgfl
from harness.options import REPOSITORY, Options
from harness.rows import Row
from harness.timing import best_seconds
from measurements.accuracy import Contest
from measurements.libraries import ask_library, density_error, peer_game_and_reference
from mfgfl.figures.style import new_figure

_SCHEMES = {"high_order": "mfgfl, high order", "monotone": "mfgfl, monotone"}


def error_against_time(options: Options) -> Iterator[Row]:
    contest, (game, reference) = Contest(), peer_game_and_reference(options)

    def curve(axes: Axes, name: str, solve: Callable, error: Callable, sizes: Iterable[int], colour: str) -> None:
        sizes = list(sizes)[: options.size(None, 1)]
        seconds = best_seconds([functools.partial(solve, size) for size in sizes], options.repeats(3))
        axes.loglog(seconds, [error(solve(size)) for size in sizes], "o-", markersize=3, color=colour, label=name)

    def density(scheme: str, cells: int) -> np.ndarray:
        grid = {"grid.points": cells + 1, "grid.scheme": scheme, "grid.saved_times": 2}
        return mfgfl.solve(game.updated(grid)).density[-1, 0]

    with new_figure(9, 3.8) as figure:
        left, right = figure.subplots(1, 2, sharex=True)
        for (scheme, name), colour, cells in zip(_SCHEMES.items(), ("C0", "C1"), (100, 300), strict=True):
            sizes = [round(cells * 1.5**rung) for rung in range(5)]
            curve(left, name, functools.partial(contest.on_grid, scheme), contest.error, sizes, colour)
            error = functools.partial(density_error, reference=reference)
            curve(right, "", functools.partial(density, scheme), error, (100, 150, 225, 340, 500), colour)
        curve(left, "implicit upwind", contest.upwind, contest.error, (200, 400, 800, 1600), "C2")
        curve(left, "the same, extrapolated", contest.extrapolated_upwind, contest.error, (200, 400, 800), "C3")
        for peer, style in (("MFGLib", "ks"), ("mfgsolver", "k^")):
            right.loglog(*ask_library(peer, game, reference, options)[:2], style, label=peer)
        left.set(title="The game smooth", xlabel="seconds on one core", ylabel="largest error in cost")
        right.set(title="The game peer", xlabel="seconds on one core", ylabel="L1 error of the final density")
        figure.legend(loc="outside lower center", ncols=3)
    if not options.quick:
        figure.savefig(REPOSITORY / "docs" / "figures" / "error-time.png")
    yield Row("docs/figures/error-time.png")
