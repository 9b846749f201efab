"""Solving a game under `control.server` or `control.shared`."""

from typing import Any

import numpy as np

from mfgfl.engines.description import described_types
from mfgfl.engines.joint.planned_run import PlannedRun
from mfgfl.engines.joint.searching import is_set, search, tuned_start
from mfgfl.engines.schedule.engine import grid_key_warnings, rates_near
from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.problem.client_types import ClientTypes
from mfgfl.progress import Progress
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.held_out import NOTABLE_RISE, loss_on
from mfgfl.results.joint_plan import JointPlan
from mfgfl.training.warnings import run_warnings
from mfgfl.warnings import Code
from mfgfl_solvers.planning.joint.plan import Plan
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.averages import mean_and_error

_CONFIRMING = 6
_CONFIRMATION_SECONDS, _CONFIRMATION_RUNS = 0.25, (8, 1000)
_NOTABLE_LATE_GAIN = 0.1
_SCORED_RUNS = 8
_SCORED_ROUNDS = 11


@np.errstate(all="ignore")  # A trial plan may diverge, and is then rejected.
def solve_for_joint_plan(
    types: ClientTypes, guess: Equilibrium | None, estimate_error: bool, progress: Progress
) -> JointPlan:
    game = types.game
    _require_plannable(game)
    run = PlannedRun(types)
    start = tuned_start(run, progress)
    found = search(run, [start] if guess is None else [start, _plan_near(guess, start, run)], progress)

    progress.label, progress.fraction = "Testing the plan on fresh seeds", None
    seeds = run.trainer.seeds(_CONFIRMING, run.affordable_runs(_CONFIRMATION_SECONDS, *_CONFIRMATION_RUNS))
    plan, values, start_values = found.plan, run.objectives(found.plan, seeds), run.objectives(start, seeds)
    warnings = [*run_warnings(run.trainer), *grid_key_warnings(game)]
    if not values.mean() < start_values.mean():
        plan, values, rival = start, start_values, "FedAvgM" if game.control.server else "decay"
        warnings.append(
            Code.NO_BETTER_PLAN(f"No plan beat the best tuned {rival} on fresh seeds, so this plan is that.")
        )
    if diverged := np.count_nonzero(np.isinf(values)):
        raise InputError(
            f"Even the best plan found diverges in {diverged:,} of {seeds.size:,} fresh runs. "
            "Lower control.max or training.step."
        )
    residual = found.gains[-1]
    tolerance = game.solver.tolerance if is_set(game.solver, "tolerance") else max(residual, _NOTABLE_LATE_GAIN)
    if _NOTABLE_LATE_GAIN < residual <= tolerance:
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
        **_described_run(run, plan, paths),
        warnings=tuple(warnings),
        engine="schedule",
        converged=residual <= tolerance,
        tolerance=tolerance,
        residuals=np.array(found.gains),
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
        lowest_rate=float(run.freedom.lowest.max()),
        highest_rate=float(run.freedom.highest.min()),
        server_step=plan.steps,
        server_momentum=plan.momenta,
        plans_server=game.control.server,
    )


def _require_plannable(game: Game) -> None:
    needs = {
        'solver.objective = "server"': game.solver.objective == "server",
        'dynamics.aggregation = "rounds"': game.dynamics.aggregation == "rounds",
        'solver.engine = "schedule"': game.solver.engine != "grid",
    }
    if lacking := [setting for setting, holds in needs.items() if not holds]:
        key = "server" if game.control.server else "shared"
        raise InputError(f"control.{key} asks for the server's plan of a real run. Set {' and '.join(lacking)}.")
    if not (game.cost.running or game.cost.terminal):
        raise InputError("cost.terminal and cost.running are both 0, so a plan has no risk to lower.")


def _plan_near(guess: Equilibrium, start: Plan, run: PlannedRun) -> Plan:
    rounds, (lowest, highest, *_) = len(start.steps), run.freedom
    rates = rates_near(guess, rounds, lowest, highest)
    if run.types.game.control.shared:
        rates[:] = np.average(rates, axis=1, weights=run.freedom.influence)[:, None]
    if not run.freedom.plans_server:
        return start._replace(rates=rates)
    if isinstance(guess, JointPlan):
        nearest = ((np.arange(rounds) + 0.5) / rounds * guess.rounds).astype(int)
        return Plan(rates, guess.server_step[nearest], guess.server_momentum[nearest])
    return Plan(rates, np.ones(rounds), np.zeros(rounds))


def _overfitting(run: PlannedRun, paths: Floats) -> list[str]:
    """The plan's runs, (seed, round, weight), show it if they end worse on held-out rows than they once were."""
    scorer = run.trainer.scorer
    if "test" not in scorer.splits:
        return []
    rounds = np.unique(np.linspace(0, paths.shape[1] - 1, _SCORED_ROUNDS).round().astype(int))
    models = paths[:_SCORED_RUNS, rounds]
    scores = scorer.history(models.reshape(-1, paths.shape[2]), lambda fraction: None)[1].pooled
    train, test = (
        loss_on(split, scores, scorer.splits, scorer.metrics).reshape(models.shape[:2]).mean(axis=0)
        for split in ("train", "test")
    )
    best = test.argmin()
    if test[-1] <= (1 + NOTABLE_RISE) * test[best] or train[-1] >= train[best]:
        return []
    earlier = f"It was {test[best]:.3g} after {rounds[best]} of the {rounds[-1]} rounds. " if best else ""
    return [
        Code.OVERFITS(
            f"The plan overfits: it minimises the training risk, and its loss on held-out rows ends at {test[-1]:.3g}. "
            f"{earlier}The untrained model has {test[0]:.3g}."
        )
    ]


def _described_run(run: PlannedRun, plan: Plan, paths: Floats) -> dict[str, Any]:
    game = run.types.game
    time, risk = np.arange(game.round_count + 1) * game.round_length, run.risks(paths).mean(axis=0)
    server, std, counted = paths.mean(axis=0), paths.std(axis=0, ddof=1), np.flatnonzero(run.cost.risk_weights)
    schedule, gradient = plan.rates + np.zeros(paths.shape[2]), run.trainer.losses.risk.gradients(server)

    def for_each_type(values: Floats) -> Floats:
        return np.repeat(values[:, None], len(run.types.names), axis=1)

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
        "cost": risk[counted] @ run.cost.risk_weights[counted] + run.cost.efforts(plan.rates),
        "risk": risk,
        "running_loss": for_each_type(risk),
        "mean": for_each_type(server),
        "std": for_each_type(std),
        "server": server,
        "field_server": server,
        "mean_gradient": gradient,
        "field_gradient": gradient,
    }
