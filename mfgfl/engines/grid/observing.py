"""Following the clients under a policy on a grid: their history, their regret, and what to warn of."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from mfgfl.engines.clock import Clock
from mfgfl.engines.grid import warnings as checks
from mfgfl.engines.grid.discretisation import Discretisation
from mfgfl.engines.grid.history import History, fixed_grid_history
from mfgfl.engines.grid.sizing.automatic import widened
from mfgfl.engines.grid.statistics import measure_resolution, policy_cost
from mfgfl.engines.grid.windowing import Gap, WindowSize, follow_in_windows, has_correlated_noise
from mfgfl.errors import InputError
from mfgfl.problem.client_types import ClientTypes, TypeLosses
from mfgfl.progress import Progress
from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import ForwardPass, Passes, Policy
from mfgfl_solvers.pde.schemes import Scheme
from mfgfl_solvers.runtime.arrays import Flags, Floats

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
    window_gap: Gap | None
    windows: WindowSize
    """With what the windows took of their own accord. Other grids take the same, for an estimate of the error."""


def in_a_wide_enough_box(
    types: ClientTypes,
    losses: TypeLosses,
    lattice: Lattice,
    scheme: Scheme,
    work: Callable[[Discretisation, bool], Outcome],
) -> Outcome:
    """Run `work(grid, may_widen)`, again in a wider box if the clients get further than the pilots foresaw."""
    for _ in range(0 if types.game.grid.bounds else _MOST_WIDENINGS):
        try:
            return work(Discretisation(types, losses, lattice, scheme), True)
        except _AtTheEdge as edge:
            lattice = widened(lattice, edge.walls, types.population.start_mean, scheme)
    return work(Discretisation(types, losses, lattice, scheme), False)


def observe(
    grid: Discretisation,
    passes: Passes,
    policy: Policy,
    clock: Clock,
    flow: ForwardPass,
    may_widen: bool,
    progress: Progress,
    windows: WindowSize,
) -> Observation:
    """`flow` is the policy's, with the clock's kept times."""
    types, problem, steps = grid.types, passes.problem, passes.problem.motion.steps
    progress.label, progress.fraction = "Measuring the result", None
    in_rounds = types.game.dynamics.aggregation == "rounds"
    resolution = measure_resolution(problem, flow, types.population.start_std)
    edge_mass, warnings, gap = resolution.edge_mass, list[str](), None
    require_clear_of_walls(edge_mass, may_widen)
    is_coarse = checks.is_too_coarse(resolution)
    windows = windows._replace(is_wide=not (is_coarse or in_rounds))
    if not windows.is_wide or has_correlated_noise(grid, flow):
        run = follow_in_windows(grid, FeedbackPolicy(passes, policy), clock, windows, progress)
        history, gap, windows = run.history, run.gap, windows._replace(extra_cells=run.extra_cells)
        edge_mass = np.maximum(edge_mass, run.quality.outside_mass)
        require_clear_of_walls(edge_mass, may_widen)
        if not np.isfinite(history.cost).all():
            raise InputError("training.step: SGD diverges at these rates. Lower it, or control.max.")
        warnings += checks.window_warnings(types, run)
        if flow.crowd:
            history = replace(history, cost=history.cost + flow.crowd.paid)
            warnings.append(checks.crowding_warning(is_coarse))
        if in_rounds:
            warnings += checks.step_warnings(types, history, flow.field[clock.steps(clock.saved, steps), SERVER])
        elif is_coarse:
            warnings.append(checks.coarseness_warning(types, resolution))
    else:
        history = fixed_grid_history(problem, flow, clock)
    values = passes.least_values(flow.field, clock.steps(clock.saved, steps), flow.crowd and flow.crowd.crowding)
    return Observation(
        clock,
        history,
        flow.policy[np.searchsorted(clock.kept, clock.saved)],
        values,
        policy_cost(problem, flow) - values[0] @ problem.start_mass,
        (*checks.edge_warnings(types, grid.lattice, edge_mass), *warnings),
        gap,
        windows,
    )


def require_clear_of_walls(edge_mass: Floats, may_widen: bool, most: float = checks.EDGE_MASS) -> None:
    if may_widen and np.any(edge_mass > most):
        raise _AtTheEdge(edge_mass > most)
