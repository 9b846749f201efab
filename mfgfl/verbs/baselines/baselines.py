"""The verb `baselines`."""

from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from mfgfl.engines.description import described_model
from mfgfl.engines.solved_game import solved_types
from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.game.training_settings import ALGORITHMS
from mfgfl.progress import showing_progress
from mfgfl.replay.fitting import prepared
from mfgfl.replay.solved_rates import equilibrium_of
from mfgfl.results.baselines import Baselines
from mfgfl.results.comparison import Comparison
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.held_out import overfitting_remedy
from mfgfl.results.recipe import stored_numbers
from mfgfl.training.held_out import HeldOutRows
from mfgfl.training.least_risk import estimation_error, least_risk
from mfgfl.training.round_cost import rows_a_round
from mfgfl.training.schedules import Schedule
from mfgfl.training.scoring import by_round, scored_rounds
from mfgfl.training.trainer import SeedsFor, Trainer
from mfgfl.training.warnings import run_warnings
from mfgfl.verbs.baselines.rivals import bound_warnings, late_gain_warnings, tuned_baselines
from mfgfl.warnings import Code, distinct, log_warnings
from mfgfl_solvers.federated.round import RateTable
from mfgfl_solvers.models.predictor import MISFIT
from mfgfl_solvers.runtime.arrays import Floats, Integers


class _Scored(NamedTuple):
    risk: Floats
    """(round,), infinite from an overflow on, and at the end of a run that diverged. NaN in unscored rounds."""
    score: Floats
    """(split, metric), at the end."""
    model: Floats


def baselines(result: Equilibrium | Comparison, game: Game | None = None, seeds: int = 20) -> Baselines:
    """Train under a result's rates, and under tuned baselines within the same bounds, on the same fresh `seeds`.

    The baselines are tuned for the risk, which with `data.validation` is the validation loss. Test rows only judge.

    Training follows `game`, which is the result's own by default. Pass it for a loaded result whose table or
    callables were in memory, or pass a changed one to test the rates under other conditions. When a shared plan meets
    another table, the baselines are tuned on the plan's own table too.
    """
    solved = equilibrium_of(result, "baselines")
    if not isinstance(seeds, Integral) or seeds < 2:
        raise InputError(f"seeds should be a whole number, at least 2 for an error bar, not {seeds!r}.")
    with showing_progress("Preparing the baselines") as progress, np.errstate(all="ignore"):
        population = solved_types(solved, None).population if game is None else None
        trainer, replay = prepared(game or solved.game, solved, population)
        rivals = tuned_baselines(solved, trainer, int(seeds), progress)
        settings = {"schedule": {}} | {name: own.settings for name, own in rivals.tuned.items()}
        schedules = [replay, *(family.build(trainer, settings[name]) for name, family in rivals.families.items())]
        progress.label = "Running fresh seeds"
        fresh = trainer.seeds(SeedsFor.SCORING_BASELINES, int(seeds))
        scored = []
        for own in schedules:
            scored.append(_scored_runs(trainer, fresh, own, scored_rounds(trainer.game)))
            progress.advance_to(len(scored) / len(schedules))
        progress.label = "Finding the least risk"
        best_run = min((one for row in scored for one in row), key=lambda one: one.risk[-1])
        optimum, doubts = least_risk(trainer, best_run.model)
        floors = {} if doubts else _floors(trainer, optimum.weights)
        on_test_rows = _on_test_rows(trainer, fresh, scored)
    scorer = trainer.scorer
    report = Baselines(
        origin=trainer.origin,
        warnings=distinct([*run_warnings(trainer), *replay.warnings, *doubts]),
        objective=solved.objective,
        least_risk=optimum.risk,
        **floors,
        **trainer.guarantee(replay),
        **on_test_rows,
        **described_model(trainer.population),
        **_recipes(trainer, dict(zip(rivals.families, schedules[1:], strict=True))),
        **_rounds_at_bounds(trainer, replay, rivals.highest_rate),
        tuned_on_pilot=rivals.is_on_pilot,
        risk_is_validation_loss="validation" in scorer.splits and not trainer.game.cost.target,
        contenders=tuple(settings),
        clients=trainer.setup.candidate_names,
        seeds=np.array(fresh),
        tuning_seeds=np.array(rivals.seeds),
        **stored_numbers("setting", list(settings.values())),
        risk=np.array([[one.risk for one in row] for row in scored]),
        splits=scorer.splits or None,
        metrics=scorer.metrics or None,
        score=np.array([[one.score for one in row] for row in scored]) if scorer.splits else None,
    )
    advice = []
    if not report.overfits:  # Where a closer fit is a worse model, advice on how to fit more closely would harm.
        advice = [*bound_warnings(trainer, rivals, report), *late_gain_warnings(rivals, report)]
    elif Code.OVERFITS not in report.warning_codes:
        remedy = overfitting_remedy(bool(report.risk_is_validation_loss))
        advice = [Code.OVERFITS(f"The schedule overfits: a looser fit does better on the test rows. {remedy}")]
    report = replace(report, warnings=(*report.warnings, *advice))
    log_warnings(report.warnings)
    return report


def _on_test_rows(trainer: Trainer, seeds: Integers, contenders: list[list[_Scored]]) -> dict[str, Any]:
    """Every contender is tuned for the risk, so all of them may overfit, and two untuned references show that."""
    federation = trainer.population.federation
    data = trainer.game.data
    if not (federation and federation.test and data and data.test):
        return {}
    ends = {"the game's own run": trainer.game.round_count, "the untrained model": 0}
    references = [_scored_runs(trainer, seeds, trainer.schedule(None), np.array([end])) for end in ends.values()]
    rows = HeldOutRows(trainer, federation.test, data.test.by == "client")
    losses = [rows.losses(np.array([one.model for one in runs]), MISFIT) for runs in (*contenders, *references)]
    return {
        "references": tuple(ends),
        "reference_score": np.array([[one.score for one in runs] for runs in references]),
        "test_difference_error": np.array([losses[0].minus(own).error for own in losses]),
    }


def _floors(trainer: Trainer, optimum: Floats) -> dict[str, Any]:
    if (error := estimation_error(trainer, optimum)) is None:
        return {}
    drawn = trainer.game.round_count * rows_a_round(trainer)
    return {
        "noise_floor": error / drawn if trainer.game.training.batch_rows else None,
        # A fleet has more rows than its pilot.
        "table_error": None if trainer.game.fleet_size else error / trainer.population.sizes.sum(),
    }


def _rounds_at_bounds(trainer: Trainer, replay: Schedule, highest: Floats) -> dict[str, Any]:
    if not isinstance(replay.rates, RateTable):
        return {}
    clients = trainer.setup.participation.candidates
    highest = highest[clients] if len(highest) > 1 else highest
    at_zero, at_bound = np.zeros((2, clients.size), np.int64)
    for index in range(trainer.game.round_count):
        rates = replay.rates.of(index, clients)
        at_zero += ~rates.any(axis=1)
        at_bound += np.isclose(rates, highest, rtol=1e-6, atol=0).any(axis=1) & rates.any(axis=1)
    return {"rounds_at_zero": at_zero, "rounds_at_bound": at_bound}


def _scored_runs(trainer: Trainer, seeds: Integers, schedule: Schedule, rounds: Integers) -> list[_Scored]:
    limit = trainer.risk_limit(seeds[0])
    return [_score(trainer, path, rounds, limit) for path in trainer.run_many(seeds, schedule, kept_rounds=rounds)]


def _score(trainer: Trainer, path: Floats, rounds: Integers, limit: float) -> _Scored:
    """`path` has the models after these `rounds`."""
    risk = trainer.scorer.risk(np.where(np.isfinite(path), path, 0.0))
    risk = np.where(np.isfinite(risk) & np.isfinite(path).all(axis=1), risk, np.inf)
    if abs(risk[-1]) > limit or np.isinf(risk[-1]):
        risk[-1] = np.inf
        no_score = np.full((len(trainer.scorer.splits), len(trainer.scorer.metrics)), np.nan)
        return _Scored(by_round(risk, rounds), no_score, path[0])
    score = trainer.scorer.history(path[-1:])[1].pooled[0]
    return _Scored(by_round(risk, rounds), score, path[-1].copy())


def _recipes(trainer: Trainer, schedules: dict[str, Schedule]) -> dict[str, Any]:
    """The fields that `export` needs. All the schedules group the clients alike, by their bounds."""
    tables = [own.rates for own in schedules.values() if isinstance(own.rates, RateTable)]
    rates = np.array([table.values for table in tables])
    participation = trainer.setup.participation
    constants = [{key: values[0] for key, values in own.constants.items()} for own in schedules.values()]
    return {
        "cohort": participation.seats,
        "start": trainer.fixed_start,
        "algorithms": tuple(_algorithm_name(name, own, trainer) for name, own in schedules.items()),
        "rates": rates if np.ptp(rates, axis=3).any() else rates[..., :1],
        "rate_type": tables[0].columns[participation.candidates] if rates.shape[2] > 1 else None,
        **stored_numbers("constant", constants),
    }


def _algorithm_name(family: str, schedule: Schedule, trainer: Trainer) -> str:
    """A family is named after its algorithm, or else it is a curve on the game's algorithm or on FedAvg."""
    training = trainer.game.training
    if schedule.algorithm is None or schedule.algorithm is getattr(training.algorithm, "function", None):
        return training.algorithm_name
    return family if family in ALGORITHMS else "fedavg"
