"""The figure of a forecast."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mfgfl.figures.choices import FigureChoices
from mfgfl.figures.style import COLOURS, drawable, label, measured_rounds, new_figure
from mfgfl.figures.training import draw_weights, label_rounds
from mfgfl.results.forecast import Forecast

_MOST_NAMED_CLIENTS = len(COLOURS)
_MOST_CLIENTS = 100
# A normal's 95th percentile, in standard deviations.
_BAND = 1.645


def draw_forecast(forecast: Forecast, choices: FigureChoices) -> Figure:
    weights = partial(_draw_weights, chosen=choices.weights_among(forecast.parameters))
    every: dict[str, Callable[[Axes, Forecast], None]] = {
        "risk": _draw_risk,
        "weights": weights,
        "drift": _draw_drift,
    }
    panels = choices.parts_among(every, "forecast")
    with new_figure(1.0 + 4.2 * len(panels), 4.2, choices.size) as figure:
        source = f"{forecast.runs:,} real runs" if forecast.runs else "the moments"
        outcome = f", of which {forecast.diverged:,} diverged" * bool(forecast.diverged)
        figure.suptitle(f"Forecast of {forecast.algorithm}, from {source}{outcome}")
        for panel, axes in zip(panels.values(), figure.subplots(1, len(panels), squeeze=False).flat, strict=True):
            panel(axes, forecast)
            label_rounds(axes, columns=2)
    return figure


def _draw_risk(axes: Axes, forecast: Forecast) -> None:
    floor = forecast.least_risk or 0.0
    rounds = measured_rounds(forecast.risk)
    mean, low, high = (
        drawable(values[rounds] - floor) for values in (forecast.risk, forecast.risk_low, forecast.risk_high)
    )
    if check := forecast.check:
        lines = axes.plot(rounds, drawable(check.some_risks.T[rounds] - floor), color="0.45", linewidth=0.4, alpha=0.5)
        lines[0].set_label(f"{len(lines)} real runs")
        means = drawable(check.risk[rounds] - floor)
        axes.plot(
            rounds,
            means,
            "o",
            color="black",
            markersize=3,
            markevery=1 + rounds.size // 30,
            label=f"mean of {check.runs:,} real runs",
            zorder=4,
        )
    axes.fill_between(rounds, low, high, color=COLOURS[0], alpha=0.25, linewidth=0, label="nine runs in ten")
    axes.plot(rounds, mean, color=COLOURS[0], linewidth=2, label="forecast mean", zorder=3)
    if (shown := mean[np.isfinite(mean)]).size and 0 < 5 * shown.min() < shown.max():
        axes.set_yscale("log")
        axes.set_ylim(bottom=max(shown.min() / 30, np.min(low, where=np.isfinite(low), initial=np.inf) / 2))
    axes.set_title("Risk" if forecast.least_risk is None else "Risk above the least possible")


def _draw_weights(axes: Axes, forecast: Forecast, chosen: list[int] | None) -> None:
    shown = draw_weights(axes, forecast, chosen)
    if forecast.runs:  # Real runs need not be normal, and a band about their mean could hide two modes.
        return
    for line, index in zip(axes.lines, shown, strict=True):
        mean = forecast.server[:, index]
        reach = _BAND * forecast.server_std[:, index]
        axes.fill_between(
            np.arange(mean.size), mean - reach, mean + reach, color=line.get_color(), alpha=0.2, linewidth=0
        )


def _draw_drift(axes: Axes, forecast: Forecast) -> None:
    drift = drawable(forecast.drift_by_client)
    rounds = np.arange(1, len(forecast.client_drift) + 1)
    order = np.argsort(-np.nan_to_num(drift).mean(axis=0), kind="stable")
    if order.size > _MOST_NAMED_CLIENTS:
        others = order[np.linspace(3, order.size - 1, min(order.size - 3, _MOST_CLIENTS)).astype(int)]
        axes.plot(rounds, drift[:, others], color="0.7", linewidth=0.5)[0].set_label("other clients")
    for client in order if order.size <= _MOST_NAMED_CLIENTS else order[:3]:
        axes.plot(rounds, drift[:, client], "-" if rounds.size > 1 else "o", label=label(forecast.clients[client]))
    axes.plot(rounds, drawable(forecast.client_drift), "--", color="black", label="all, by share")
    axes.set_ylim(bottom=0)
    axes.set_title("Drift from the server within a round")
