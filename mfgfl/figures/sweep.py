"""The figure of a sweep: one dimension along the x axis, one as lines, and the rest as panels."""

import itertools
import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator
from numpy.typing import NDArray

from mfgfl.figures.branches import jumps
from mfgfl.figures.choices import FigureChoices
from mfgfl.figures.inputs import SweepView
from mfgfl.figures.style import COLOURS, drawable, label, new_figure
from mfgfl.figures.training import measured_rounds
from mfgfl.game.overrides import is_seed
from mfgfl.warnings import Code
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.averages import mean_and_error

_MOST_PANELS, _MOST_OVERVIEW_PANELS = 16, 9
_MOST_MARKERS, _MOST_TICKS, _MOST_NAMED_LINES = 25, 8, 12
_LOG_SCALE_FROM_RATIO = 20
_SMALLEST_SHOWN_CHANGE = 1e-9
_WEIGHT_DIMENSIONS = ("parameter", "coefficient")


@dataclass(frozen=True)
class _Dimension:
    name: str
    values: NDArray[Any]

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype != object and bool(np.isfinite(drawable(self.values)).all())

    @property
    def is_seed(self) -> bool:
        return is_seed(self.name)

    def text(self, index: int) -> str:
        value = self.values[index]
        return _wrapped(f"{value:.4g}" if isinstance(value, float) else str(value))


@dataclass(frozen=True)
class _Panel:
    quantity: str
    title: str
    x: _Dimension
    lines: _Dimension | None
    values: Floats
    """By x, line and seed."""
    failed: NDArray[np.bool_]
    unstable: NDArray[np.bool_]
    branch: NDArray[np.int64]
    """Runs along a line have the same number for as long as they stay on one branch of equilibria."""

    @property
    def seeds(self) -> int:
        return self.values.shape[2] * (self.x.values.size if self.x.is_seed else 1)


def draw_sweep(sweep: SweepView, names: list[str], choices: FigureChoices) -> Figure:
    """The first quantity, and as many of the others as fit."""
    panels = list(itertools.islice(_panels(sweep, names[0], choices), _MOST_PANELS + 1)) if names else []
    if not any(set(_WEIGHT_DIMENSIONS) & set(sweep.quantities[name]) for name in names):
        choices.weights_among(())
    for name in names[1:]:
        more = list(itertools.islice(_panels(sweep, name, choices), _MOST_OVERVIEW_PANELS))
        panels += more * (len(panels) + len(more) <= _MOST_OVERVIEW_PANELS)
    count, failed = sweep.failed.size, int(sweep.failed.sum())
    title = f"{count:,} run{'s' * (count > 1)} of {sweep.verb}" + f", {failed:,} failed (×)" * bool(failed)
    title += ", hollow where unstable" * bool(_unstable(sweep).any())
    title += f", the first {_MOST_PANELS} panels" * (len(panels) > _MOST_PANELS)
    panels = panels[:_MOST_PANELS]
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


def _panels(sweep: SweepView, name: str, choices: FigureChoices) -> Iterator[_Panel]:
    values, coordinates = sweep[name], sweep.coordinates
    dimensions = [_Dimension(dimension, coordinates[dimension]) for dimension in sweep.quantities[name]]
    named = []
    if dimensions[-1].name in _WEIGHT_DIMENSIONS and (chosen := choices.weights_among(list(dimensions[-1].values))):
        values, dimensions[-1] = values[..., chosen], _Dimension(dimensions[-1].name, dimensions[-1].values[chosen])
        named = [dimensions[-1].text(0)] * (len(chosen) == 1)
    keys = range(sweep.failed.ndim)
    varied = [axis for axis, dimension in enumerate(dimensions) if dimension.values.size > 1]
    if dimensions[-1].name == "round":
        x = len(dimensions) - 1
    else:
        x = min(keys, key=lambda axis: (axis not in varied, dimensions[axis].is_seed, not dimensions[axis].is_numeric))
    seeds = [axis for axis in varied if axis != x and dimensions[axis].is_seed]
    others = [axis for axis in varied if axis != x and axis not in seeds]
    lines, facets = others[:1], others[1:]

    def arranged(array: NDArray[Any]) -> NDArray[Any]:
        order = [*facets, x, *lines]
        leading = [array.shape[axis] for axis in (*facets, x)]
        return np.moveaxis(array, order, range(len(order))).reshape(*leading, array.shape[lines[0]] if lines else 1, -1)

    def by_value(by_run: NDArray[Any]) -> NDArray[Any]:
        return arranged(np.broadcast_to(by_run.reshape(by_run.shape + (1,) * (values.ndim - len(keys))), values.shape))

    marks = [by_value(by_run) for by_run in (sweep.failed, _unstable(sweep), _branches(sweep, dimensions[x], x))]
    values = arranged(drawable(values))
    for place in np.ndindex(values.shape[:-3]):
        shown = (dimensions[axis] for axis in facets)
        where = [f"{_wrapped(facet.name)} = {facet.text(index)}" for facet, index in zip(shown, place, strict=True)]
        title = "\n".join([name.replace("_", " ").capitalize().replace("Fedavg", "FedAvg"), *named, *where])
        line_dimension = dimensions[lines[0]] if lines else None
        yield _Panel(name, title, dimensions[x], line_dimension, values[place], *(own[place] for own in marks))


def _unstable(sweep: SweepView) -> NDArray[np.bool_]:
    is_known = "stability_stable" in sweep.quantities
    return sweep["stability_stable"] == 0 if is_known else np.zeros(sweep.failed.shape, bool)


def _branches(sweep: SweepView, x: _Dimension, axis: int) -> NDArray[np.int64]:
    numbers = np.zeros(sweep.failed.shape, np.int64)
    if "stability_stable" not in sweep.quantities or not x.is_numeric:
        return numbers
    codes = {Code.SEVERAL_EQUILIBRIA, Code.UNSTABLE_EQUILIBRIUM}
    has_several = np.reshape([bool(codes & set(run.get("warning_codes", ()))) for run in sweep.runs], numbers.shape)
    servers, least_move = sweep["final_server"], 0.05 * np.nanmedian(sweep["final_std"])
    order = np.argsort(x.values)
    for others in np.ndindex(*np.delete(numbers.shape, axis)):
        line = (*others[:axis], order, *others[axis:])
        numbers[line] = np.cumsum([0, *jumps(x.values[order], servers[line], least_move, has_several[line])])
    return numbers


def _draw_panel(axes: Axes, panel: _Panel) -> None:
    x, count = panel.x, panel.values.shape[1]
    order = np.argsort(x.values) if x.is_numeric else np.arange(x.values.size)
    places = x.values[order] if x.is_numeric else order
    is_ordered, is_curve = x.is_numeric and not x.is_seed, x.name == "round"
    marker = "o" * (not is_curve and (places.size <= _MOST_MARKERS or not is_ordered))
    for line, colour in enumerate(_colours(panel.lines)):
        # Side by side, so that one category's points do not hide each other.
        at = places + (0 if x.is_numeric else 0.5 * ((line + 0.5) / count - 0.5))
        values = panel.values[order, line]
        # A failed seed leaves a gap: the mean of the others would flatter the setting.
        mean, error = mean_and_error(values, (1,))
        if is_curve:
            at, mean, error = (array[measured_rounds(mean)] for array in (at, mean, error))
        breaks = np.flatnonzero(np.diff(panel.branch[order, line], axis=0).any(axis=1)) + 1
        axes.plot(
            np.insert(at.astype(float), breaks, np.nan),
            np.insert(mean, breaks, np.nan),
            marker=marker,
            linestyle=_dashes(panel, line) * is_ordered,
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
            floor = np.zeros(lost.size)
            axes.plot(lost, floor, "x", color=colour, transform=axes.get_xaxis_transform(), clip_on=False)
    axes.set_title(panel.title)
    axes.set_xlabel(_wrapped(x.name))
    _scale_x(axes, x, places)


def _scale_x(axes: Axes, x: _Dimension, places: NDArray[Any]) -> None:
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
    gaps, log_gaps = np.diff(places), np.diff(np.log(places))
    return bool(log_gaps.max() / log_gaps.sum() < gaps.max() / gaps.sum())


def _share_y(drawn: list[tuple[Axes, _Panel]]) -> None:
    """The panels of one quantity are there to be compared."""
    for axes, _ in drawn[1:]:
        axes.sharey(drawn[0][0])
    if drawn:
        _scale_y(drawn[0][0], np.concatenate([panel.values[np.isfinite(panel.values)] for _, panel in drawn]))


def _scale_y(axes: Axes, drawn: Floats) -> None:
    if not drawn.size:
        axes.set_yticks([])
    elif 0 < _LOG_SCALE_FROM_RATIO * drawn.min() < drawn.max():
        axes.set_yscale("log")
    else:
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.autoscale(axis="y")
        if 0 < np.ptp(drawn) < _SMALLEST_SHOWN_CHANGE * abs(drawn[0]):  # Rounding would look like a trend.
            axes.set_ylim(drawn[0] - 0.05 * abs(drawn[0]), drawn[0] + 0.05 * abs(drawn[0]))


def _colours(lines: _Dimension | None) -> list[Any]:
    count = lines.values.size if lines else 1
    if lines is None or (count <= len(COLOURS) and not (lines.is_numeric and count > 3)):
        return list(COLOURS[:count])
    ranks = np.argsort(np.argsort(lines.values)) if lines.is_numeric else np.arange(count)
    return list(matplotlib.colormaps["viridis"](0.9 * ranks / (count - 1)))


def _dashes(panel: _Panel, line: int) -> Any:
    """Two methods often give the same numbers, and one solid line would hide the other."""
    has_names = panel.lines and not panel.lines.is_numeric and panel.x.is_numeric
    return ("-", "--", ":", "-.")[line % 4] if has_names else "-"


def _add_legends(figure: Figure, panels: list[_Panel]) -> None:
    """One beside the figure if all panels have the same lines, and otherwise one beside each."""
    is_shared = len({panel.lines and panel.lines.name for panel in panels}) == 1
    for axes, panel in zip(figure.axes[: 1 if is_shared else None], panels, strict=False):
        if lines := panel.lines:
            count, colours = lines.values.size, _colours(lines)
            order = np.argsort(lines.values) if lines.is_numeric else np.arange(count)
            shown = order[np.linspace(0, count - 1, min(count, _MOST_NAMED_LINES)).round().astype(int)]
            (figure if is_shared else axes).legend(
                [Line2D([], [], color=colours[index], linestyle=_dashes(panel, index)) for index in shown],
                [lines.text(index) for index in shown],
                title=_wrapped(lines.name) + f"\n({shown.size} of {count:,} named)" * (shown.size < count),
                loc="outside right center" if is_shared else "upper left",
                bbox_to_anchor=None if is_shared else (1, 1),
            )


def _wrapped(text: str) -> str:
    """Swept values often differ only at the end, which `label` alone would cut off."""
    lines = textwrap.wrap(text, 28)
    return "\n".join(map(label, lines if len(lines) <= 3 else [lines[0], "…", lines[-1]]))
