"""Arranging panels into the figures of an equilibrium or a comparison."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from mfgfl.errors import InputError, suggest
from mfgfl.figures import densities, paths
from mfgfl.figures.by_weight import final_panel, rate_maps
from mfgfl.figures.choices import FigureChoices
from mfgfl.figures.maps import MOST_MAPPED_TYPES, density_maps, map_panels
from mfgfl.figures.style import new_figure
from mfgfl.results.comparison import Comparison
from mfgfl.results.equilibrium import Equilibrium, ScheduleEquilibrium
from mfgfl.results.feedback import FeedbackEquilibrium
from mfgfl.results.joint_plan import JointPlan

Panel = Callable[[Axes], None]

_FULL_WIDTH = 13.0
_PANEL_WIDTH = 5.5
_ROW_HEIGHT = 2.9
_WEIGHTS_IN_A_ROW = 3


class _Band(NamedTuple):
    """A strip across the figure, with the size in inches that suits it."""

    draw: Callable[[SubFigure], None]
    width: float
    height: float


def draw_equilibrium(result: Equilibrium, comparison: Comparison | None, choices: FigureChoices) -> Figure:
    figures = _figures(result, comparison, choices.weights_among(result.parameters))
    if choices.kind not in figures:
        raise InputError(f"This result has no figure '{choices.kind}'. {suggest(choices.kind, figures)}")
    bands = figures[choices.kind]
    heights = [band.height for band in bands]
    with new_figure(max(band.width for band in bands), sum(heights) + 0.4, choices.size) as figure:
        parts = figure.subfigures(len(bands), 1, squeeze=False, height_ratios=heights)
        for part, band in zip(parts.flat, bands, strict=True):
            band.draw(part)
        _add_legend(figure, result)
    return figure


def _figures(result: Equilibrium, comparison: Comparison | None, chosen: list[int] | None) -> dict[str, list[_Band]]:
    """Each kind of figure that this result has, as its bands from the top down."""
    weights = chosen or list(range(len(result.parameters)))
    has_too_many = not chosen and isinstance(result, FeedbackEquilibrium) and len(weights) > _WEIGHTS_IN_A_ROW
    if has_too_many:
        # Evenly on the logarithmic axis of the figure "by_weight".
        weights = [0, round(len(weights) ** 0.5) - 1, weights[-1]]
    moves: list[Panel] = [
        partial(paths.weight_panel, result=result, comparison=comparison, weight=weight)
        for weight in chosen or weights[:_WEIGHTS_IN_A_ROW]
    ]
    move_rows = [_row(*moves[first : first + _WEIGHTS_IN_A_ROW]) for first in range(0, len(moves), _WEIGHTS_IN_A_ROW)]
    summaries: dict[str, Panel] = {
        "risk": partial(paths.risk_panel, result=result),
        "convergence": partial(paths.convergence_panel, result=result),
    }
    if comparison:
        summaries["distance"] = partial(paths.distance_panel, comparison=comparison)
    if isinstance(result, FeedbackEquilibrium):
        figures = _grid_figures(result, comparison, weights, moves)
        if has_too_many:
            figures["overview"] = figures["by_weight"] + figures["overview"][: len(weights)]
        if result.found_server is not None:
            gaps = np.ptp(result.found_server, axis=0).max(axis=0)
            differing = sorted(np.argsort(-gaps, kind="stable")[:_WEIGHTS_IN_A_ROW].tolist())
            panels = [partial(paths.equilibria_panel, result=result, weight=w) for w in chosen or differing]
            figures["equilibria"] = [_row(*panels)]
            figures["overview"] = figures["equilibria"] + figures["overview"]
    else:
        assert isinstance(result, ScheduleEquilibrium)
        rates = _schedule_row(result, weights)
        figures = {"overview": [rates, *move_rows], "rates": [rates]}
        if comparison:
            figures["clouds"] = [_clouds(comparison, weights)]
            figures["overview"] += figures["clouds"]
    has_searched = result.residuals.any() or not result.converged
    figures["overview"].append(_row(*(own for name, own in summaries.items() if has_searched or name != "convergence")))
    return figures | {"weights": move_rows} | {name: [_row(panel)] for name, panel in summaries.items()}


def _grid_figures(
    result: FeedbackEquilibrium, comparison: Comparison | None, weights: list[int], moves: list[Panel]
) -> dict[str, list[_Band]]:
    rates: list[Panel] = [partial(paths.rate_panel, result=result, weight=weight) for weight in weights]
    ridges: list[Panel] = [
        partial(densities.ridge_panel, result=result, comparison=comparison, weight=w) for w in weights
    ]
    figures = {
        "overview": [_row(*panels) for panels in zip(rates, moves, ridges, strict=True)],
        "rates": [_row(*rates)],
        "density": [_row(*pair) for pair in zip(moves, ridges, strict=True)],
    }
    map_size = min(2.5 + 3 * min(len(result.types), MOST_MAPPED_TYPES), _FULL_WIDTH), 0.9 + 1.9 * len(weights)
    maps = partial(map_panels, result=result, weights=weights)
    figures["policy"] = [_Band(partial(maps, quantity="policy"), *map_size)]
    figures["value"] = [_Band(partial(maps, quantity="value"), *map_size)]
    if len(weights) > 1:
        height = 0.8 + 1.9 * min(len(result.types), MOST_MAPPED_TYPES)
        figures["map"] = [_Band(partial(density_maps, result=result, weights=weights), _FULL_WIDTH, height)]
        figures["density"] += figures["map"]
    if len(result.parameters) > 1:
        final = [partial(final_panel, result=result, comparison=comparison, moment=own) for own in ("mean", "std")]
        rate_size = map_size[0], _ROW_HEIGHT + 0.3
        figures["by_weight"] = [_Band(partial(rate_maps, result=result), *rate_size), _row(*final)]
    if comparison:
        figures["clouds"] = [_clouds(comparison, weights)]
    figures["overview"] += figures["clouds" if comparison and result.rounds else "policy"]
    return figures


def _schedule_row(result: ScheduleEquilibrium, weights: list[int]) -> _Band:
    panels = [partial(own, result=result, weights=weights) for own in (paths.schedule_panel, paths.schedule_map_panel)]
    if isinstance(result, JointPlan) and result.plans_server:
        panels.append(partial(paths.server_panel, result=result))
    return _row(*panels)


def _clouds(comparison: Comparison, weights: list[int]) -> _Band:
    height = 0.9 + 1.4 * min(len(comparison.equilibrium.types), densities.MOST_CLOUD_TYPES)
    return _Band(partial(densities.cloud_panels, comparison=comparison, weights=weights), _FULL_WIDTH, height)


def _row(*panels: Panel) -> _Band:
    def draw_row(figure: SubFigure) -> None:
        for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False).flat, panels, strict=True):
            panel(axes)

    return _Band(draw_row, min(_PANEL_WIDTH * len(panels), _FULL_WIDTH), _ROW_HEIGHT)


def _add_legend(figure: Figure, result: Equilibrium) -> None:
    """One legend for all panels that have none of their own."""
    entries = {
        (text, str(handle.get_color())): handle
        for axes in figure.axes
        if not axes.get_legend()
        for handle in axes.lines
        if not (text := str(handle.get_label())).startswith("_") and text != "density"
    }
    title = None if result.converged else "NOT CONVERGED"
    if entries or title:
        longest = max((len(text) for text, _ in entries), default=0)
        entry_inches = (4.5 + 0.55 * longest) * matplotlib.rcParams["legend.fontsize"] / 72
        columns = max(1, min(len(entries), int(figure.get_figwidth() / entry_inches)))
        figure.legend(
            entries.values(), [text for text, _ in entries], loc="outside upper center", ncols=columns, title=title
        )
