"""The figure of a sweep of forecasts: its choices from the best down, and their risks as the budget is spent."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mfgfl.figures.choices import FigureChoices
from mfgfl.figures.style import COLOURS, drawable, label, measured_rounds, needs_log_scale, new_figure
from mfgfl.results.ranking import Choice, Ranking
from mfgfl_solvers.runtime.arrays import Floats

_MOST_ROWS = 20
_MOST_CURVES = 7


def draw_ranking(ranking: Ranking, choices: FigureChoices) -> Figure:
    choices.require_no_weights()
    shown = ranking.choices[:_MOST_ROWS]
    failed = len(ranking.failures)
    terms = ranking.terms() + f" Failed, and not drawn: {failed:,}." * bool(failed)
    terms += f" The first {len(shown)} of {len(ranking.choices):,} are drawn." * (len(shown) < len(ranking.choices))
    with new_figure(9.5, 3.4 + 0.12 * len(shown), choices.size) as figure:
        width = int(12 * figure.get_figwidth())
        title = "\n".join(textwrap.fill(text, width) for text in (ranking.verdict(), terms))
        figure.suptitle(title.replace("$", r"\$"), x=0.01, ha="left")
        finals, curves = figure.subplots(1, 2)
        colours = [COLOURS[min(place, _MOST_CURVES)] for place in range(len(shown))]
        _draw_finals(finals, shown, colours)
        finals.set_xlabel(ranking.measure)
        finals.set_ylabel(textwrap.fill(", ".join(label(key.removeprefix("training.")) for key in ranking.keys), 40))
        for place, choice in enumerate(shown[:_MOST_CURVES]):
            risk = drawable(choice.by_round("risk"))
            rounds = measured_rounds(risk)
            spent = np.linspace(0, choice.run[ranking.unit], risk.size)[rounds]
            thickness = 2.4 if choice.mark == "best" else 1.2
            curves.plot(spent, risk[rounds], color=colours[place], linewidth=thickness, zorder=-place)
        curves.set(title="Mean during the run", xlabel=ranking.unit, ylabel=ranking.measure.removeprefix("final "))
        curves.set_yscale(_scale(np.concatenate([choice.by_round("risk") for choice in shown])))
    return figure


def _draw_finals(axes: Axes, shown: Sequence[Choice], colours: list[str]) -> None:
    means, lows, highs = drawable(
        np.array([[choice.by_round(key)[-1] for choice in shown] for key in ("risk", "risk_low", "risk_high")])
    )
    places = np.arange(len(shown))
    axes.scatter(means, places, c=colours, zorder=3)
    scale = _scale(means)
    axes.set_xscale(scale)
    # A band that is skewed to 0 or below has no left end on a log scale.
    axes.hlines(places, np.maximum(lows, means / 100) if scale == "log" else lows, highs, colors=colours, alpha=0.5)
    axes.set_yticks(places, [label(choice.name) + f" ({choice.mark})" * bool(choice.mark) for choice in shown])
    axes.set_ylim(len(shown) - 0.5, -0.5)
    if scale == "linear":
        axes.locator_params(axis="x", nbins=5)
    axes.set_title("At the end: the mean, and nine runs in ten")


def _scale(values: Floats) -> str:
    return "log" if needs_log_scale(values) else "linear"
