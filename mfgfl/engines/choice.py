"""The table of engines, and which one a game gets."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mfgfl.engines.given_rates import Scored
from mfgfl.engines.grid.engine import solve_on_grid
from mfgfl.engines.grid.mesh import MOST_WEIGHTS
from mfgfl.engines.grid.scoring import evaluate_on_grid
from mfgfl.engines.joint.engine import solve_for_joint_plan
from mfgfl.engines.schedule.engine import solve_for_schedules
from mfgfl.engines.schedule.scoring import evaluate_among_schedules
from mfgfl.problem.by_weight import separates
from mfgfl.problem.client_types import ClientTypes
from mfgfl.progress import Progress
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.warnings import Code, CodedWarning


class Engine(NamedTuple):
    solve: Callable[[ClientTypes, Equilibrium | None, bool, Progress], Equilibrium]
    """From the players, a guess, and whether to estimate the error."""
    evaluate: Callable[[ClientTypes, Any, Progress], Scored]
    """From the players and a user's policy."""


ENGINES = {
    "grid": Engine(solve_on_grid, evaluate_on_grid),
    "schedule": Engine(solve_for_schedules, evaluate_among_schedules),
    "joint": Engine(solve_for_joint_plan, evaluate_among_schedules),
}


def engine_name(types: ClientTypes) -> str:
    """The engines find different equilibria, so the default goes by the number of weights alone."""
    if types.game.plans_real_run:
        return "joint"
    return types.game.solver.engine or ("grid" if len(types.parameters) <= 2 else "schedule")


def engine_warnings(types: ClientTypes) -> list[CodedWarning]:
    if types.game.solver.engine or engine_name(types) != "schedule":
        return []
    weights = len(types.parameters)
    has_feedback = weights <= MOST_WEIGHTS or separates(types)
    return [
        Code.DEFAULT_ENGINE(
            f"With {weights} weights the schedule engine is used, whose rates depend on time alone. "
            'Set solver.engine = "schedule" to confirm it' + ', or "grid" for feedback' * has_feedback + "."
        )
    ]
