"""Panels against time: rates, weights, risk and distance; and the fixed point's convergence."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mfgfl.figures.inputs import ComparisonView, EquilibriumView
from mfgfl.figures.style import COLOURS, label
from mfgfl_solvers.runtime.arrays import Floats

_MOST_NAMED_TYPES, _MOST_FAINT_TYPES = 6, 100
CHECK_STYLES = {
    "particles": ("particles", "#7A5195", "o"),
    "fedavg": ("FedAvg", "#E69F00", "s"),
    "correlated_particles": ("correlated particles", "#56B4E9", "^"),
}


def leading_types(result: EquilibriumView, most: int = _MOST_NAMED_TYPES) -> dict[int, str]:
    """The types with the largest shares, each with the colour that it has in every panel."""
    largest = np.argsort(-result.share, kind="stable")
    colours = dict(zip(sorted(largest[:_MOST_NAMED_TYPES].tolist()), COLOURS, strict=False))
    return {kind: colour for kind, colour in colours.items() if kind in largest[:most]}


def _bands(axes: Axes, result: EquilibriumView, time: Floats, middle: Floats, spread: Floats) -> None:
    named = leading_types(result)
    others = [kind for kind in np.argsort(-result.share)[:_MOST_FAINT_TYPES] if kind not in named]
    if others:
        axes.plot(time, middle[:, others], color="0.8", linewidth=0.5, zorder=1)
    for kind, colour in named.items():
        low, high = middle[:, kind] - spread[:, kind], middle[:, kind] + spread[:, kind]
        axes.fill_between(time, low, high, color=colour, alpha=0.15, linewidth=0)
        axes.plot(time, middle[:, kind], color=colour, label=label(result.types[kind]))
    axes.set(xlabel="time", xlim=result.time[[0, -1]])


def _through_averagings(result: EquilibriumView, by_type: Floats, after: Floats) -> tuple[Floats, Floats]:
    """A path (time, type), with a second point at each round's end where it drops to `after` (time,)."""
    if not 0 < result.rounds < result.time.size / 2:
        return result.time, by_type
    rounds_done = result.time[1:-1] / result.time[-1] * result.rounds
    ends = 1 + np.flatnonzero(np.isclose(rounds_done, np.round(rounds_done)))
    return np.insert(result.time, ends + 1, result.time[ends]), np.insert(by_type, ends + 1, after[ends, None], axis=0)


def rate_panel(axes: Axes, result: EquilibriumView, weight: int) -> None:
    _bands(axes, result, result.time, result.mean_rate[..., weight], result.rate_std[..., weight])
    low, high = axes.get_ylim()
    padding = (
        max(0.05 * max(abs(low), abs(high), 1e-3) - (high - low), 0) / 2
    )  # A fixed rate has only rounding to show.
    axes.set_ylim(low - padding, high + padding)
    axes.set(title=f"Learning rate for {label(result.parameters[weight])}: mean ± std", ylabel="Λ")


def weight_panel(axes: Axes, result: EquilibriumView, comparison: ComparisonView | None, weight: int) -> None:
    time, mean = _through_averagings(result, result.mean[..., weight], result.server[:, weight])
    _bands(axes, result, time, mean, _through_averagings(result, result.std[..., weight], 0 * result.time)[1])
    axes.plot(result.time, result.server[:, weight], color="black", linestyle="--", label="server")
    if comparison and (fedavg := comparison.fedavg) and np.isfinite(fedavg.distance):
        axes.plot(fedavg.server_time, fedavg.server[:, weight], color="black", linestyle=":", label="FedAvg's server")
    name = label(result.parameters[weight])
    axes.set(title=f"Clients' {name}: mean ± std", ylabel=name)


def risk_panel(axes: Axes, result: EquilibriumView) -> None:
    time, losses = _through_averagings(result, result.running_loss, np.nan * result.time)
    for kind, colour in leading_types(result).items():
        axes.plot(time, losses[:, kind], color=colour, label=label(result.types[kind]))
    axes.plot(result.time, result.risk, color="black", linestyle="--", label="server")
    axes.set(title="Risk of the server, and each type's running loss", xlabel="time", ylabel="loss")


def convergence_panel(axes: Axes, result: EquilibriumView) -> None:
    least = np.min(result.residuals, where=result.residuals > 0, initial=result.tolerance) / 30
    residuals = np.maximum(result.residuals, least)
    if result.residuals[-1] == 0:
        axes.annotate("0", (residuals.size, least), xytext=(0, 5), textcoords="offset points", ha="center")
    axes.semilogy(np.arange(1, residuals.size + 1), residuals, color="black", marker="o", markersize=3)
    axes.axhline(result.tolerance, color="0.5", linestyle=":", label="tolerance")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    status = "Converged" if result.converged else "NOT converged"
    axes.set(
        title=f"{status}, exploitability {result.exploitability_text}",
        xlabel="iteration",
        ylabel="residual",
    )
    axes.legend()


def distance_panel(axes: Axes, comparison: ComparisonView) -> None:
    for key, check in comparison.checks.items():
        name, colour, marker = CHECK_STYLES[key]
        distances = np.maximum(check.distances.max(axis=(1, 2)), 1e-4)
        axes.semilogy(check.time, distances, color=colour, marker=marker, markersize=3, label=name)
        axes.axhline(max(check.sampling_floor, 1e-4), color=colour, linestyle=":", linewidth=1)
        axes.axhline(max(check.threshold, 1e-4), color=colour, linestyle="--", linewidth=1)
    axes.plot([], [], color="0.5", linestyle="--", linewidth=1, label="allowed")
    axes.plot([], [], color="0.5", linestyle=":", linewidth=1, label="sampling floor")
    axes.set(title="Distance from the density", xlabel="time", ylabel="W₁ / standard deviation")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3, fontsize=8)
