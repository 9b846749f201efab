"""What a sweep of forecasts holds fixed and what it retunes, so that its choices compare fairly."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from mfgfl.errors import InputError, suggest
from mfgfl.game.game import Game
from mfgfl.training.round_cost import round_cost
from mfgfl.training.trainer import Trainer
from mfgfl.verbs.sweep.axes import described
from mfgfl.verbs.sweep.job import Job

_UNITS = ("uploads", "gradients", "rounds")


def fair_options(job: Job, hold: str | None, budget: int | None, retune: bool) -> dict[str, Any]:
    """`hold` and `budget` are None where the user's own keys or schedule set the rounds."""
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


def with_clock(game: Game, rounds: int, step: float, fault_horizon: float | None) -> Game:
    """Each fault keeps its share of `fault_horizon`: at a fixed time, a small step would end the run before it."""
    settings = {"training.rounds": rounds, "training.step": step, "horizon": None}
    if fault_horizon:
        stretch = rounds * game.training.steps_per_round * step / fault_horizon
        settings |= {f"fault.{place}.time": fault.time * stretch for place, fault in enumerate(game.fault, 1)}
    return game.updated(settings)


def _own_cost(job: Job, unit: str) -> float:
    try:
        cost = job.game.round_count * round_cost(Trainer(job.loaded(job.game)))[unit]
    except InputError as error:
        raise InputError(f"The default budget is the cost of the game as given, which cannot run: {error}") from None
    return round(cost) if abs(cost - round(cost)) < 1e-10 * cost else cost


def _swept_keys(axes: dict[str, list[Any]]) -> set[str]:
    """With those inside a whole [training] table."""
    tables = [table for table in described("training", axes.get("training", [{}])) if isinstance(table, Mapping)]
    return {*axes, *(f"training.{key}" for table in tables for key in table)}
