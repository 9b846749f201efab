"""The figure of a training run."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mfgfl.figures.choices import FigureChoices
from mfgfl.figures.style import COLOURS, drawable, label, legend_below, measured_rounds, needs_log_scale, new_figure
from mfgfl.results.forecast import Forecast
from mfgfl.results.tables import counted
from mfgfl.results.training_run import TrainingRun

_MOST_NAMED_CLIENTS = 15
_MOST_WEIGHTS = len(COLOURS)


def draw_training(run: TrainingRun, choices: FigureChoices) -> Figure:
    chosen = choices.weights_among(run.parameters)
    panels: dict[str, Callable[[Axes, TrainingRun], object]] = {
        "risk": _draw_risk,
        "metric": _draw_metric,
        "weights": partial(draw_weights, chosen=chosen),
        "clients": _draw_clients,
    }
    if run.metrics is None:
        del panels["metric"]
    shown = list(choices.parts_among(panels, "training run"))
    rows, columns = (2, 2) if len(shown) == 4 else (1, len(shown))
    with new_figure(1.5 + 4.2 * columns, 0.5 + 3.3 * rows, choices.size) as figure:
        outcome = f", diverged in round {run.risk.size - 1}" * run.diverged
        figure.suptitle(f"{run.algorithm} on {counted(len(run.clients), 'client')}{outcome}")
        for name, axes in zip(shown, figure.subplots(rows, columns, squeeze=False).flat, strict=True):
            panels[name](axes, run)
            if name != "clients":
                label_rounds(axes, columns=2 + (name == "weights"))
    return figure


def label_rounds(axes: Axes, columns: int) -> None:
    axes.set_xlabel("round")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    legend_below(axes, columns)


def _draw_risk(axes: Axes, run: TrainingRun) -> None:
    rounds = measured_rounds(run.risk)
    curves = drawable(np.stack([run.risk, run.risk_worst_tenth]))[:, rounds]
    axes.plot(rounds, curves[0], label="all clients")
    axes.plot(rounds, curves[1], ":", color=COLOURS[0], label="worst tenth of clients")
    drawn = curves[np.isfinite(curves)]
    if needs_log_scale(drawn):
        axes.set_yscale("log")
    axes.set_title("Risk")


def _draw_metric(axes: Axes, run: TrainingRun) -> None:
    metric, title = (
        ("accuracy", "Accuracy") if "accuracy" in (run.metrics or ()) else ("rmse", "Root mean squared error")
    )
    rounds = measured_rounds(run.risk)
    for split, colour in zip(run.splits or (), COLOURS, strict=False):
        axes.plot(rounds, drawable(run.history(metric, split))[rounds], color=colour, label=split.replace("_", " "))
    worst = drawable(run.history(metric, split, "worst_tenth"))
    axes.plot(rounds, worst[rounds], ":", color=colour, label=f"{split.replace('_', ' ')}, worst tenth of clients")
    axes.set_title(title)


def draw_weights(axes: Axes, result: TrainingRun | Forecast, chosen: list[int] | None) -> list[int]:
    """Draw the server's chosen weights by round, or else those that moved most. Returns their positions."""
    server = drawable(result.server)
    parameters = result.parameters
    shown = chosen or sorted(np.argsort(-np.abs(server[-1] - server[0]), kind="stable")[:_MOST_WEIGHTS].tolist())
    for index in shown:
        axes.plot(server[:, index], label=label(parameters[index]))
    some = f": the {len(shown)} of {len(parameters):,} that moved most" * (len(shown) < len(parameters))
    axes.set_title("The server's weights" + some * (not chosen))
    return shown


def _draw_clients(axes: Axes, run: TrainingRun) -> None:
    risks = drawable(run.client_risk)
    if len(run.clients) <= _MOST_NAMED_CLIENTS:
        axes.barh(np.arange(risks.size), risks, tick_label=[label(name) for name in run.clients])
        axes.invert_yaxis()
        axes.set_xlabel("risk")
    else:
        if np.isfinite(risks).any():
            axes.ecdf(risks[np.isfinite(risks)])
        axes.set(xlabel="risk", ylabel="share of clients at or below it")
    axes.locator_params(axis="x", nbins=4)
    axes.set_title("Each client's final risk")
