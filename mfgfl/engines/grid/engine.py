"""Solving a game on a grid: from the game and a guess to results."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mfgfl.engines.description import described_types
from mfgfl.engines.grid import warnings as checks
from mfgfl.engines.grid.by_weight import Find, find_by_weight
from mfgfl.engines.grid.equilibria import all_equilibria, equilibria_from
from mfgfl.engines.grid.error_sources import Source
from mfgfl.engines.grid.mesh import MOST_WEIGHTS
from mfgfl.engines.grid.refining import RefinedSolution
from mfgfl.engines.grid.solved_policy import mean_field_of, path_fields
from mfgfl.engines.grid.solving import Study
from mfgfl.errors import InputError
from mfgfl.problem.by_weight import separates, what_couples
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.interactions import require_grid_takes_interactions
from mfgfl.progress import Progress
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.feedback import ERROR_SOURCES, FeedbackEquilibrium, GridEquilibrium
from mfgfl_solvers.mfg.response import MeanField
from mfgfl_solvers.pde.crowding import Crowding
from mfgfl_solvers.pde.planner import PlannerPasses

_REPORTED_AS = {Source.STEPS: "time", Source.KNOTS: "time", Source.FLOOR: "walls"}


def solve_on_grid(
    types: ClientTypes, guess: Equilibrium | None, estimate_error: bool, progress: Progress
) -> FeedbackEquilibrium:
    """A grid that mfgfl chooses always has an estimate of its error."""

    def best(study: Study, start: MeanField | None) -> list[GridEquilibrium]:
        return [_result(*equilibria_from(study, start, estimate_error))]

    return _found(best, grid_study(types, progress), guess)[0]


def search_on_grid(
    types: ClientTypes, guess: Equilibrium | None, estimate_error: bool, progress: Progress
) -> list[FeedbackEquilibrium]:
    """Each result also lists all that were found."""

    def every(study: Study, start: MeanField | None) -> list[GridEquilibrium]:
        return [_result(refined) for refined in all_equilibria(study, start, estimate_error)]

    results = _found(every, grid_study(types, progress), guess)
    return [_with_list(result, results) if result.stable is not None else result for result in results]


def _found(find: Find, study: Study, guess: Equilibrium | None) -> Sequence[FeedbackEquilibrium]:
    start = mean_field_of(guess) if guess else None
    return find_by_weight(find, study, start) if separates(study.types) else find(study, start)


def grid_study(types: ClientTypes, progress: Progress) -> Study:
    game = types.game
    weights = len(types.parameters)
    if weights > MOST_WEIGHTS and (coupling := what_couples(game)):
        raise InputError(
            f"solver.engine: a grid takes at most {MOST_WEIGHTS} weights that are coupled, and this game has "
            f'{weights}: {coupling}. Set solver.engine = "schedule"{", or list fewer data.features" * bool(game.data)}.'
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
    progress.label = "Choosing the grid"
    return Study.of(types, progress)


def _result(refined: RefinedSolution, *others: RefinedSolution) -> GridEquilibrium:
    """`others` are the equilibria that were met on the way."""
    trial = refined.trial
    observed = refined.observed
    types = trial.types
    lattice = trial.mesh.lattice
    clock = trial.clock
    passes = trial.passes
    answered = trial.mean_field
    values = observed.least_values
    if isinstance(passes, PlannerPasses):
        values = passes.least_values(answered.paths, trial.rows(clock.saved))
    axes: dict[str, Any] = {f"w{position}": axis for position, axis in enumerate(lattice.axes, 1)}
    by_node = (clock.saved.size, len(types.names))
    met = [other.observed.history for other in others]
    return GridEquilibrium(
        **described_types(types),
        **observed.history.by_name(),
        **axes,
        **_error_fields(refined),
        **path_fields(types.game.duration * answered.times, answered.paths),
        **_crowding_fields(answered.crowding, types.game.duration),
        warnings=(*checks.stability_warnings(types, refined.stability, observed.history, met), *refined.warnings),
        engine="grid",
        converged=trial.converged,
        tolerance=trial.mesh.tolerance,
        eigenvalue=refined.stability.eigenvalue.real if refined.stability else np.nan,
        exploitability=float(types.shares @ observed.regret),
        seconds=0.0,
        steps=trial.steps,
        scheme=trial.mesh.scheme.name,
        refinement=observed.windows.runner.size.refinement if observed.windows else 1.0,
        time=clock.times(clock.saved),
        compared_time=clock.times(clock.compared),
        risk=trial.study.losses.risk(observed.history.server.T),
        residuals=trial.residuals,
        density_floor=trial.mesh.floor if answered.crowding else None,
        value=values.reshape(*by_node, *lattice.shape),
        policy=observed.policy.reshape(*by_node, -1, *lattice.shape),
    )


def _error_fields(refined: RefinedSolution) -> dict[str, Any]:
    if not refined.errors:
        return {}
    fields: dict[str, Any] = {"error_source": ERROR_SOURCES}
    for name, scale in vars(refined.trial.scale).items():
        by_source = np.zeros((len(ERROR_SOURCES), *scale.shape))
        for source, error in refined.errors.items():
            by_source[ERROR_SOURCES.index(_REPORTED_AS.get(source, source))] += getattr(error, name)
        fields |= {f"{name}_error": by_source.sum(axis=0), f"{name}_error_by_source": by_source}
    return fields


def _crowding_fields(crowding: Crowding | None, duration: float) -> dict[str, Any]:
    if crowding is None:
        return {}
    table = crowding.table.reshape(-1, *crowding.lattice.shape)
    running = {"interaction_time": duration * crowding.times, "interaction": table[:-1]} if len(table) > 1 else {}
    return running | {"terminal_interaction": table[-1]}


def _with_list(result: FeedbackEquilibrium, found: Sequence[FeedbackEquilibrium]) -> FeedbackEquilibrium:
    servers = [[np.interp(result.time, other.time, path) for path in other.server.T] for other in found]
    return replace(
        result,
        found_cost=np.array([other.cost for other in found]),
        found_final_mean=np.array([other.final_mean for other in found]),
        found_eigenvalue=np.array([other.eigenvalue for other in found]),
        found_server=np.swapaxes(servers, 1, 2),
    )
