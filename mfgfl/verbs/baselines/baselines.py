"""The verb `baselines`."""

import functools
from numbers import Integral
from typing import NamedTuple

import numpy as np

from mfgfl.engines.solved_game import solved_types
from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.limits import require_feasible
from mfgfl.progress import showing_progress
from mfgfl.replay.fitting import replay_of
from mfgfl.replay.solved_rates import equilibrium_of
from mfgfl.results.baselines import Baselines
from mfgfl.results.comparison import Comparison
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.result import Origin, log_warnings
from mfgfl.training.contenders import BaselineFamily, baseline_families
from mfgfl.training.divergence import risk_limit
from mfgfl.training.least_risk import least_risk
from mfgfl.training.trainer import Trainer
from mfgfl.training.tuning import MOST_TRIALS, tune
from mfgfl.training.warnings import run_warnings
from mfgfl.warnings import Code, distinct
from mfgfl_solvers.runtime.arrays import Floats, Integers

_TUNING_SECONDS = 6.0
_TUNING_SEEDS = (2, 32)
_SECONDS_A_CALL = 5e-5
_TUNING, _SCORING = range(2)
_AT_THE_BOUND = Code.AT_THE_BOUND(
    "The best constant rate is the highest allowed. Raise control.max or training.step, and solve again: the bound "
    "holds back every contender but the server step."
)


class _Scored(NamedTuple):
    risk: Floats
    """(round,), infinite from an overflow on, and at the end of a run that diverged."""
    score: Floats
    """(split, metric), at the end."""
    model: Floats


def baselines(result: Equilibrium | Comparison, game: Game | None = None, seeds: int = 20) -> Baselines:
    """Train under a result's rates, and under tuned baselines within the same bounds, on the same fresh `seeds`.

    Training follows `game`, which is the result's own by default. Pass it for a loaded result whose table or
    callables were in memory, or pass a changed one to test the rates under other conditions.
    """
    solved = equilibrium_of(result, "baselines")
    if not isinstance(seeds, Integral) or seeds < 2:
        raise InputError(f"seeds should be a whole number, at least 2 for an error bar, not {seeds!r}.")
    with showing_progress("Preparing the baselines") as progress, np.errstate(all="ignore"):
        trainer = Trainer(solved.game, solved_types(solved, None).population) if game is None else Trainer(game)
        replay, families = replay_of(solved, trainer), baseline_families(solved, trainer)
        tuning_seeds = trainer.seeds(_TUNING, _affordable_tuning_seeds(trainer, len(families), int(seeds)))
        schedules, settings = {"schedule": replay}, {"schedule": dict[str, float]()}
        for done, (name, family) in enumerate(families.items()):
            progress.label, progress.fraction = f"Tuning the baseline '{name}'", done / len(families)
            settings[name] = tune(family.ranges, functools.partial(_mean_risk, trainer, family, tuning_seeds))
            schedules[name] = family.build(**settings[name])
        progress.label, progress.fraction = "Running fresh seeds", None
        fresh = trainer.seeds(_SCORING, int(seeds))
        limit = risk_limit(trainer, trainer.start(fresh[0]))
        scored = [[_score(trainer, path, limit) for path in trainer.run_many(fresh, own)] for own in schedules.values()]
        floor, doubts = least_risk(trainer, min((one for row in scored for one in row), key=_final_risk).model)
    scorer, federation = trainer.scorer, trainer.population.federation
    setting_names = tuple(dict.fromkeys(key for own in settings.values() for key in own))
    least_rate, greatest_rate = families["constant"].ranges["rate"]
    is_at_the_bound = least_rate < 0.99 * greatest_rate < settings["constant"]["rate"]
    report = Baselines(
        origin=Origin.of(trainer.game, federation.sha256 if federation else ""),
        warnings=distinct([*run_warnings(trainer), *replay.warnings, *doubts, *[_AT_THE_BOUND] * is_at_the_bound]),
        objective=solved.objective,
        least_risk=floor,
        contenders=tuple(schedules),
        seeds=np.array(fresh),
        tuning_seeds=np.array(tuning_seeds),
        setting_names=setting_names,
        setting_values=np.array([[own.get(key, np.nan) for key in setting_names] for own in settings.values()]),
        risk=np.array([[one.risk for one in row] for row in scored]),
        splits=scorer.splits or None,
        metrics=scorer.metrics or None,
        score=np.array([[one.score for one in row] for row in scored]) if scorer.splits else None,
    )
    log_warnings(report.warnings)
    return report


def _final_risk(scored: _Scored) -> float:
    return float(scored.risk[-1])


def _affordable_tuning_seeds(trainer: Trainer, families: int, seeds: int) -> int:
    """By estimated work and not by the clock, so that the report can be reproduced."""
    rounds, scoring = trainer.game.round_count, trainer.scorer.seconds_per_model()
    run = trainer.seconds(8) / 8 + _SECONDS_A_CALL
    tuning = families * MOST_TRIALS * (run + scoring)
    count = int(np.clip(_TUNING_SECONDS / tuning, *_TUNING_SEEDS))
    runs = (families + 1) * seeds
    require_feasible(
        f"Tuning the baselines and running {seeds:,} seeds",
        memory=runs * (1000 + 32.0 * rounds + 8.0 * len(trainer.population.parameters)),
        seconds=count * tuning + runs * (run + rounds * scoring),
        remedy="Lower --seeds, training.rounds, local_steps or fraction.",
    )
    return count


def _mean_risk(trainer: Trainer, family: BaselineFamily, seeds: Integers, settings: dict[str, float]) -> float:
    finals = trainer.run_many(seeds, family.build(**settings))[:, -1]
    return float(trainer.scorer.risk(finals).mean()) if np.isfinite(finals).all() else np.inf


def _score(trainer: Trainer, path: Floats, limit: float) -> _Scored:
    risk = np.full(len(path), np.inf)
    finite = path[np.isfinite(path).all(axis=1)]
    values = trainer.scorer.risk(finite)
    risk[: len(finite)] = np.where(np.isfinite(values), values, np.inf)
    score = trainer.scorer.history(finite[-1:], lambda fraction: None)[1].pooled[0]
    if abs(risk[-1]) > limit:
        risk[-1], score = np.inf, np.full_like(score, np.nan)
    return _Scored(risk, score, finite[-1] if np.isfinite(risk[-1]) else path[0])
