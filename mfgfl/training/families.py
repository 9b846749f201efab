"""Families of runs with a few numbers to tune: a rate that decays, and an algorithm's constants.

`baselines` tunes them as rivals, a plan starts from the best of one, and `tune` races the algorithms' own.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mfgfl.game.training_settings import Training
from mfgfl.problem.population import first_step_from
from mfgfl.progress import Progress, part_of
from mfgfl.results.baselines import DROP_FAULTY
from mfgfl.training.schedules import Schedule, rate_table
from mfgfl.training.setup import algorithm_of
from mfgfl.training.trainer import SeedsFor, Trainer
from mfgfl.training.tuning import BestSettings, Settings, best_settings
from mfgfl_solvers.federated.algorithms.fedadam import ServerAdam
from mfgfl_solvers.federated.private_mean import PrivateMean
from mfgfl_solvers.federated.rule_calls import is_built_in
from mfgfl_solvers.federated.rules import Algorithm, constants_of, parts_of
from mfgfl_solvers.planning.plan import Plan
from mfgfl_solvers.planning.variables import Range
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.work import Seconds, how_many_fit

# Λ, from the first rate, the last rate, and the share of the rounds that has passed.
DECAYS: dict[str, Callable[[float, float, Floats], Floats]] = {
    "cosine": lambda first, last, way: last + (first - last) * (1 + np.cos(np.pi * way)) / 2,
    "1/t": lambda first, last, way: first / (1 + (first / last - 1) * way),
    "exponential": lambda first, last, way: first * (last / first) ** way,
}
RATE_SETTINGS = ("rate", "first", "last")
# A search of rates starts between this share of the highest rate and that rate.
_RATE_RANGE = 1e-3
# A search may go this many times beyond the range in which it starts.
_WIDENING = 1e3
_USUAL_SIZES = 100.0
_TRIALS_A_SETTING = 45
_LEAST_TRIALS_A_SETTING = 10
# The seeds of a trial are chosen to meet the first budget. Fewer trials are made only beyond the second.
_SECONDS_A_SETTING = 0.5
_MOST_SECONDS_A_SETTING = 5.0
_TUNING_SEEDS = (2, 32)


def _widening(low: float, high: float) -> Range:
    return Range(low, high, low / _WIDENING, high * _WIDENING)


MOMENTUM = Range(0.1, 1.0, 0.01, 1.0, is_of_complement=True)
Hints = Callable[[Mapping[str, Settings]], list[Settings]]


def weight_unit(trainer: Trainer) -> float:
    """The unit of an adaptive server's step and τ: 1, or the size of the first errors if that is far from 1."""
    risk = trainer.losses.clients_risk.values(trainer.start(trainer.game.training.seed)[None])[0]
    size = float(np.sqrt(2 * abs(risk)))
    return size if 0 < size < 1 / _USUAL_SIZES or _USUAL_SIZES < size < np.inf else 1.0


def constant_ranges(algorithm: Algorithm, pull: float, unit: float) -> dict[str, Range]:
    """Where to search for the server's step and the algorithm's other constants. FedProx's μ lies around `pull`."""
    is_adaptive = isinstance(algorithm.server, ServerAdam)
    built_in = {
        "proximal": _widening(0.01 * pull, 10 * pull),
        "server_momentum": MOMENTUM,
        "server_epsilon": _widening(1e-4 * unit, unit),
    }
    if isinstance(algorithm.aggregator, PrivateMean):
        built_in["clip"] = _widening(algorithm.aggregator.clip / 10, algorithm.aggregator.clip * 10)
    ranges = {"server_step": _widening(0.01 * unit, 10 * unit) if is_adaptive else _widening(0.1, 30.0)}
    for rule in filter(is_built_in, parts_of(algorithm)):
        ranges |= {name: built_in[name] for name in constants_of(rule) if name in built_in}
    return ranges | users_ranges(algorithm)


def users_ranges(algorithm: Algorithm) -> dict[str, Range]:
    return {name: Range(*ends, *ends) for rule in parts_of(algorithm) for name, ends in rule.ranges.items()}


def given_constants(algorithm: Algorithm) -> Settings:
    return {name: value for rule in parts_of(algorithm) for name, value in constants_of(rule).items()}


def _named_algorithm(training: Training, name: str) -> Algorithm:
    """A built-in algorithm, with the game's values of its keys."""
    return algorithm_of(training.model_copy(update={"algorithm": name}))


def decayed_plan(settings: Settings, rounds: int, shape: str = "exponential") -> Plan:
    """One curve for all clients, from "first" to "last" or at a constant "rate". Other settings are its constants."""
    first, last = (settings.get(key) or settings["rate"] for key in ("first", "last"))
    rates = DECAYS[shape](first, last, np.linspace(0, 1, rounds))
    constants = {key: np.array([value]) for key, value in settings.items() if key not in RATE_SETTINGS}
    return Plan(rates[:, None, None], constants)


def fedadam_like(fedavgm: Settings, tau: float) -> Settings:
    """Settings under which FedAdam moves as FedAvgM does under these.

    With a large τ, v stays near τ², and so FedAdam is FedAvgM with the step s (1 − β) / 2τ.
    """
    step = 2 * tau * fedavgm["server_step"] / (1 - fedavgm["server_momentum"])
    return fedavgm | {"server_epsilon": tau, "server_step": step}


@dataclass(frozen=True)
class BaselineFamily:
    ranges: dict[str, Range]
    build: Callable[[Trainer, Settings], Schedule]
    """It serves any trainer with the same rounds. If the clients' bounds differ, it needs the same clients too."""
    hints: Hints = lambda _: []
    """Settings worth a trial, from the best ones of the families before it."""


class TuningBudget(NamedTuple):
    """The seeds on which each trial runs, and the number of trials."""

    seeds: Integers
    trials_a_setting: int
    seconds_a_trial: float

    def trials(self, family: BaselineFamily) -> int:
        return self.trials_a_setting * len(family.ranges)

    def seconds(self, families: Mapping[str, BaselineFamily]) -> float:
        return sum(map(self.trials, families.values())) * self.seconds_a_trial


def tuning_budget(trainer: Trainer) -> TuningBudget:
    trial = trainer.scored_work(models=1) + Seconds.TRIAL
    # Where the fixed time is most of the budget, the seeds may take as long again.
    seconds_for_seeds = max(_SECONDS_A_SETTING / _TRIALS_A_SETTING - trial.fixed, trial.fixed)
    seeds = how_many_fit(seconds_for_seeds, trial.each, *_TUNING_SEEDS)
    trials = how_many_fit(_MOST_SECONDS_A_SETTING, trial.seconds(seeds), _LEAST_TRIALS_A_SETTING, _TRIALS_A_SETTING)
    return TuningBudget(trainer.seeds(SeedsFor.TUNING_BASELINES, seeds), trials, trial.seconds(seeds))


def tune_families(
    families: Mapping[str, BaselineFamily],
    trainer: Trainer,
    budget: TuningBudget,
    cost: Callable[[Schedule], float],
    progress: Progress,
) -> dict[str, BestSettings]:
    """Each family's best settings, found in order. `cost` judges a schedule on the budget's seeds."""
    tuned: dict[str, BestSettings] = {}
    trials = sum(map(budget.trials, families.values()))
    done = 0.0
    progress.label = "Tuning the baselines"
    for name, family in families.items():
        progress.advance_to(done, f"Tuning the baselines, now '{name}':")
        share = budget.trials(family) / trials

        def risk(settings: Settings, family: BaselineFamily = family) -> float:
            return cost(family.build(trainer, settings))

        hints = family.hints({earlier: own.settings for earlier, own in tuned.items()})
        report = part_of(progress.advance_to, done, done + share)
        tuned[name] = best_settings(family.ranges, risk, budget.trials(family), hints, report)
        done += share
    return tuned


class Families:
    """Makes families whose rates keep to the bounds, which are (client or 1, weight or 1)."""

    def __init__(self, trainer: Trainer, lowest: Floats, highest: Floats) -> None:
        self._trainer = trainer
        # Clients with the same bounds share a column of rates.
        self._boxes, self._columns = np.unique(np.stack([lowest, highest], 1), return_inverse=True, axis=0)
        top = max(float(highest.max()), np.finfo(float).eps)
        least = max(float(lowest.min()), _RATE_RANGE / _WIDENING * top)
        self._rate = Range(max(least, _RATE_RANGE * top), top, least, top)
        self._decay = {"first": self._rate, "last": self._rate}
        self._pull = 1 / (top * trainer.game.round_length)
        self._unit = weight_unit(trainer)

    def baselines(self) -> dict[str, BaselineFamily]:
        """The curves run on the game's algorithm if that is plain or proximal SGD, and otherwise on FedAvg."""
        training = self._trainer.game.training
        sgd = None if training.is_averaged_sgd else Algorithm()
        step = constant_ranges(Algorithm(), self._pull, self._unit)
        prox = _named_algorithm(training, "fedprox")
        pull = constant_ranges(prox, self._pull, self._unit)["proximal"]
        families = {
            "constant": self._family(sgd, {"rate": self._rate}),
            **{shape: self._family(sgd, self._decay, _constant_rate, shape) for shape in DECAYS},
            "server step": self._family(sgd, {"rate": self._rate, **step}),
            "fedprox": self._family(
                prox, self._decay | {"proximal": pull}, lambda best: [best["exponential"] | {"proximal": pull.low}]
            ),
            "fedavgm": self._with_constants(_named_algorithm(training, "fedavgm"), _with_momentum),
            "fedadam": self._with_constants(_named_algorithm(training, "fedadam"), self._like_fedavgm),
            "scaffold": self._with_constants(_named_algorithm(training, "scaffold"), _with_momentum),
        }
        if self._trainer.game.privacy:
            del families["scaffold"]
        if not training.is_averaged_sgd and training.algorithm not in tuple(families):
            name = training.algorithm_name + " (yours)" * (training.algorithm_name in ("schedule", *families))
            families[name] = self._with_constants(algorithm_of(training), _with_momentum)
        leaves_at = np.full(len(self._trainer.population.names), np.inf)
        for client, fault in reversed(self._trainer.population.faults):
            leaves_at[client] = first_step_from(fault.time, training.step) // training.steps_per_round
        if leaves_at.min() < self._trainer.game.round_count:
            families[DROP_FAULTY] = self._family(sgd, self._decay, _constant_rate, leaves_at=leaves_at)
        return families

    def for_a_plan(self, constants: Mapping[str, Range]) -> dict[str, BaselineFamily]:
        """A plan's start: the game's algorithm with a decay and these constants. A simpler family first gives hints."""
        name = self._trainer.game.training.algorithm_name + " with a decay"
        every = self._decay | dict(constants)
        if "server_step" not in constants:
            return {
                "constant": self._family(None, {"rate": self._rate}),
                name: self._family(None, every, _constant_rate),
            }
        simpler = self._family(None, {"rate": self._rate, "server_step": constants["server_step"]})
        return {"server step": simpler, name: self._family(None, every, _with_momentum)}

    def _like_fedavgm(self, best: Mapping[str, Settings]) -> list[Settings]:
        return [fedadam_like(best["fedavgm"], tau * self._unit) for tau in (1e-3, 1e-2, 0.1, 1.0)]

    def _with_constants(self, algorithm: Algorithm, hints: Hints) -> BaselineFamily:
        return self._family(algorithm, self._decay | constant_ranges(algorithm, self._pull, self._unit), hints)

    def _family(
        self,
        algorithm: Algorithm | None,
        ranges: dict[str, Range],
        hints: Hints = lambda _: [],
        shape: str = "exponential",
        leaves_at: Floats | None = None,
    ) -> BaselineFamily:
        """With no `algorithm`, the family runs the game's algorithm at the game's server step."""

        def build(trainer: Trainer, settings: Settings) -> Schedule:
            defaults = {"server_step": 1.0} if algorithm else {}
            plan = decayed_plan(defaults | settings, trainer.game.round_count, shape)
            rates = np.clip(plan.rates, self._boxes[:, 0], self._boxes[:, 1])
            columns = self._columns.ravel() if len(self._boxes) > 1 else np.zeros(len(trainer.setup.names), np.int64)
            return Schedule(rate_table(rates, columns), algorithm, plan.constants, leaves_at)

        given = given_constants(algorithm or self._trainer.setup.problem.algorithm)
        return BaselineFamily(ranges, build, lambda best: [given | hint for hint in hints(best)])


def _constant_rate(best: Mapping[str, Settings]) -> list[Settings]:
    return [dict.fromkeys(("first", "last"), best["constant"]["rate"])]


def _with_momentum(best: Mapping[str, Settings]) -> list[Settings]:
    """The best constant server step, and the same total step with some momentum and some decay."""
    rate = best["server step"]["rate"]
    step = best["server step"]["server_step"]
    return [
        {"first": rate, "last": rate * decay, "server_step": step * (1 - beta / 2), "server_momentum": beta}
        for beta in (0.0, 0.5)
        for decay in (1.0, 0.2)
    ]
