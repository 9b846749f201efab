"""An equilibrium's panels against time: rates, schedules, weights, risk and distance; and its convergence."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mfgfl.figures.spreads import densest_shares, rate_quantiles
from mfgfl.figures.style import COLOURS, colour_bar, colour_scale, label, legend_below
from mfgfl.figures.time_axis import on_axis, set_time_axis, through_averagings
from mfgfl.results.comparison import Comparison
from mfgfl.results.equilibrium import Equilibrium, ScheduleEquilibrium
from mfgfl.results.feedback import FeedbackEquilibrium
from mfgfl.results.joint_plan import JointPlan
from mfgfl_solvers.runtime.arrays import Floats

_MOST_NAMED_TYPES = 6
_MOST_FAINT_TYPES = 100
_MOST_NAMED_ROWS = 16
_BAND_SHARE = 0.8
_BAND_OPACITY = 0.17
CHECK_STYLES = {
    "particles": ("particles", "#7A5195", "o"),
    "fedavg": ("FedAvg", "#E69F00", "s"),
    "correlated_particles": ("correlated particles", "#56B4E9", "^"),
}


def leading_types(result: Equilibrium, most: int = _MOST_NAMED_TYPES) -> dict[int, str]:
    """The types with the largest shares, each with the colour that it has in every panel."""
    largest = np.argsort(-result.share, kind="stable")
    colours = dict(zip(sorted(largest[:_MOST_NAMED_TYPES].tolist()), COLOURS, strict=False))
    return {kind: colour for kind, colour in colours.items() if kind in largest[:most]}


def _lines(axes: Axes, result: Equilibrium, time: Floats, by_type: Floats) -> None:
    named = leading_types(result)
    others = [kind for kind in np.argsort(-result.share)[:_MOST_FAINT_TYPES] if kind not in named]
    if others:
        axes.plot(time, by_type[:, others], color="0.8", linewidth=0.5, zorder=1)
    for kind, colour in named.items():
        axes.plot(time, by_type[:, kind], color=colour, label=label(result.types[kind]))
    set_time_axis(axes, result)


def rate_panel(axes: Axes, result: FeedbackEquilibrium, weight: int) -> None:
    time = on_axis(result, result.time)
    levels = ((1 - _BAND_SHARE) / 2, (1 + _BAND_SHARE) / 2)
    _lines(axes, result, time, result.mean_rate[..., weight])
    for kind, colour in leading_types(result).items():
        band = rate_quantiles(result, kind, weight, levels)
        axes.fill_between(time, *band.T, color=colour, alpha=_BAND_OPACITY, linewidth=0)
    low, high = axes.get_ylim()
    # A fixed rate has only rounding to show.
    padding = max(0.05 * max(abs(low), abs(high), 1e-3) - (high - low), 0) / 2
    axes.set(
        ylim=(low - padding, high + padding),
        title=f"Learning rate: mean and middle {_BAND_SHARE:.0%}",
        ylabel=f"Λ for {label(result.parameters[weight])}",
    )


def schedule_panel(axes: Axes, result: ScheduleEquilibrium, weights: Sequence[int]) -> None:
    schedule = result.schedule[..., weights]
    edges = _interval_edges(result)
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
    axes.set(title=title + ": mean and quartiles over the weights" * is_diagonal, ylabel=_rate_name(result, weights))
    set_time_axis(axes, result)


def schedule_map_panel(axes: Axes, result: ScheduleEquilibrium, weights: Sequence[int]) -> None:
    """Every type, the largest at the top."""
    order = np.argsort(-result.share, kind="stable")
    rates = result.schedule[..., weights].mean(axis=2).T[order]
    rows = np.arange(order.size + 1) + 0.5
    image = axes.pcolormesh(_interval_edges(result), rows, rates, norm=colour_scale(rates), rasterized=True)
    colour_bar(image, [axes], _rate_name(result, weights), rates)
    set_time_axis(axes, result)
    axes.invert_yaxis()
    axes.set_title("All types, the largest first")
    if order.size <= _MOST_NAMED_ROWS:
        axes.set_yticks(np.arange(order.size) + 1, [label(result.types[kind]) for kind in order])
    else:
        axes.set_ylabel("rank by share")


def server_panel(axes: Axes, result: JointPlan) -> None:
    edges = _interval_edges(result)
    for name, values, style in (("step s", result.server_step, "-"), ("momentum β", result.server_momentum, "--")):
        if values is not None:
            axes.step(edges, [*values, values[-1]], where="post", color="black", linestyle=style, label=name)
    axes.set(title="The server's plan", ylabel="s" if result.server_momentum is None else "s and β")
    set_time_axis(axes, result)
    legend_below(axes, columns=2)


def _interval_edges(result: ScheduleEquilibrium) -> Floats:
    return on_axis(result, np.append(result.interval, result.time[-1]))


def _rate_name(result: ScheduleEquilibrium, weights: Sequence[int]) -> str:
    if not np.ptp(result.schedule, axis=2).any():
        return "Λ"
    return (
        f"Λ for {label(result.parameters[weights[0]])}" if len(weights) == 1 else f"mean Λ of {len(weights):,} weights"
    )


def weight_panel(axes: Axes, result: Equilibrium, comparison: Comparison | None, weight: int) -> None:
    server = result.server[:, weight]
    if isinstance(result, JointPlan):
        time = on_axis(result, result.time)
        std = result.std[:, 0, weight]
        axes.plot(time, server, color="black", linestyle="--", label="server")
        axes.fill_between(time, server - std, server + std, color="black", alpha=_BAND_OPACITY, linewidth=0)
        axes.set(title="The server: mean ± standard deviation", ylabel=label(result.parameters[weight]))
        set_time_axis(axes, result)
        return
    _lines(axes, result, *through_averagings(result, result.mean[..., weight], server[:, None]))
    axes.plot(on_axis(result, result.time), server, color="black", linestyle="--", label="server")
    if comparison and (fedavg := comparison.fedavg) and np.isfinite(fedavg.distance):
        time = on_axis(result, fedavg.server_time)
        axes.plot(time, fedavg.server[:, weight], color="black", linestyle=":", label="FedAvg's server")
    axes.set(title="Clients: mean", ylabel=label(result.parameters[weight]))
    if isinstance(result, FeedbackEquilibrium):
        axes.set_title(f"Clients: mean and densest {_BAND_SHARE:.0%}")
        shown = [np.array(axes.get_ylim())]
        for kind, colour in leading_types(result).items():
            cloud = densest_shares(result, kind, weight)
            axes.contourf(*cloud, [-1, _BAND_SHARE], colors=[colour], alpha=_BAND_OPACITY, antialiased=True)
            shown.append(cloud.place[cloud.share <= (1 + _BAND_SHARE) / 2])
        # The mesh reaches further into the tails than the band does.
        reach = np.concatenate(shown)
        axes.set_ylim(reach.min() - 0.02 * np.ptp(reach), reach.max() + 0.02 * np.ptp(reach))


def equilibria_panel(axes: Axes, result: FeedbackEquilibrium, weight: int) -> None:
    assert result.found_server is not None
    assert result.found_cost is not None
    assert result.found_eigenvalue is not None
    for index, (server, eigenvalue) in enumerate(zip(result.found_server, result.found_eigenvalue, strict=True)):
        axes.plot(
            on_axis(result, result.time),
            server[:, weight],
            color=COLOURS[index % len(COLOURS)],
            linestyle="-" if eigenvalue < 1 else "--",
            label=f"{'stable' if eigenvalue < 1 else 'unstable'}, cost {result.share @ result.found_cost[index]:.4g}",
        )
    axes.set(title="The server in each equilibrium", ylabel=label(result.parameters[weight]))
    set_time_axis(axes, result)
    legend_below(axes, columns=2)


def risk_panel(axes: Axes, result: Equilibrium) -> None:
    time, losses = through_averagings(result, result.running_loss, np.array(np.nan))
    types = {} if isinstance(result, JointPlan) else leading_types(result)
    for kind, colour in types.items():
        axes.plot(time, losses[:, kind], color=colour, label=label(result.types[kind]))
    axes.plot(on_axis(result, result.time), result.risk, color="black", linestyle="--", label="server")
    axes.set(title="Server's risk" + " and types' losses" * bool(types), ylabel="loss")
    set_time_axis(axes, result)


def convergence_panel(axes: Axes, result: Equilibrium) -> None:
    least = np.min(result.residuals, where=result.residuals > 0, initial=result.tolerance) / 30
    residuals = np.maximum(result.residuals, least)
    if result.residuals[-1] == 0:
        axes.annotate("0", (residuals.size, least), xytext=(0, 5), textcoords="offset points", ha="center")
    axes.semilogy(np.arange(1, residuals.size + 1), residuals, color="black", marker="o", markersize=3)
    axes.axhline(
        result.tolerance,
        color="0.5",
        linestyle=":",
        label="a gain worth having" if isinstance(result, JointPlan) else "tolerance",
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    status = "Converged" if result.converged else "NOT converged"
    if isinstance(result, JointPlan):
        axes.set(title=f"{status}: the search's gains", xlabel="checkpoint", ylabel="gain / excess risk")
    else:
        axes.set(title=f"{status}, exploitability {result.exploitability_text}", xlabel="iteration", ylabel="residual")
    legend_below(axes, columns=1)


def distance_panel(axes: Axes, comparison: Comparison) -> None:
    for key, check in comparison.checks.items():
        name, colour, marker = CHECK_STYLES[key]
        distances = np.maximum(check.distances.max(axis=(1, 2)), 1e-4)
        time = on_axis(comparison.equilibrium, check.time)
        axes.semilogy(time, distances, color=colour, marker=marker, markersize=3, label=name, clip_on=False)
        axes.axhline(max(check.sampling_floor, 1e-4), color=colour, linestyle=":", linewidth=1)
        axes.axhline(max(check.threshold, 1e-4), color=colour, linestyle="--", linewidth=1)
    axes.plot([], [], color="0.5", linestyle="--", linewidth=1, label="allowed")
    axes.plot([], [], color="0.5", linestyle=":", linewidth=1, label="sampling floor")
    axes.set(title="Distance from the density", ylabel="W₁ / standard deviation")
    set_time_axis(axes, comparison.equilibrium)
    legend_below(axes, columns=2)
