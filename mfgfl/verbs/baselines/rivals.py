"""Tuning the baselines of a result, with warnings where that stopped early or control.max held it back."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mfgfl.engines.solved_game import solved_types
from mfgfl.errors import InputError
from mfgfl.limits import require_feasible
from mfgfl.problem.population import build_population
from mfgfl.progress import Progress
from mfgfl.replay.solved_rates import added_rate
from mfgfl.results.baselines import DROP_FAULTY, Baselines
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.joint_plan import is_shared
from mfgfl.training.budget import less_training, rounds_key
from mfgfl.training.families import RATE_SETTINGS, BaselineFamily, Families, tune_families, tuning_budget
from mfgfl.training.schedules import Schedule
from mfgfl.training.scoring import scored_rounds
from mfgfl.training.trainer import Trainer
from mfgfl.training.tuning import BestSettings
from mfgfl.warnings import Code, CodedWarning
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.work import Bytes

# The shares of the excess risk that are worth a warning: gained in the last trials, or by a higher rate.
_NOTABLE_LATE_GAIN = 0.1
_NOTABLE_GAIN = 0.05
_NEAR_THE_BOUND = 0.99
# A rate may be just short of its best, which twice the rate would overshoot.
_TRIED_FACTORS = (2.0, 1.25)


class TunedBaselines(NamedTuple):
    families: dict[str, BaselineFamily]
    tuned: dict[str, BestSettings]
    seeds: Integers
    is_on_pilot: bool
    lowest_rate: Floats
    highest_rate: Floats


def _rate_bounds(result: Equilibrium, trainer: Trainer) -> tuple[Floats, Floats]:
    """The lowest and highest rates that the result was solved within, as (the trainer's client or 1, weight)."""
    if is_shared(result):
        return np.full((1, 1), result.lowest_rate), np.full((1, 1), result.highest_rate)
    population = trainer.population
    solved = build_population(result.game, population.layout)
    place = {name: index for index, name in enumerate(solved.names)}
    order = [place[name] for name in population.names] if place.keys() == set(population.names) else slice(None)
    return solved.lowest_rate[order] + added_rate(result), solved.highest_rate[order] + added_rate(result)


def tuned_baselines(result: Equilibrium, trainer: Trainer, seeds: int, progress: Progress) -> TunedBaselines:
    """`seeds` counts the runs of each contender that will follow."""
    lowest, highest = _rate_bounds(result, trainer)
    families = Families(trainer, lowest, highest).baselines()
    tuner = _tuner(result, trainer)
    budget = tuning_budget(tuner)
    contenders = len(families) + 1
    bytes_a_run = 1000 + Bytes.NUMBER * (4 * trainer.game.round_count + len(trainer.population.parameters))
    seconds_a_contender = trainer.scored_work(scored_rounds(trainer.game).size).seconds(seeds)
    require_feasible(
        f"Tuning the baselines and running {seeds:,} seeds",
        memory=contenders * seeds * bytes_a_run,
        seconds=budget.seconds(families) + contenders * seconds_a_contender,
        remedy=less_training(trainer.game, trainer.setup, *["--seeds"] * (seeds > 2)),
        memory_remedy=f"Lower {'--seeds or ' * (seeds > 2)}{rounds_key(trainer.game)}.",
    )
    if tuner is not trainer:
        families.pop(DROP_FAULTY, None)

    def mean_risk(schedule: Schedule) -> float:
        finals = tuner.run_many(budget.seeds, schedule)[:, -1]
        return float(tuner.scorer.risk(finals).mean()) if np.isfinite(finals).all() else np.inf

    tuned = tune_families(families, tuner, budget, mean_risk, progress)
    return TunedBaselines(families, tuned, budget.seeds, tuner is not trainer, lowest, highest)


def _tuner(result: Equilibrium, trainer: Trainer) -> Trainer:
    """A shared plan never saw another table, so its rivals are tuned on its pilot too, where that can be read."""
    federation = trainer.population.federation
    if is_shared(result) and federation and federation.sha256 != result.origin.data_sha256:
        with suppress(InputError):
            return Trainer(result.game, solved_types(result, None).population)
    return trainer


def late_gain_warnings(rivals: TunedBaselines, report: Baselines) -> Iterator[CodedWarning]:
    """Warn of baselines whose last trials gained a notable amount, and more than they trail the best by."""
    least = min(own.risk for own in rivals.tuned.values())
    notable = max(_NOTABLE_LATE_GAIN * report.excess_risk[report.best_baseline], 1e-12 * abs(least))
    if late := [name for name, own in rivals.tuned.items() if own.late_gain > max(notable, own.risk - least)]:
        yield Code.STILL_IMPROVING(
            f"The tuning of {', '.join(late)} was still gaining at its last trials, so better settings may exist."
        )


@np.errstate(all="ignore")
def bound_warnings(trainer: Trainer, rivals: TunedBaselines, report: Baselines) -> Iterator[CodedWarning]:
    """Where a tuned rate is at control.max, try a higher one, and warn if that gains."""
    for name in dict.fromkeys((report.best_baseline, "constant")):
        ranges = rivals.families[name].ranges
        settings = rivals.tuned[name].settings
        rates = {key: settings[key] for key in RATE_SETTINGS if key in settings}
        bound = [key for key, rate in rates.items() if ranges[key].least < _NEAR_THE_BOUND * ranges[key].most < rate]
        for factor in _TRIED_FACTORS if bound else ():
            family = Families(trainer, rivals.lowest_rate, factor * rivals.highest_rate).baselines()[name]
            schedule = family.build(trainer, settings | {key: factor * settings[key] for key in bound})
            if gain := _gain(trainer, trainer.run_many(report.seeds, schedule)[:, -1], name, report):
                yield Code.AT_THE_BOUND(
                    f"The baseline {name} has the highest rate allowed, and at {factor:g} times that {gain}. The bound "
                    "holds for all, so the comparison is fair. To lift it, raise control.max and solve again."
                )
                return


def _gain(trainer: Trainer, models: Floats, name: str, report: Baselines) -> str | None:
    """The gain in words, if these final models have less risk than the contender's. Test rows have no say."""
    if not np.isfinite(models).all():
        return None
    before = report.excess_risk[name]
    after = trainer.scorer.risk(models).mean() - report.least_risk
    if not after < (1 - _NOTABLE_GAIN) * before:
        return None
    gain = f"its excess {report.risk_name} falls from {before:.3g} to {after:.3g}"
    may_overfit = report.splits and not report.risk_is_validation_loss
    return f"{gain}, though without data.validation that may be an overfit" if may_overfit else gain
