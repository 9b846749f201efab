"""Maps of the policy and of the value function over time and one weight, and of the density over two weights."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from matplotlib.figure import SubFigure
from matplotlib.patheffects import withStroke

from mfgfl.figures.paths import leading_types
from mfgfl.figures.spreads import densest_shares, interpolated
from mfgfl.figures.style import colour_bar, colour_scale, heading, label
from mfgfl.figures.time_axis import on_axis, set_time_axis, time_name
from mfgfl.results.feedback import FeedbackEquilibrium
from mfgfl_solvers.runtime.arrays import Flags, Floats

MOST_MAPPED_TYPES = 4
_CONTOUR_SHARES = (0.5, 0.9)
_CONTOUR_WIDTHS = (1.0, 0.45)
_PLACES = 200
_MARGIN = 0.1
_MAPPED_TIMES = 5
_VISIBLE = 2e-3


def map_panels(
    figure: SubFigure, result: FeedbackEquilibrium, weights: Sequence[int], quantity: Literal["policy", "value"]
) -> None:
    """A column for each type. Each weight has a row, and a colour scale that its types share."""
    kinds = leading_types(result, MOST_MAPPED_TYPES)
    grid = figure.subplots(len(weights), len(kinds), squeeze=False, sharex=True, sharey="row")
    for weight, row in zip(weights, grid, strict=True):
        name = label(result.parameters[weight])
        clouds = [densest_shares(result, kind, weight) for kind in kinds]
        part, axis = result.part_with(weight)
        places = _places_around(np.array([cloud.place for cloud in clouds]), part.axes[axis])
        values = part.policy[:, :, axis] if quantity == "policy" else part.value
        maps = np.array([_along(part, values[:, kind], kind, axis, places) for kind in kinds])
        if result.terminal_interaction is not None:
            maps = np.ma.masked_array(maps, [_is_empty(cloud.place, places) for cloud in clouds])
        scale = colour_scale(maps)
        for axes, (kind, colour), own, cloud in zip(row, kinds.items(), maps, clouds, strict=True):
            image = axes.pcolormesh(on_axis(result, result.time), places, own.T, norm=scale, rasterized=True)
            contours = axes.contour(*cloud, _CONTOUR_SHARES, colors="white", linewidths=_CONTOUR_WIDTHS)
            # No one colour shows on both ends of the scale.
            contours.set_path_effects([withStroke(linewidth=max(_CONTOUR_WIDTHS) + 0.6, foreground="black")])
            set_time_axis(axes, result)
            axes.set_ylim(places[[0, -1]])
            axes.label_outer()
            if weight == weights[0]:
                axes.set_title(label(result.types[kind]), color=colour)
        row[0].set_ylabel(name)
        colour_bar(image, row, f"Λ for {name}" if quantity == "policy" else "value", maps)
    others = ", other weights at the type's mean" * (len(part.axes) > 1)
    subject = "Policy" if quantity == "policy" else "Value function" + ": each weight's term" * (part is not result)
    heading(figure, f"{subject}{others}. Contours: the densest 50% and 90% of clients")


def _places_around(visited: Floats, nodes: Floats) -> Floats:
    """The policy bends beside a wall, where no client is, and that should not set the colour scale."""
    margin = max(_MARGIN * np.ptp(visited), nodes[1] - nodes[0])
    low, high = np.clip([visited.min() - margin, visited.max() + margin], nodes[0], nodes[-1])
    return np.linspace(low, high, _PLACES) if low < high else nodes


def _is_empty(visited: Floats, places: Floats) -> Flags:
    """(time, place). Where no client goes, a cost of the density is its floor's, and the answer to it means nothing."""
    margin = np.maximum(_MARGIN * np.ptp(visited, axis=1), places[1] - places[0])
    return (places < (visited[:, 0] - margin)[:, None]) | (places > (visited[:, -1] + margin)[:, None])


def density_maps(figure: SubFigure, result: FeedbackEquilibrium, weights: Sequence[int]) -> None:
    """The first two of the weights. A row for each type and a column for each time, each scaled to its own peak."""
    kinds = leading_types(result, MOST_MAPPED_TYPES)
    pair = weights[:2]
    times = np.unique(np.linspace(0, result.time.size - 1, _MAPPED_TIMES).round().astype(int))
    # Windows follow clouds that would be too small to see in one frame for all.
    has_one_frame = all(result.part_with(weight)[0].window_density is None for weight in pair)
    grid = figure.subplots(len(kinds), times.size, squeeze=False, sharex=has_one_frame, sharey=has_one_frame)
    visible: list[Floats] = []
    for row, (kind, colour) in zip(grid, kinds.items(), strict=True):
        for axes, saved in zip(row, times, strict=True):
            nodes, masses = result.marginal(saved, kind, pair)
            image = axes.pcolormesh(*nodes, masses.T / masses.max(), vmin=0, vmax=1, rasterized=True)
            visible.append(_visible_box(nodes, masses))
            across, up = np.hstack(visible if has_one_frame else visible[-1:])
            axes.set(xlim=(across.min(), across.max()), ylim=(up.min(), up.max()))
            axes.tick_params(labelsize="x-small")
        row[0].set_ylabel(f"{label(result.types[kind])}\n{label(result.parameters[pair[1]])}", color=colour)
    for top, bottom, time in zip(grid[0], grid[-1], on_axis(result, result.time)[times], strict=True):
        top.set_title(f"{time_name(result)} {time:.4g}", fontsize="small")
        bottom.set_xlabel(label(result.parameters[pair[0]]))
    figure.colorbar(image, ax=grid, label="share of the peak", pad=0.02)
    heading(figure, "Density")


def _visible_box(nodes: list[Floats], masses: Floats) -> Floats:
    """(weight, low or high), to the edges of cells."""
    cells = np.argwhere(masses > _VISIBLE * masses.max())
    ends = np.stack([cells.min(axis=0) - 0.5, cells.max(axis=0) + 0.5], axis=1)
    return np.array([own[0] + (own[1] - own[0]) * end for own, end in zip(nodes, ends, strict=True)])


def _along(result: FeedbackEquilibrium, values: Floats, kind: int, weight: int, places: Floats) -> Floats:
    """(time, place): the values on the line through the type's mean."""
    lines = []
    for now, mean in zip(values, result.mean[:, kind], strict=True):
        line = [places if axis == weight else mean[[axis]] for axis in range(mean.size)]
        lines.append(interpolated(now, result.axes, line).ravel())
    return np.array(lines)
