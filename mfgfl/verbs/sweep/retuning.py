"""One choice of a sweep of forecasts: as many rounds as its budget buys, at its own best step."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.progress import part_of
from mfgfl.results.forecast import Forecast
from mfgfl.training.closure import NoClosure
from mfgfl.training.round_cost import round_cost
from mfgfl.training.trainer import Trainer
from mfgfl.training.tuning import Range, tune
from mfgfl.verbs.forecast.by_moments import law_by_moments
from mfgfl.verbs.forecast.by_runs import affordable_runs, make_runs, require_feasible_runs
from mfgfl.verbs.forecast.forecast import forecast
from mfgfl.verbs.sweep.budget import with_clock
from mfgfl.warnings import Code

_REACH = 1000
"""Steps are searched this far on either side of the game's."""
_NEAR_THE_EDGE = 1.25
_TRIALS = 32
_RETUNING = 8
"""The purpose of its seeds, which are not the final forecast's."""
_TRIALS_FOR_A_FORECAST, _LEAST_RUNS = 10, 4


def forecast_choice(
    game: Game, schedule: Any, options: dict[str, Any], report: Callable[[float], None]
) -> tuple[Forecast, dict[str, Any]]:
    """The forecast, whose `seconds` include the retuning, and what its summary gains in a sweep."""
    started = time.perf_counter()
    trainer = Trainer(game)
    rounds = game.round_count
    warnings = []
    cost, unit, budget = round_cost(trainer), options["hold"], options["budget"]
    if unit:
        rounds = math.floor(budget / cost[unit] * (1 + 1e-9))
        if not rounds:
            raise InputError(f"One round takes {cost[unit]:,.0f} {unit}, and the budget is {budget:,.0f}.")
        if not math.isclose(spent := rounds * cost[unit], budget, rel_tol=2e-9):
            warnings.append(
                Code.UNEVEN_BUDGET(
                    f"The budget of {budget:,.0f} {unit} is no whole number of rounds, so only {spent:,.0f} are spent."
                )
            )

    def game_at(step: float) -> Game:
        return with_clock(game, rounds, step, options.get("fault_horizon"))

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
    tuned = tune(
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
        found = forecast(trainer_at(step := _rounded(step / 2)).game)
    if _NEAR_THE_EDGE * low < step < high / _NEAR_THE_EDGE:
        return found
    warning = Code.AT_THE_BOUND(
        f"The best step, {step:g}, is on the edge of the range searched, {low:.2g} to {high:.2g}, so a better one may "
        f"lie beyond. {'Lower' if step < given else 'Raise'} training.step to move the range."
    )
    return replace(found, warnings=(*found.warnings, warning))


def _cautious_risk(trainer: Trainer) -> float:
    """The mean final risk. The closure often fails at a step that still trains well, so real runs stand in there."""
    rates = trainer.schedule(None)
    try:
        return float(law_by_moments(trainer, rates, lambda _: None).risk[-1])
    except NoClosure:
        count = max(_LEAST_RUNS, affordable_runs(trainer) // _TRIALS_FOR_A_FORECAST)
        require_feasible_runs(trainer, count, "Lower the budget.")
        law = make_runs(trainer, rates, trainer.seeds(_RETUNING, count), lambda _: None, with_drift=False).law
        # A standard error is added, so that lucky seeds do not win.
        risk = float(law.risk[-1] + law.risk_std[-1] / math.sqrt(count))
        return math.inf if np.isnan(risk) else risk


def _is_worse(found: Forecast, risk: float) -> bool:
    return bool(found.diverged) or found.final_risk > risk + 1e-12 * abs(found.risk[0])


def _rounded(step: float) -> float:
    """Two digits can be typed into a game, and spare the trials that would differ only beyond them."""
    return float(f"{step:.2g}")
