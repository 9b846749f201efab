"""Panels across all the weights of a feedback policy."""

from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import SubFigure
from matplotlib.ticker import NullLocator

from mfgfl.figures.maps import MOST_MAPPED_TYPES
from mfgfl.figures.paths import leading_types
from mfgfl.figures.style import colour_bar, colour_scale, heading, label
from mfgfl.figures.time_axis import on_axis, set_time_axis
from mfgfl.results.comparison import Comparison
from mfgfl.results.feedback import FeedbackEquilibrium

# Past this the axis is logarithmic, because a spectrum's first weights matter most.
_MOST_EVEN_WEIGHTS = 20
_MOST_TICKS = 7


def rate_maps(figure: SubFigure, result: FeedbackEquilibrium) -> None:
    """The mean Λ over time and the weights, with a column for each type."""
    kinds = leading_types(result, MOST_MAPPED_TYPES)
    row = figure.subplots(1, len(kinds), squeeze=False, sharey=True)[0]
    rates = result.mean_rate[:, list(kinds)]
    positions = 1 + np.arange(len(result.parameters))
    for axes, (kind, colour) in zip(row, kinds.items(), strict=True):
        own = result.mean_rate[:, kind].T
        image = axes.pcolormesh(on_axis(result, result.time), positions, own, norm=colour_scale(rates), rasterized=True)
        axes.set_title(label(result.types[kind]), color=colour)
        set_time_axis(axes, result)
    row[0].set(yscale=_scale(result), ylim=(positions[-1] + 0.5, 0.5))
    _name_weights(row[0].yaxis, result)
    colour_bar(image, row, "mean Λ", rates)
    heading(figure, "Learning rates by weight")


def final_panel(
    axes: Axes, result: FeedbackEquilibrium, comparison: Comparison | None, moment: Literal["mean", "std"]
) -> None:
    positions = 1 + np.arange(len(result.parameters))
    for kind, colour in leading_types(result).items():
        axes.plot(positions, getattr(result, moment)[-1, kind], color=colour, label=label(result.types[kind]))
        if comparison:
            sampled = getattr(comparison.particles, moment)[-1, kind]
            axes.plot(positions, sampled, "o", color=colour, markersize=3, markerfacecolor="none", markeredgewidth=0.7)
    name = "mean" if moment == "mean" else "standard deviation"
    axes.set(title=f"Final {name}" + ": density (lines) and particles (dots)" * bool(comparison), ylabel=name)
    axes.set_xscale(_scale(result))
    _name_weights(axes.xaxis, result)


def _scale(result: FeedbackEquilibrium) -> str:
    return "log" if len(result.parameters) > _MOST_EVEN_WEIGHTS else "linear"


def _name_weights(axis: Axis, result: FeedbackEquilibrium) -> None:
    spaced = np.geomspace if _scale(result) == "log" else np.linspace
    ticks = np.unique(spaced(1, len(result.parameters), _MOST_TICKS).round().astype(int))
    axis.set_ticks(ticks, [label(result.parameters[tick - 1]) for tick in ticks])
    axis.set_minor_locator(NullLocator())
    axis.set_label_text("weight")
