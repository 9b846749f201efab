"""The cost and exploitability of a given policy, on a grid."""

from dataclasses import replace
from typing import Any

import numpy as np

from mfgfl.engines.given_rates import Scored, Strategy, require_same_players
from mfgfl.engines.grid.discretisation import NO_KNOTS
from mfgfl.engines.grid.engine import grid_study, solve_on_grid
from mfgfl.engines.grid.given_policy import RatesAt, admissible_policy, rates_of, tabulated_rates
from mfgfl.engines.grid.mesh import Mesh
from mfgfl.engines.grid.refining import Refinement
from mfgfl.engines.grid.sizing.first_mesh import one_mesh
from mfgfl.engines.grid.solved_policy import lattice_of, losses_played, mean_field_of, solved_feedback
from mfgfl.engines.grid.solving import Study
from mfgfl.engines.solved_game import solved_types
from mfgfl.errors import InputError
from mfgfl.problem.client_types import ClientTypes
from mfgfl.progress import Progress
from mfgfl.results.equilibrium import GridEquilibrium, ScheduleEquilibrium
from mfgfl.results.evaluation import Evaluation
from mfgfl.warnings import Code
from mfgfl_solvers.pde.crowding import usual_floor
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import Passes
from mfgfl_solvers.pde.schemes import scheme_named


def evaluate_on_grid(types: ClientTypes, policy: Any, progress: Progress) -> Scored:
    if isinstance(policy, ScheduleEquilibrium):
        require_same_players(policy, types)
        policy = policy.schedule
    study = grid_study(types, progress)
    rates_at = _rates(study, policy)
    is_own = isinstance(policy, GridEquilibrium) and policy.game == types.game
    if is_own:
        study = replace(study, losses=losses_played(policy, types))

    def playing(clip: bool) -> Study:
        return replace(
            study, given_policy=lambda passes: admissible_policy(rates_at, types, passes.problem, clip), saved_times=11
        )

    mesh = _own_mesh(policy) if is_own else one_mesh(study, None, also_holding=playing(clip=True)).mesh
    refined = Refinement(playing(clip=False), wants_estimate=False).run(mesh, None)
    trial, seen, warnings = refined.trial, refined.seen, refined.warnings
    if types.game.grid.accuracy and not is_own:
        text = "`evaluate` does not refine its grid to grid.accuracy. Set grid.points."
        warnings = (Code.IGNORED_SETTING(text), *warnings)
    server = seen.history.server[-1]
    evaluation = Evaluation(
        types=types.names,
        cost=seen.history.cost,
        best_response_cost=seen.history.cost - seen.regret,
        exploitability=float(types.shares @ seen.regret),
        final_server=server,
        final_risk=float(study.losses.risk(server[:, None])[0]),
        warnings=warnings,
    )

    def strategies() -> tuple[Strategy, Strategy]:
        passes, produced = Passes(trial.solution.passes.problem), trial.solution.mean_field
        return trial.feedback(), FeedbackPolicy(passes, passes.best_response(produced.paths, produced.crowding))

    return Scored(evaluation, strategies)


def _own_mesh(result: GridEquilibrium) -> Mesh:
    crowding = mean_field_of(result).crowding
    return Mesh(
        lattice_of(result),
        scheme_named(result.scheme),
        tolerance=np.inf,
        knots=crowding.times if crowding else NO_KNOTS,
        floor=result.density_floor or usual_floor(lattice_of(result)),
        steps=result.steps,
        window_refinement=result.refinement or 1.0,
    )


def _rates(study: Study, policy: Any) -> RatesAt:
    types = study.types
    if isinstance(policy, GridEquilibrium):
        require_same_players(policy, types)
        return tabulated_rates(solved_feedback(policy, solved_types(policy, types.game)).at, lattice_of(policy))
    if not (isinstance(policy, np.ndarray) and policy.ndim > 3):
        return rates_of(policy, types)
    if types.game.grid.is_given:
        return _saved_rates(policy, types, one_mesh(study, None).mesh.lattice)
    return _saved_rates(policy, types, lattice_of(solve_on_grid(types, None, False, study.progress)))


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
