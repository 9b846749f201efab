"""Tuning the baselines of a result, and the doubts about that tuning."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mfgfl.engines.solved_game import solved_types
from mfgfl.errors import InputError
from mfgfl.game.remedies import less_work
from mfgfl.limits import require_feasible
from mfgfl.problem.population import build_population
from mfgfl.progress import Progress
from mfgfl.replay.solved_rates import added_rate
from mfgfl.results.baselines import Baselines
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.joint_plan import is_shared
from mfgfl.training.contenders import BaselineFamily, baseline_families, tune_families, tuning_budget
from mfgfl.training.schedules import Schedule
from mfgfl.training.trainer import Trainer
from mfgfl.training.tuning import Tuned
from mfgfl.warnings import Code, CodedWarning
from mfgfl_solvers.runtime.arrays import Floats, Integers

# Of the best baseline's excess risk.
_NOTABLE_GAIN = 0.1


class TunedBaselines(NamedTuple):
    families: dict[str, BaselineFamily]
    tuned: dict[str, Tuned]
    seeds: Integers
    is_on_pilot: bool

    def warnings(self, report: Baselines) -> Iterator[CodedWarning]:
        excess = report.excess_risk[report.best_baseline]
        least = min(own.risk for own in self.tuned.values())
        if late := [
            name
            for name, own in self.tuned.items()
            if own.late_gain > max(_NOTABLE_GAIN * excess, own.risk - least, 1e-12 * abs(least))
        ]:
            yield Code.STILL_IMPROVING(
                f"The tuning of {', '.join(late)} was still gaining at its last trials, so better settings may exist."
            )


def rate_bounds(result: Equilibrium, trainer: Trainer) -> tuple[Floats, Floats]:
    """Those that the result was solved within, as (the trainer's client or 1, weight)."""
    if is_shared(result):
        return np.full((1, 1), result.lowest_rate), np.full((1, 1), result.highest_rate)
    population = trainer.population
    solved = build_population(result.game, population.layout)
    place = {name: index for index, name in enumerate(solved.names)}
    order = [place[name] for name in population.names] if place.keys() == set(population.names) else slice(None)
    return solved.lowest_rate[order] + added_rate(result), solved.highest_rate[order] + added_rate(result)


def tuned_baselines(result: Equilibrium, trainer: Trainer, seeds: int, progress: Progress) -> TunedBaselines:
    """`seeds` counts the runs of each contender that will follow."""
    families, tuner = baseline_families(trainer, *rate_bounds(result, trainer)), _tuner(result, trainer)
    budget, rounds = tuning_budget(tuner), trainer.game.round_count
    runs, scoring = (len(families) + 1) * seeds, trainer.scorer.seconds_per_model()
    require_feasible(
        f"Tuning the baselines and running {seeds:,} seeds",
        memory=runs * (1000 + 32.0 * rounds + 8.0 * len(trainer.population.parameters)),
        seconds=sum(map(budget.trials, families.values())) * budget.seconds_a_trial
        + runs * (trainer.seconds(seeds) / seeds + rounds * scoring),
        remedy=less_work(trainer.game, trainer.setup.participation.seats, *["--seeds"] * (seeds > 2)),
    )
    if tuner is not trainer:
        families.pop("drop faulty", None)

    def mean_risk(schedule: Schedule) -> float:
        finals = tuner.run_many(budget.seeds, schedule)[:, -1]
        return float(tuner.scorer.risk(finals).mean()) if np.isfinite(finals).all() else np.inf

    tuned = tune_families(families, tuner, budget, mean_risk, progress)
    return TunedBaselines(families, tuned, budget.seeds, tuner is not trainer)


def _tuner(result: Equilibrium, trainer: Trainer) -> Trainer:
    """A shared plan never saw another table, so its rivals are tuned on its pilot too, where that can be read."""
    federation = trainer.population.federation
    if is_shared(result) and federation and federation.sha256 != result.origin.data_sha256:
        try:
            return Trainer(result.game, solved_types(result, None).population)
        except InputError:
            return trainer
    return trainer
