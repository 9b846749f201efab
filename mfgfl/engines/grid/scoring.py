"""The cost and exploitability of a given policy, on a grid."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mfgfl.engines.given_rates import Scored, Strategy, require_same_players
from mfgfl.engines.grid.by_weight import joined_warnings, studies_by_weight
from mfgfl.engines.grid.engine import grid_study, solve_on_grid
from mfgfl.engines.grid.given_policy import (
    OneWeight,
    RatesAt,
    admissible_policy,
    feedback_on_lattice,
    has_callable,
    rates_of,
    saved_rates,
)
from mfgfl.engines.grid.mesh import MOST_WEIGHTS
from mfgfl.engines.grid.refining import Refinement
from mfgfl.engines.grid.sizing.first_mesh import first_pilot, one_mesh
from mfgfl.engines.grid.sizing.pilot import reachable_distance
from mfgfl.engines.grid.solved_policy import lattice_of, losses_played, mesh_of, solved_feedback
from mfgfl.engines.grid.solving import Study
from mfgfl.engines.solved_game import solved_types
from mfgfl.errors import InputError
from mfgfl.problem.by_weight import separates
from mfgfl.problem.client_types import ClientTypes
from mfgfl.progress import Progress
from mfgfl.results.equilibrium import ScheduleEquilibrium
from mfgfl.results.evaluation import Evaluation
from mfgfl.results.feedback import FeedbackEquilibrium, GridEquilibrium
from mfgfl.warnings import Code
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import Passes
from mfgfl_solvers.runtime.arrays import Floats

_ASSUMED_NODES = Code.ASSUMED_NODES(
    "A table of rates does not say where its nodes are, so they are taken to be those that `solve` chooses for this "
    "game in this version. For a table from elsewhere, set grid.bounds and grid.points, or pass its whole result."
)


def evaluate_on_grid(types: ClientTypes, policy: Any, progress: Progress) -> Scored:
    if isinstance(policy, ScheduleEquilibrium | FeedbackEquilibrium):
        require_same_players(policy, types)
    if isinstance(policy, ScheduleEquilibrium):
        policy = policy.schedule
    study = grid_study(types, progress)
    is_own = isinstance(policy, FeedbackEquilibrium) and policy.game == types.game
    if separates(types) and _is_by_weight(policy, types):
        rates_of_weight = _rates_by_weight(study, policy)
        by_weight = [
            _scored(part, rates_of_weight(weight), policy.parts[weight] if is_own else None)
            for weight, part in studies_by_weight(study, range(len(types.parameters)), "Evaluating")
        ]
        scored = _summed(types, by_weight)
    else:
        scored = _scored(study, _rates(study, policy), policy if is_own else None)
    if _is_table(policy) and not (types.game.grid.bounds and types.game.grid.is_given):
        warnings = (_ASSUMED_NODES, *scored.evaluation.warnings)
        return scored._replace(evaluation=replace(scored.evaluation, warnings=warnings))
    return scored


def _is_by_weight(policy: Any, types: ClientTypes) -> bool:
    """Whether each rate depends on its own weight alone. A callable is held to that only where no one grid would do."""
    if _is_table(policy):
        weights = range(len(types.parameters))
        has_shape = policy.shape[2] == policy.ndim - 3 == len(weights)
        return has_shape and all(np.all(policy[:, :, [own]] == _line_of(policy, own)) for own in weights)
    if isinstance(policy, GridEquilibrium):
        return False
    return len(types.parameters) > MOST_WEIGHTS or not has_callable(policy)


def _is_table(policy: Any) -> bool:
    return isinstance(policy, np.ndarray) and policy.ndim > 3


def _line_of(table: Floats, weight: int) -> Floats:
    """One weight's rates along its own axis, at the first node of the others."""
    along = (slice(None if axis == weight else 1) for axis in range(table.shape[2]))
    return table[:, :, weight : weight + 1, *along]


def _rates(study: Study, policy: Any) -> RatesAt:
    types = study.types
    if isinstance(policy, FeedbackEquilibrium):
        return feedback_on_lattice(solved_feedback(policy, solved_types(policy, types.game)))
    if _is_table(policy):
        return saved_rates(policy, types.game.duration, _lattice_of_table(study, policy))
    return rates_of(policy, types)


def _rates_by_weight(study: Study, policy: Any) -> Callable[[int], RatesAt]:
    types = study.types
    if isinstance(policy, FeedbackEquilibrium):
        feedback = solved_feedback(policy, solved_types(policy, types.game))
        return lambda weight: feedback_on_lattice((feedback[weight],))
    if _is_table(policy):
        axes = _lattice_of_table(study, policy).axes
        lines = [Lattice.on(nodes[None, [0, -1]], nodes.shape) for nodes in axes]
        return lambda weight: saved_rates(_line_of(policy, weight), types.game.duration, lines[weight])
    parts = studies_by_weight(study, range(len(types.parameters)), "Reading")
    reach = np.hstack([reachable_distance(part.types, part.losses) for _, part in parts])
    return lambda weight: rates_of(policy, types, OneWeight(weight, reach))


def _lattice_of_table(study: Study, table: Floats) -> Lattice:
    """That of the `policy` which `solve` returns."""
    types = study.types
    if len(types.parameters) > MOST_WEIGHTS:
        raise InputError(f"policy: past {MOST_WEIGHTS} weights there is no table of rates. Pass the result itself.")
    if types.game.grid.is_given and not separates(types):
        lattice = one_mesh(study, first_pilot(study)).lattice
    else:
        lattice = lattice_of(solve_on_grid(types, None, False, study.progress))
    shape = (len(types.names), len(types.parameters), *lattice.shape)
    if table.shape[1:] != shape:
        raise InputError(
            f"policy: on this game's grid a feedback table has shape (times, *{shape}), not {table.shape}."
        )
    return lattice


def _scored(study: Study, rates_at: RatesAt, own: GridEquilibrium | None) -> Scored:
    """`own` is the result that the rates are from, if it is of this very game. They are then scored on its grid."""
    types = study.types
    if own:
        study = replace(study, losses=losses_played(own, types))

    def playing(clip: bool) -> Study:
        return replace(
            study, given_policy=lambda passes: admissible_policy(rates_at, types, passes.problem, clip), saved_times=11
        )

    mesh = mesh_of(own) if own else one_mesh(study, first_pilot(study), first_pilot(playing(clip=True)))
    refined = Refinement(playing(clip=False), wants_estimate=False).run(None, mesh)
    observed = refined.observed
    warnings = refined.warnings
    if types.game.grid.accuracy and not own:
        text = "`evaluate` does not refine its grid to grid.accuracy. Set grid.points."
        warnings = (Code.IGNORED_SETTING(text), *warnings)
    server = observed.history.server[-1]
    evaluation = Evaluation(
        types=types.names,
        cost=observed.history.cost,
        best_response_cost=observed.history.cost - observed.regret,
        exploitability=float(types.shares @ observed.regret),
        final_server=server,
        final_risk=float(study.losses.risk(server[:, None])[0]),
        warnings=warnings,
    )
    # Not the whole trial, whose arrays would stay in memory for every weight of a separable game.
    problem = refined.trial.problem
    produced = refined.trial.mean_field

    def strategies() -> tuple[Strategy, Strategy]:
        passes = Passes(problem)
        given = FeedbackPolicy(passes, admissible_policy(rates_at, types, problem))
        response = FeedbackPolicy(passes, passes.best_response(produced.paths, produced.crowding))
        return (given,), (response,)

    return Scored(evaluation, strategies)


def _summed(types: ClientTypes, by_weight: list[Scored]) -> Scored:
    scores = [scored.evaluation for scored in by_weight]
    evaluation = Evaluation(
        types=types.names,
        cost=np.sum([own.cost for own in scores], axis=0),
        best_response_cost=np.sum([own.best_response_cost for own in scores], axis=0),
        exploitability=sum(own.exploitability for own in scores),
        final_server=np.hstack([own.final_server for own in scores]),
        final_risk=sum(own.final_risk for own in scores),
        warnings=joined_warnings(types.parameters, [own.warnings for own in scores]),
    )

    def strategies() -> tuple[Strategy, Strategy]:
        given, responses = zip(*(scored.strategies() for scored in by_weight), strict=True)
        return sum(given, ()), sum(responses, ())

    return Scored(evaluation, strategies)
