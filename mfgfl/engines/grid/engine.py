"""Solving a game on a grid."""

import dataclasses
import math
from functools import partial
from typing import Any

import numpy as np

from mfgfl.engines.description import described_types
from mfgfl.engines.grid.discretisation import Discretisation
from mfgfl.engines.grid.observing import in_a_wide_enough_box, observe
from mfgfl.engines.grid.sizing.automatic import choose_lattice
from mfgfl.engines.grid.sizing.budget import require_affordable, saved_time_count
from mfgfl.errors import InputError
from mfgfl.problem.client_types import ClientTypes, TypeLosses, type_losses
from mfgfl.progress import Progress
from mfgfl.results.equilibrium import Equilibrium, GridEquilibrium
from mfgfl_solvers.motion import MEAN_GRADIENT, PUSH_PRICE, SERVER
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.planner import PlannerPasses
from mfgfl_solvers.pde.schemes import scheme_named
from mfgfl_solvers.runtime.arrays import Floats

MOST_WEIGHTS = 3
# How much finer the grid of an error estimate is, by the number of weights.
_REFINEMENT = {1: 2.0, 2: 1.5, 3: 1.25}


def solve_on_grid(
    types: ClientTypes, guess: Equilibrium | None, estimate_error: bool, progress: Progress
) -> GridEquilibrium:
    losses = grid_losses(types)
    progress.label = "Choosing the grid"
    lattice, field = choose_lattice(types, losses, field_of(guess) if guess else None)

    def solve_in(grid: Discretisation, may_widen: bool) -> GridEquilibrium:
        steps, notes = grid.given_or_automatic_steps(field)
        if estimate_error:
            require_affordable(types, losses, *_refined(grid, steps), grid.scheme)
        result = _solve(grid, steps, types.game.grid.steps is None, may_widen, field, progress)
        if estimate_error and result.converged:
            result = _with_error_estimate(result, grid, progress)
        return dataclasses.replace(result, warnings=(*notes, *result.warnings))

    return in_a_wide_enough_box(types, losses, lattice, scheme_named(types.game.grid.scheme), solve_in)


def grid_losses(types: ClientTypes) -> TypeLosses:
    game, weights = types.game, len(types.parameters)
    if weights > MOST_WEIGHTS:
        raise InputError(
            f"solver.engine: a grid takes at most {MOST_WEIGHTS} weights, and this game has {weights}. "
            f'Set solver.engine = "schedule"{", or list fewer data.features" * bool(game.data)}.'
        )
    if game.control.shape == "scalar" and weights > 1:
        raise InputError(
            'control.shape: a grid needs "diagonal". One rate for all weights needs solver.engine = "schedule".'
        )
    if game.solver.objective == "server":
        raise InputError('solver.objective: "server" needs solver.engine = "schedule".')
    if game.solver.objective == "social" and np.any(types.influence[types.shares == 0] > 0):
        raise InputError(
            'solver.objective: on a grid, "social" needs a positive share for every client that moves the server. '
            'Set solver.engine = "schedule".'
        )
    return type_losses(types)


def field_of(result: Equilibrium) -> Floats:
    """The mean field that a result's policy answers."""
    field = np.stack([result.field_gradient, result.field_server], axis=1)
    prices = result.field_prices if isinstance(result, GridEquilibrium) else None
    return field if prices is None else np.concatenate([field, prices], axis=1)


def _solve(
    grid: Discretisation,
    steps: int,
    may_add_steps: bool,
    may_widen: bool,
    guess: Floats | None,
    progress: Progress,
    refinement: float = 1.0,
) -> GridEquilibrium:
    types, losses, lattice, game = grid.types, grid.losses, grid.lattice, grid.types.game
    progress.label, progress.fraction = "Solving", None
    watch = partial(progress.follow_residuals, tolerance=game.solver.tolerance)
    solution = grid.run(lambda passes: grid.equilibrium(passes, game.solver, guess, watch), steps, may_add_steps)
    passes, fixed_point, steps = solution.passes, solution.fixed_point, solution.passes.problem.time_steps
    seen = observe(grid, passes, solution.policy, saved_time_count(types, lattice), may_widen, progress, refinement)
    clock, history, values, prices = seen.clock, seen.history, seen.least_values, None
    if isinstance(passes, PlannerPasses):
        values = passes.least_values(fixed_point.point, clock.steps(clock.saved, passes.problem.motion.steps))
        prices = fixed_point.point[:, PUSH_PRICE:]
    axes: dict[str, Any] = {f"w{position}": axis for position, axis in enumerate(lattice.axes, 1)}
    by_node = (clock.saved.size, len(types.names))
    return GridEquilibrium(
        **described_types(types),
        **history.by_name(),
        **axes,
        warnings=seen.warnings,
        engine="grid",
        converged=fixed_point.converged,
        tolerance=game.solver.tolerance,
        exploitability=float(types.shares @ seen.regret),
        seconds=0.0,
        steps=steps,
        scheme=grid.scheme.name,
        time=clock.times(clock.saved),
        compared_time=clock.times(clock.compared),
        risk=losses.risk(history.server.T),
        residuals=fixed_point.residuals,
        step_time=game.duration * grid.scheme.row_times(steps),
        field_gradient=fixed_point.point[:, MEAN_GRADIENT],
        field_server=fixed_point.point[:, SERVER],
        field_prices=prices,
        value=values.reshape(*by_node, *lattice.shape),
        policy=seen.policy.reshape(*by_node, -1, *lattice.shape),
    )


def _refined(grid: Discretisation, steps: int) -> tuple[Lattice, int]:
    lattice, factor = grid.lattice, _REFINEMENT[len(grid.lattice.shape)]
    shape = tuple(math.ceil((points - 1) * factor) + 1 for points in lattice.shape)
    return Lattice(lattice.low, lattice.high, shape), grid.whole_steps(steps * factor**2)


def _with_error_estimate(result: GridEquilibrium, grid: Discretisation, progress: Progress) -> GridEquilibrium:
    """Richardson's estimate. The scheme is second order in h, or first where the grid adds diffusion."""
    lattice, steps = _refined(grid, result.steps)
    factor = _REFINEMENT[len(lattice.shape)]
    finer = _solve(
        Discretisation(grid.types, grid.losses, lattice, grid.scheme),
        steps,
        True,
        False,
        field_of(result),
        progress,
        factor,
    )
    if not finer.converged:
        warning = "There is no estimate of the discretisation error, because the finer solve did not converge."
        return dataclasses.replace(result, warnings=(*result.warnings, warning))
    order = 2 if result.window_density is None else 1
    scale = 1 / (1 - factor**-order)
    return dataclasses.replace(
        result,
        cost_error=scale * np.abs(result.cost - finer.cost),
        final_mean_error=scale * np.abs(result.final_mean - finer.final_mean),
        final_std_error=scale * np.abs(result.final_std - finer.final_std),
    )
