"""The cost and exploitability of a given policy, on a grid."""

from typing import Any

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.client_types import ClientTypes, TypeLosses
from mfgfl.grid import cautions
from mfgfl.grid.automatic import choose_lattice
from mfgfl.grid.discretisation import Discretisation
from mfgfl.grid.engine import grid_losses
from mfgfl.grid.given_policy import RatesAt, admissible_policy, rates_of, tabulated_rates
from mfgfl.grid.solved_policy import lattice_of, require_same_players, solved_feedback, solved_types
from mfgfl.grid.statistics import measure_resolution, policy_cost
from mfgfl.results.equilibrium import GridEquilibrium, ScheduleEquilibrium
from mfgfl.results.evaluation import Evaluation
from mfgfl_solvers.grid.sweeper import Sweeper
from mfgfl_solvers.lattice import Lattice
from mfgfl_solvers.motion import SERVER


def evaluate_on_grid(types: ClientTypes, policy: Any) -> Evaluation:
    if isinstance(policy, ScheduleEquilibrium):
        require_same_players(policy, types)
        policy = policy.schedule
    losses, game = grid_losses(types), types.game
    rates_at, lattice = _rates_and_lattice(types, losses, policy)
    grid = Discretisation(types, losses, lattice)
    steps, notes = grid.given_or_automatic_steps(None)
    if isinstance(policy, GridEquilibrium) and not game.grid.steps and policy.game == game:
        steps = policy.steps

    def score(sweeper: Sweeper) -> Evaluation:
        problem, start = sweeper.problem, np.array([0])
        flow = sweeper.flow(admissible_policy(rates_at, types, problem), start)
        cost, least = policy_cost(problem, flow), sweeper.least_values(flow.field, start)[0] @ problem.start_mass
        resolution = measure_resolution(problem, flow, types.population.start_std)
        warnings = [*notes, *cautions.edge_warnings(types, lattice, resolution)]
        if cautions.is_too_coarse(resolution):
            warnings.append(cautions.coarseness_warning(types, resolution, has_windows=False))
        server = flow.field[-1, SERVER]
        return Evaluation(
            types=types.names,
            cost=cost,
            best_response_cost=least,
            exploitability=max(float(types.shares @ (cost - least)), 0.0),
            final_server=server,
            final_risk=float(losses.risk(server[:, None])[0]),
            warnings=tuple(warnings),
        )

    return grid.run(score, steps, game.grid.steps is None)


def _rates_and_lattice(types: ClientTypes, losses: TypeLosses, policy: Any) -> tuple[RatesAt, Lattice]:
    game = types.game
    if isinstance(policy, GridEquilibrium):
        require_same_players(policy, types)
        rates_at = tabulated_rates(solved_feedback(policy, solved_types(policy, game)).at, lattice_of(policy))
        if policy.game == game:
            return rates_at, lattice_of(policy)
    elif isinstance(policy, np.ndarray) and policy.ndim > 3:
        rates_at = _saved_rates(policy, types, choose_lattice(types, losses, None)[0])
    else:
        rates_at = rates_of(policy, types)
    lattice, _ = choose_lattice(
        types, losses, None, lambda _, sweeper: admissible_policy(rates_at, types, sweeper.problem, clip=True)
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
