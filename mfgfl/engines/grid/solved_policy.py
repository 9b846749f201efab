"""Reading back what a result's clients answer, and recomputing their policy at every step."""

import numpy as np

from mfgfl.engines.grid.discretisation import NO_KNOTS, Discretisation
from mfgfl.errors import InputError
from mfgfl.problem.client_types import ClientTypes, type_losses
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


def solved_feedback(result: GridEquilibrium, types: ClientTypes) -> FeedbackPolicy:
    game, lattice, scheme = types.game, lattice_of(result), scheme_named(result.scheme)
    losses = type_losses(types).on_clock_of(game)
    # A file with no eigenvalue is of a release whose steps did not land on faults.
    has_waiting_faults = result.eigenvalue is None and bool(game.fault)
    if has_waiting_faults:
        losses = type_losses(types).with_faults_on_steps(game.duration / result.steps)
    answered = mean_field_of(result)
    knots = answered.crowding.times if answered.crowding else NO_KNOTS
    problem = Discretisation(types, losses, lattice, scheme).problem(result.steps, knots)
    passes = Passes(problem)
    paths = answered.paths_at(problem.row_times, answered.paths.shape[1])
    feedback = FeedbackPolicy(passes, passes.best_response(paths, answered.crowding))
    stored = result.policy[0].reshape(*problem.lowest_rate.shape, -1)
    gap = np.abs(feedback.at(0.0)[..., : lattice.size] - stored) @ problem.start_mass
    # Its high-order scheme began a fault within a step, which is rebuilt only to the length of a step.
    allowed = 10 / result.steps if has_waiting_faults and scheme is HIGH_ORDER else 0.0
    if not np.all(gap <= (1e-4 + allowed) * (problem.highest_rate - problem.lowest_rate)):
        raise InputError("This game's losses are not those that the result was solved with. Solve again.")
    return feedback
