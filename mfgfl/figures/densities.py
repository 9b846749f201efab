"""Panels of densities, with the simulations laid over them."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator

from mfgfl.figures.paths import CHECK_STYLES, leading_types
from mfgfl.figures.style import heading, label
from mfgfl.figures.time_axis import on_axis, time_name
from mfgfl.results.comparison import Check, Comparison
from mfgfl.results.feedback import FeedbackEquilibrium
from mfgfl.results.normal_clouds import NormalClouds
from mfgfl_solvers.runtime.arrays import Floats, Integers

MOST_CLOUD_TYPES = 4
_MOST_CLOUD_TIMES = 4
_MOST_RIDGES = 4
_VISIBLE_SHARE_OF_PEAK = 2e-3
_CONTOUR_MASSES = (0.99, 0.9, 0.5)

Index = tuple[int, int, int]
"""Of a compared time, a type and a weight."""


def ridge_panel(axes: Axes, result: FeedbackEquilibrium, comparison: Comparison | None, weight: int) -> None:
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
    axes.set_yticks(range(times.size), [f"{time:.4g}" for time in on_axis(result, result.compared_time[times])])
    axes.set(
        title="Density" + " (lines) and particles (bars)" * bool(comparison), xlabel=name, ylabel=time_name(result)
    )


def cloud_panels(figure: SubFigure, comparison: Comparison, weights: Sequence[int]) -> None:
    """The first two of the weights. A row for each type and a column for each time, zoomed in on the cloud."""
    result = comparison.equilibrium
    weights = weights[:2]
    clouds = result if isinstance(result, FeedbackEquilibrium) else comparison.normal_clouds
    assert clouds
    is_saved = np.flatnonzero(np.isin(clouds.compared_time, result.time))
    times = is_saved[_spread_over(is_saved.size, _MOST_CLOUD_TIMES)]
    kinds = leading_types(result, MOST_CLOUD_TYPES)
    checks = {key: check for key, check in comparison.checks.items() if key != "correlated_particles"}
    is_joint = len(weights) > 1
    names = [label(result.parameters[weight]) for weight in weights]
    grid = figure.subplots(len(kinds), times.size * (len(checks) if is_joint else 1), squeeze=False)
    for row, (kind, colour) in zip(grid, kinds.items(), strict=True):
        for panels, time in zip(row.reshape(times.size, -1), times, strict=True):
            moment = f"{time_name(result)} {on_axis(result, clouds.compared_time)[time]:.4g}"
            for axes, (key, check) in zip(np.resize(panels, len(checks)), checks.items(), strict=True):
                (_joint_cloud if is_joint else _marginal_cloud)(axes, clouds, key, check, time, kind, weights)
                if kind == next(iter(kinds)):
                    axes.set_title(f"{moment}: {CHECK_STYLES[key][0]}" if is_joint else moment, fontsize="small")
                axes.tick_params(labelsize="x-small", length=2, pad=1, labelleft=is_joint and axes is panels[0])
                axes.xaxis.set_major_locator(MaxNLocator(3))
                axes.yaxis.set_major_locator(MaxNLocator(3))
            _share_limits(panels)
        row[0].set_ylabel(names[1] if is_joint else "density")
        beside = {"xycoords": "axes fraction", "xytext": (4, 0), "textcoords": "offset points", "va": "center"}
        row[-1].annotate(label(result.types[kind]), (1, 0.5), color=colour, rotation=90, **beside)
    for axes in grid[-1]:
        axes.set_xlabel(names[0])
    heading(figure, "The density" + "'s 50, 90 and 99% contours" * is_joint + " and the samples")
    if not is_joint:
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)


def _marginal_cloud(
    axes: Axes,
    result: FeedbackEquilibrium | NormalClouds,
    key: str,
    check: Check,
    time: int,
    kind: int,
    weights: Sequence[int],
) -> None:
    name, colour, _ = CHECK_STYLES[key]
    if not axes.lines:
        places, masses, width = _marginal(result, (time, kind, weights[0]))
        axes.plot(places, masses / width, color="black", linewidth=1, label="density", zorder=3)
    if histogram := _histogram(check, (time, kind, weights[0])):
        is_filled = key == "particles"
        axes.stairs(*histogram, color=colour, label=name, fill=is_filled, alpha=0.3 if is_filled else 1.0)


def _joint_cloud(
    axes: Axes,
    result: FeedbackEquilibrium | NormalClouds,
    key: str,
    check: Check,
    time: int,
    kind: int,
    weights: Sequence[int],
) -> None:
    nodes, density = _joint_density(result, time, kind, weights)
    ordered = np.sort(density, axis=None)[::-1]
    levels = ordered[np.searchsorted(np.cumsum(ordered) / ordered.sum(), _CONTOUR_MASSES)]
    inside = np.argwhere(density >= levels[0])
    first, last = np.maximum(inside.min(axis=0) - 2, 0), inside.max(axis=0) + 3
    across, up = slice(first[0], last[0]), slice(first[1], last[1])
    shown = np.unique(0.999 * levels)
    axes.contour(*nodes[:, across, up], density[across, up], shown, colors="black", linewidths=0.7, zorder=1)
    if np.isfinite(check.distance):
        x, y = check.samples[time, kind, list(weights)]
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


def _joint_density(
    result: FeedbackEquilibrium | NormalClouds, time: int, kind: int, weights: Sequence[int]
) -> tuple[Floats, Floats]:
    """Of two weights at a compared time, with its nodes (weight, row, column), whose rows may be tilted."""
    if not isinstance(result, FeedbackEquilibrium):
        variances, turn = np.linalg.eigh(result.covariance[time, kind][np.ix_(weights, weights)])
        normals = np.mgrid[-4.5:4.5:91j, -4.5:4.5:91j]
        nodes = np.tensordot(turn * np.sqrt(variances.clip(0)), normals, 1)
        return result.mean[time, kind, list(weights), None, None] + nodes, np.exp(-0.5 * np.sum(normals**2, axis=0))
    if len(result.parts) > 1 or (cloud := result.joint_cloud(time, kind)) is None:
        lines, density = result.marginal(int(np.searchsorted(result.time, result.compared_time[time])), kind, weights)
        return np.array(np.meshgrid(*lines, indexing="ij")), density
    chosen = np.eye(len(cloud.centre))[list(weights)]
    axes = np.linalg.cholesky(chosen @ cloud.axes @ cloud.axes.T @ chosen.T)
    origin, spacing, density, _ = cloud.along(np.linalg.solve(axes, chosen))
    return np.tensordot(axes, (origin + spacing * np.indices(density.shape).T).T, 1), density


def _marginal(result: FeedbackEquilibrium | NormalClouds, index: Index) -> tuple[Floats, Floats, float]:
    """The visible cells' centres and masses, and their width."""
    masses = result.marginal_mass[index]
    width = result.marginal_spacing[index]
    visible = np.flatnonzero(masses > _VISIBLE_SHARE_OF_PEAK * masses.max())
    cells = np.arange(max(visible[0] - 1, 0), min(visible[-1] + 2, masses.size))
    return result.marginal_origin[index] + width * cells, masses[cells], width


def _histogram(check: Check, index: Index) -> tuple[Floats, Floats] | None:
    """Densities and edges of bins twice as wide as those stored, unless the samples have no width."""
    masses = check.histogram_mass[index].reshape(-1, 2).sum(axis=1)
    width = 2 * check.histogram_spacing[index]
    if not width > 0:
        return None
    return masses / width, check.histogram_origin[index] + width * (np.arange(masses.size + 1) - 0.25)


def _spread_over(count: int, most: int) -> Integers:
    return np.linspace(count - 1, 0, min(count, most)).round().astype(np.int64)[::-1]
