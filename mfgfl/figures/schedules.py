"""Panels of schedules."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mfgfl.figures.inputs import ScheduleView
from mfgfl.figures.paths import leading_types
from mfgfl.figures.style import label
from mfgfl_solvers.runtime.arrays import Floats

_MOST_NAMED_ROWS = 16


def schedule_panel(axes: Axes, result: ScheduleView) -> None:
    edges, is_diagonal = _edges(axes, result), _varies_by_weight(result)
    # Schedules often share a bound, so each line is thinner than the one beneath it.
    shown = leading_types(result)
    for (kind, colour), width in zip(shown.items(), np.linspace(1 + 0.5 * len(shown), 1.2, len(shown)), strict=True):
        rates = np.vstack([result.schedule[:, kind], result.schedule[-1, kind]])
        if is_diagonal:
            low, high = np.quantile(rates, [0.25, 0.75], axis=1)
            axes.fill_between(edges, low, high, step="post", color=colour, alpha=0.12, linewidth=0)
        axes.step(edges, rates.mean(axis=1), where="post", color=colour, lw=width, label=label(result.types[kind]))
    axes.set(title="Schedules" + ": mean and quartiles over the weights" * is_diagonal, ylabel="Λ")


def schedule_map_panel(axes: Axes, result: ScheduleView) -> None:
    """Every type, the largest at the top."""
    order = np.argsort(-result.share, kind="stable")
    rates = result.schedule.mean(axis=2).T[order]
    image = axes.pcolormesh(_edges(axes, result), np.arange(order.size + 1) + 0.5, rates, rasterized=True)
    axes.figure.colorbar(image, ax=axes, label="Λ, mean over the weights" if _varies_by_weight(result) else "Λ")
    axes.invert_yaxis()
    axes.set_title("All types, the largest first")
    if order.size <= _MOST_NAMED_ROWS:
        axes.set_yticks(np.arange(order.size) + 1, [label(result.types[kind]) for kind in order])
    else:
        axes.set_ylabel("rank by share")


def _edges(axes: Axes, result: ScheduleView) -> Floats:
    """Rounds are numbered from 0, as in an export, and centred on their number."""
    axes.set_xlabel("round" if result.rounds else "time")
    if not result.rounds:
        return np.append(result.interval, result.time[-1])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return np.linspace(-0.5, result.rounds - 0.5, result.rounds + 1)


def _varies_by_weight(result: ScheduleView) -> bool:
    return bool(np.ptp(result.schedule, axis=2).any())
