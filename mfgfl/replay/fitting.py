"""Fitting a result's schedule, feedback policy or recommendation to a game that is about to be trained."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mfgfl.engines.grid.solved_policy import solved_feedback
from mfgfl.engines.solved_game import solved_types
from mfgfl.errors import InputError
from mfgfl.game.game import Game, require_game
from mfgfl.game.training_settings import Training
from mfgfl.problem.population import Population
from mfgfl.replay.feedback import step_rates
from mfgfl.replay.solved_rates import (
    added_rate,
    equilibrium_of,
    rates_by_round,
    replay_warnings,
    type_by_client,
)
from mfgfl.results.equilibrium import Equilibrium, ScheduleEquilibrium
from mfgfl.results.feedback import FeedbackEquilibrium
from mfgfl.results.joint_plan import JointPlan, is_shared
from mfgfl.results.result import Result
from mfgfl.results.tables import listed
from mfgfl.results.tuned import Tuned
from mfgfl.text import composed
from mfgfl.training.families import given_constants
from mfgfl.training.privacy import mean_in
from mfgfl.training.schedules import Schedule, rate_table
from mfgfl.training.trainer import Trainer
from mfgfl.warnings import Code, CodedWarning
from mfgfl_solvers.federated.algorithms.fedavgm import ServerMomentum
from mfgfl_solvers.federated.rules import ServerRule
from mfgfl_solvers.planning.plan import SERVER_CONSTANTS
from mfgfl_solvers.runtime.arrays import Floats, Integers

_MISFIT = "The result does not fit this game:"
_HARMLESS_NOISE_CHANGE = 0.1


def prepared(game: Game, given: Any, population: Population | None = None) -> tuple[Trainer, Schedule]:
    """A trainer, and the schedule for anything that `train` takes as one. A plan may change the game's algorithm."""
    require_game(game)
    if not isinstance(given, Result):
        trainer = Trainer(game, population)
        return trainer, trainer.schedule(given)
    result = given if isinstance(given, Tuned) else equilibrium_of(given, "schedule")
    warnings: list[str] = []
    planned = result.recipe().training if isinstance(result, Tuned) else result.game.training
    if isinstance(result, Tuned):
        game, warnings = _with_algorithm_of(planned, game, own=result.game.training)
    elif isinstance(result, JointPlan) and result.carries_algorithm:
        game, warnings = _with_algorithm_of(planned, game)
    if result.game.privacy and not game.privacy:
        warnings.append(
            Code.OTHER_PRIVACY("The result was made for [privacy], and this game has none, so it is NOT private.")
        )
    trainer = Trainer(game, population)
    schedule = _replay_of_tuned(result, trainer) if isinstance(result, Tuned) else _replay_of_solved(result, trainer)
    if isinstance(result, Tuned | JointPlan):
        _require_constants_taken(schedule, trainer)
        warnings += _algorithm_warnings(planned, game.training, schedule)
    return trainer, schedule._replace(warnings=(*schedule.warnings, *warnings))


def _with_algorithm_of(planned: Training, game: Game, own: Training | None = None) -> tuple[Game, list[str]]:
    """The game under the planned algorithm, with any warning.

    A game that names the same algorithm keeps its own settings of it, and so lends a stored plan its rules.
    Another algorithm is replaced with a warning, unless it is the default or that of the result's `own` game.
    """
    training = game.training
    if training.algorithm_name == planned.algorithm_name:
        return game, []
    if training.algorithm == "centralized":
        raise InputError(f'{_MISFIT} it is for {planned.algorithm_name}, and "centralized" training has no clients.')
    settings = dict.fromkeys(training.traits.keys)
    settings |= {key: getattr(planned, key) for key in ("algorithm", "server_step", *planned.traits.keys)}
    warning = Code.IGNORED_SETTING(
        f"training.algorithm, {training.algorithm_name}, is ignored: the plan is for {planned.algorithm_name}."
    )
    planned_game = game.updated({f"training.{key}": value for key, value in settings.items()})
    is_expected = training.algorithm_name in ("fedavg", own and own.algorithm_name)
    return planned_game, [] if is_expected else [warning]


def _require_constants_taken(schedule: Schedule, trainer: Trainer) -> None:
    """A game without [privacy] has no clip, and gets a warning of its own."""
    taken = {*SERVER_CONSTANTS, "clip", *given_constants(trainer.problem_under(schedule).algorithm)}
    if lost := schedule.constants.keys() - taken:
        raise InputError(
            f"{_MISFIT} it tuned {listed(sorted(lost))}, which the `ranges` of this game's rules do not name."
        )


def _algorithm_warnings(planned: Training, training: Training, schedule: Schedule) -> Iterator[str]:
    """Of what the plan took as given, and the game has otherwise."""
    if _acts_as(planned, schedule) != _acts_as(training, schedule):
        yield Code.OTHER_ALGORITHM(
            f"The plan was made for {planned.algorithm_name}, and may not suit this game's {training.algorithm_name}."
        )
        return
    assumed = {"server_step": planned.server_step} | planned.rule_settings
    actual = {"server_step": training.server_step} | training.rule_settings
    if keys := [key for key in assumed if key not in schedule.constants and assumed[key] != actual[key]]:
        settings = " and ".join(f"training.{key} = {assumed[key]}" for key in keys)
        yield Code.OTHER_ALGORITHM(f"The plan was made for {settings}, and may not suit this game's.")


def _acts_as(training: Training, schedule: Schedule) -> str:
    """A planned momentum makes FedAvg and FedAvgM one algorithm."""
    is_as_fedavg = training.algorithm == "fedavgm" and "server_momentum" in schedule.constants
    return "fedavg" if is_as_fedavg else training.algorithm_name


def _replay_of_solved(result: Equilibrium, trainer: Trainer) -> Schedule:
    game = trainer.game
    solved = result.game
    if game.training.algorithm == "centralized":
        raise InputError(f'{_MISFIT} it has rates by client, and "centralized" training has no clients.')
    kinds = _types_of_clients(result, trainer)
    solved_weights = list(map(composed, result.parameters))
    own_weights = list(map(composed, trainer.population.parameters))
    _require_same_names("weights", solved_weights, own_weights)
    if solved_weights != own_weights:
        raise InputError(f"{_MISFIT} its weights are in another order: {listed(result.parameters)}.")
    if result.rounds and result.rounds != game.round_count:
        raise InputError(f"{_MISFIT} it has {result.rounds} rounds, and the game {game.round_count}.")
    if not result.rounds and not math.isclose(solved.duration, game.duration, rel_tol=1e-9):
        raise InputError(f"{_MISFIT} its horizon is {solved.duration:g}, and the game's rounds last {game.duration:g}.")
    warnings = replay_warnings(result)
    federation = trainer.population.federation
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
    if isinstance(result, FeedbackEquilibrium):
        policy = solved_feedback(result, solved_types(result, game))
        step_length = solved.round_length / game.training.steps_per_round if result.rounds else game.training.step
        feedback = step_rates(policy, kinds, step_length, game.duration, added_rate(result))
        return Schedule(feedback, warnings=tuple(warnings))
    assert isinstance(result, ScheduleEquilibrium)
    rates = rate_table(rates_by_round(result, game), kinds)
    if not isinstance(result, JointPlan):
        return Schedule(rates, warnings=tuple(warnings))
    server = trainer.setup.problem.algorithm.server
    if result.plans_server and not result.carries_algorithm and type(server) not in (ServerRule, ServerMomentum):
        raise InputError(
            f"{_MISFIT} it plans the server's step and momentum, and {game.training.algorithm_name} has a "
            "server rule of its own. Train it with fedavg."
        )
    warnings += _cohort_warnings(result.cohort, trainer)
    warnings += game.training.overruled_by_plan() if result.plans_server else []
    return Schedule(rates, constants=result.constants, warnings=tuple(warnings))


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


def _replay_of_tuned(tuned: Tuned, trainer: Trainer) -> Schedule:
    """The learning rates ηΛ are the recommended ones, whatever the game's own η."""
    recipe = tuned.recipe()
    game = trainer.game
    if len(recipe.rates) != game.round_count:
        raise InputError(f"{_MISFIT} it has {len(recipe.rates)} rounds, and the game {game.round_count}.")
    rates = recipe.rates * (recipe.training.step / game.training.step)
    if rates.shape[2] > 1:
        rates = _by_weight(rates, tuned.parameters, trainer.population.parameters)
    kinds = np.zeros(len(trainer.setup.names), np.int64)
    if recipe.type_of_client is not None:
        known = {composed(name): kind for name, kind in recipe.type_of_client.items()}
        if new := [name for name in trainer.setup.candidate_names if composed(name) not in known]:
            raise InputError(f"{_MISFIT} it has rates by client, and none for {listed(new)}.")
        kinds = np.array([known.get(composed(name), 0) for name in trainer.setup.names], np.int64)
    return Schedule(
        rate_table(rates, kinds), constants=recipe.constants, warnings=tuple(_tuning_warnings(tuned, trainer))
    )


def _by_weight(rates: Floats, planned: Sequence[str], wanted: Sequence[str]) -> Floats:
    """Weights are matched by name. One that the tuning never saw gets the median rate of its nearest kin."""
    places: dict[str, list[int]] = {}
    for place, name in enumerate(planned):
        for group in _groups_of(composed(name)):
            places.setdefault(group, []).append(place)

    def kin_of(name: str) -> list[int]:
        # A category's input is 0 or 1, so where its column had only one, the intercept's rate is safe.
        groups = _groups_of(composed(name)) + ["intercept→"] * ("=" in name)
        return next((places[group] for group in groups if group in places), [])

    kin = list(map(kin_of, wanted))
    if new := [name for name, own in zip(wanted, kin, strict=True) if not own]:
        raise InputError(f"{_MISFIT} it has a rate for each weight, and none for {listed(new)}.")
    return np.stack([np.median(rates[..., own], axis=2) if own[1:] else rates[..., own[0]] for own in kin], axis=2)


def _groups_of(weight: str) -> list[str]:
    """From the narrowest: the weight itself, its input over all classes, and a category's column."""
    own_input = weight.rpartition("→")[0] or weight
    return [weight, f"{own_input}→", *[f"{weight.partition('=')[0]}="] * ("=" in own_input)]


def _tuning_warnings(tuned: Tuned, trainer: Trainer) -> Iterator[str]:
    planned = tuned.game.training
    training = trainer.game.training
    if keys := [key for key in ("local_steps", "epochs", "batch") if getattr(planned, key) != getattr(training, key)]:
        settings = " and ".join(f"training.{key} = {getattr(planned, key)}" for key in keys)
        yield Code.OTHER_STEPS(f"The recommendation was tuned for {settings}, and may not suit this game's.")
    if (data := trainer.game.data) and tuned.game.data and data.standardize != tuned.game.data.standardize:
        yield Code.OTHER_TABLE("data.standardize differs from the tuning's, so the rates are for other scales.")
    if trainer.game.privacy and not tuned.game.privacy:
        yield Code.OTHER_PRIVACY("The recommendation was tuned without [privacy], and may not suit its noise.")
    if (privacy := trainer.game.privacy) and tuned.game.privacy:
        mean = mean_in(trainer.setup.problem)
        assert mean
        if not math.isclose(mean.noise_multiplier, tuned.noise_multiplier or 0.0, rel_tol=_HARMLESS_NOISE_CHANGE):
            yield Code.OTHER_PRIVACY(
                f"The recommendation was tuned for a noise multiplier of {tuned.noise_multiplier:.3g}, and may not "
                f"suit this game's {mean.noise_multiplier:.3g}."
            )
        if privacy.clip not in (tuned.game.privacy.clip, tuned.clip) and "clip" in tuned.settings:
            yield Code.IGNORED_SETTING(f"privacy.clip is ignored: the recommendation has its own, {tuned.clip:.3g}.")
    yield from _cohort_warnings(tuned.cohort, trainer)


def _cohort_warnings(planned: int, trainer: Trainer) -> Iterator[CodedWarning]:
    if (seats := trainer.setup.participation.seats) != planned:
        yield Code.OTHER_COHORTS(
            f"The plan is for cohorts of {planned:,} clients, and this game's have {seats:,}. "
            f"Set training.{trainer.game.training.cohort_key} to match, or plan again."
        )
