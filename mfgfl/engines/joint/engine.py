"""Planning a real run, with its cohorts and its algorithm."""

from typing import Any

import numpy as np

from mfgfl.engines.description import described_types
from mfgfl.engines.joint.planned_run import PlannedRun
from mfgfl.engines.joint.searching import PlanSearch, is_set
from mfgfl.engines.schedule.engine import grid_key_warnings
from mfgfl.engines.schedule.setup import rate_box
from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.problem.client_types import ClientTypes
from mfgfl.progress import Progress
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.held_out import NOTABLE_RISE, loss_on, overfitting_remedy
from mfgfl.results.joint_plan import JointPlan
from mfgfl.training.families import MOMENTUM, constant_ranges, given_constants, users_ranges, weight_unit
from mfgfl.training.scoring import evenly_spaced_rounds
from mfgfl.training.trainer import SeedsFor, Trainer
from mfgfl.training.warnings import run_warnings
from mfgfl.warnings import Code
from mfgfl_solvers.federated.rules import ServerRule
from mfgfl_solvers.planning.plan import SERVER_CONSTANTS, Effort, Plan
from mfgfl_solvers.planning.variables import Freedom
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.averages import mean_and_error
from mfgfl_solvers.runtime.work import how_many_fit

# Of a smooth curve by round.
_KNOTS = 12
_CONFIRMATION_SECONDS = 0.25
_CONFIRMATION_RUNS = (8, 1000)
# A search whose last leg gains more than this share of the excess cost may have stopped too soon.
_NOTABLE_LATE_GAIN = 0.1
_SCORING_SECONDS = 5.0
_SCORED_RUNS = 8
_SCORED_ROUNDS = 11


def planned_run(types: ClientTypes) -> tuple[PlannedRun, Freedom]:
    """The game's run as a function of its plan, and what the plan may change. A shared plan has one type."""
    game = types.game
    trainer = Trainer(game.updated({"training.precision": "float64"}), types.population)
    risk = trainer.losses.risk
    risk_weights = np.append(np.full(game.round_count, game.cost.running * game.round_length), game.cost.terminal)
    effort = Effort(game.cost.effort * game.round_length, types.population.reference_rate)
    algorithm = trainer.setup.problem.algorithm
    constants = users_ranges(algorithm)
    if game.control.server:
        constants = constant_ranges(algorithm, pull=1.0, unit=weight_unit(trainer))
        if type(algorithm.server) is ServerRule:
            constants["server_momentum"] = MOMENTUM
        for name in {"proximal", "clip"} - users_ranges(algorithm).keys():  # These are a part of the game.
            constants.pop(name, None)
    kinds = np.maximum(types.type_of_client, 0)
    if not game.control.shared:
        freedom = Freedom(*rate_box(types), types.influence, constants, _KNOTS)
        return PlannedRun(trainer, kinds, risk, risk_weights, effort, types.shares), freedom
    lowest = types.lowest_rate.max(keepdims=True)
    highest = types.highest_rate.min(keepdims=True)
    if lowest > highest:
        raise InputError("control.shared needs one rate that lies between min and max for every client and weight.")
    freedom = Freedom(lowest, highest, np.ones(1), constants, _KNOTS)
    return PlannedRun(trainer, np.zeros_like(kinds), risk, risk_weights, effort), freedom


@np.errstate(all="ignore")  # A trial plan may diverge, and is then rejected.
def solve_for_joint_plan(
    types: ClientTypes, guess: Equilibrium | None, estimate_error: bool, progress: Progress
) -> JointPlan:
    game = types.game
    _require_plannable(game)
    run, freedom = planned_run(types)
    found = PlanSearch(run, freedom, progress)
    is_interrupted = False
    try:
        found.search(guess)
    except KeyboardInterrupt:
        if found.best is None:
            raise
        is_interrupted = True
    assert found.start
    assert found.best

    progress.label = "Testing the best plan so far (Ctrl-C again to lose it)" if is_interrupted else "Testing the plan"
    runs = run.work.runs_within(_CONFIRMATION_SECONDS, *_CONFIRMATION_RUNS)
    seeds = run.trainer.seeds(SeedsFor.CONFIRMING_A_PLAN, runs)
    plan = found.best
    values = run.costs(plan, seeds)
    start_values = run.costs(found.start, seeds)
    warnings = [*run_warnings(run.trainer), *grid_key_warnings(game), *found.warnings]
    if is_interrupted:
        message = "The search was interrupted, and this is its best plan so far. To go on, pass it as the guess."
        warnings.append(Code.INTERRUPTED(message))
    if not values.mean() < start_values.mean():
        plan = found.start
        values = start_values
        if not found.warnings and not is_interrupted:
            message = "No plan beat a tuned decay with tuned constants on fresh seeds, so this plan is that."
            warnings.append(Code.NO_BETTER_PLAN(message))
    if diverged := np.count_nonzero(np.isinf(values)):
        if is_interrupted:
            raise KeyboardInterrupt
        raise InputError(
            f"Even the best plan found diverges in {diverged:,} of {seeds.size:,} fresh runs. "
            "Lower control.max or training.step."
        )
    gains = found.gains or [0.0]
    residual = gains[-1]
    tolerance = game.solver.tolerance if is_set(game.solver, "tolerance") else max(residual, _NOTABLE_LATE_GAIN)
    if _NOTABLE_LATE_GAIN < residual <= tolerance and not is_interrupted:
        warnings.append(
            Code.STILL_IMPROVING(
                "The search was still gaining when it stopped, so a better plan may exist. "
                "Raise solver.max_iterations, or solve again with this result as the guess."
            )
        )
    paths = run.paths(plan, seeds)
    warnings += _overfitting(run, paths)
    value, error = map(float, mean_and_error(values))
    return JointPlan(
        **described_types(types),
        **_described_run(run, plan, paths, len(types.names)),
        **_described_constants(run, plan),
        **run.trainer.guarantee(run.schedule(plan)),
        warnings=tuple(warnings),
        engine="schedule",
        converged=residual <= tolerance and not is_interrupted,
        tolerance=tolerance,
        residuals=np.array(gains),
        exploitability=np.nan,
        seconds=0.0,
        method=found.method,
        shared=game.control.shared,
        shape="scalar" if game.control.shared else game.control.shape,
        cohort=run.trainer.setup.participation.seats,
        objective_value=value,
        objective_error=error,
        start_value=float(start_values.mean()),
        least_value=found.least_value,
        lowest_rate=float(freedom.lowest.max()),
        highest_rate=float(freedom.highest.min()),
        plans_server=game.control.server,
    )


def _require_plannable(game: Game) -> None:
    needs = {
        'solver.objective = "server"': game.solver.objective == "server",
        'dynamics.aggregation = "rounds"': game.dynamics.aggregation == "rounds",
        'solver.engine = "schedule"': game.solver.engine != "grid",
    }
    if lacking := [setting for setting, holds in needs.items() if not holds]:
        key = "control.server" if game.control.server else "control.shared"
        key = key if game.control.plans_real_run else f"Planning {game.training.algorithm_name}"
        raise InputError(f"{key} asks for the server's plan of a real run. Set {' and '.join(lacking)}.")
    if not (game.cost.running or game.cost.terminal):
        raise InputError("cost.terminal and cost.running are both 0, so a plan has no risk to lower.")


def _overfitting(run: PlannedRun, paths: Floats) -> list[str]:
    """A warning if the runs (seed, round, weight) end worse on the test rows than they once were."""
    scorer = run.trainer.scorer
    if "test" not in scorer.splits:
        return []
    rounds = evenly_spaced_rounds(paths.shape[1] - 1, _SCORED_ROUNDS)
    models = paths[:_SCORED_RUNS, rounds]
    scores = scorer.history(models.reshape(-1, paths.shape[2]))[1].pooled
    train, test = (
        loss_on(split, scores, scorer.splits, scorer.metrics).reshape(models.shape[:2]).mean(axis=0)
        for split in ("train", "test")
    )
    best = test.argmin()
    if test[-1] <= (1 + NOTABLE_RISE) * test[best] or train[-1] >= train[best]:
        return []
    earlier = f"It was {test[best]:.3g} after {rounds[best]} of the {rounds[-1]} rounds. " if best else ""
    is_validated = "validation" in scorer.splits
    goal = "the validation loss" if is_validated else "the training risk"
    goal = "cost.target" if run.trainer.game.cost.target else goal
    return [
        Code.OVERFITS(
            f"The plan overfits: it minimises {goal}, and its loss on the test rows ends at {test[-1]:.3g}. "
            f"{earlier}The untrained model has {test[0]:.3g}. {overfitting_remedy(is_validated)}"
        )
    ]


def _described_constants(run: PlannedRun, plan: Plan) -> dict[str, Any]:
    problem = run.trainer.setup.problem
    given = {**given_constants(problem.algorithm), **problem.constants, **plan.constants}
    if type(problem.algorithm.server) is ServerRule:
        given.setdefault("server_momentum", 0.0)
    by_round = {name: given[name] + np.zeros(len(plan.rates)) for name in SERVER_CONSTANTS if name in given}
    planned_by_round = by_round if run.trainer.game.control.server else {}
    others = {name: values[0] for name, values in plan.constants.items() if name not in planned_by_round}
    if not others:
        return by_round
    return by_round | {"setting_names": tuple(others), "setting_values": np.array([*others.values()])}


def _described_run(run: PlannedRun, plan: Plan, paths: Floats, types: int) -> dict[str, Any]:
    game = run.trainer.game
    time = np.arange(game.round_count + 1) * game.round_length
    counted = np.flatnonzero(run.risk_weights)
    # On a large table, the rounds that the cost leaves out are scored in fewer runs.
    scored_runs = how_many_fit(_SCORING_SECONDS, time.size * run.trainer.scorer.seconds_per_model(), 1, len(paths))
    risk = run.risks(paths[:scored_runs]).mean(axis=0)
    if scored_runs < len(paths):
        risk[counted] = run.risks(paths[:, counted]).mean(axis=0)
    server = paths.mean(axis=0)
    std = paths.std(axis=0, ddof=1)
    schedule = plan.rates + np.zeros((types, paths.shape[2]))
    gradient = run.risk.gradients(server)

    def for_each_type(values: Floats) -> Floats:
        return np.repeat(values[:, None], types, axis=1)

    return {
        "steps": game.sgd_steps,
        "paths": len(paths),
        "sampling_error": float(std[-1].max() / np.sqrt(len(paths))),
        "time": time,
        "step_time": time,
        "interval": time[:-1],
        "schedule": schedule,
        "mean_rate": np.concatenate([schedule, schedule[-1:]]),
        "rate_std": np.zeros((time.size, *schedule.shape[1:])),
        "cost": risk[counted] @ run.risk_weights[counted] + run.effort.by_type(schedule),
        "risk": risk,
        "running_loss": for_each_type(risk),
        "mean": for_each_type(server),
        "std": for_each_type(std),
        "server": server,
        "field_server": server,
        "mean_gradient": gradient,
        "field_gradient": gradient,
    }
