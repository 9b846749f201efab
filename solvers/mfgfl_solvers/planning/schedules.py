"""Finding the schedule: a Nash equilibrium or a planner's optimum, from exact or from sampled costs.

With exact costs, the residual is the squared projected gradient as a share of the squared gradient at the usual
schedule. To second order that is the share of the possible gain that is still to be had. With sampled costs, that
share is measured directly, on draws that the search has not seen.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.fixed_point import Residual, Update
from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.planning.objectives import (
    HELD_OUT_DRAWS,
    Regret,
    ScheduleGame,
    SelfishStage,
    held_out_seeds,
    measure_regret,
)
from mfgfl_solvers.planning.plan import Plan
from mfgfl_solvers.planning.search import Judge, exact_descent, noisy_descent
from mfgfl_solvers.planning.simulator import Aim
from mfgfl_solvers.planning.variables import Variables
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.averages import mean_and_error
from mfgfl_solvers.runtime.streams import draw
from mfgfl_solvers.runtime.work import how_many_fit

_ITERATION_SECONDS = 5.0
# An exact search goes on beyond its tolerance for so long.
_POLISHING_SECONDS = 3.0
# After so long, a sampled search settles for the tolerance below.
_SAMPLING_SECONDS = 30.0
_SAMPLED_TOLERANCE = 0.02
_SAMPLED_FLATNESS = 1e-5
_SAMPLED_RESPONSES = 6
_SIGNIFICANT_ERRORS = 2.0
_NOISY_EVALUATIONS = 36
# Multiples of Adam's usual step: in the first descent, the second, and all later ones.
_BOLDNESS = (3.0, 1.0, 0.35)


class Search(NamedTuple):
    aim: Aim
    tolerance: float
    max_iterations: int
    seed: int
    new_update: Callable[[], Update]
    watch: Callable[[list[float]], None]


class SearchResult(NamedTuple):
    schedule: Floats
    residuals: Floats
    tolerance: float
    """The one that was applied: a costly sampled search settles for a looser one."""
    regret: Regret

    @property
    def converged(self) -> bool:
        return bool(self.residuals[-1] <= self.tolerance)


def evaluation_budget(game: ScheduleGame) -> int:
    return how_many_fit(_ITERATION_SECONDS, game.simulator.seconds, 6, 60 if game.simulator.paths else 150)


def stable_schedule(game: ScheduleGame, aim: Aim, seed: int) -> Floats | None:
    """The reference rates, halved for as long as they make training blow up."""
    aim = "social" if aim == "nash" else aim
    schedule = game.usual_schedule()
    cost = game.planned_cost(schedule, aim, seed)
    for halvings in range(1, 60):
        gentler = game.usual_schedule(0.5**halvings)
        gentler_cost = game.planned_cost(gentler, aim, seed)
        if cost <= gentler_cost + 10 * abs(gentler_cost) < np.inf:
            return schedule
        if np.array_equal(gentler, schedule):
            break
        schedule = gentler
        cost = gentler_cost
    return schedule if np.isfinite(cost) else None


def find_schedule(game: ScheduleGame, usual: Floats, guess: Floats, search: Search) -> SearchResult:
    is_sampled = game.simulator.paths > 0
    if search.aim != "nash":
        iterates = (_sampled_plans if is_sampled else _exact_plans)(game, usual, guess, search)
    elif is_sampled:
        iterates = _sampled_equilibria(game, usual, guess, search)
    else:
        iterates = _best_responses(game, usual, guess, search, seed=0, flatness=search.tolerance**2)
    residuals: list[float] = []
    spent = 0.0
    tolerance = search.tolerance
    for iterate in iterates:
        residuals.append(iterate.residual)
        search.watch(residuals)
        spent += iterate.evaluations * game.simulator.seconds
        if is_sampled and iterate.residual > tolerance and spent > _SAMPLING_SECONDS:
            tolerance = max(tolerance, _SAMPLED_TOLERANCE)
        # A residual is a square, so going on to its square costs little and doubles the rates' digits.
        is_improving = len(residuals) == 1 or residuals[-1] < 0.5 * residuals[-2]
        polishes = not is_sampled and is_improving and spent < _POLISHING_SECONDS and iterate.residual > tolerance**2
        if (iterate.residual <= tolerance and not polishes) or len(residuals) == search.max_iterations:
            break
    regret = iterate.regret or measure_regret(game, iterate.schedule, draw(search.seed, -1), evaluation_budget(game))
    return SearchResult(iterate.schedule, np.array(residuals), tolerance, regret)


class _Iterate(NamedTuple):
    schedule: Floats
    residual: float
    evaluations: float
    regret: Regret | None = None


def _exact_plans(game: ScheduleGame, usual: Floats, guess: Floats, search: Search) -> Iterator[_Iterate]:
    """The legs of one descent by L-BFGS. They end early if rounding stops it."""
    cost, gradient = game.planned_cost_and_gradient(usual, search.aim, 0)
    variables = Variables(Plan(guess, {}), game.freedom, unit=game.highest - game.lowest)
    importance = variables.importance.reshape(usual.shape)
    steepness = _steepness(gradient.rates * (game.highest - game.lowest) / np.sqrt(importance), cost)
    legs = exact_descent(
        lambda plan: game.planned_cost_and_gradient(plan.rates, search.aim, 0),
        variables,
        min(evaluation_budget(game), 50),
        flat=steepness * search.tolerance**2,
    )
    return (_Iterate(leg.plan.rates, leg.slope / steepness, leg.evaluations) for leg in legs)


def _sampled_plans(game: ScheduleGame, usual: Floats, guess: Floats, search: Search) -> Iterator[_Iterate]:
    """Each iteration is a descent from the best plan so far. Only the most cautious may report no gain."""
    draws = (draw(search.seed, -2 - index) for index in itertools.count())

    def costs(plan: Plan) -> Floats:
        return np.array([game.planned_cost(plan.rates, search.aim, seed) for seed in held_out_seeds(game, search.seed)])

    def gradient(plan: Plan) -> Plan:
        return game.planned_cost_and_gradient(plan.rates, search.aim, next(draws))[1]

    judge = Judge(costs, Plan(guess, {}))
    usual_cost = costs(Plan(usual, {})).mean()
    used = 0
    for boldness in itertools.chain(_BOLDNESS, itertools.repeat(_BOLDNESS[-1])):
        (plan,) = noisy_descent(gradient, Variables(judge.best, game.freedom), _NOISY_EVALUATIONS, 1, boldness)
        gains = judge.consider(plan)
        share = _significant_share(gains, usual_cost - judge.costs.mean())
        used += _NOISY_EVALUATIONS + HELD_OUT_DRAWS
        if share > max(search.tolerance, _SAMPLED_TOLERANCE) or boldness == _BOLDNESS[-1]:
            yield _Iterate(judge.best.rates, share, used)
            used = 0


def _sampled_equilibria(game: ScheduleGame, usual: Floats, guess: Floats, search: Search) -> Iterator[_Iterate]:
    """Average the equilibria of independent draws, in which their overfitting cancels."""
    schedule = guess
    seed = search.seed
    evaluations = evaluation_budget(game)
    usual_regret = float(np.mean(measure_regret(game, usual, seed, min(evaluations, 10)).exploitability))
    for draws in range(1, search.max_iterations + 1):
        seed = draw(seed, -2)
        used = 0.0
        responses = _best_responses(game, usual, schedule, search, seed, _SAMPLED_FLATNESS / 10)
        for _ in range(_SAMPLED_RESPONSES if game.problem.cost_depends_on_field else 1):
            iterate = next(responses)
            used += iterate.evaluations
            if iterate.residual <= _SAMPLED_FLATNESS:
                break
        schedule = np.clip(schedule + (iterate.schedule - schedule) * 2 / (draws + 1), game.lowest, game.highest)
        regret = measure_regret(game, schedule, draw(seed, -3), min(evaluations, 20))
        residual = _significant_share(regret.exploitability, usual_regret)
        yield _Iterate(schedule, residual, used + min(evaluations, 20) + len(regret.cost), regret)


def _best_responses(
    game: ScheduleGame, usual: Floats, guess: Floats, search: Search, seed: int, flatness: float
) -> Iterator[_Iterate]:
    """In each sweep the types answer a trial mean field stage by stage, each stage starting where the last ended."""
    problem = game.problem
    evaluations = evaluation_budget(game)
    steepness = _selfish_steepness(game, usual, seed)
    parts = game.stages_of(guess).copy()
    update = search.new_update()
    # Fields are kept as offsets from their stage's start, which change little when an earlier stage does.
    trial: Floats | None = None
    while True:
        start = None
        server = problem.start_mean
        used = 0.0
        slope = 0.0
        answered = []
        outcomes = []
        for number, part in enumerate(parts):
            base = np.array([np.zeros_like(server), server])
            stage = SelfishStage(game, number, start, seed)
            field = None
            if problem.cost_depends_on_field:
                field = stage.run(part).field if trial is None else trial[number] + base
                answered.append(field - base)
            descent = stage._replace(field=field).descent(part)
            used += (2 + descent.run(evaluations, flat=flatness * steepness)) / len(parts)
            part[:] = stage.part_of(descent.point)
            run = stage.run(part)
            slopes = descent.slopes if field is None else stage.descent(part).slopes
            slope += float(game.freedom.influence @ slopes) / len(parts) if np.isfinite(run.cost).all() else np.inf
            outcomes.append(run.field - base)
            start = run.end
            server = run.field[-1, SERVER]
        yield _Iterate(parts.reshape(guess.shape).copy(), slope / steepness, used)
        if problem.cost_depends_on_field:
            if trial is None:
                unit = np.abs(np.concatenate([answered, outcomes])).max(axis=(0, 1)) + 1e-100
            point = np.array(answered) / unit
            outcome = np.array(outcomes) / unit
            residual = Residual(np.nan_to_num(outcome - point, posinf=0, neginf=0).ravel())
            trial = update(point.ravel(), residual).reshape(point.shape) * unit


def _selfish_steepness(game: ScheduleGame, usual: Floats, seed: int) -> float:
    """The yardstick of the residual: the types' squared gradient at the usual schedule, averaged over the stages."""
    steepness = []
    for part, run in zip(game.stages_of(usual), game.runs(usual, "nash", seed), strict=True):
        weights = game.freedom.influence[:, None] * part[:, 0].size
        gradient = SelfishStage(game, run.stage.index, run.stage.start, seed).costs_and_gradient(part)[1]
        gradient *= (game.highest - game.lowest) * np.sqrt(weights)
        steepness.append(_steepness(gradient, float(game.problem.shares @ run.cost)))
    return float(np.mean(steepness))


def _steepness(scaled_gradient: Floats, cost: float) -> float:
    """The gradient's square, but at least (cost / 10⁶)², so that an optimal start does not divide by rounding."""
    return float(max(np.sum(scaled_gradient**2), np.square(1e-6 * cost), 1e-280))


def _significant_share(gains: Floats, total: float) -> float:
    """The part of the mean gain that chance cannot explain, as a share of the `total` that was to be gained."""
    gain, error = map(float, mean_and_error(gains))
    surplus = gain - _SIGNIFICANT_ERRORS * error
    if surplus > 0:
        return surplus / max(total, gain)
    return 0.0 if np.isfinite(gain) else np.inf
