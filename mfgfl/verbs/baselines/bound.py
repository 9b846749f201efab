"""Whether control.max holds the baselines back, found by trying a higher one."""

from collections.abc import Iterator

import numpy as np

from mfgfl.results.baselines import Baselines
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.held_out import loss_on
from mfgfl.training.contenders import RATE_SETTINGS, baseline_families
from mfgfl.training.trainer import Trainer
from mfgfl.verbs.baselines.tuned import TunedBaselines, rate_bounds
from mfgfl.warnings import Code, CodedWarning
from mfgfl_solvers.runtime.arrays import Floats

_NEAR_THE_BOUND = 0.99
# A rate may be just short of its best, which twice the rate would overshoot.
_TRIED_FACTORS = (2.0, 1.25)
# Of the excess risk.
_NOTABLE_GAIN = 0.05


@np.errstate(all="ignore")
def bound_warnings(
    result: Equilibrium, trainer: Trainer, rivals: TunedBaselines, report: Baselines
) -> Iterator[CodedWarning]:
    lowest, highest = rate_bounds(result, trainer)
    for name in dict.fromkeys((report.best_baseline, "constant")):
        ranges, settings = rivals.families[name].ranges, rivals.tuned[name].settings
        rates = {key: settings[key] for key in RATE_SETTINGS if key in settings}
        bound = [key for key, rate in rates.items() if ranges[key].least < _NEAR_THE_BOUND * ranges[key].most < rate]
        for factor in _TRIED_FACTORS if bound else ():
            family = baseline_families(trainer, lowest, factor * highest)[name]
            schedule = family.build(trainer, settings | {key: factor * settings[key] for key in bound})
            if gain := _gain(trainer, trainer.run_many(report.seeds, schedule)[:, -1], name, report):
                yield Code.AT_THE_BOUND(
                    f"The baseline {name} has the highest rate allowed, and at {factor:g} times that {gain}. The bound "
                    "holds for all, so the comparison is fair. To lift it, raise control.max and solve again."
                )
                return


def _gain(trainer: Trainer, models: Floats, name: str, report: Baselines) -> str | None:
    """In words, if these final models are better than the contender's, and no worse on held-out rows."""
    if not np.isfinite(models).all():
        return None
    scorer = trainer.scorer
    before = report.excess_risk[name]
    after = scorer.risk(models).mean() - report.least_risk
    if not after < (1 - _NOTABLE_GAIN) * before:
        return None
    gain = f"its excess risk falls from {before:.3g} to {after:.3g}"
    if report.score is None:
        return gain
    if "test" not in scorer.splits:
        return f"{gain} on the training rows, though with no data.test an overfit would not show"
    scores = scorer.history(models, lambda fraction: None)[1].pooled, report.score[report.contenders.index(name)]
    higher, tuned = (loss_on("test", own, scorer.splits, scorer.metrics).mean() for own in scores)
    return gain if higher <= tuned else None
