"""Finding the schedule: a Nash equilibrium or a planner's optimum, from exact or from sampled costs.

With exact costs, the residual is the squared projected gradient as a share of the squared gradient at the usual
schedule. To second order that is the share of the possible gain that is still to be had. With sampled costs, that
share is measured directly, on draws that the search has not seen.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from mfgfl_solvers.fixed_point import Residual, Update
from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.planning.exploitability import (
    HELD_OUT_DRAWS,
    STEP_PARTS,
    Regret,
    held_out_seeds,
    measure_regret,
)
from mfgfl_solvers.planning.objectives import ScheduleGame
from mfgfl_solvers.planning.simulator import Aim
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.averages import mean_and_error
from mfgfl_solvers.runtime.streams import draw

# Budgets go by the simulator's estimate and never by the clock, so that results are reproducible.
_ITERATION_SECONDS, _POLISHING_SECONDS, _SAMPLING_SECONDS = 5.0, 3.0, 30.0
SAMPLED_TOLERANCE = 0.02
_SAMPLED_FLATNESS, _SAMPLED_RESPONSES = 1e-5, 6
_SIGNIFICANT_ERRORS = 2.0
_MOST_PROBES, _PROBE_DRAWS, _PROBE_PARTS = 4, 3, (0.7, 0.2)


@dataclass(frozen=True)
class Search:
    aim: Aim
    tolerance: float
    max_iterations: int
    seed: int
    new_update: Callable[[], Update]
    watch: Callable[[list[float]], None]


@dataclass(frozen=True)
class SearchResult:
    schedule: Floats
    residuals: Floats
    tolerance: float
    """The one that was applied: a costly sampled search stops at SAMPLED_TOLERANCE."""
    regret: Regret


def evaluation_budget(game: ScheduleGame) -> int:
    return int(np.clip(_ITERATION_SECONDS / game.simulator.seconds, 6, 60 if game.simulator.paths else 150))


def stable_schedule(game: ScheduleGame, aim: Aim, seed: int) -> Floats | None:
    """The reference rates, halved for as long as they make training blow up."""
    aim = "social" if aim == "nash" else aim
    schedule, cost = game.usual_schedule(), game.planned_cost(game.usual_schedule(), aim, seed)
    for halvings in range(1, 60):
        gentler = game.usual_schedule(0.5**halvings)
        gentler_cost = game.planned_cost(gentler, aim, seed)
        if cost <= gentler_cost + 10 * abs(gentler_cost) < np.inf:
            return schedule
        if np.array_equal(gentler, schedule):
            break
        schedule, cost = gentler, gentler_cost
    return schedule if np.isfinite(cost) else None


def find_schedule(game: ScheduleGame, usual: Floats, guess: Floats, search: Search) -> SearchResult:
    evaluations, is_sampled = evaluation_budget(game), game.simulator.paths > 0
    iterates = {
        (True, False): _exact_equilibria,
        (True, True): _sampled_equilibria,
        (False, False): _exact_plans,
        (False, True): _sampled_plans,
    }[search.aim == "nash", is_sampled](game, usual, guess, search)
    residuals: list[float] = []
    spent, tolerance = 0.0, search.tolerance
    for iterate in iterates:
        residuals.append(iterate.residual)
        search.watch(residuals)
        spent += iterate.evaluations * game.simulator.seconds
        if is_sampled and iterate.residual > tolerance:
            tolerance = _sampled_tolerance(search, spent)
        # A residual is a square, so going on to its square costs little and doubles the rates' digits.
        is_improving = len(residuals) == 1 or residuals[-1] < 0.5 * residuals[-2]
        polishes = not is_sampled and is_improving and spent < _POLISHING_SECONDS and iterate.residual > tolerance**2
        if (iterate.residual <= tolerance and not polishes) or len(residuals) == search.max_iterations:
            break
    regret = iterate.regret or measure_regret(game, iterate.schedule, draw(search.seed, -1), evaluations)
    return SearchResult(iterate.schedule, np.array(residuals), tolerance, regret)


def _sampled_tolerance(search: Search, spent: float) -> float:
    return max(search.tolerance, SAMPLED_TOLERANCE) if spent > _SAMPLING_SECONDS else search.tolerance


@dataclass(frozen=True)
class _Iterate:
    schedule: Floats
    residual: float
    evaluations: float
    regret: Regret | None = None


def _exact_plans(game: ScheduleGame, usual: Floats, guess: Floats, search: Search) -> Iterator[_Iterate]:
    """Ends if rounding stops the descent."""
    cost, gradient = game.planned_cost_and_gradient(usual, search.aim, 0)
    steepness = _steepness(gradient * (game.highest - game.lowest) / np.sqrt(game.importance), cost)
    descent, evaluations = game.plan(guess, search.aim, 0), min(evaluation_budget(game), 50)
    while True:
        used = descent.run(evaluations, flat=steepness * search.tolerance**2)
        yield _Iterate(descent.point.reshape(usual.shape), descent.slopes[0] / steepness, used)
        if used < evaluations:
            return


def _exact_equilibria(game: ScheduleGame, usual: Floats, guess: Floats, search: Search) -> Iterator[_Iterate]:
    return _best_responses(game, usual, guess, search, 0, search.tolerance**2)


def _sampled_plans(game: ScheduleGame, usual: Floats, guess: Floats, search: Search) -> Iterator[_Iterate]:
    """Optimise on one draw, and take as much of that step as pays on others."""
    schedule, seed, evaluations, spent = guess, search.seed, evaluation_budget(game), 0.0
    usual_cost = np.mean([game.planned_cost(usual, search.aim, fresh) for fresh in held_out_seeds(game, seed)])

    def take_what_pays(step: Floats, parts: tuple[float, ...], seed: int) -> tuple[Floats, float]:
        trials = [np.clip(schedule + part * step, game.lowest, game.highest) for part in (0.0, *parts)]
        costs = np.array(
            [[game.planned_cost(trial, search.aim, fresh) for fresh in held_out_seeds(game, seed)] for trial in trials]
        )
        best = int(np.argmin(np.nan_to_num(costs.mean(axis=1), nan=np.inf)))
        return trials[best], _significant_share(costs[0] - costs[best], usual_cost - costs[best].mean())

    while True:
        seed = draw(seed, -2)
        descent = game.plan(schedule, search.aim, seed)
        used = descent.run(evaluations, flat=_SAMPLED_FLATNESS * descent.slopes)
        step = descent.point.reshape(usual.shape) - schedule
        schedule, residual = take_what_pays(step, STEP_PARTS, seed)
        used += HELD_OUT_DRAWS
        spent += used * game.simulator.seconds
        # Before stopping, see whether the descent was only stuck.
        for _ in range(_MOST_PROBES if residual <= _sampled_tolerance(search, spent) else 0):
            seed = draw(seed, -4)
            probed, share = take_what_pays(_robust_step(game, schedule, search.aim, seed), _PROBE_PARTS, seed)
            if share > 0:
                schedule, residual = probed, residual + share
            if not share > SAMPLED_TOLERANCE:
                break
        yield _Iterate(schedule, residual, used)


def _robust_step(game: ScheduleGame, schedule: Floats, aim: Aim, seed: int) -> Floats:
    """Downhill by at most the box's width in each rate, and less where draws disagree.

    Where a client's SGD is barely stable, a few paths' gradients explode. They swamp the others, and stall L-BFGS.
    """
    seeds = (draw(seed, -1 - index) for index in range(_PROBE_DRAWS))
    gradients = np.array([game.planned_cost_and_gradient(schedule, aim, own)[1] for own in seeds]) / game.importance
    typical = np.nan_to_num(np.median(gradients, axis=0))
    scale = np.abs(typical) + np.median(np.abs(typical)) + gradients.std(axis=0)
    return (game.lowest - game.highest) * np.divide(typical, scale, out=np.zeros_like(scale), where=scale > 0)


def _sampled_equilibria(game: ScheduleGame, usual: Floats, guess: Floats, search: Search) -> Iterator[_Iterate]:
    """Average the equilibria of independent draws, in which their overfitting cancels."""
    schedule, seed, evaluations = guess, search.seed, evaluation_budget(game)
    usual_regret = float(np.mean(measure_regret(game, usual, seed, min(evaluations, 10)).gain @ game.type_shares))
    for draws in range(1, search.max_iterations + 1):
        seed, used = draw(seed, -2), 0.0
        responses = _best_responses(game, usual, schedule, search, seed, _SAMPLED_FLATNESS / 10)
        for _ in range(_SAMPLED_RESPONSES if game.simulator.setting.cost_depends_on_field else 1):
            iterate = next(responses)
            used += iterate.evaluations
            if iterate.residual <= _SAMPLED_FLATNESS:
                break
        schedule = np.clip(schedule + (iterate.schedule - schedule) * 2 / (draws + 1), game.lowest, game.highest)
        regret = measure_regret(game, schedule, draw(seed, -3), min(evaluations, 20))
        residual = _significant_share(regret.gain @ game.type_shares, usual_regret)
        yield _Iterate(schedule, residual, used + min(evaluations, 20) + len(regret.cost), regret)


def _best_responses(
    game: ScheduleGame, usual: Floats, guess: Floats, search: Search, seed: int, flatness: float
) -> Iterator[_Iterate]:
    """In each sweep the types answer a trial mean field stage by stage, each stage starting where the last ended."""
    setting, evaluations = game.simulator.setting, evaluation_budget(game)
    steepness = _selfish_steepness(game, usual, seed)
    parts, update = game.stages_of(guess).copy(), search.new_update()
    # Fields are kept as offsets from their stage's start, which change little when an earlier stage does.
    trial: Floats | None = None
    while True:
        start, server, used, slope, answered, outcomes = None, setting.start_mean, 0.0, 0.0, [], []
        for stage, part in enumerate(parts):
            base = np.array([np.zeros_like(server), server])
            field = None
            if setting.cost_depends_on_field:
                field = game.run_stage(stage, start, part, "nash", seed).field if trial is None else trial[stage] + base
                answered.append(field - base)
            descent = game.response(stage, start, part, field, seed)
            used += (2 + descent.run(evaluations, flat=flatness * steepness)) / len(parts)
            part[:] = game.part_of(descent.point)
            run = game.run_stage(stage, start, part, "nash", seed)
            slopes = descent.slopes if field is None else game.response(stage, start, part, None, seed).slopes
            slope += (
                game.importance[:, 0] @ slopes / game.importance.sum() if np.isfinite(run.cost).all() else np.inf
            ) / len(parts)
            outcomes.append(run.field - base)
            start, server = run.end, run.field[-1, SERVER]
        yield _Iterate(parts.reshape(guess.shape).copy(), slope / steepness, used)
        if setting.cost_depends_on_field:
            if trial is None:
                unit = np.abs(np.concatenate([answered, outcomes])).max(axis=(0, 1)) + 1e-100
            point, outcome = np.array(answered) / unit, np.array(outcomes) / unit
            trial = (
                update(point.ravel(), Residual(np.nan_to_num(outcome - point, posinf=0, neginf=0).ravel())).reshape(
                    point.shape
                )
                * unit
            )


def _selfish_steepness(game: ScheduleGame, usual: Floats, seed: int) -> float:
    start, steepness = None, []
    for stage, part in enumerate(game.stages_of(usual)):
        run = game.run_stage(stage, start, part, "nash", seed)
        weights = game.importance / game.importance.sum() * part[:, 0].size
        gradient = game.selfish_gradient(run, part) * (game.highest - game.lowest) * np.sqrt(weights)
        steepness.append(_steepness(gradient, float(game.simulator.setting.shares @ run.cost)))
        start = run.end
    return float(np.mean(steepness))


def _steepness(scaled_gradient: Floats, cost: float) -> float:
    """Its square, but no less than a millionth of the cost's, so that an optimal start does not divide by rounding."""
    return float(max(np.sum(scaled_gradient**2), np.square(1e-6 * cost), 1e-280))


def _significant_share(gains: Floats, total: float) -> float:
    gain, error = map(float, mean_and_error(gains))
    surplus = gain - _SIGNIFICANT_ERRORS * error
    return surplus / max(total, gain) if surplus > 0 else 0.0 if np.isfinite(gain) else np.inf
