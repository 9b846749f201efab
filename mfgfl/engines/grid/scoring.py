"""The cost and exploitability of a given policy, on a grid."""

from typing import Any

import numpy as np

from mfgfl.engines.clock import clock_of
from mfgfl.engines.given_rates import Scored, Strategy, require_same_players
from mfgfl.engines.grid.discretisation import Discretisation
from mfgfl.engines.grid.engine import grid_losses, solve_on_grid
from mfgfl.engines.grid.given_policy import RatesAt, admissible_policy, rates_of, tabulated_rates
from mfgfl.engines.grid.observing import Observation, in_a_wide_enough_box, observe
from mfgfl.engines.grid.sizing.automatic import choose_lattice
from mfgfl.engines.grid.solved_policy import lattice_of, solved_feedback
from mfgfl.engines.grid.windowing import WindowSize
from mfgfl.engines.solved_game import solved_types
from mfgfl.errors import InputError
from mfgfl.problem.client_types import ClientTypes, TypeLosses
from mfgfl.progress import Progress
from mfgfl.results.equilibrium import GridEquilibrium, ScheduleEquilibrium
from mfgfl.results.evaluation import Evaluation
from mfgfl.warnings import Code
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import Passes
from mfgfl_solvers.pde.schemes import scheme_named


def evaluate_on_grid(types: ClientTypes, policy: Any, progress: Progress) -> Scored:
    if isinstance(policy, ScheduleEquilibrium):
        require_same_players(policy, types)
        policy = policy.schedule
    losses, game = grid_losses(types), types.game
    rates_at, lattice = _rates_and_lattice(types, losses, policy, progress)
    is_own = isinstance(policy, GridEquilibrium) and policy.game == game

    def evaluate_in(grid: Discretisation, may_widen: bool) -> Scored:
        steps, notes = grid.given_or_automatic_steps(None)
        if isinstance(policy, GridEquilibrium) and not (game.grid.steps and game.grid.is_given) and policy.game == game:
            steps = policy.steps

        def look(passes: Passes) -> tuple[Observation, int]:
            rates = admissible_policy(rates_at, types, passes.problem)
            windows = WindowSize((is_own and policy.refinement) or 1.0)
            clock = clock_of(game, passes.problem.time_steps, 11)
            flow = passes.flow(rates, clock.steps(clock.kept, passes.problem.motion.steps))
            return observe(grid, passes, rates, clock, flow, may_widen, progress, windows), passes.problem.time_steps

        seen, stable_steps = grid.run(look, steps, game.grid.steps is None or not game.grid.is_given)
        server = seen.history.server[-1]
        if game.grid.accuracy and not is_own:
            notes.append(Code.IGNORED_SETTING("`evaluate` does not refine its grid to grid.accuracy. Set grid.points."))
        evaluation = Evaluation(
            types=types.names,
            cost=seen.history.cost,
            best_response_cost=seen.history.cost - seen.regret,
            exploitability=float(types.shares @ seen.regret),
            final_server=server,
            final_risk=float(losses.risk(server[:, None])[0]),
            warnings=(*notes, *seen.warnings),
        )

        def strategies() -> tuple[Strategy, Strategy]:
            passes = Passes(grid.problem(stable_steps))
            given = admissible_policy(rates_at, types, passes.problem)
            return FeedbackPolicy(passes, given), FeedbackPolicy(passes, passes.best_response(passes.mean_field(given)))

        return Scored(evaluation, strategies)

    scheme = scheme_named(policy.scheme if is_own else game.grid.scheme)
    return in_a_wide_enough_box(types, losses, lattice, scheme, evaluate_in)


def _rates_and_lattice(
    types: ClientTypes, losses: TypeLosses, policy: Any, progress: Progress
) -> tuple[RatesAt, Lattice]:
    game = types.game
    if isinstance(policy, GridEquilibrium):
        require_same_players(policy, types)
        rates_at = tabulated_rates(solved_feedback(policy, solved_types(policy, game)).at, lattice_of(policy))
        if policy.game == game:
            return rates_at, lattice_of(policy)
    elif isinstance(policy, np.ndarray) and policy.ndim > 3:
        own = (
            choose_lattice(types, losses, None)[0]
            if game.grid.is_given
            else lattice_of(solve_on_grid(types, None, False, progress))
        )
        rates_at = _saved_rates(policy, types, own)
    else:
        rates_at = rates_of(policy, types)
    lattice, _ = choose_lattice(
        types, losses, None, lambda passes: admissible_policy(rates_at, types, passes.problem, clip=True)
    )
    return rates_at, lattice


def _saved_rates(policy: Any, types: ClientTypes, lattice: Lattice) -> RatesAt:
    """From an array like `GridEquilibrium.policy`, at even times from 0 to the horizon."""
    shape = (len(types.names), len(types.parameters), *lattice.shape)
    if policy.shape[1:] != shape:
        raise InputError(
            f"policy: on this game's grid a feedback table has shape (times, *{shape}), not {policy.shape}."
        )
    tables = np.asarray(policy, dtype=float).reshape(*policy.shape[:3], -1)

    def table_at(time: float) -> Any:
        earlier, part = divmod(time / types.game.duration * (len(tables) - 1), 1)
        return (1 - part) * tables[int(earlier)] + part * tables[min(int(earlier) + 1, len(tables) - 1)]

    return tabulated_rates(table_at, lattice)
