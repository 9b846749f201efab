"""The baselines, each a family of runs with a few numbers to tune."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mfgfl.problem.population import first_step_from
from mfgfl.progress import Progress, part_of
from mfgfl.training.schedules import Schedule, rate_table
from mfgfl.training.setup import algorithm_of
from mfgfl.training.trainer import Trainer
from mfgfl.training.tuning import Range, Settings, Tuned, tune
from mfgfl_solvers.runtime.arrays import Floats, Integers

# From the first rate, the last, and the share of the way between them.
DECAYS: dict[str, Callable[[float, float, Floats], Floats]] = {
    "cosine": lambda first, last, way: last + (first - last) * (1 + np.cos(np.pi * way)) / 2,
    "1/t": lambda first, last, way: first / (1 + (first / last - 1) * way),
    "exponential": lambda first, last, way: first * (last / first) ** way,
}
RATE_SETTINGS = ("rate", "first", "last")
_RATE_RANGE, _WIDENING = 1e-3, 1e3
_TRIALS_A_SETTING, _LEAST_TRIALS_A_SETTING = 45, 10
_SECONDS_A_SETTING, _SECONDS_A_CALL = 0.5, 5e-5
_TUNING_SEEDS = (2, 32)
_TUNING = 0


def _widening(low: float, high: float) -> Range:
    return Range(low, high, low / _WIDENING, high * _WIDENING)


_SERVER_STEP, _MOMENTUM = _widening(0.1, 30.0), Range(0.1, 1.0, 0.01, 1.0, is_of_complement=True)


@dataclass(frozen=True)
class BaselineFamily:
    ranges: dict[str, Range]
    build: Callable[[Trainer, Settings], Schedule]
    """For any trainer with the same rounds. Unless the bounds are the same for all, it needs the same clients too."""
    hints: Callable[[Mapping[str, Settings]], list[Settings]] = lambda _: []
    """Settings worth a trial, from the best ones of the families before it."""


class TuningBudget(NamedTuple):
    """By estimated work and not by the clock, so that a result can be reproduced."""

    seeds: Integers
    trials_a_setting: int
    seconds_a_trial: float

    def trials(self, family: BaselineFamily) -> int:
        return self.trials_a_setting * len(family.ranges)


def tuning_budget(trainer: Trainer) -> TuningBudget:
    overhead = trainer.seconds(0) + _SECONDS_A_CALL
    run = trainer.seconds(1) - trainer.seconds(0) + trainer.scorer.seconds_per_model() + 1e-6
    seeds = int(np.clip(max(_SECONDS_A_SETTING / _TRIALS_A_SETTING - overhead, overhead) / run, *_TUNING_SEEDS))
    seconds = overhead + seeds * run
    trials = int(np.clip(10 * _SECONDS_A_SETTING / seconds, _LEAST_TRIALS_A_SETTING, _TRIALS_A_SETTING))
    return TuningBudget(trainer.seeds(_TUNING, seeds), trials, seconds)


def tune_families(
    families: Mapping[str, BaselineFamily],
    trainer: Trainer,
    budget: TuningBudget,
    cost: Callable[[Schedule], float],
    progress: Progress,
) -> dict[str, Tuned]:
    """`cost` judges a schedule on the budget's seeds."""
    tuned: dict[str, Tuned] = {}
    trials = sum(map(budget.trials, families.values()))
    done = 0.0
    progress.label = "Tuning the baselines"
    for name, family in families.items():
        progress.advance_to(done, f"Tuning the baselines, now '{name}':")
        share = budget.trials(family) / trials

        def risk(settings: Settings, family: BaselineFamily = family) -> float:
            return cost(family.build(trainer, settings))

        hints = family.hints({earlier: own.settings for earlier, own in tuned.items()})
        tuned[name] = tune(
            family.ranges, risk, budget.trials(family), hints, part_of(progress.advance_to, done, done + share)
        )
        done += share
    return tuned


def baseline_families(trainer: Trainer, lowest: Floats, highest: Floats) -> dict[str, BaselineFamily]:
    """Their rates keep to the bounds, which are (client or 1, weight or 1)."""
    boxes, columns = np.unique(np.stack([lowest, highest], 1), True, True, axis=0)[::2]
    top = max(float(highest.max()), np.finfo(float).eps)
    least = max(float(lowest.min()), _RATE_RANGE / _WIDENING * top)
    rate, way = Range(max(least, _RATE_RANGE * top), top, least, top), np.linspace(0, 1, trainer.game.round_count)

    def builder(
        algorithm: str = "", shape: str = "exponential", leaves_at: Floats | None = None
    ) -> Callable[[Trainer, Settings], Schedule]:
        def build(trainer: Trainer, settings: Settings) -> Schedule:
            first, last = (settings.get(key) or settings["rate"] for key in ("first", "last"))
            values = np.clip(DECAYS[shape](first, last, way)[:, None, None], boxes[:, 0], boxes[:, 1])
            own = columns.ravel() if len(boxes) > 1 else np.zeros(len(trainer.population.names), np.int64)
            keys = {key: value for key, value in settings.items() if key not in RATE_SETTINGS}
            keys = {"algorithm": algorithm, "server_step": 1.0, **keys} if algorithm else keys  # type: ignore[dict-item]
            rules = algorithm_of(trainer.game.training.model_copy(update=keys)) if keys else None
            return Schedule(rate_table(values, own), rules, leaves_at)

        return build

    decay, with_step = {"first": rate, "last": rate}, {"first": rate, "last": rate, "server_step": _SERVER_STEP}
    pull = 1 / (top * trainer.game.round_length)
    families = {
        "constant": BaselineFamily({"rate": rate}, builder()),
        **{shape: BaselineFamily(decay, builder(shape=shape), _constant_rate) for shape in DECAYS},
        "server step": BaselineFamily({"rate": rate, "server_step": _SERVER_STEP}, builder()),
        "fedprox": BaselineFamily(
            decay | {"proximal": _widening(0.01 * pull, 10 * pull)},
            builder("fedprox"),
            lambda best: [best["exponential"] | {"proximal": 0.01 * pull}],
        ),
        "fedavgm": BaselineFamily(with_step | {"server_momentum": _MOMENTUM}, builder("fedavgm"), _with_momentum),
        "fedadam": BaselineFamily(
            decay
            | {
                "server_step": _widening(0.01, 10.0),
                "server_momentum": _MOMENTUM,
                "server_epsilon": _widening(1e-4, 1.0),
            },
            builder("fedadam"),
            _adam_like_momentum,
        ),
        "scaffold": BaselineFamily(with_step, builder("scaffold"), _with_momentum),
    }
    leaves_at = np.full(len(trainer.population.names), np.inf)
    for client, fault in reversed(trainer.population.faults):
        training = trainer.game.training
        leaves_at[client] = first_step_from(fault.time, training.step) // training.steps_per_round
    if leaves_at.min() < trainer.game.round_count:
        families["drop faulty"] = BaselineFamily(decay, builder(leaves_at=leaves_at), _constant_rate)
    return families


def _constant_rate(best: Mapping[str, Settings]) -> list[Settings]:
    return [dict.fromkeys(("first", "last"), best["constant"]["rate"])]


def _with_momentum(best: Mapping[str, Settings]) -> list[Settings]:
    """The best constant server step, and the same total step with some momentum and some decay."""
    rate, step = best["server step"]["rate"], best["server step"]["server_step"]
    return [
        {"first": rate, "last": rate * decay, "server_step": step * (1 - beta / 2), "server_momentum": beta}
        for beta in (0.0, 0.5)
        for decay in (1.0, 0.2)
    ]


def _adam_like_momentum(best: Mapping[str, Settings]) -> list[Settings]:
    """With a large τ, FedAdam is FedAvgM with the step s (1 − β) / τ, or half of that while v is still τ²."""
    own = best["fedavgm"]
    step = own["server_step"] / (1 - own["server_momentum"])
    return [own | {"server_epsilon": tau, "server_step": 2 * tau * step} for tau in (1e-3, 1e-2, 0.1, 1.0)]
