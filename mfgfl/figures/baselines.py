"""The figure of a schedule against its baselines."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mfgfl.figures.choices import FigureChoices
from mfgfl.figures.style import COLOURS, drawable, measured_rounds, new_figure
from mfgfl.results.baselines import OUTCOME_VERBS, Baselines
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.averages import mean_and_error


class ExcessRisk(NamedTuple):
    name: str
    """What the risk is."""
    rounds: Integers
    """Those that were scored."""
    by_seed: Floats
    """(contender, seed, round)"""
    mean: Floats
    error: Floats
    """Both (contender, round)."""


def draw_baselines(report: Baselines, choices: FigureChoices) -> Figure:
    choices.require_no_weights()
    panels = choices.parts_among({"risk": _draw_rounds, "final": _draw_finals}, "baselines report")
    rounds = measured_rounds(report.risk[0, 0])
    by_seed = report.risk[..., rounds] - report.least_risk
    excess = ExcessRisk(report.risk_name, rounds, *map(drawable, (by_seed, *mean_and_error(by_seed.swapaxes(0, 1)))))
    scale = "log" if (excess.mean[:, -1] > 0).any() else "linear"
    with new_figure(0.8 + 4.4 * len(panels), 3.9, choices.size) as figure:
        figure.suptitle(_title(report), wrap=True)
        for panel, axes in zip(panels.values(), figure.subplots(1, len(panels), squeeze=False).flat, strict=True):
            panel(axes, report.contenders, excess, scale)
    return figure


def _title(report: Baselines) -> str:
    verb = OUTCOME_VERBS[report.outcome]
    title = f"In {report.risk_name} the schedule {verb} the best baseline, {report.best_baseline}."
    if report.test_outcome:
        title += f" On the test rows it {'overfits' if report.overfits else report.test_outcome}."
    return title


def _colour(index: int) -> str:
    return COLOURS[(index - 1) % len(COLOURS)] if index else "black"


def _draw_rounds(axes: Axes, names: tuple[str, ...], excess: ExcessRisk, scale: str) -> None:
    for index, name in enumerate(names):
        mean, error = excess.mean[index], excess.error[index]
        style = "--" if index > len(COLOURS) else "-"
        axes.plot(excess.rounds, mean, style, color=_colour(index), linewidth=1.0 if index else 2.2, label=name)
        axes.fill_between(excess.rounds, mean - error, mean + error, color=_colour(index), alpha=0.2, lw=0)
    axes.set(yscale=scale, xlabel="round", title=f"Excess {excess.name}, with its standard error")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)


def _draw_finals(axes: Axes, names: tuple[str, ...], excess: ExcessRisk, scale: str) -> None:
    by_seed = excess.by_seed[..., -1]
    ends = by_seed[np.isfinite(by_seed)]
    # Within about one power of ten, a logarithmic axis labels its minor ticks, and they collide.
    if ends.size and ends.max() < 20 * ends.min():
        scale = "linear"
    for index, finals in enumerate(by_seed):
        mean, error = excess.mean[index, -1], excess.error[index, -1]
        axes.plot(finals, index + np.linspace(-0.2, 0.2, finals.size), ".", color=_colour(index), alpha=0.3, mew=0)
        axes.errorbar(mean, index, xerr=error, fmt="o", color="black", markerfacecolor="white", markersize=5, capsize=3)
    labels = [name + " (diverged)" * bool(np.isnan(own).any()) for name, own in zip(names, by_seed, strict=True)]
    axes.set_yticks(range(len(names)), labels)
    axes.set(
        xscale=scale,
        ylim=(len(names) - 0.5, -0.5),
        xlabel=f"excess {excess.name}",
        title="At the end: each seed, and the mean",
    )
    if scale == "linear":
        axes.locator_params(axis="x", nbins=4)
