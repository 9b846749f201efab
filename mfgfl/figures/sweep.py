"""The figure of a sweep."""

import itertools
import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from numpy.typing import NDArray

from mfgfl.figures.branches import is_unstable
from mfgfl.figures.choices import FigureChoices
from mfgfl.figures.style import COLOURS, measured_rounds, needs_log_scale, new_figure
from mfgfl.figures.sweep_panels import WEIGHT_DIMENSIONS, Dimension, Panel, panels_of, wrapped
from mfgfl.results.sweep import Sweep
from mfgfl.results.tables import counted
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.averages import mean_and_error

_MOST_PANELS = 16
_MOST_OVERVIEW_PANELS = 9
_MOST_MARKERS = 25
_MOST_TICKS = 8
_MOST_NAMED_LINES = 12
_SMALLEST_SHOWN_CHANGE = 1e-9


def draw_sweep(sweep: Sweep, names: list[str], choices: FigureChoices) -> Figure:
    """Draw the first of these quantities, and as many of the others as fit."""
    panels = list(itertools.islice(panels_of(sweep, names[0], choices), _MOST_PANELS + 1)) if names else []
    if not any(set(WEIGHT_DIMENSIONS) & set(sweep.quantities[name]) for name in names):
        choices.require_no_weights()
    for name in names[1:]:
        more = list(itertools.islice(panels_of(sweep, name, choices), _MOST_OVERVIEW_PANELS))
        if len(panels) + len(more) <= _MOST_OVERVIEW_PANELS:
            panels += more
    failed = int(sweep.failed.sum())
    title = f"{counted(sweep.failed.size, 'run')} of {sweep.verb}" + f", {failed:,} failed (×)" * bool(failed)
    title += ", hollow where unstable" * bool(is_unstable(sweep).any())
    title += f", the first {_MOST_PANELS} panels" * (len(panels) > _MOST_PANELS)
    panels = panels[:_MOST_PANELS]
    if any(np.isfinite(panel.without_privacy).any() for panel in panels):
        title += ", dotted without privacy"
    if (seeds := max((panel.seeds for panel in panels), default=1)) > 1:
        title += f"\nmean and standard error over {seeds:,} seeds"
    columns = max(len(panels), 1) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))
    rows = max(math.ceil(len(panels) / columns), 1)
    with new_figure(1.8 + 3.6 * columns, 0.8 + 2.8 * rows, choices.size) as figure:
        figure.suptitle(title)
        if not panels:
            figure.text(0.5, 0.5, "There are no numbers to draw.", ha="center")
        for index, panel in enumerate(panels):
            _draw_panel(figure.add_subplot(rows, columns, index + 1), panel)
        for name in names:
            _share_y([pair for pair in zip(figure.axes, panels, strict=True) if pair[1].quantity == name])
        _add_legends(figure, panels)
    return figure


def _draw_panel(axes: Axes, panel: Panel) -> None:
    for line, colour in enumerate(_colours(panel.lines)):
        _draw_line(axes, panel, line, colour)
    axes.set_title(panel.title)
    if panel.epsilons is None:
        axes.set_xlabel(wrapped(panel.x.name))
        _scale_x(axes, panel.x)
    else:
        axes.set_xlabel(f"ε, from {panel.x.name}")
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")


def _draw_line(axes: Axes, panel: Panel, line: int, colour: Any) -> None:
    x = panel.x
    order = x.order
    is_ordered = x.is_numeric and not x.is_seed
    is_curve = x.name == "round"
    at = x.places
    if panel.epsilons is not None:
        at = np.fmax.reduce(panel.epsilons[order, line], axis=1)
    elif not x.is_numeric:  # Side by side, so that one category's points do not hide each other.
        at = at + 0.5 * ((line + 0.5) / panel.values.shape[1] - 0.5)
    if np.isfinite(plain := panel.without_privacy[order, line].mean(axis=1)).any():
        axes.plot(at, plain, marker="_", linestyle=":" if is_ordered else "", color=colour)
    values = panel.values[order, line]
    # A failed seed leaves a gap: the mean of the others would flatter the setting.
    mean, error = mean_and_error(values, (1,))
    if is_curve:
        at, mean, error = (array[measured_rounds(mean)] for array in (at, mean, error))
    breaks = np.flatnonzero(np.diff(panel.branch[order, line], axis=0).any(axis=1)) + 1
    has_markers = not is_curve and (order.size <= _MOST_MARKERS or not is_ordered)
    axes.plot(
        np.insert(at.astype(float), breaks, np.nan),
        np.insert(mean, breaks, np.nan),
        marker="o" if has_markers else "",
        linestyle=_dashes(panel, line) if is_ordered else "",
        color=colour,
        markersize=4,
    )
    if (unstable := panel.unstable[order, line].any(axis=1)).any():
        axes.plot(at[unstable], mean[unstable], "o", color=colour, markerfacecolor="white", markersize=5)
    if values.shape[1] > 1 and is_ordered:
        axes.fill_between(at, mean - error, mean + error, color=colour, alpha=0.15, linewidth=0)
    elif values.shape[1] > 1:
        axes.vlines(at, mean - error, mean + error, color=colour, alpha=0.5)
    if x.is_seed and x.values.size > 1 and np.isfinite(values).all():
        mean, error = mean_and_error(values, (0, 1))
        axes.axhline(float(mean), color=colour, linewidth=1)
        axes.axhspan(float(mean - error), float(mean + error), color=colour, alpha=0.15, linewidth=0)
    if not is_curve and (lost := at[panel.failed[order, line].any(axis=1)]).size:
        axes.plot(lost, np.zeros(lost.size), "x", color=colour, transform=axes.get_xaxis_transform(), clip_on=False)


def _scale_x(axes: Axes, x: Dimension) -> None:
    places = x.places
    if not x.is_numeric:
        shown = places[:: math.ceil(places.size / _MOST_MARKERS)]
        texts = [x.text(index) for index in shown]
        axes.set_xticks(shown, texts)
        if len(texts) * max(map(len, texts)) > 45:
            axes.set_xticks(shown, texts, rotation=35, ha="right")
        axes.set_xlim(-0.5, places.size - 0.5)
    elif not x.is_seed and _is_geometric(places[places != 0]):
        if places[0] == 0:
            axes.set_xscale("symlog", linthresh=places[1], linscale=0.5)
        else:
            axes.set_xscale("log")
        if places.size <= _MOST_TICKS:
            axes.set_xticks(
                places, [f"{place:.3g}" if place < 1e3 or place >= 1e5 else f"{place:.0f}" for place in places]
            )
            axes.xaxis.set_minor_locator(NullLocator())
    elif places.dtype.kind == "i":
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def _is_geometric(places: NDArray[Any]) -> bool:
    """Whether sorted values are spread more evenly on a log scale."""
    if places.size < 3 or places[0] <= 0 or places[-1] < 8 * places[0]:
        return False
    gaps = np.diff(places)
    log_gaps = np.diff(np.log(places))
    return bool(log_gaps.max() / log_gaps.sum() < gaps.max() / gaps.sum())


def _share_y(drawn: list[tuple[Axes, Panel]]) -> None:
    """Give the panels of one quantity the same y axis, so that they can be compared."""
    for axes, _ in drawn[1:]:
        axes.sharey(drawn[0][0])
    if drawn:
        values = np.concatenate([own.ravel() for _, panel in drawn for own in (panel.values, panel.without_privacy)])
        _scale_y(drawn[0][0], values[np.isfinite(values)])


def _scale_y(axes: Axes, drawn: Floats) -> None:
    if not drawn.size:
        axes.set_yticks([])
    elif needs_log_scale(drawn):
        axes.set_yscale("log")
    else:
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.autoscale(axis="y")
        if 0 < np.ptp(drawn) < _SMALLEST_SHOWN_CHANGE * abs(drawn[0]):  # Rounding would look like a trend.
            axes.set_ylim(drawn[0] - 0.05 * abs(drawn[0]), drawn[0] + 0.05 * abs(drawn[0]))


def _colours(lines: Dimension | None) -> list[Any]:
    count = lines.values.size if lines else 1
    if lines is None or (count <= len(COLOURS) and not (lines.is_numeric and count > 3)):
        return list(COLOURS[:count])
    return list(matplotlib.colormaps["viridis"](0.9 * np.argsort(lines.order) / (count - 1)))


def _dashes(panel: Panel, line: int) -> Any:
    """Named lines get different dashes: two methods often give the same numbers, and one would hide the other."""
    has_names = panel.lines and not panel.lines.is_numeric and panel.x.is_numeric
    return ("-", "--", ":", "-.")[line % 4] if has_names else "-"


def _add_legends(figure: Figure, panels: list[Panel]) -> None:
    """One beside the figure if all panels have the same lines, and otherwise one beside each."""
    is_shared = len({panel.lines and panel.lines.name for panel in panels}) == 1
    for axes, panel in zip(figure.axes[: 1 if is_shared else None], panels, strict=False):
        if lines := panel.lines:
            count = lines.values.size
            colours = _colours(lines)
            shown = lines.order[np.linspace(0, count - 1, min(count, _MOST_NAMED_LINES)).round().astype(int)]
            (figure if is_shared else axes).legend(
                [Line2D([], [], color=colours[index], linestyle=_dashes(panel, index)) for index in shown],
                [lines.text(index) for index in shown],
                title=wrapped(lines.name) + f"\n({shown.size} of {count:,} named)" * (shown.size < count),
                loc="outside right center" if is_shared else "upper left",
                bbox_to_anchor=None if is_shared else (1, 1),
            )
