"""Several equilibria: those that a search found, and where a sweep passes from one branch of them to another."""

import numpy as np
from matplotlib.axes import Axes

from mfgfl.figures.style import COLOURS, label, legend_below
from mfgfl.figures.time_axis import on_axis, set_time_axis
from mfgfl.results.feedback import FeedbackEquilibrium
from mfgfl_solvers.runtime.arrays import Flags, Floats

# A jump is this many times the move that the steps beside it suggest. At a line's end only one step is beside it.
_JUMP = 3.0
_JUMP_AT_AN_END = 8.0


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


def jumps(places: Floats, servers: Floats, least_move: float, has_several: Flags) -> Flags:
    """Whether each step along a sweep's line leaves its branch, judged by the final servers (place, weight).

    `has_several` says which runs met other equilibria. A move of under `least_move` is never a jump.
    """
    moves = np.nan_to_num(np.abs(np.diff(servers, axis=0))).max(axis=1)
    lengths = np.diff(places).astype(float)
    suggested = np.zeros(moves.size)
    for own, beside in ((slice(1, None), slice(-1)), (slice(-1), slice(1, None))):
        suggested[own] = np.maximum(suggested[own], moves[beside] * np.maximum(lengths[own] / lengths[beside], 1))
    factors = np.full(moves.size, _JUMP)
    if moves.size and not has_several.any():
        factors[[0, -1]] = _JUMP_AT_AN_END
    is_judged = moves.size > 1 or has_several.any()
    return is_judged & (moves > least_move) & (moves > factors * suggested)
