"""What a grid will cost in memory and time."""

from mfgfl.engines.grid.mesh import WindowSize
from mfgfl.limits import memory_limit_bytes, require_feasible
from mfgfl.problem.client_types import ClientTypes
from mfgfl.problem.type_losses import TypeLosses
from mfgfl_solvers.mfg.equilibrium import working_bytes
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.schemes import Scheme
from mfgfl_solvers.pde.windows import window_points
from mfgfl_solvers.runtime.work import Seconds

_KEPT_POLICY_BYTES = 600e6
_TYPICAL_ITERATIONS = 8
_SAVED_BYTES_WANTED = 128e6


def saved_time_count(types: ClientTypes, lattice: Lattice) -> int:
    return types.shared_times or affordable_time_count(types, _snapshot_bytes(types, lattice))


def affordable_time_count(types: ClientTypes, bytes_a_time: float) -> int:
    """`grid.saved_times`, or as many as keep the result small."""
    affordable = _SAVED_BYTES_WANTED / bytes_a_time
    return types.game.grid.saved_times or next((count for count in (101, 51) if count <= affordable), 21)


def iteration_seconds(types: ClientTypes, lattice: Lattice, steps: float, scheme: Scheme) -> float:
    rounds = types.game.round_count if types.game.dynamics.aggregation == "rounds" else 0
    step_seconds = len(lattice.shape) * Seconds.GRID_MOVE.seconds(lattice.size)
    return len(types.names) * steps * scheme.work_a_step * step_seconds + rounds * Seconds.GRID_AVERAGING


def window_seconds(types: ClientTypes, size: WindowSize) -> float:
    weights = len(types.parameters)
    nodes = len(types.names) * window_points(weights, size.refinement * size.extra_cells) ** weights
    return nodes * float(size.step_count(types.game)) * Seconds.WINDOW_NODE[weights - 1]


def tabulation_seconds(losses: TypeLosses, nodes: float) -> float:
    return nodes * sum(loss.rows for loss in (*losses.losses, losses.target) if loss) * Seconds.TABULATED_ROW


def require_affordable(
    types: ClientTypes, losses: TypeLosses, lattice: Lattice, steps: int, scheme: Scheme,
    windows: WindowSize | None = None, remedy: str | None = None,
) -> float:  # fmt: skip
    """Returns the bytes that a whole policy may take, which spares each iteration a backward pass."""
    game = types.game
    count = len(types.names)
    steps = max(steps, WindowSize().step_count(game))
    changes = ["use fewer grid.points"]
    if steps > 1:
        changes.append("fewer grid.steps" if game.grid.steps else "a shorter horizon, a lower control.max")
    if game.grid.saved_times:
        changes.append("fewer grid.saved_times")
    if game.data and count > 8:
        changes.append("cluster the clients with data.types")
    usual_remedy = f'To make it smaller, {", ".join(changes)}, or set solver.engine = "schedule".'
    saved = min(saved_time_count(types, lattice), steps * scheme.stages + 1) + 10
    memory = working_bytes(lattice, count, len(losses.losses), steps * scheme.stages)
    memory += 2 * saved * _snapshot_bytes(types, lattice)
    iterations = min(_TYPICAL_ITERATIONS, game.solver.max_iterations + 2)
    seconds = iterations * iteration_seconds(types, lattice, steps, scheme) + tabulation_seconds(losses, lattice.size)
    require_feasible(
        f"A grid of {' × '.join(map(str, lattice.shape))} points for {count} type{'s' * (count > 1)}"
        + (f" and {steps:.3g} time steps" if steps > 1 else ""),
        memory=memory,
        seconds=seconds + window_seconds(types, windows or WindowSize()),
        remedy=usual_remedy if remedy is None else remedy,
    )
    room = min(_KEPT_POLICY_BYTES, (memory_limit_bytes() - memory) / 2)
    return room / (3 if game.solver.objective == "social" else 1)  # A planner keeps as much twice more.


def _snapshot_bytes(types: ClientTypes, lattice: Lattice) -> float:
    weights = len(lattice.shape)
    return 8.0 * len(types.names) * (lattice.size * (2 + weights) + window_points(weights) ** weights)
