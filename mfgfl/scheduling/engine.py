"""Solving a game among schedules."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.client_types import ClientTypes
from mfgfl.grid.clock import saved_ticks
from mfgfl.grid.discretisation import update_rule
from mfgfl.progress import Progress
from mfgfl.results.equilibrium import Equilibrium, ScheduleEquilibrium
from mfgfl.scheduling.setup import schedule_game
from mfgfl_solvers.arrays import Floats
from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER
from mfgfl_solvers.schedules.exploitability import held_out_seeds, mean_and_error
from mfgfl_solvers.schedules.objectives import ScheduleGame
from mfgfl_solvers.schedules.search import Found, Search, find_schedule, stable_schedule
from mfgfl_solvers.training.streams import draw

_SAVED_NUMBERS_WANTED = 2e6
_SIGNIFICANT_REGRET = 1e-4


@np.errstate(all="ignore")  # A trial schedule may diverge, and is then rejected.
def solve_for_schedules(
    types: ClientTypes, guess: Equilibrium | None, estimate_error: bool, progress: Progress
) -> ScheduleEquilibrium:
    solver, seed = types.game.solver, types.game.training.seed
    progress.label = "Preparing the schedules"
    game = schedule_game(types, solver.objective)
    # A stream of its own, so that no replay of the schedule meets the noise that it was fitted to.
    stream = draw(seed, -7)
    usual = stable_schedule(game, solver.objective, stream)
    if usual is None:
        raise InputError(
            "The costs are not finite even at the lowest rates. Lower control.min or training.step, and check "
            "that the losses are finite where the clients go."
        )
    search = Search(
        solver.objective, solver.tolerance, solver.max_iterations, stream, lambda: update_rule(solver),
        lambda residuals: progress.follow_residuals(residuals, solver.tolerance),
    )  # fmt: skip
    found = find_schedule(game, usual, usual if guess is None else _schedule_near(guess, game), search)
    progress.label, progress.fraction = "Measuring the result", None
    result = _result(types, game, found, draw(stream, -8))
    if estimate_error and not result.rounds:
        result = _with_error_estimate(result, types, found)
    return result


def _schedule_near(guess: Equilibrium, game: ScheduleGame) -> Floats:
    """The guess's rates, or for a grid its mean rates, at the middle of each interval."""
    times, rates = (
        (guess.interval, guess.schedule) if isinstance(guess, ScheduleEquilibrium) else (guess.time, guess.mean_rate)
    )
    middles = (np.arange(game.intervals) + 0.5) / game.intervals * guess.time[-1]
    rates = rates[np.searchsorted(times, middles, side="right") - 1]
    if rates.shape[1] != len(game.lowest):
        rates = rates.mean(axis=1, keepdims=True)
    return np.clip(rates if game.lowest.shape[1] > 1 else rates.mean(axis=2, keepdims=True), game.lowest, game.highest)


def _result(types: ClientTypes, game: ScheduleGame, found: Found, seed: int) -> ScheduleEquilibrium:
    simulator, aim = game.simulator, types.game.solver.objective
    motion, weights = simulator.setting.motion, len(types.parameters)
    exploitability, error = mean_and_error(found.regret.gain @ game.type_shares)
    cost, schedule = found.regret.cost.mean(axis=0), found.schedule + np.zeros(weights)
    value = float(game.type_shares @ cost)
    if aim == "server":
        value = float(np.mean([game.planned_cost(found.schedule, aim, fresh) for fresh in held_out_seeds(game, seed)]))
    affordable = int(np.clip(_SAVED_NUMBERS_WANTED / (game.kind.size * weights), 11, 101))
    saved = saved_ticks(types.game, motion.steps, types.game.grid.saved_times or affordable)
    history = describe_clients(game, found.schedule, saved, seed)
    mean_rate = schedule[np.minimum(saved // simulator.setting.interval_steps, len(schedule) - 1)]
    return ScheduleEquilibrium(
        **types.description(),
        **history,
        warnings=tuple(_warnings(types, found, exploitability - 3 * error, cost)),
        engine="schedule",
        converged=bool(found.residuals[-1] <= found.tolerance),
        tolerance=found.tolerance,
        exploitability=max(exploitability, 0.0),
        exploitability_error=error if simulator.paths else None,
        seconds=0.0,
        steps=motion.steps,
        time=saved / motion.steps * types.game.duration,
        cost=cost,
        mean_rate=mean_rate,
        rate_std=np.zeros_like(mean_rate),
        risk=simulator.risk(history["server"]),
        residuals=found.residuals,
        step_time=np.linspace(0, types.game.duration, motion.steps + 1),
        shape=types.game.control.shape,
        paths=simulator.paths,
        objective_value=value,
        interval=np.arange(len(schedule)) / len(schedule) * types.game.duration,
        schedule=schedule,
    )


def describe_clients(game: ScheduleGame, schedule: Floats, saved: Any, seed: int) -> dict[str, Any]:
    """The mean field at every step, and the types at the saved steps, before any averaging there."""
    simulator, length, within = game.simulator, game.simulator.setting.motion.round_steps, game.within
    start, fields, portraits = None, [], []
    for stage, part in enumerate(game.stages_of(schedule)):
        passage = game.run_stage(stage, start, part, "nash", seed)
        start = passage.end
        fields.append(passage.field[1 if stage else 0 :])
        if (times := saved[np.maximum(saved - 1, 0) // length == stage] - stage * length).size:
            portraits.append(simulator.portrait(passage, times))
    mean, variance, loss, mean_gradient = map(np.concatenate, zip(*portraits, strict=True))
    type_mean, field = game.by_type(within[:, None] * mean, axis=1), np.concatenate(fields)
    return {
        "mean": type_mean,
        "std": np.sqrt(
            game.by_type(within[:, None] * (np.maximum(variance, 0) + (mean - type_mean[:, game.kind]) ** 2), axis=1)
        ),
        "running_loss": game.by_type(within * loss, axis=1),
        "server": field[saved, SERVER],
        "mean_gradient": mean_gradient,
        "field_gradient": field[:, MEAN_GRADIENT],
        "field_server": field[:, SERVER],
    }


def _warnings(types: ClientTypes, found: Found, certain_regret: float, cost: Floats) -> Iterator[str]:
    game, converged = types.game, found.residuals[-1] <= found.tolerance
    if converged and found.residuals[-1] > game.solver.tolerance:
        yield (
            f"Sampling this game is costly, so the search stopped at a residual of {found.residuals[-1]:.1e}, not at "
            "solver.tolerance. To go on, solve again with this result as the guess and another training.seed."
        )
    elif converged and game.solver.objective == "nash" and certain_regret > _SIGNIFICANT_REGRET * np.abs(cost).max():
        yield "The rates are only locally best: a very different schedule would serve some type better."
    if game.training.fraction < 1 and game.solver.objective == "server":
        yield "The plan assumes that every client trains in every round. `baselines` tests it at training.fraction."
    if game.grid.bounds or game.grid.points:
        yield "grid.bounds and grid.points are ignored: the schedule engine has no grid."


def _with_error_estimate(result: ScheduleEquilibrium, types: ClientTypes, found: Found) -> ScheduleEquilibrium:
    """Euler's error is twice the change from halving the step. Under `rounds` there is none: the steps are SGD's."""
    finer = schedule_game(types, types.game.solver.objective, refinement=2)
    seeds, end = held_out_seeds(finer, 0), np.array([finer.simulator.setting.motion.steps])
    cost = np.mean(
        [finer.selfish_cost(finer.run_stage(0, None, found.schedule, "nash", s), found.schedule) for s in seeds], axis=0
    )
    final = describe_clients(finer, found.schedule, end, seeds[0])
    return dataclasses.replace(
        result,
        cost_error=2 * np.abs(result.cost - cost),
        final_mean_error=2 * np.abs(result.final_mean - final["mean"][0]),
        final_std_error=2 * np.abs(result.final_std - final["std"][0]),
    )
