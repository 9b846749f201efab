"""Solving a game on a grid."""

import math
from functools import partial
from typing import Any

import numpy as np

from mfgfl.engines.description import described_types
from mfgfl.engines.grid.crowded import crowding_fields
from mfgfl.engines.grid.discretisation import Discretisation
from mfgfl.engines.grid.estimate import estimate_error
from mfgfl.engines.grid.observing import in_a_wide_enough_box
from mfgfl.engines.grid.refining import Refinement, TooSharp
from mfgfl.engines.grid.sizing.automatic import choose_box, choose_lattice
from mfgfl.engines.grid.sizing.budget import require_affordable
from mfgfl.engines.grid.sizing.ladder import RATIOS, Ladder, choose_ladder, finer
from mfgfl.engines.grid.solving import Answer, Solved, figures_of
from mfgfl.engines.grid.windowing import WindowSize
from mfgfl.errors import InputError
from mfgfl.problem.client_types import ClientTypes, TypeLosses, type_losses
from mfgfl.problem.interactions import require_grid_takes_interactions
from mfgfl.progress import Progress
from mfgfl.results.equilibrium import Equilibrium, GridEquilibrium
from mfgfl.warnings import Code
from mfgfl_solvers.motion import MEAN_GRADIENT, PUSH_PRICE, SERVER
from mfgfl_solvers.pde.planner import PlannerPasses
from mfgfl_solvers.pde.schemes import scheme_named
from mfgfl_solvers.runtime.arrays import Floats

MOST_WEIGHTS = 3


def solve_on_grid(
    types: ClientTypes, guess: Equilibrium | None, estimate_error: bool, progress: Progress
) -> GridEquilibrium:
    """A grid that mfgfl chooses always has an estimate of its error."""
    losses, settings, field = grid_losses(types), types.game.grid, field_of(guess) if guess else None
    progress.label = "Choosing the grid"
    if settings.is_given:
        lattice, field = choose_lattice(types, losses, field)
        solve_in = partial(_on_given_grid, guess=field, wants_estimate=estimate_error, progress=progress)
        return _result(in_a_wide_enough_box(types, losses, lattice, scheme_named(settings.scheme), solve_in))
    pilot, box = choose_box(types, losses, field)

    def climb(ladder: Ladder) -> Answer:
        def refine(third: Discretisation, may_widen: bool) -> Answer:
            return Refinement(third, ladder, may_widen, progress).answer(pilot.field if field is None else field)

        try:
            return in_a_wide_enough_box(types, losses, ladder.third, ladder.scheme, refine)
        except TooSharp:
            assert ladder.fallback
        return climb(ladder.fallback)

    return _result(climb(choose_ladder(pilot, box)))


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
    require_grid_takes_interactions(game)
    return type_losses(types)


def field_of(result: Equilibrium) -> Floats:
    """The mean field that a result's policy answers."""
    field = np.stack([result.field_gradient, result.field_server], axis=1)
    prices = result.field_prices if isinstance(result, GridEquilibrium) else None
    return field if prices is None else np.concatenate([field, prices], axis=1)


def _on_given_grid(
    grid: Discretisation, may_widen: bool, guess: Floats | None, wants_estimate: bool, progress: Progress
) -> Answer:
    types, losses, scheme, game = grid.types, grid.losses, grid.scheme, grid.types.game
    steps, notes = grid.given_or_automatic_steps(guess)
    ratio = RATIOS[scheme][len(grid.lattice.shape)]
    if wants_estimate:
        require_affordable(types, losses, finer(grid.lattice, scheme, 1), math.ceil(steps * ratio**2), scheme)
    solved = Solved.on(
        grid, game.solver, steps, guess, progress, may_add_steps=game.grid.steps is None, may_be_observed=True
    )
    seen = solved.observed(may_widen, WindowSize(), progress)
    warnings, figures = (*notes, *seen.warnings), {0: figures_of(seen)}
    if not (wants_estimate and solved.fixed_point.converged):
        return Answer(solved, seen, warnings)
    for rungs in (1, -1):
        other = Discretisation(types, losses, finer(grid.lattice, scheme, rungs), scheme)
        steps = other.whole_steps(max(solved.steps * ratio ** (2 * rungs), other.stable_steps(solved.guess)))
        if rungs < 0 and steps * ratio**2 > 1.1 * solved.steps + 2 and seen.history.window_density is None:
            # The drift keeps this grid's time step too short to show the order, so the design's 2 stands in for it.
            figures[-1] = figures[0].plus(figures[0].plus(figures[1].times(-1)).times(ratio**2))
            break
        beside = Solved.on(other, game.solver, steps, solved.guess, progress, crowding=solved.crowding)
        if rungs > 0 and not beside.fixed_point.converged:
            text = "There is no estimate of the discretisation error, because the finer solve did not converge."
            return Answer(solved, seen, (*warnings, Code.NO_ERROR_ESTIMATE(text)))
        if seen.history.window_density is None:
            figures[rungs] = beside.figures
        else:
            figures[rungs] = beside.figures_in(seen.windows._replace(refinement=ratio**rungs), progress)
    error = estimate_error([figures[-1], figures[0], figures[1]], ratio, scheme.name, solved.scale).error
    return Answer(solved, seen, warnings, error.plus(figures[0].gap(figures[1])))


def _result(answer: Answer) -> GridEquilibrium:
    solved, seen, grid = answer.solved, answer.seen, answer.solved.grid
    types, losses, lattice, game = grid.types, grid.losses, grid.lattice, grid.types.game
    passes, fixed_point, steps = solved.solution.passes, solved.fixed_point, solved.steps
    errors: dict[str, Any] = (
        {f"{name}_error": error for name, error in answer.error._asdict().items()} if answer.error else {}
    )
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
        **errors,
        warnings=answer.warnings,
        engine="grid",
        converged=fixed_point.converged,
        tolerance=solved.solver.tolerance,
        exploitability=float(types.shares @ seen.regret),
        seconds=0.0,
        steps=steps,
        scheme=grid.scheme.name,
        refinement=answer.refinement,
        time=clock.times(clock.saved),
        compared_time=clock.times(clock.compared),
        risk=losses.risk(history.server.T),
        residuals=fixed_point.residuals,
        step_time=game.duration * grid.scheme.row_times(steps),
        field_gradient=fixed_point.point[:, MEAN_GRADIENT],
        field_server=fixed_point.point[:, SERVER],
        field_prices=prices,
        **crowding_fields(solved.crowding, game.duration),
        value=values.reshape(*by_node, *lattice.shape),
        policy=seen.policy.reshape(*by_node, -1, *lattice.shape),
    )
