"""The verb `baselines`."""

from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from mfgfl.engines.solved_game import solved_types
from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.progress import showing_progress
from mfgfl.replay.fitting import replay_of
from mfgfl.replay.solved_rates import equilibrium_of
from mfgfl.results.baselines import Baselines
from mfgfl.results.comparison import Comparison
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.result import Origin, log_warnings
from mfgfl.training.divergence import risk_limit
from mfgfl.training.least_risk import estimation_error, least_risk
from mfgfl.training.round_cost import round_cost
from mfgfl.training.schedules import Schedule
from mfgfl.training.trainer import Trainer
from mfgfl.training.warnings import run_warnings
from mfgfl.verbs.baselines.bound import bound_warnings
from mfgfl.verbs.baselines.tuned import rate_bounds, tuned_baselines
from mfgfl.warnings import Code, distinct
from mfgfl_solvers.federated.rates import RateTable
from mfgfl_solvers.runtime.arrays import Floats, Integers

_SCORING = 1


class _Scored(NamedTuple):
    risk: Floats
    """(round,), infinite from an overflow on, and at the end of a run that diverged."""
    score: Floats
    """(split, metric), at the end."""
    model: Floats


def baselines(result: Equilibrium | Comparison, game: Game | None = None, seeds: int = 20) -> Baselines:
    """Train under a result's rates, and under tuned baselines within the same bounds, on the same fresh `seeds`.

    Training follows `game`, which is the result's own by default. Pass it for a loaded result whose table or
    callables were in memory, or pass a changed one to test the rates under other conditions. When a shared plan meets
    another table, the baselines are tuned on the plan's own table too.
    """
    solved = equilibrium_of(result, "baselines")
    if not isinstance(seeds, Integral) or seeds < 2:
        raise InputError(f"seeds should be a whole number, at least 2 for an error bar, not {seeds!r}.")
    with showing_progress("Preparing the baselines") as progress, np.errstate(all="ignore"):
        trainer = Trainer(solved.game, solved_types(solved, None).population) if game is None else Trainer(game)
        replay, rivals = replay_of(solved, trainer), tuned_baselines(solved, trainer, int(seeds), progress)
        settings = {"schedule": {}} | {name: own.settings for name, own in rivals.tuned.items()}
        schedules = [replay, *(family.build(trainer, settings[name]) for name, family in rivals.families.items())]
        progress.label = "Running fresh seeds"
        fresh = trainer.seeds(_SCORING, int(seeds))
        limit = risk_limit(trainer, trainer.start(fresh[0]))
        scored = []
        for own in schedules:
            scored.append([_score(trainer, path, limit) for path in trainer.run_many(fresh, own)])
            progress.advance_to(len(scored) / len(schedules))
        progress.label = "Finding the least risk"
        optimum, doubts = least_risk(trainer, min((one for row in scored for one in row), key=_final_risk).model)
        floors = {} if doubts else _floors(trainer, optimum.weights)
        references = _references(trainer, fresh, limit)
    scorer, federation = trainer.scorer, trainer.population.federation
    setting_names = tuple(dict.fromkeys(key for own in settings.values() for key in own))
    report = Baselines(
        origin=Origin.of(trainer.game, federation.sha256 if federation else ""),
        warnings=distinct([*run_warnings(trainer), *replay.warnings, *doubts]),
        objective=solved.objective,
        least_risk=optimum.risk,
        **floors,
        **references,
        **_rounds_at_bounds(solved, trainer, replay),
        tuned_on_pilot=rivals.is_on_pilot,
        contenders=tuple(settings),
        seeds=np.array(fresh),
        tuning_seeds=np.array(rivals.seeds),
        setting_names=setting_names,
        setting_values=np.array([[own.get(key, np.nan) for key in setting_names] for own in settings.values()]),
        risk=np.array([[one.risk for one in row] for row in scored]),
        splits=scorer.splits or None,
        metrics=scorer.metrics or None,
        score=np.array([[one.score for one in row] for row in scored]) if scorer.splits else None,
    )
    advice = []
    if not report.overfits:
        advice = [*bound_warnings(solved, trainer, rivals, report), *rivals.warnings(report)]
    elif Code.OVERFITS not in report.warning_codes:
        advice = [Code.OVERFITS(f"The schedule overfits: on held-out rows, {report.best_on_test} does better.")]
    report = replace(report, warnings=(*report.warnings, *advice))
    log_warnings(report.warnings)
    return report


def _final_risk(scored: _Scored) -> float:
    return float(scored.risk[-1])


def _references(trainer: Trainer, seeds: Integers, limit: float) -> dict[str, Any]:
    """Every contender is tuned for training risk, so all of them may overfit."""
    if "test" not in trainer.scorer.splits:
        return {}
    paths = trainer.run_many(seeds, trainer.schedule(None))
    models = {"the game's own run": paths, "the untrained model": paths[:, :1]}
    scores = [[_score(trainer, path, limit).score for path in own] for own in models.values()]
    return {"references": tuple(models), "reference_score": np.array(scores)}


def _floors(trainer: Trainer, optimum: Floats) -> dict[str, Any]:
    if (error := estimation_error(trainer, optimum)) is None:
        return {}
    drawn = trainer.game.round_count * round_cost(trainer)["gradients"]
    return {
        "noise_floor": error / drawn if trainer.game.training.batch_rows else None,
        "table_error": error / trainer.population.sizes.sum(),
    }


def _rounds_at_bounds(solved: Equilibrium, trainer: Trainer, replay: Schedule) -> dict[str, Any]:
    if not isinstance(replay.rates, RateTable):
        return {}
    clients, (_, highest) = trainer.setup.participation.candidates, rate_bounds(solved, trainer)
    highest = highest[clients] if len(highest) > 1 else highest
    at_zero, at_bound = np.zeros((2, clients.size), np.int64)
    for index in range(trainer.game.round_count):
        rates = replay.rates.of(index, clients)
        at_zero += ~rates.any(axis=1)
        at_bound += np.isclose(rates, highest, rtol=1e-6, atol=0).any(axis=1) & rates.any(axis=1)
    names = tuple(trainer.population.names[client] for client in clients)
    return {"clients": names, "rounds_at_zero": at_zero, "rounds_at_bound": at_bound}


def _score(trainer: Trainer, path: Floats, limit: float) -> _Scored:
    risk = np.full(len(path), np.inf)
    finite = path[np.isfinite(path).all(axis=1)]
    values = trainer.scorer.risk(finite)
    risk[: len(finite)] = np.where(np.isfinite(values), values, np.inf)
    score = trainer.scorer.history(finite[-1:], lambda fraction: None)[1].pooled[0]
    if abs(risk[-1]) > limit:
        risk[-1], score = np.inf, np.full_like(score, np.nan)
    return _Scored(risk, score, finite[-1] if np.isfinite(risk[-1]) else path[0])
