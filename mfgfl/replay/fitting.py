"""Fitting a result's schedule or feedback policy to a game that is about to be trained."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mfgfl.engines.grid.solved_policy import solved_feedback
from mfgfl.engines.solved_game import solved_types
from mfgfl.errors import InputError
from mfgfl.replay.feedback import feedback_rates
from mfgfl.replay.solved_rates import (
    added_rate,
    equilibrium_of,
    rates_by_round,
    replay_warnings,
    type_by_client,
)
from mfgfl.results.equilibrium import Equilibrium, GridEquilibrium, ScheduleEquilibrium
from mfgfl.results.joint_plan import JointPlan, is_shared
from mfgfl.results.result import Result
from mfgfl.results.tables import listed
from mfgfl.text import composed
from mfgfl.training.schedules import Schedule, rate_table
from mfgfl.training.trainer import Trainer
from mfgfl.warnings import Code
from mfgfl_solvers.federated.rules import Algorithm
from mfgfl_solvers.planning.joint.plan import Plan
from mfgfl_solvers.runtime.arrays import Integers

_MISFIT = "The result does not fit this game:"


def schedule_for(trainer: Trainer, given: Any) -> Schedule:
    """From any `schedule` that `train` takes."""
    return (
        replay_of(equilibrium_of(given, "schedule"), trainer) if isinstance(given, Result) else trainer.schedule(given)
    )


def replay_of(result: Equilibrium, trainer: Trainer) -> Schedule:
    game, solved = trainer.game, result.game
    if game.training.algorithm == "centralized":
        raise InputError(f'{_MISFIT} it has rates by client, and "centralized" training has no clients.')
    kinds = _types_of_clients(result, trainer)
    weights = [list(map(composed, names)) for names in (result.parameters, trainer.population.parameters)]
    _require_same_names("weights", *weights)
    if weights[0] != weights[1]:
        raise InputError(f"{_MISFIT} its weights are in another order: {listed(result.parameters)}.")
    if result.rounds and result.rounds != game.round_count:
        raise InputError(f"{_MISFIT} it has {result.rounds} rounds, and the game {game.round_count}.")
    if not result.rounds and not math.isclose(solved.duration, game.duration, rel_tol=1e-9):
        raise InputError(f"{_MISFIT} its horizon is {solved.duration:g}, and the game's rounds last {game.duration:g}.")
    warnings, federation = replay_warnings(result), trainer.population.federation
    if result.rounds and not math.isclose(solved.round_length, game.round_length):
        warnings.append(
            Code.OTHER_STEPS(
                f"The result was solved for {solved.training.steps_per_round} local steps of {solved.training.step:g}. "
                f"Its Λ now multiplies training.step = {game.training.step:g}, "
                f"for {game.training.steps_per_round} steps."
            )
        )
    if federation and federation.sha256 != result.origin.data_sha256 and not is_shared(result):
        warnings.append(Code.OTHER_TABLE("The table differs from the one that the result was solved on."))
    if isinstance(result, GridEquilibrium):
        policy = solved_feedback(result, solved_types(result, game))
        step_length = solved.round_length / game.training.steps_per_round if result.rounds else game.training.step
        return Schedule(feedback_rates(policy, kinds, step_length, added_rate(result)), warnings=tuple(warnings))
    assert isinstance(result, ScheduleEquilibrium)
    rates = rate_table(rates_by_round(result, game), kinds)
    if not isinstance(result, JointPlan):
        return Schedule(rates, warnings=tuple(warnings))
    return Schedule(rates, _planned_algorithm(result, trainer), warnings=(*warnings, *_plan_warnings(result, trainer)))


def _planned_algorithm(plan: JointPlan, trainer: Trainer) -> Algorithm | None:
    if not plan.plans_server:
        return None
    client, server = trainer.setup.problem.algorithm
    if server.momentum_form() is None:
        raise InputError(
            f"{_MISFIT} it plans the server's step and momentum, and {trainer.game.training.algorithm} has a server "
            "rule of its own. Train it with fedavg."
        )
    return Plan(plan.schedule, plan.server_step, plan.server_momentum).algorithm(client)


def _plan_warnings(plan: JointPlan, trainer: Trainer) -> Iterator[str]:
    if (seats := trainer.setup.participation.seats) != plan.cohort:
        yield Code.OTHER_COHORTS(
            f"The plan is for cohorts of {plan.cohort:,} clients, and this game's have {seats:,}. "
            f"Set training.{trainer.game.training.cohort_key} to match, or plan again."
        )
    yield from trainer.game.training.overruled_by_plan() if plan.plans_server else ()


def _types_of_clients(result: Equilibrium, trainer: Trainer) -> Integers:
    if is_shared(result):
        return np.zeros(len(trainer.population.names), np.int64)
    solved = {composed(name): kind for name, kind in type_by_client(result).items()}
    names = [composed(name) for name in trainer.population.names]
    _require_same_names("clients", list(solved), names)
    kinds = np.array([solved[name] for name in names], np.int64)
    if lacking := [names[client] for client in np.flatnonzero((kinds < 0) & (trainer.population.sizes > 0))]:
        raise InputError(f"{_MISFIT} it has no rates for {listed(lacking)}, which had no training rows.")
    return np.maximum(kinds, 0)


def _require_same_names(what: str, solved: Sequence[str], given: Sequence[str]) -> None:
    sides = {"result": sorted(set(solved) - set(given)), "game": sorted(set(given) - set(solved))}
    if differences := [f"only the {side} has {listed(names)}" for side, names in sides.items() if names]:
        raise InputError(f"{_MISFIT} of the {what}, {' and '.join(differences)}.")
