"""The cost of a given schedule, and its exploitability among schedules."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mfgfl.engines.given_rates import Scored, by_type, require_admissible, require_same_players, schedule_array
from mfgfl.engines.schedule.engine import describe_clients
from mfgfl.engines.schedule.setup import schedule_game
from mfgfl.errors import InputError
from mfgfl.problem.client_types import ClientTypes
from mfgfl.progress import Progress
from mfgfl.results.equilibrium import Equilibrium, ScheduleEquilibrium
from mfgfl.results.evaluation import Evaluation
from mfgfl.results.joint_plan import JointPlan
from mfgfl_solvers.planning.objectives import measure_regret
from mfgfl_solvers.planning.schedules import evaluation_budget
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.averages import mean_and_error


@np.errstate(all="ignore")
def evaluate_among_schedules(types: ClientTypes, policy: Any, progress: Progress) -> Scored:
    given = _given_schedule(types, policy)
    seed = types.game.training.seed
    intervals = len(given) * -(-types.game.control.intervals // len(given))
    game = schedule_game(types, "nash", intervals)
    if game.intervals % len(given):
        raise InputError(f"policy: {len(given)} intervals do not divide the game's {game.intervals} rounds.")
    for interval, rates in enumerate(given):
        require_admissible(rates[..., None], types, interval / len(given) * types.game.duration)
    if game.lowest.shape[1] == 1 and np.ptp(given, axis=2).any():
        raise InputError('policy: the rates differ between weights, but control.shape is "scalar".')
    schedule = np.repeat(given[..., : game.lowest.shape[1]], game.intervals // len(given), axis=0)
    regret = measure_regret(game, schedule, seed, evaluation_budget(game))
    if not np.isfinite(regret.cost).all():
        raise InputError("policy: training diverges under these rates, so they have no finite cost.")
    exploitability, error = map(float, mean_and_error(regret.exploitability))
    server = describe_clients(game, schedule, np.array([game.problem.motion.steps]), seed)["server"]
    evaluation = Evaluation(
        types=types.names,
        cost=regret.cost.mean(axis=0),
        best_response_cost=(regret.cost - regret.gain).mean(axis=0),
        exploitability=exploitability,
        exploitability_error=error,
        final_server=server[0],
        final_risk=float(game.simulator.risk(server)[0]),
        warnings=(),
    )
    return Scored(evaluation, lambda: (schedule, regret.response))


def _given_schedule(types: ClientTypes, policy: Any) -> Floats:
    count = len(types.names)
    weights = len(types.parameters)
    if isinstance(policy, JointPlan) and (policy.plans_server or policy.game.training.traits.why_no_game):
        raise InputError(
            "policy: the game's server only averages, and this plan moves it by steps or rules of its own. "
            "Score the plan with `forecast` or `baselines`."
        )
    if isinstance(policy, ScheduleEquilibrium):
        require_same_players(policy, types)
        return policy.schedule
    if isinstance(policy, Equilibrium) or callable(policy):
        raise InputError('policy: a feedback policy needs solver.engine = "grid".')
    if not isinstance(policy, Mapping):
        return schedule_array(policy, count, weights) + np.zeros((count, weights))
    parts = [schedule_array(own, 1, weights) + np.zeros(weights) for own in by_type(policy, types)]
    length = np.lcm.reduce([len(part) for part in parts])
    return np.concatenate([np.repeat(part, length // len(part), axis=0) for part in parts], axis=1)
