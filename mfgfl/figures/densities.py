"""Panels of densities, with the simulations laid over them."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator

from mfgfl.figures.inputs import CheckView, ComparisonView, GridView
from mfgfl.figures.paths import CHECK_STYLES, leading_types
from mfgfl.figures.style import label
from mfgfl_solvers.runtime.arrays import Floats, Integers

MOST_CLOUD_TYPES, _MOST_CLOUD_TIMES, _MOST_RIDGES = 4, 4, 4
_VISIBLE_SHARE_OF_PEAK = 2e-3
_CONTOUR_MASSES = (0.99, 0.9, 0.5)

Index = tuple[int, int, int]
"""Of a compared time, a type and a weight."""


def ridge_panel(axes: Axes, result: GridView, comparison: ComparisonView | None, weight: int) -> None:
    """Each type's marginal at a few times, one above another, each scaled to the same height."""
    times = _spread_over(result.compared_time.size, _MOST_RIDGES)
    for row, time in enumerate(times):
        axes.axhline(row, color="0.85", linewidth=0.6, zorder=0)
        for kind, colour in leading_types(result).items():
            places, masses, width = _marginal(result, (time, kind, weight))
            axes.plot(places, row + 0.8 * masses / masses.max(), color=colour, linewidth=1)
            if comparison and (histogram := _histogram(comparison.particles, (time, kind, weight))):
                heights = np.minimum(0.8 * histogram[0] * width / masses.max(), 1)
                axes.stairs(row + heights, histogram[1], baseline=row, fill=True, color=colour, alpha=0.35)
    name = label(result.parameters[weight])
    axes.set_yticks(range(times.size), [f"{time:.3g}" for time in result.compared_time[times]])
    axes.set(title="Density (lines)" + " and particles (bars)" * bool(comparison), xlabel=name, ylabel="time")


def cloud_panels(figure: SubFigure, comparison: ComparisonView) -> None:
    """A row for each type and a column for each time, zoomed in on the cloud."""
    result = comparison.equilibrium
    is_saved = np.flatnonzero(np.isin(result.compared_time, result.time))
    times, kinds = is_saved[_spread_over(is_saved.size, _MOST_CLOUD_TIMES)], leading_types(result, MOST_CLOUD_TYPES)
    checks = {key: check for key, check in comparison.checks.items() if key != "correlated_particles"}
    is_joint = len(result.parameters) > 1
    grid = figure.subplots(len(kinds), times.size * (len(checks) if is_joint else 1), squeeze=False)
    for row, (kind, colour) in zip(grid, kinds.items(), strict=True):
        for panels, time in zip(row.reshape(times.size, -1), times, strict=True):
            moment = f"round {time + 1}" if result.aggregation == "rounds" else f"t = {result.compared_time[time]:.3g}"
            for axes, (key, check) in zip(np.resize(panels, len(checks)), checks.items(), strict=True):
                (_joint_cloud if is_joint else _marginal_cloud)(axes, result, key, check, time, kind)
                if kind == next(iter(kinds)):
                    axes.set_title(f"{moment}: {CHECK_STYLES[key][0]}" if is_joint else moment, fontsize=8)
                axes.tick_params(labelsize=6, length=2, pad=1, labelleft=is_joint and axes is panels[0])
                axes.xaxis.set_major_locator(MaxNLocator(3))
                axes.yaxis.set_major_locator(MaxNLocator(3))
            _share_limits(panels)
        row[0].set_ylabel(label(result.types[kind]), color=colour)
    names = [label(name) for name in result.parameters]
    title = f"The density's 50, 90 and 99% contours under the samples: {names[-1 + 2 * is_joint]} against {names[0]}"
    figure.suptitle(
        title if is_joint else f"The density of {names[0]}, and the samples", x=0.01, ha="left", fontsize=10
    )
    if not is_joint:
        grid[0, 0].legend(fontsize=7)


def _marginal_cloud(axes: Axes, result: GridView, key: str, check: CheckView, time: int, kind: int) -> None:
    name, colour, _ = CHECK_STYLES[key]
    if not axes.lines:
        places, masses, width = _marginal(result, (time, kind, 0))
        axes.plot(places, masses / width, color="black", linewidth=1, label="density", zorder=3)
    if histogram := _histogram(check, (time, kind, 0)):
        axes.stairs(*histogram, fill=True, color=colour, alpha=0.45, label=name)


def _joint_cloud(axes: Axes, result: GridView, key: str, check: CheckView, time: int, kind: int) -> None:
    nodes, density = _joint_density(result, int(np.searchsorted(result.time, check.time[time])), kind)
    ordered = np.sort(density, axis=None)[::-1]
    levels = ordered[np.searchsorted(np.cumsum(ordered) / ordered.sum(), _CONTOUR_MASSES)]
    inside = np.argwhere(density >= levels[0])
    first, last = np.maximum(inside.min(axis=0) - 2, 0), inside.max(axis=0) + 3
    across, up = slice(first[0], last[0]), slice(first[1], last[1])
    shown = np.unique(0.999 * levels)
    axes.contour(nodes[0][across], nodes[1][up], density[across, up].T, shown, colors="black", linewidths=0.7, zorder=1)
    if np.isfinite(check.distance):
        x, y = check.samples[time, kind, :2]
        axes.scatter(x, y, s=3, color=CHECK_STYLES[key][1], alpha=0.6, linewidths=0, zorder=2)
    axes.use_sticky_edges = False
    axes.ticklabel_format(useOffset=False)


def _share_limits(panels: np.ndarray) -> None:
    for axis in "xy":
        limits = np.array([getattr(axes, f"get_{axis}lim")() for axes in panels])
        low, high = limits.min(), limits.max()
        # Tick labels for a cloud of no width would need a dozen digits.
        padding = max(2e-3 * max(abs(low), abs(high)) - (high - low), 0) / 2
        for axes in panels:
            axes.set(**{f"{axis}lim": (low - padding, high + padding)})


def _joint_density(result: GridView, saved: int, kind: int) -> tuple[list[Floats], Floats]:
    """Of the first two weights."""
    nodes, density = list(result.axes), result.density[saved, kind]
    if result.window_density is not None and result.window_origin is not None and result.window_spacing is not None:
        density, cells = result.window_density[saved, kind], np.arange(result.window_density.shape[-1])
        nodes = list(result.window_origin[saved, kind, :, None] + result.window_spacing[saved, kind, :, None] * cells)
    return nodes, density.sum(axis=tuple(range(2, density.ndim)))


def _marginal(result: GridView, index: Index) -> tuple[Floats, Floats, float]:
    """The visible cells' centres and masses, and their width."""
    masses, width = result.marginal_mass[index], result.marginal_spacing[index]
    visible = np.flatnonzero(masses > _VISIBLE_SHARE_OF_PEAK * masses.max())
    cells = np.arange(max(visible[0] - 1, 0), min(visible[-1] + 2, masses.size))
    return result.marginal_origin[index] + width * cells, masses[cells], width


def _histogram(check: CheckView, index: Index) -> tuple[Floats, Floats] | None:
    """Densities and edges of bins twice as wide as those stored, unless the samples have no width."""
    masses, width = check.histogram_mass[index].reshape(-1, 2).sum(axis=1), 2 * check.histogram_spacing[index]
    if not width > 0:
        return None
    return masses / width, check.histogram_origin[index] + width * (np.arange(masses.size + 1) - 0.25)


def _spread_over(count: int, most: int) -> Integers:
    return np.linspace(count - 1, 0, min(count, most)).round().astype(np.int64)[::-1]
