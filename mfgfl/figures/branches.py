"""Where a sweep's equilibria are unstable, and where it passes from one branch of them to another."""

import numpy as np

from mfgfl.results.sweep import Sweep
from mfgfl.warnings import Code
from mfgfl_solvers.runtime.arrays import Flags, Floats, Integers

# A jump is this many times the move that the steps beside it suggest. At a line's end only one step is beside it,
# so there it takes more, unless the game may well have several equilibria.
_JUMP = 3.0
_JUMP_AT_AN_END = 8.0


def is_unstable(sweep: Sweep) -> Flags:
    is_known = "stability_stable" in sweep.quantities
    return sweep["stability_stable"] == 0 if is_known else np.zeros(sweep.shape, bool)


def branch_numbers(sweep: Sweep, axis: int, places: Floats) -> Integers:
    """For each run, how many jumps come before it along a swept key, whose values are `places`."""
    numbers = np.zeros(sweep.shape, np.int64)
    if "stability_stable" not in sweep.quantities:
        return numbers
    codes = {Code.SEVERAL_EQUILIBRIA, Code.UNSTABLE_EQUILIBRIUM}
    has_several = np.reshape([bool(codes & set(run.get("warning_codes", ()))) for run in sweep.runs], numbers.shape)
    servers = sweep["final_server"]
    least_move = 0.05 * np.nanmedian(sweep["final_std"])
    may_have_several = sweep.game.may_have_basins
    order = np.argsort(places)
    for others in np.ndindex(*np.delete(numbers.shape, axis)):
        line = (*others[:axis], order, *others[axis:])
        is_jump = jumps(places[order], servers[line], least_move, any(has_several[line]), may_have_several)
        numbers[line] = np.cumsum([0, *is_jump])
    return numbers


def jumps(places: Floats, servers: Floats, least_move: float, has_several: bool, may_have_several: bool) -> Flags:
    """Whether each step along a sweep's line leaves its branch, judged by the final servers (place, weight).

    `has_several` says whether a run met other equilibria. A move of under `least_move` is never a jump.
    """
    moves = np.nan_to_num(np.abs(np.diff(servers, axis=0))).max(axis=1)
    lengths = np.diff(places).astype(float)
    suggested = np.zeros(moves.size)
    for own, beside in ((slice(1, None), slice(-1)), (slice(-1), slice(1, None))):
        suggested[own] = np.maximum(suggested[own], moves[beside] * np.maximum(lengths[own] / lengths[beside], 1))
    factors = np.full(moves.size, _JUMP)
    if moves.size and not (has_several or may_have_several):
        factors[[0, -1]] = _JUMP_AT_AN_END
    is_judged = moves.size > 1 or has_several
    return is_judged & (moves > least_move) & (moves > factors * suggested)
