"""The one time axis of an equilibrium's panels: rounds where the game has them, and otherwise time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mfgfl.results.equilibrium import Equilibrium
from mfgfl_solvers.runtime.arrays import Floats, Integers


def time_name(result: Equilibrium) -> str:
    return "round" if result.rounds else "time"


def on_axis(result: Equilibrium, times: Floats) -> Floats:
    return times / result.time[-1] * result.rounds if result.rounds else times


def set_time_axis(axes: Axes, result: Equilibrium) -> None:
    axes.set(xlabel=time_name(result), xlim=on_axis(result, result.time[[0, -1]]))
    if result.rounds:
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def averagings(result: Equilibrium) -> Integers:
    """The saved times that end a round and begin the next."""
    rounds_done = on_axis(result, result.time[1:-1])
    return 1 + np.flatnonzero(np.isclose(rounds_done, np.round(rounds_done), rtol=0, atol=1e-7) & bool(result.rounds))


def through_averagings(result: Equilibrium, path: Floats, after: Floats) -> tuple[Floats, Floats]:
    """A path (time, ...) on the axis, with a second point at each averaging, where it drops to `after`."""
    time = on_axis(result, result.time)
    if not result.rounds < time.size / 2:  # Too few times are saved to show what happens within a round.
        return time, path
    ends = averagings(result)
    dropped = np.broadcast_to(after, path.shape)[ends]
    return np.insert(time, ends + 1, time[ends]), np.insert(path, ends + 1, dropped, axis=0)
