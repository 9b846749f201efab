"""The fixed point of a game whose costs depend on the density: over the mean field and the table of those costs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mfgfl.engines.fixed_point import update_rule
from mfgfl.game.settings import Solver
from mfgfl.results.equilibrium import GridEquilibrium
from mfgfl_solvers.fixed_point import FixedPoint, find_fixed_point
from mfgfl_solvers.pde.crowding import Crowding
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import Passes, Policy
from mfgfl_solvers.runtime.arrays import Floats


def crowded_equilibrium(
    passes: Passes, solver: Solver, field: Floats | None, crowding: Crowding | None, field_unit: Floats,
    watch: Callable[[list[float]], None],
) -> tuple[FixedPoint, Crowding, Policy]:  # fmt: skip
    """From a guess of the field on this problem's steps, and one of the crowding on any grid.

    A change of the cost counts as much as the root of the density there, so empty tails do not hold the search up.
    """
    problem, policy = passes.problem, passes.reference_policy()
    if field is None or crowding is None or not problem.has_choice:
        own_field, crowd = passes.field_and_crowd(policy)
        if not problem.has_choice:
            return FixedPoint(own_field, np.zeros(1), converged=True), crowd.crowding, policy
        field, crowding = own_field if field is None else field, crowding or crowd.crowding
    answered = crowding.moved_to(problem.lattice, passes.additions.knot_times)
    shape, size, weights = field.shape, field.size, np.ones(field.size + answered.table.size)

    def outcome_of_best_response(point: Floats) -> Floats:
        nonlocal answered, policy
        answered = Crowding(problem.lattice, answered.times, point[size:].reshape(-1, problem.lattice.size))
        policy = passes.best_response(point[:size].reshape(shape), answered)
        own_field, crowd = passes.field_and_crowd(policy)
        weights[size:] = np.sqrt(np.abs(crowd.masses) / crowd.masses.max(axis=1, keepdims=True)).ravel()
        return np.append(own_field, crowd.crowding.table)

    unit = np.append(np.broadcast_to(field_unit, shape), np.full(answered.table.size, _cost_unit(answered)))
    found = find_fixed_point(
        outcome_of_best_response, np.append(field, answered.table), unit, update_rule(solver), solver.tolerance,
        solver.max_iterations, watch, weights,
    )  # fmt: skip
    return FixedPoint(found.point[:size].reshape(shape), found.residuals, found.converged), answered, policy


def crowding_fields(crowding: Crowding | None, duration: float) -> dict[str, Any]:
    """As a result stores it."""
    if crowding is None:
        return {}
    table = crowding.table.reshape(-1, *crowding.lattice.shape)
    running = {"interaction_time": duration * crowding.times, "interaction": table[:-1]} if len(table) > 1 else {}
    return running | {"terminal_interaction": table[-1]}


def stored_crowding(result: GridEquilibrium, lattice: Lattice) -> Crowding | None:
    if result.terminal_interaction is None:
        return None
    times, table = np.zeros(0), result.terminal_interaction.reshape(1, -1)
    if result.interaction is not None and result.interaction_time is not None:
        times = result.interaction_time / result.interaction_time[-1]
        table = np.vstack([result.interaction.reshape(times.size, -1), table])
    return Crowding(lattice, times, table)


def _cost_unit(crowding: Crowding) -> float:
    """The cost's range, or its size if it is flat."""
    return float(max(np.ptp(crowding.table, axis=1).max(), 1e-3 * np.abs(crowding.table).max())) or 1.0
