"""The figure of a schedule against its baselines."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mfgfl.errors import InputError, suggest
from mfgfl.figures.choices import FigureChoices
from mfgfl.figures.style import COLOURS, drawable, new_figure
from mfgfl_solvers.runtime.arrays import Floats


class ExcessRisk(NamedTuple):
    by_seed: Floats
    """(contender, seed, round)"""
    mean: Floats
    error: Floats
    """Both (contender, round)."""


def draw_baselines(choices: FigureChoices, title: str, names: tuple[str, ...], excess: ExcessRisk) -> Figure:
    choices.weights_among(())
    kind, panels = choices.kind, {"risk": _draw_rounds, "final": _draw_finals}
    if kind not in ("overview", *panels):
        raise InputError(f"A baselines report has no figure '{kind}'. {suggest(kind, ('overview', *panels))}")
    shown = list(panels) if kind == "overview" else [kind]
    excess = ExcessRisk(*map(drawable, excess))
    scale = "log" if (excess.mean[:, -1] > 0).any() else "linear"
    with new_figure(0.8 + 4.4 * len(shown), 3.9, choices.size) as figure:
        figure.suptitle(title, wrap=True)
        for name, axes in zip(shown, figure.subplots(1, len(shown), squeeze=False).flat, strict=True):
            panels[name](axes, names, excess, scale)
    return figure


def _colour(index: int) -> str:
    return COLOURS[(index - 1) % len(COLOURS)] if index else "black"


def _draw_rounds(axes: Axes, names: tuple[str, ...], excess: ExcessRisk, scale: str) -> None:
    for index, name in enumerate(names):
        mean, error = excess.mean[index], excess.error[index]
        style = "--" if index > len(COLOURS) else "-"
        axes.plot(mean, style, color=_colour(index), linewidth=1.0 if index else 2.2, label=name)
        axes.fill_between(np.arange(mean.size), mean - error, mean + error, color=_colour(index), alpha=0.2, lw=0)
    axes.set(yscale=scale, xlabel="round", title="Excess risk, with its standard error")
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
        xscale=scale, ylim=(len(names) - 0.5, -0.5), xlabel="excess risk", title="At the end: each seed, and the mean"
    )
    if scale == "linear":
        axes.locator_params(axis="x", nbins=4)
