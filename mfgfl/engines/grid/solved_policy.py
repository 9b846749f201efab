"""Reading back what a result's clients answer, and recomputing their policy at every step."""

import numpy as np

from mfgfl.engines.grid.discretisation import NO_KNOTS, Discretisation
from mfgfl.errors import InputError
from mfgfl.problem.client_types import ClientTypes, TypeLosses, type_losses
from mfgfl.results.equilibrium import Equilibrium, GridEquilibrium
from mfgfl_solvers.mfg.response import MeanField
from mfgfl_solvers.pde.crowding import Crowding
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import Passes
from mfgfl_solvers.pde.schemes import HIGH_ORDER, scheme_named


def lattice_of(result: GridEquilibrium) -> Lattice:
    return Lattice.on(np.array([axis[[0, -1]] for axis in result.axes]), tuple(axis.size for axis in result.axes))


def mean_field_of(result: Equilibrium) -> MeanField:
    times = result.step_time / result.step_time[-1]
    paths = np.stack([result.field_gradient, result.field_server], axis=1)
    if not isinstance(result, GridEquilibrium):
        return MeanField(times, paths)
    if result.field_prices is not None:
        paths = np.concatenate([paths, result.field_prices], axis=1)
    return MeanField(times, paths, _crowding_of(result))


def _crowding_of(result: GridEquilibrium) -> Crowding | None:
    if result.terminal_interaction is None:
        return None
    times, table = NO_KNOTS, result.terminal_interaction.reshape(1, -1)
    if result.interaction is not None and result.interaction_time is not None:
        times = result.interaction_time / result.interaction_time[-1]
        table = np.vstack([result.interaction.reshape(times.size, -1), table])
    return Crowding(lattice_of(result), times, table)


def losses_played(result: GridEquilibrium, types: ClientTypes) -> TypeLosses:
    """With the faults where the result's steps had them. Before 0.3.0, those did not land on faults."""
    game, losses = types.game, type_losses(types)
    could_cut_steps = result.scheme == HIGH_ORDER.name and game.dynamics.aggregation == "continuous"
    if result.eigenvalue is None and not could_cut_steps:
        return losses.with_faults_on_steps(game.duration / result.steps)
    return losses.on_clock_of(game)


def solved_feedback(result: GridEquilibrium, types: ClientTypes) -> FeedbackPolicy:
    lattice, scheme = lattice_of(result), scheme_named(result.scheme)
    answered = mean_field_of(result)
    knots = answered.crowding.times if answered.crowding else NO_KNOTS
    problem = Discretisation(types, losses_played(result, types), lattice, scheme).problem(result.steps, knots)
    passes = Passes(problem)
    paths = answered.paths_at(problem.row_times, answered.paths.shape[1])
    feedback = FeedbackPolicy(passes, passes.best_response(paths, answered.crowding))
    stored = result.policy[0].reshape(*problem.lowest_rate.shape, -1)
    gap = np.abs(feedback.at(0.0)[..., : lattice.size] - stored) @ problem.start_mass
    # Before 0.3.0, the high-order scheme began a fault within a step, which is rebuilt only roughly.
    allowed = 10 / result.steps if result.eigenvalue is None and types.game.fault and scheme is HIGH_ORDER else 0.0
    if not np.all(gap <= (1e-4 + allowed) * (problem.highest_rate - problem.lowest_rate)):
        raise InputError("This game's losses are not those that the result was solved with. Solve again.")
    return feedback
