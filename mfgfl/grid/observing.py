"""Following the clients under a policy on a grid: their history, their regret, and what to warn of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from mfgfl.clients.client_types import ClientTypes, TypeLosses
from mfgfl.errors import InputError
from mfgfl.grid import cautions
from mfgfl.grid.clock import Clock, clock_of
from mfgfl.grid.discretisation import Discretisation
from mfgfl.grid.history import History, WindowQuality, fixed_grid_history, window_history
from mfgfl.grid.landscape import tabulate_landscape
from mfgfl.grid.sizing.automatic import widened
from mfgfl.grid.sizing.budget import require_affordable_windows
from mfgfl.grid.statistics import measure_resolution, policy_cost
from mfgfl.progress import Progress
from mfgfl_solvers.arrays import Flags, Floats
from mfgfl_solvers.clouds.windows import Windows
from mfgfl_solvers.grid.feedback import Feedback
from mfgfl_solvers.grid.sweeper import Policy, Sweeper
from mfgfl_solvers.lattice import Lattice
from mfgfl_solvers.motion import SERVER

Outcome = TypeVar("Outcome")

_MOST_WIDENINGS = 12


class _AtTheEdge(Exception):
    def __init__(self, walls: Flags) -> None:
        self.walls = walls


@dataclass(frozen=True)
class Observation:
    clock: Clock
    history: History
    policy: Floats
    least_values: Floats
    """Both at the saved times."""
    regret: Floats
    """By type: what a best response would save, on the fixed grid."""
    warnings: tuple[str, ...]


def in_a_wide_enough_box(
    types: ClientTypes, losses: TypeLosses, lattice: Lattice, work: Callable[[Discretisation, bool], Outcome]
) -> Outcome:
    """Run `work(grid, may_widen)`, again in a wider box if the clients get further than the pilots foresaw."""
    for _ in range(0 if types.game.grid.bounds else _MOST_WIDENINGS):
        try:
            return work(Discretisation(types, losses, lattice), True)
        except _AtTheEdge as edge:
            lattice = widened(lattice, edge.walls, types.population.start_mean)
    return work(Discretisation(types, losses, lattice), False)


def observe(
    grid: Discretisation, sweeper: Sweeper, policy: Policy, saved_times: int, may_widen: bool, progress: Progress
) -> Observation:
    types, problem, steps = grid.types, sweeper.problem, sweeper.problem.motion.steps
    progress.label, progress.fraction = "Measuring the result", None
    clock, in_rounds = clock_of(types.game, steps, saved_times), types.game.dynamics.aggregation == "rounds"
    kept = clock.saved if in_rounds else np.union1d(clock.saved, clock.compared)
    flow = sweeper.flow(policy, clock.steps(kept, steps))
    resolution = measure_resolution(problem, flow, types.population.start_std)
    edge_mass, warnings = resolution.edge_mass, list[str]()
    _require_clear_of_walls(edge_mass, may_widen)
    is_coarse = cautions.is_too_coarse(resolution)
    if is_coarse or in_rounds:
        history, quality = _in_windows(grid, Feedback(sweeper, policy), clock, progress)
        edge_mass = np.maximum(edge_mass, quality.outside_mass)
        _require_clear_of_walls(edge_mass, may_widen)
        if not np.isfinite(history.cost).all():
            raise InputError("training.step: SGD diverges at these rates. Lower it, or control.max.")
        warnings += cautions.window_warnings(types, history, quality)
        if in_rounds:
            warnings += cautions.step_warnings(types, history, flow.field[clock.steps(clock.saved, steps), SERVER])
        else:
            warnings.append(cautions.coarseness_warning(types, resolution))
    else:
        history = fixed_grid_history(problem, flow, clock)
    values = sweeper.least_values(flow.field, clock.steps(clock.saved, steps))
    return Observation(
        clock,
        history,
        flow.policy[np.searchsorted(kept, clock.saved)],
        values,
        policy_cost(problem, flow) - values[0] @ problem.start_mass,
        (
            *cautions.edge_warnings(types, grid.lattice, edge_mass),
            *warnings,
            *cautions.correlation_warnings(types, grid.losses, history),
        ),
    )


def _require_clear_of_walls(edge_mass: Floats, may_widen: bool) -> None:
    if may_widen and np.any(edge_mass > cautions.EDGE_MASS):
        raise _AtTheEdge(edge_mass > cautions.EDGE_MASS)


@np.errstate(all="ignore")  # SGD may diverge.
def _in_windows(
    grid: Discretisation, feedback: Feedback, clock: Clock, progress: Progress
) -> tuple[History, WindowQuality]:
    types, population = grid.types, grid.types.population
    progress.label = "Following the densities in moving windows"
    require_affordable_windows(types, clock.simulated_steps)
    motion = types.motion(clock.simulated_steps)
    landscape = tabulate_landscape(types, grid.losses, grid.lattice, motion)
    windows = Windows(
        motion, landscape, types.costs, population.reference_rate, population.start_mean, population.start_std
    )
    return window_history(windows, feedback, clock, progress)
