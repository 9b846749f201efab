"""Panels of schedules."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from mfgfl.figures.paths import leading_types
from mfgfl.figures.style import colour_bar, colour_scale, label, legend_below
from mfgfl.figures.time_axis import on_axis, set_time_axis
from mfgfl.results.equilibrium import ScheduleEquilibrium
from mfgfl.results.joint_plan import JointPlan
from mfgfl_solvers.runtime.arrays import Floats

_MOST_NAMED_ROWS = 16


def schedule_panel(axes: Axes, result: ScheduleEquilibrium, weights: Sequence[int]) -> None:
    schedule = result.schedule[..., weights]
    edges = _edges(result)
    is_diagonal = bool(np.ptp(schedule, axis=2).any())
    # Schedules often share a bound, so each line is thinner than the one beneath it.
    shown = leading_types(result)
    for (kind, colour), width in zip(shown.items(), np.linspace(1 + 0.5 * len(shown), 1.2, len(shown)), strict=True):
        rates = np.vstack([schedule[:, kind], schedule[-1, kind]])
        if is_diagonal:
            low, high = np.quantile(rates, [0.25, 0.75], axis=1)
            axes.fill_between(edges, low, high, step="post", color=colour, alpha=0.12, linewidth=0)
        axes.step(edges, rates.mean(axis=1), where="post", color=colour, lw=width, label=label(result.types[kind]))
    title = "Schedules" + f" of the {len(shown)} largest" * (len(shown) < len(result.types))
    axes.set(title=title + ": mean and quartiles over the weights" * is_diagonal, ylabel=_name(result, weights))
    set_time_axis(axes, result)


def schedule_map_panel(axes: Axes, result: ScheduleEquilibrium, weights: Sequence[int]) -> None:
    """Every type, the largest at the top."""
    order = np.argsort(-result.share, kind="stable")
    rates = result.schedule[..., weights].mean(axis=2).T[order]
    rows = np.arange(order.size + 1) + 0.5
    image = axes.pcolormesh(_edges(result), rows, rates, norm=colour_scale(rates), rasterized=True)
    colour_bar(image, [axes], _name(result, weights), rates)
    set_time_axis(axes, result)
    axes.invert_yaxis()
    axes.set_title("All types, the largest first")
    if order.size <= _MOST_NAMED_ROWS:
        axes.set_yticks(np.arange(order.size) + 1, [label(result.types[kind]) for kind in order])
    else:
        axes.set_ylabel("rank by share")


def server_panel(axes: Axes, result: JointPlan) -> None:
    for name, values, style in (("step s", result.server_step, "-"), ("momentum β", result.server_momentum, "--")):
        axes.step(_edges(result), [*values, values[-1]], where="post", color="black", linestyle=style, label=name)
    axes.set(title="The server's plan", ylabel="s and β")
    set_time_axis(axes, result)
    legend_below(axes, columns=2)


def _edges(result: ScheduleEquilibrium) -> Floats:
    return on_axis(result, np.append(result.interval, result.time[-1]))


def _name(result: ScheduleEquilibrium, weights: Sequence[int]) -> str:
    if not np.ptp(result.schedule, axis=2).any():
        return "Λ"
    return (
        f"Λ for {label(result.parameters[weights[0]])}" if len(weights) == 1 else f"mean Λ of {len(weights):,} weights"
    )
