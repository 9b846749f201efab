"""Reading back what a result's clients answer, and recomputing their policy at every step."""

from typing import Any

import numpy as np

from mfgfl.engines.given_rates import Feedback
from mfgfl.engines.grid.discretisation import Discretisation
from mfgfl.engines.grid.mesh import NO_KNOTS, Mesh, WindowSize
from mfgfl.errors import InputError
from mfgfl.problem.by_weight import types_of_weight
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.type_losses import TypeLosses, type_losses
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.feedback import FeedbackEquilibrium, GridEquilibrium
from mfgfl_solvers.mfg.response import MeanField
from mfgfl_solvers.motion import MEAN_GRADIENT, PUSH_PRICE, SERVER
from mfgfl_solvers.pde.crowding import Crowding, usual_floor
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import Passes
from mfgfl_solvers.pde.schemes import HIGH_ORDER, scheme_named
from mfgfl_solvers.runtime.arrays import Floats


def lattice_of(result: FeedbackEquilibrium) -> Lattice:
    return Lattice.on(np.array([axis[[0, -1]] for axis in result.axes]), tuple(axis.size for axis in result.axes))


def mesh_of(result: GridEquilibrium) -> Mesh:
    crowding = _crowding_of(result)
    return Mesh(
        lattice_of(result),
        scheme_named(result.scheme),
        tolerance=np.inf,
        knots=crowding.times if crowding else NO_KNOTS,
        floor=result.density_floor or usual_floor(lattice_of(result)),
        steps=result.steps,
        windows=None if result.window_density is None else WindowSize(result.refinement or 1.0),
    )


def path_fields(times: Floats, paths: Floats) -> dict[str, Any]:
    """A mean field's paths as a result stores them, and as `mean_field_of` reads them back."""
    return {
        "step_time": times,
        "field_gradient": paths[:, MEAN_GRADIENT],
        "field_server": paths[:, SERVER],
        "field_prices": paths[:, PUSH_PRICE:] if paths.shape[1] > PUSH_PRICE else None,
    }


def mean_field_of(result: Equilibrium) -> MeanField:
    times = result.step_time / result.step_time[-1]
    paths = np.stack([result.field_gradient, result.field_server], axis=1)
    if not isinstance(result, FeedbackEquilibrium):
        return MeanField(times, paths)
    if result.field_prices is not None:
        paths = np.concatenate([paths, result.field_prices], axis=1)
    return MeanField(times, paths, _crowding_of(result))


def _crowding_of(result: FeedbackEquilibrium) -> Crowding | None:
    if result.terminal_interaction is None:
        return None
    times = NO_KNOTS
    table = result.terminal_interaction.reshape(1, -1)
    if result.interaction is not None and result.interaction_time is not None:
        times = result.interaction_time / result.interaction_time[-1]
        table = np.vstack([result.interaction.reshape(times.size, -1), table])
    return Crowding(lattice_of(result), times, table)


def losses_played(result: GridEquilibrium, types: ClientTypes) -> TypeLosses:
    """With the faults where the result's steps had them. Before 0.3.0, those did not land on faults."""
    game = types.game
    losses = type_losses(types)
    could_cut_steps = result.scheme == HIGH_ORDER.name and game.dynamics.aggregation == "continuous"
    if result.eigenvalue is None and not could_cut_steps:
        return losses.with_faults_on_steps(game.duration / result.steps)
    return losses.on_clock_of(game)


def parts_played(result: FeedbackEquilibrium, types: ClientTypes) -> list[tuple[GridEquilibrium, ClientTypes]]:
    """Each part of a result with its own players, from those of the whole game."""
    if isinstance(result, GridEquilibrium):
        return [(result, types)]
    return [(part, types_of_weight(types, weight)) for weight, part in enumerate(result.parts)]


def solved_feedback(result: FeedbackEquilibrium, types: ClientTypes) -> Feedback:
    return tuple(feedback_of_part(*played) for played in parts_played(result, types))


def feedback_of_part(result: GridEquilibrium, types: ClientTypes) -> FeedbackPolicy:
    mesh = mesh_of(result)
    answered = mean_field_of(result)
    grid = Discretisation(types, losses_played(result, types), mesh.lattice, mesh.scheme)
    problem = grid.problem(result.steps, mesh.knots)
    passes = Passes(problem)
    paths = answered.paths_at(problem.row_times, answered.paths.shape[1])
    feedback = FeedbackPolicy(passes, passes.best_response(paths, answered.crowding))
    stored = result.policy[0].reshape(*problem.lowest_rate.shape, -1)
    gap = np.abs(feedback.at(0.0)[..., : mesh.lattice.size] - stored) @ problem.start_mass
    # Before 0.3.0, the high-order scheme began a fault within a step, which is rebuilt only roughly.
    allowed = 10 / result.steps if result.eigenvalue is None and types.game.fault and mesh.scheme is HIGH_ORDER else 0.0
    if not np.all(gap <= (1e-4 + allowed) * (problem.highest_rate - problem.lowest_rate)):
        raise InputError("This game's losses are not those that the result was solved with. Solve again.")
    return feedback
