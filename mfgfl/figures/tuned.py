"""The figure of a recommendation: what it gains, against which contenders, and by which rates."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mfgfl.figures.choices import FigureChoices
from mfgfl.figures.style import COLOURS, drawable, label, legend_below, new_figure
from mfgfl.results.tuned import Tuned


def draw_tuned(tuned: Tuned, choices: FigureChoices) -> Figure:
    choices.require_no_weights()
    panels = {"gains": _draw_gains, "rates": _draw_rates}
    panels = panels if tuned.test_loss is None else {"risk": _draw_losses, **panels}
    shown = choices.parts_among(panels, "tuning")
    with new_figure(0.8 + 3.9 * len(shown), 4.2, choices.size) as figure:
        figure.suptitle(f"Recommended: {label(tuned.recommended)}")
        for draw, axes in zip(shown.values(), figure.subplots(1, len(shown), squeeze=False).flat, strict=True):
            draw(axes, tuned)
    return figure


def _draw_losses(axes: Axes, tuned: Tuned) -> None:
    assert tuned.scored_rounds is not None
    assert tuned.given_by_round is not None
    assert tuned.recommended_by_round is not None
    given = drawable(tuned.given_by_round)
    axes.plot(tuned.scored_rounds, given, color=COLOURS[1], label="as given")
    if tuned.recommended != tuned.contenders[0]:
        axes.plot(tuned.scored_rounds, drawable(tuned.recommended_by_round), color=COLOURS[0], label="recommended")
        axes.axhline(given[-1], color=COLOURS[1], linestyle=":", linewidth=0.8)
    # A run that blows up must not flatten the other.
    lowest = np.nanmin([given, tuned.recommended_by_round])
    start = given[0]
    if lowest < start:
        axes.set_ylim(lowest - 0.05 * (start - lowest), min(axes.get_ylim()[1], start + 0.5 * (start - lowest)))
    axes.set(xlabel="round", title="Test loss")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend_below(axes, 2)


def _draw_gains(axes: Axes, tuned: Tuned) -> None:
    """If the game as given diverges there is no gain to show, and the losses stand in."""
    what = "gain" if np.isfinite(tuned.validation_loss[0]) else "loss"
    places = np.arange(1, len(tuned.contenders))
    for split, shift, colour in (("validation", -0.15, COLOURS[7]), ("test", 0.15, COLOURS[0])):
        if (values := getattr(tuned, f"{split}_{what}")) is not None:
            errors = drawable(getattr(tuned, f"{split}_{what}_error")[1:])
            axes.errorbar(drawable(values[1:]), places + shift, xerr=errors, fmt="o", color=colour, ms=4, label=split)
    if what == "gain":
        axes.axvline(0, color=COLOURS[1], linewidth=0.8)
    axes.set_yticks(places, map(label, tuned.contenders[1:]))
    for name, tick in zip(tuned.contenders[1:], axes.get_yticklabels(), strict=True):
        tick.set_fontweight("bold" if name == tuned.recommended else "normal")
    title = "Gain over the game as given" if what == "gain" else "Loss (as given, it diverges)"
    axes.set(ylim=(places[-1] + 0.6, 0.4), xlabel=f"{what} ± standard error", title=title)
    axes.locator_params(axis="x", nbins=4)
    legend_below(axes, 2)


def _draw_rates(axes: Axes, tuned: Tuned) -> None:
    step = tuned.game.training.step
    rates = step * tuned.recipe().rates
    rates = rates.reshape(len(rates), -1)
    rounds = np.arange(1, len(rates) + 1)
    axes.axhline(step, color=COLOURS[1], label="as given")
    if tuned.recommended != tuned.contenders[0]:
        axes.plot(rounds, np.median(rates, axis=1), ".-", color=COLOURS[0], label="recommended")
    if rates.shape[1] > 1:
        axes.fill_between(
            rounds, rates.min(axis=1), rates.max(axis=1), color=COLOURS[0], alpha=0.2, lw=0, label="range"
        )
    axes.set(xlabel="round", xlim=(0.5, rounds.size + 0.5), yscale="log", title="The clients' learning rate")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend_below(axes, 3)
