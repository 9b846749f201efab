"""A fair sweep of forecasts: each choice gets as many rounds as one budget buys, and its own best step."""

import functools
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from mfgfl.errors import InputError, suggest
from mfgfl.game.game import Game
from mfgfl.progress import part_of
from mfgfl.results.forecast import Forecast
from mfgfl.training.closure import NoClosure
from mfgfl.training.round_cost import round_cost
from mfgfl.training.trainer import SeedsFor, Trainer
from mfgfl.training.tuning import best_settings
from mfgfl.verbs.forecast.forecast import forecast
from mfgfl.verbs.forecast.laws import law_by_moments, make_runs, require_feasible_runs, usual_run_count
from mfgfl.verbs.sweep.axes import described
from mfgfl.verbs.sweep.job import Job
from mfgfl.warnings import Code
from mfgfl_solvers.planning.variables import Range

_UNITS = ("uploads", "gradients", "rounds")
_REACH = 1000
"""Steps are searched this far on either side of the game's."""
_NEAR_THE_EDGE = 1.25
_TRIALS = 32
_TRIALS_FOR_A_FORECAST = 10
_LEAST_RUNS = 4


def fair_options(job: Job, hold: str | None, budget: int | None, retune: bool) -> dict[str, Any]:
    """The options `hold`, `budget` and `retune` as they apply. This also frees the job's game from its horizon.

    `hold` and `budget` become None where the user's own keys or schedule set the rounds.
    """
    if hold is not None and hold not in _UNITS:
        raise InputError(f"A sweep cannot hold '{hold}' fixed. {suggest(str(hold), _UNITS)}")
    if budget is not None and (isinstance(budget, bool) or not isinstance(budget, Integral) or not 0 < budget < 2**63):
        raise InputError(f"budget should be a whole number of {hold or 'uploads'}, at least 1, not {budget!r}.")
    swept = _swept_keys(job.axes)
    has_own_clock = job.schedule is not None or "horizon" in swept
    sweeps_faults = any(key == "fault" or (key.startswith("fault.") and key.endswith(".time")) for key in swept)
    options: dict[str, Any] = {
        "hold": None,
        "budget": None,
        "retune": bool(retune) and not (has_own_clock or sweeps_faults or "training.step" in swept),
    }
    if not (has_own_clock or "training.rounds" in swept):
        unit = hold or "uploads"
        options |= {"hold": unit, "budget": _own_cost(job, unit) if budget is None else int(budget)}
    elif hold is not None or budget is not None:
        cause = "the schedule" if job.schedule is not None else "sweeping training.rounds or horizon"
        raise InputError(f"A budget sets the rounds, and so does {cause}. Leave one of them out.")
    if job.game.fault and not sweeps_faults and (options["retune"] or options["hold"] in ("uploads", "gradients")):
        options["fault_horizon"] = job.game.round_count * job.game.round_length
    if not has_own_clock:
        # A horizon would refuse most local steps, and tie the rounds to the step.
        job.game = job.game.updated({"training.rounds": job.game.round_count, "horizon": None})
    return options


def _with_clock(game: Game, rounds: int, step: float, fault_horizon: float | None) -> Game:
    """The game at these rounds and step. Each fault keeps its share of the run, or a short run would miss it."""
    settings = {"training.rounds": rounds, "training.step": step, "horizon": None}
    if fault_horizon:
        stretch = rounds * game.training.steps_per_round * step / fault_horizon
        settings |= {f"fault.{place}.time": fault.time * stretch for place, fault in enumerate(game.fault, 1)}
    return game.updated(settings)


def _own_cost(job: Job, unit: str) -> float:
    """What the game spends as it is given, in this unit."""
    try:
        cost = job.game.round_count * round_cost(Trainer(job.loaded(job.game)))[unit]
    except InputError as error:
        raise InputError(f"The default budget is the cost of the game as given, which cannot run: {error}") from None
    return round(cost) if abs(cost - round(cost)) < 1e-10 * cost else cost


def _swept_keys(axes: dict[str, list[Any]]) -> set[str]:
    """The swept keys, including those inside a swept [training] table."""
    tables = [table for table in described("training", axes.get("training", [{}])) if isinstance(table, Mapping)]
    return {*axes, *(f"training.{key}" for table in tables for key in table)}


def forecast_choice(
    game: Game, schedule: Any, options: dict[str, Any], report: Callable[[float], None]
) -> tuple[Forecast, dict[str, Any]]:
    """The forecast, whose `seconds` include the retuning, and what its summary gains in a sweep."""
    started = time.perf_counter()
    trainer = Trainer(game)
    rounds = game.round_count
    warnings = []
    cost = round_cost(trainer)
    unit = options["hold"]
    budget = options["budget"]
    if unit:
        rounds = math.floor(budget / cost[unit] * (1 + 1e-9))
        if not rounds:
            raise InputError(f"One round takes {cost[unit]:,.0f} {unit}, and the budget is {budget:,.0f}.")
        spent = rounds * cost[unit]
        if not math.isclose(spent, budget, rel_tol=2e-9):
            text = f"The budget of {budget:,.0f} {unit} is no whole number of rounds, so only {spent:,.0f} are spent."
            warnings.append(Code.UNEVEN_BUDGET(text))

    def game_at(step: float) -> Game:
        return _with_clock(game, rounds, step, options.get("fault_horizon"))

    if options["retune"]:
        found = _at_best_step(game.training.step, lambda step: Trainer(game_at(step), trainer.population), report)
    else:
        found = forecast(game_at(game.training.step) if unit else game, schedule)
    chosen = {
        "step": found.game.training.step,
        "uploads": rounds * cost["uploads"],
        "gradients": rounds * cost["gradients"],
        "fault_times": [fault.time for fault in found.game.fault],
    }
    return replace(found, warnings=(*found.warnings, *warnings), seconds=time.perf_counter() - started), chosen


def _at_best_step(given: float, trainer_at: Callable[[float], Trainer], report: Callable[[float], None]) -> Forecast:
    low, high = given / _REACH, given * _REACH
    risk_at = functools.cache(lambda step: _cautious_risk(trainer_at(step)))
    tuned = best_settings(
        {"step": Range(low, high, low, high)},
        lambda settings: risk_at(_rounded(settings["step"])),
        _TRIALS,
        report=part_of(report, 0, _TRIALS / (_TRIALS + _TRIALS_FOR_A_FORECAST)),
    )
    step = _rounded(tuned.settings["step"])
    if math.isinf(risk_at(step)):
        raise InputError(f"Training diverges at every step that was tried, from {low:.2g} to {high:.2g}.")
    if risk_at(given) <= risk_at(step):
        step = given
    found = forecast(trainer_at(step).game)
    # The forecast's many runs can show a rare blow-up that the trial's few did not.
    while found.runs and step / 2 >= low and _is_worse(found, risk_at(_rounded(step / 2))):
        step = _rounded(step / 2)
        found = forecast(trainer_at(step).game)
    if _NEAR_THE_EDGE * low < step < high / _NEAR_THE_EDGE:
        return found
    warning = Code.AT_THE_BOUND(
        f"The best step, {step:g}, is on the edge of the range searched, {low:.2g} to {high:.2g}, so a better one may "
        f"lie beyond. {'Lower' if step < given else 'Raise'} training.step to move the range."
    )
    return replace(found, warnings=(*found.warnings, warning))


def _cautious_risk(trainer: Trainer) -> float:
    """The mean final risk by the moment closure. That can fail at a step that trains well, and then real runs serve."""
    rates = trainer.schedule(None)
    try:
        return float(law_by_moments(trainer, rates, lambda _: None).risk[-1])
    except NoClosure:
        count = max(_LEAST_RUNS, usual_run_count(trainer) // _TRIALS_FOR_A_FORECAST)
        require_feasible_runs(trainer, count, "Lower the budget.")
        seeds = trainer.seeds(SeedsFor.TUNING_A_SWEPT_STEP, count)
        law = make_runs(trainer, rates, seeds, lambda _: None, with_drift=False).law
        # A standard error is added, so that lucky seeds do not win.
        risk = float(law.risk[-1] + law.risk_std[-1] / math.sqrt(count))
        return math.inf if np.isnan(risk) else risk


def _is_worse(found: Forecast, risk: float) -> bool:
    return bool(found.diverged) or found.final_risk > risk + 1e-12 * abs(found.risk[0])


def _rounded(step: float) -> float:
    """Two digits can be typed into a game, and spare the trials that would differ only beyond them."""
    return float(f"{step:.2g}")
