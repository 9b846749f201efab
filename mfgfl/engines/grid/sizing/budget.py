"""What a grid will cost in memory and time."""

import math

from mfgfl.limits import memory_limit_bytes, require_feasible
from mfgfl.problem.client_types import ClientTypes, TypeLosses
from mfgfl_solvers.fixed_point import KRYLOV_VECTORS
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import segment_length
from mfgfl_solvers.pde.schemes import HIGH_ORDER, MONOTONE, Scheme
from mfgfl_solvers.pde.tally import TALLIES
from mfgfl_solvers.pde.windows import window_points

# Round figures for one core of a recent processor, on the slow side.
_SECONDS_A_NODE_MOVE = 2e-9
_SECONDS_A_TYPE_STEP = 2e-7
_SECONDS_A_ROUND = 2e-4
_SECONDS_A_ROW_POINT = 1.5e-8
_WORK_A_STEP = {MONOTONE: 1, HIGH_ORDER: 10}
_KEPT_POLICY_BYTES = 600e6
_TYPICAL_ITERATIONS = 8
_SAVED_BYTES_WANTED = 128e6
_SECONDS_A_WINDOW_NODE = {1: 5e-8, 2: 5e-8, 3: 2e-7}


def saved_time_count(types: ClientTypes, lattice: Lattice) -> int:
    """`grid.saved_times`, or as many as keep the result small."""
    affordable = _SAVED_BYTES_WANTED / _snapshot_bytes(types, lattice)
    return types.game.grid.saved_times or next((count for count in (101, 51) if count <= affordable), 21)


def iteration_seconds(types: ClientTypes, lattice: Lattice, steps: float, scheme: Scheme) -> float:
    rounds = types.game.round_count if types.game.dynamics.aggregation == "rounds" else 0
    step_seconds = len(lattice.shape) * (lattice.size * _SECONDS_A_NODE_MOVE + _SECONDS_A_TYPE_STEP)
    return len(types.names) * steps * _WORK_A_STEP[scheme] * step_seconds + rounds * _SECONDS_A_ROUND


def window_seconds(types: ClientTypes, steps: int, refinement: float = 1.0) -> float:
    weights = len(types.parameters)
    return (
        len(types.names)
        * float(steps)
        * window_points(weights, refinement) ** weights
        * _SECONDS_A_WINDOW_NODE[weights]
    )


def tabulation_seconds(losses: TypeLosses, nodes: float) -> float:
    return nodes * sum(loss.rows for loss in (*losses.losses, losses.target) if loss) * _SECONDS_A_ROW_POINT


def memory_bytes(types: ClientTypes, losses: TypeLosses, lattice: Lattice, steps: int, scheme: Scheme) -> float:
    count, weights, nodes, steps = len(types.names), len(lattice.shape), float(lattice.size), steps * scheme.stages
    length = segment_length(steps, count * lattice.size, weights)
    by_node = len(losses.losses) * (2 * weights + 1) + count * (2 * math.ceil(steps / length) + length * weights + 5)
    by_step = count * (weights * TALLIES * 3 + 1) + 2 * weights * 2 * KRYLOV_VECTORS
    saved = min(saved_time_count(types, lattice), steps + 1) + 10
    return 8 * ((by_node + 30) * nodes + by_step * float(steps)) + 2 * saved * _snapshot_bytes(types, lattice)


def kept_policy_bytes(types: ClientTypes, losses: TypeLosses, lattice: Lattice, steps: int, scheme: Scheme) -> float:
    """The room for a whole policy, which spares each iteration a backward pass. A planner keeps as much twice more."""
    room = min(_KEPT_POLICY_BYTES, (memory_limit_bytes() - memory_bytes(types, losses, lattice, steps, scheme)) / 2)
    return room / (3 if types.game.solver.objective == "social" else 1)


def solve_seconds(types: ClientTypes, losses: TypeLosses, lattice: Lattice, steps: int, scheme: Scheme) -> float:
    iterations = min(_TYPICAL_ITERATIONS, types.game.solver.max_iterations + 2)
    return iterations * iteration_seconds(types, lattice, steps, scheme) + tabulation_seconds(losses, lattice.size)


def require_affordable(
    types: ClientTypes, losses: TypeLosses, lattice: Lattice, steps: int, scheme: Scheme,
    window_time: float | None = None, remedy: str | None = None,
) -> None:  # fmt: skip
    game, count = types.game, len(types.names)
    window_steps = game.sgd_steps if game.dynamics.aggregation == "rounds" else 0
    steps = max(steps, window_steps)
    changes = ["use fewer grid.points"]
    if steps > 1:
        changes.append("fewer grid.steps" if game.grid.steps else "a shorter horizon, a lower control.max")
    if game.grid.saved_times:
        changes.append("fewer grid.saved_times")
    if game.data and count > 8:
        changes.append("cluster the clients with data.types")
    usual_remedy = f'To make it smaller, {", ".join(changes)}, or set solver.engine = "schedule".'
    require_feasible(
        f"A grid of {' × '.join(map(str, lattice.shape))} points for {count} type{'s' * (count > 1)}"
        + (f" and {steps:.3g} time steps" if steps > 1 else ""),
        memory=memory_bytes(types, losses, lattice, steps, scheme),
        seconds=solve_seconds(types, losses, lattice, steps, scheme)
        + (window_time or window_seconds(types, window_steps)),
        remedy=usual_remedy if remedy is None else remedy,
    )


def require_affordable_windows(types: ClientTypes, steps: int, refinement: float) -> None:
    require_feasible(
        f"Following {len(types.names)} densities in moving windows for {steps:.3g} steps",
        memory=0,
        seconds=window_seconds(types, steps, refinement),
        remedy="Use a shorter horizon, fewer types, or enough dynamics.noise for the fixed grid to resolve them.",
    )


def _snapshot_bytes(types: ClientTypes, lattice: Lattice) -> float:
    weights = len(lattice.shape)
    return 8.0 * len(types.names) * (lattice.size * (2 + weights) + window_points(weights) ** weights)
