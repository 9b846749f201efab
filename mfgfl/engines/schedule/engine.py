"""Solving a game among schedules, and describing what the clients do under the one that is found."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from mfgfl.engines.clock import saved_ticks
from mfgfl.engines.description import described_types
from mfgfl.engines.fixed_point import update_rule
from mfgfl.engines.schedule.setup import schedule_game
from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.game.remedies import shorter_steps
from mfgfl.problem.client_types import ClientTypes
from mfgfl.progress import Progress
from mfgfl.results.equilibrium import Equilibrium, ScheduleEquilibrium
from mfgfl.warnings import Code
from mfgfl_solvers.motion import MEAN_GRADIENT, SERVER
from mfgfl_solvers.planning.objectives import ScheduleGame, SelfishStage, held_out_seeds
from mfgfl_solvers.planning.schedules import Search, SearchResult, find_schedule, stable_schedule
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.averages import mean_and_error
from mfgfl_solvers.runtime.streams import draw
from mfgfl_solvers.runtime.work import how_many_fit

_SAVED_NUMBERS_WANTED = 2e6
# The clients are described from so many sampled paths, if those fit in this time.
_PATHS_WANTED = 4000
_SECONDS_WANTED = 4.0
_LEAST_DRAWS = 4
# Shares of the cost.
_SIGNIFICANT_REGRET = 1e-4
_LARGE_STEP_ERROR = 0.03


@np.errstate(all="ignore")  # A trial schedule may diverge, and is then rejected.
def solve_for_schedules(
    types: ClientTypes, guess: Equilibrium | None, estimate_error: bool, progress: Progress
) -> ScheduleEquilibrium:
    solver = types.game.solver
    progress.label = "Preparing the schedules"
    game = schedule_game(types, solver.objective)
    # A stream of its own, so that no replay of the schedule meets the noise that it was fitted to.
    stream = draw(types.game.training.seed, -7)
    usual = stable_schedule(game, solver.objective, stream)
    if usual is None:
        raise InputError(
            f"The costs are not finite even at the lowest rates. {shorter_steps(types.game)} Also check that the "
            "losses are finite where the clients go."
        )
    search = Search(
        solver.objective, solver.tolerance, solver.max_iterations, stream, lambda: update_rule(solver),
        lambda residuals: progress.follow_residuals(residuals, solver.tolerance),
    )  # fmt: skip
    first = usual if guess is None else rates_near(guess, game.intervals, game.lowest, game.highest)
    found = find_schedule(game, usual, first, search)
    progress.label = "Measuring the result"
    progress.fraction = None
    result = _result(types, game, found, draw(stream, -8))
    # Under `rounds` the steps are SGD's own, and have no error.
    return result if result.rounds else _with_step_error(result, types, found, estimate_error)


def rates_near(guess: Equilibrium, intervals: int, lowest: Floats, highest: Floats) -> Floats:
    """The guess's rates, or for a grid its mean rates, at the middle of each interval."""
    times = guess.interval if isinstance(guess, ScheduleEquilibrium) else guess.time
    rates = guess.schedule if isinstance(guess, ScheduleEquilibrium) else guess.mean_rate
    middles = (np.arange(intervals) + 0.5) / intervals * guess.time[-1]
    rates = rates[np.searchsorted(times, middles, side="right") - 1]
    if rates.shape[1] != len(lowest):
        rates = rates.mean(axis=1, keepdims=True)
    return np.clip(rates if lowest.shape[1] > 1 else rates.mean(axis=2, keepdims=True), lowest, highest)


def _result(types: ClientTypes, game: ScheduleGame, found: SearchResult, seed: int) -> ScheduleEquilibrium:
    simulator = game.simulator
    aim = types.game.solver.objective
    steps = game.problem.motion.steps
    weights = len(types.parameters)
    exploitability, error = map(float, mean_and_error(found.regret.exploitability))
    cost = found.regret.cost.mean(axis=0)
    is_exploitable = exploitability - 3 * error > _SIGNIFICANT_REGRET * np.abs(cost).max()
    schedule = found.schedule + np.zeros(weights)
    value = float(game.type_shares @ cost)
    if aim == "server":
        value = float(np.mean([game.planned_cost(found.schedule, aim, fresh) for fresh in held_out_seeds(game, seed)]))
    affordable = how_many_fit(_SAVED_NUMBERS_WANTED, game.kind.size * weights, 11, 101)
    saved = saved_ticks(types.game, steps, types.game.grid.saved_times or affordable)
    history = describe_clients(game, found.schedule, saved, seed)
    mean_rate = schedule[np.minimum(saved // game.problem.interval_steps, len(schedule) - 1)]
    return ScheduleEquilibrium(
        **described_types(types),
        **history,
        warnings=tuple(_warnings(types, found, is_exploitable)),
        engine="schedule",
        converged=found.converged,
        tolerance=found.tolerance,
        exploitability=exploitability,
        exploitability_error=error if simulator.paths else None,
        seconds=0.0,
        steps=steps,
        time=saved / steps * types.game.duration,
        cost=cost,
        mean_rate=mean_rate,
        rate_std=np.zeros_like(mean_rate),
        risk=simulator.risk(history["server"]),
        residuals=found.residuals,
        step_time=np.linspace(0, types.game.duration, steps + 1),
        shape=types.game.control.shape,
        paths=simulator.paths,
        objective_value=value,
        interval=np.arange(len(schedule)) / len(schedule) * types.game.duration,
        schedule=schedule,
    )


def describe_clients(game: ScheduleGame, schedule: Floats, saved: Integers, seed: int) -> dict[str, Any]:
    """Fields of a result: the mean field at every step, and the types at the saved steps, before any averaging."""
    simulator = game.simulator
    within = game.within[:, None]
    draws = 1
    if simulator.paths:
        draws = how_many_fit(_SECONDS_WANTED, simulator.seconds, _LEAST_DRAWS, _PATHS_WANTED / simulator.paths)
    totals = _one_draw(game, schedule, saved, draw(seed, 0))
    first_mean = totals[0]
    shift_squares = np.zeros_like(first_mean)
    final_means = [first_mean[-1]]
    for index in range(1, draws):
        parts = _one_draw(game, schedule, saved, draw(seed, index))
        totals = [total + part for total, part in zip(totals, parts, strict=True)]
        shift_squares += (parts[0] - first_mean) ** 2
        final_means.append(parts[0][-1])
    mean, variance, loss, mean_gradient, field = (total / draws for total in totals)
    # The variance within a small draw misses that of the draw's own mean.
    variance = np.maximum(variance + shift_squares / draws - (mean - first_mean) ** 2, 0)
    type_mean = game.by_type(within * mean, axis=1)
    by_draw = game.by_type(within * np.array(final_means), axis=1)
    return {
        "mean": type_mean,
        "std": np.sqrt(game.by_type(within * (variance + (mean - type_mean[:, game.kind]) ** 2), axis=1)),
        "running_loss": game.by_type(game.within * loss, axis=1),
        "server": field[saved, SERVER],
        "mean_gradient": mean_gradient,
        "field_gradient": field[:, MEAN_GRADIENT],
        "field_server": field[:, SERVER],
        "sampling_error": float(by_draw.std(axis=0, ddof=1).max() / np.sqrt(draws)) if draws > 1 else None,
    }


def _one_draw(game: ScheduleGame, schedule: Floats, saved: Integers, seed: int) -> list[Floats]:
    """The fields of `ClientStatistics` over all stages, and then the mean field."""
    length = game.problem.motion.round_steps
    stage_of_saved = np.maximum(saved - 1, 0) // length
    fields = []
    statistics_by_stage = []
    for stage, run in enumerate(game.runs(schedule, "nash", seed)):
        fields.append(run.field[1 if stage else 0 :])
        times = saved[stage_of_saved == stage] - stage * length
        if times.size:
            statistics_by_stage.append(game.simulator.statistics(run, times))
    return [*map(np.concatenate, zip(*statistics_by_stage, strict=True)), np.concatenate(fields)]


def _warnings(types: ClientTypes, found: SearchResult, is_exploitable: bool) -> Iterator[str]:
    game = types.game
    if found.converged and found.residuals[-1] > game.solver.tolerance:
        yield Code.SAMPLED_TOLERANCE(
            f"Sampling this game is costly, so the search stopped at a residual of {found.residuals[-1]:.1e}, not at "
            "solver.tolerance. To go on, solve again with this result as the guess and another training.seed."
        )
    elif found.converged and game.solver.objective == "nash" and is_exploitable:
        yield Code.LOCAL_OPTIMUM(
            "The rates are only locally best: a very different schedule would serve some type better."
        )
    is_partial = game.training.fraction < 1 or 0 < (game.training.cohort or 0) < types.population.candidates.size
    if is_partial and game.solver.objective == "server":
        in_rounds = ' and dynamics.aggregation = "rounds"' * (game.dynamics.aggregation != "rounds")
        yield Code.PLANNED_FOR_ALL(
            "The plan assumes that every client trains in every round. To plan for the game's cohorts, "
            f"set control.server = true{in_rounds}."
        )
    if game.dynamics.aggregation == "continuous" and game.grid.steps and game.grid.steps % len(found.schedule):
        yield Code.ROUNDED_SETTING(
            f"grid.steps = {game.grid.steps} is raised to the next multiple of control.intervals, "
            f"{len(found.schedule)}."
        )
    yield from grid_key_warnings(game)


def grid_key_warnings(game: Game) -> Iterator[str]:
    if game.grid.accuracy or game.grid.scheme:
        yield Code.IGNORED_SETTING("grid.accuracy and grid.scheme are ignored: the schedule engine has no grid.")
    if game.grid.bounds or game.grid.points:
        yield Code.IGNORED_SETTING("grid.bounds and grid.points are ignored: the schedule engine has no grid.")


def _with_step_error(
    result: ScheduleEquilibrium, types: ClientTypes, found: SearchResult, is_asked_for: bool
) -> ScheduleEquilibrium:
    """Euler's error is twice the change from halving the step. A large one gets a warning in any case."""
    finer = schedule_game(types, types.game.solver.objective, refinement=2)
    costs = np.array([SelfishStage(finer, 0, None, seed).costs(found.schedule) for seed in held_out_seeds(finer, 0)])
    error = 2 * np.abs(result.cost - costs.mean(axis=0))
    chance = 8 * costs.std(axis=0)
    warnings = list(result.warnings)
    if not np.all(error <= _LARGE_STEP_ERROR * np.abs(costs).max() + chance):
        warnings.append(
            Code.STEP_ERROR(
                f"The time step is too long: the costs may be off by {error.max():.2g}. "
                f"Raise grid.steps from {result.steps}."
            )
        )
    if is_asked_for and result.paths:
        message = "There is no estimate of the discretisation error, because sampling noise would hide it."
        warnings.append(Code.NO_ERROR_ESTIMATE(message))
    result = dataclasses.replace(result, warnings=tuple(warnings))
    if result.paths or not is_asked_for:
        return result
    final = describe_clients(finer, found.schedule, np.array([finer.problem.motion.steps]), 0)
    return dataclasses.replace(
        result,
        cost_error=error,
        final_mean_error=2 * np.abs(result.final_mean - final["mean"][0]),
        final_std_error=2 * np.abs(result.final_std - final["std"][0]),
    )
