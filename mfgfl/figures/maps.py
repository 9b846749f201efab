"""Maps of the policy and of the value function over time and one weight, under the density's contours."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from matplotlib.figure import SubFigure
from matplotlib.patheffects import withStroke

from mfgfl.figures.inputs import GridView
from mfgfl.figures.paths import leading_types
from mfgfl.figures.spreads import densest_shares, interpolated
from mfgfl.figures.style import colour_bar, colour_scale, heading, label
from mfgfl.figures.time_axis import on_axis, set_time_axis
from mfgfl_solvers.runtime.arrays import Floats

MOST_MAPPED_TYPES = 4
_CONTOUR_SHARES, _CONTOUR_WIDTHS = (0.5, 0.9), (1.0, 0.45)
_PLACES = 200
_MARGIN = 0.1


def map_panels(
    figure: SubFigure, result: GridView, weights: Sequence[int], quantity: Literal["policy", "value"]
) -> None:
    """A column for each type. Each weight has a row, and a colour scale that its types share."""
    kinds = leading_types(result, MOST_MAPPED_TYPES)
    grid = figure.subplots(len(weights), len(kinds), squeeze=False, sharex=True, sharey="row")
    for weight, row in zip(weights, grid, strict=True):
        name = label(result.parameters[weight])
        clouds = [densest_shares(result, kind, weight) for kind in kinds]
        places = _places_around(np.array([cloud.place for cloud in clouds]), result.axes[weight])
        values = result.policy[:, :, weight] if quantity == "policy" else result.value
        maps = np.array([_along(result, values[:, kind], kind, weight, places) for kind in kinds])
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
    others = ", other weights at the type's mean" * (len(result.axes) > 1)
    subject = "Policy" if quantity == "policy" else "Value function"
    heading(figure, f"{subject}{others}. Contours: the densest 50% and 90% of clients")


def _places_around(visited: Floats, nodes: Floats) -> Floats:
    """The policy bends beside a wall, where no client is, and that should not set the colour scale."""
    margin = max(_MARGIN * np.ptp(visited), nodes[1] - nodes[0])
    low, high = np.clip([visited.min() - margin, visited.max() + margin], nodes[0], nodes[-1])
    return np.linspace(low, high, _PLACES) if low < high else nodes


def _along(result: GridView, values: Floats, kind: int, weight: int, places: Floats) -> Floats:
    """(time, place): the values on the line through the type's mean."""
    lines = []
    for now, mean in zip(values, result.mean[:, kind], strict=True):
        line = [places if axis == weight else mean[[axis]] for axis in range(mean.size)]
        lines.append(interpolated(now, result.axes, line).ravel())
    return np.array(lines)
