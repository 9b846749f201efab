"""Maps of the feedback policy over time and one weight."""

import numpy as np
from matplotlib.figure import SubFigure

from mfgfl.figures.inputs import GridView
from mfgfl.figures.paths import leading_types
from mfgfl.figures.style import label
from mfgfl_solvers.runtime.arrays import Floats

_MOST_TYPES = 4


def policy_panels(figure: SubFigure, result: GridView) -> None:
    kinds, weights = leading_types(result, _MOST_TYPES), len(result.axes)
    grid = figure.subplots(weights, len(kinds), squeeze=False, sharex=True, sharey="row")
    maps = {(kind, weight): _along(result, kind, weight) for kind in kinds for weight in range(weights)}
    # The policy bends beside a wall, where no client is, and that should not set the scale.
    inner = np.concatenate(
        [rates[:, rates.shape[1] // 20 + 1 : -(rates.shape[1] // 20 + 1)].ravel() for rates in maps.values()]
    )
    lowest, highest = inner.min(), inner.max()
    if lowest == highest:
        lowest, highest = lowest - 1, highest + 1
    for weight, row in enumerate(grid):
        name = label(result.parameters[weight])
        for axes, (kind, colour) in zip(row, kinds.items(), strict=True):
            rates = maps[kind, weight]
            image = axes.pcolormesh(
                result.time, result.axes[weight], rates.T, vmin=lowest, vmax=highest, rasterized=True
            )
            mean, std = result.mean[:, kind, weight], result.std[:, kind, weight]
            axes.plot(result.time, mean, color="white", linewidth=1.3)
            axes.plot(result.time, np.transpose([mean - 2 * std, mean + 2 * std]), ":", color="white", linewidth=1)
            axes.set(xlim=result.time[[0, -1]], ylim=result.axes[weight][[0, -1]])
            if weight == 0:
                axes.set_title(label(result.types[kind]), color=colour)
        row[0].set_ylabel(name)
        figure.colorbar(image, ax=row, label=f"Λ for {name}", pad=0.01)
    for axes in grid[-1]:
        axes.set_xlabel("time")
    others = ", with the other weights at the type's mean" * (weights > 1)
    figure.suptitle(f"The policy{others}. White: the clients' mean ± 2 std", x=0.01, ha="left", fontsize=10)


def _along(result: GridView, kind: int, weight: int) -> Floats:
    """(time, node): the policy on the line through the type's mean."""
    lines = []
    for policy, mean in zip(result.policy[:, kind, weight], result.mean[:, kind], strict=True):
        nearest = [np.abs(nodes - place).argmin() for nodes, place in zip(result.axes, mean, strict=True)]
        lines.append(policy[(*nearest[:weight], slice(None), *nearest[weight + 1 :])])
    return np.array(lines)
