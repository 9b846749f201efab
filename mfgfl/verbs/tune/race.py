"""Tuning each algorithm's constants: a few trials for all, and then more for those that are still in the race."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.training_settings import Training
from mfgfl.training.families import constant_ranges, decayed_plan, fedadam_like, given_constants, weight_unit
from mfgfl.training.trainer import Trainer
from mfgfl.training.tuning import Settings, best_settings
from mfgfl.verbs.tune.folds import Contender, Validation
from mfgfl_solvers.federated.algorithms.fedadam import ServerAdam
from mfgfl_solvers.planning.variables import Range
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.work import how_many_fit

# The first trials are constant rates, from this many times below a table's natural rate to as many times above.
_SCAN_REACH = 1e4
_SCANNED_RATES = 17
_USUAL_RATE = 0.01
# Columns are unlike if their mean squares differ by this factor.
_UNLIKE = 4.0
_POWER = Range(0.3, 1.0, 0.02, 1.5)
_SCANNED_POWERS = (0.5, 1.0)
# Each heat's share of the time, and the most entrants that it admits.
_HEATS = ((0.45, None), (0.3, 4), (0.25, 2))
_TRIALS_A_SETTING = (3, 25)
_RUNS_A_TRIAL = (1, 16)
_TRIALS_WANTED = 60
# Later heats start within this factor of an entrant's best settings.
_NARROWING = 3.0
# A larger one would magnify the rounding of deployed weights, and a higher rate does the same work.
_MOST_SERVER_STEP = 100.0


@dataclass
class _Entrant:
    name: str
    algorithm: Any
    is_scaled: bool
    settings: Settings = field(default_factory=dict)
    loss: float = np.inf


class Race:
    """The trials do not depend on `training.step`, which is only the unit of the rates."""

    def __init__(self, trainer: Trainer, validation: Validation, squares: Floats | None, seconds: float) -> None:
        """`squares` (weight,) are the mean squares of the weights' inputs, where those are known."""
        self._game = trainer.game
        self._validation = validation
        self._squares = squares
        self._seconds = seconds
        factors = np.geomspace(1 / _SCAN_REACH, _SCAN_REACH, _SCANNED_RATES)
        self._scanned = _natural_rate(trainer, squares) / self._game.training.step * factors

    def contenders(
        self, algorithms: dict[str, Any], scaled: Sequence[str], report: Callable[[float], None]
    ) -> list[Contender]:
        """The algorithms that are named in `scaled` also run with a rate by column, if the columns are unlike."""
        entrants = [_Entrant(name, algorithm, False) for name, algorithm in algorithms.items()]
        if are_unlike(self._squares):
            entrants += [_Entrant(f"{name}, scaled", algorithms[name], True) for name in scaled]
        running = entrants
        done = 0.0
        for heat, (share, admitted) in enumerate(_HEATS):
            running = sorted(running, key=lambda entrant: entrant.loss)[:admitted]
            seconds = share * self._seconds / len(running)
            runs = self._validation.work(running[0].algorithm).runs_within(seconds / _TRIALS_WANTED, *_RUNS_A_TRIAL)
            seeds = self._validation.fresh_seeds(runs)
            for entrant in running:
                hints = [entrant.settings] if heat else self._first_hints(entrant, entrants, seeds)
                self._improve(entrant, hints, seeds, seconds, is_narrow=heat > 0)
                done += share / len(running)
                report(done)
        return [self._contender(entrant, entrant.settings) for entrant in entrants]

    def _scan(self, entrant: _Entrant, seeds: Integers) -> Settings:
        """The best constant rate of FedAvg, or of the entrant's algorithm if FedAvg cannot do this game's work."""
        if fits_fedavg(self._game.training):
            entrant = replace(entrant, algorithm="fedavg")
        powers = [{"column_power": power} for power in _SCANNED_POWERS] if entrant.is_scaled else [{}]
        best = {}
        least = np.inf
        for power in powers:
            for rate in self._scanned.tolist():
                settings = {"first": rate, "last": rate, "server_step": 1.0, **power}
                loss = self._loss(entrant, settings, seeds)
                if loss < least:
                    best = settings
                    least = loss
                elif np.isinf(loss) or loss > 100 * least:
                    break
        if not best:
            raise InputError("Training diverges at every rate that was tried. Check the table for huge values.")
        return best

    def _first_hints(self, entrant: _Entrant, entrants: list[_Entrant], seeds: Integers) -> list[Settings]:
        """Around the best settings so far: a decay, and lower rates that the server's step or momentum makes up for."""
        trainer = self._validation.folds[0].trainer(entrant.algorithm)
        algorithm = trainer.setup.problem.algorithm
        finished = [own for own in entrants if own.is_scaled == entrant.is_scaled and own.loss < np.inf]
        # An adaptive server's step is in other units than the rest's.
        if earlier := [own for own in finished if "server_epsilon" not in own.settings]:
            best = min(earlier, key=lambda own: own.loss).settings
        else:
            best = self._scan(entrant, seeds)
        first, last = best["first"], best["last"]
        step = best.get("server_step", 1.0) / (1 - best.get("server_momentum", 0.0))
        given = given_constants(algorithm) | {"server_step": step, "server_momentum": 0.0}
        given |= {key: best[key] for key in ("first", "last", "column_power", "clip") if key in best}
        if entrant.algorithm == "fedprox":
            given["proximal"] = 0.03 * self._pull(first)
        has_momentum = "server_momentum" in given_constants(algorithm)
        hints = [
            given,
            given | {"server_step": step * 0.6, "server_momentum": 0.6, "last": min(last, first / 5)},
            given | {"first": first / 4, "last": last / 4, "server_step": 4 * step},
            given | {"first": first / 20, "last": last / 20, "server_step": 8 * step},
            *[given | {"server_step": step / 2, "server_momentum": 0.9, "last": first}] * has_momentum,
        ]
        if not isinstance(algorithm.server, ServerAdam):
            return hints
        unit = weight_unit(trainer)
        return [fedadam_like(hint, tau * unit) for hint in hints[:2] for tau in (1e-3, 3e-2, 1.0)]

    def _improve(
        self, entrant: _Entrant, hints: list[Settings], seeds: Integers, seconds: float, is_narrow: bool
    ) -> None:
        trainer = self._validation.folds[0].trainer(entrant.algorithm)
        rate = hints[0]["first"]
        rates = Range(rate / 30, 3 * rate, self._scanned[0] / 100, self._scanned[-1] * 100)
        ranges = {"first": rates, "last": rates, **tunable_ranges(trainer, self._pull(rate))}
        if entrant.algorithm == "centralized":
            del ranges["server_step"]
        if entrant.is_scaled:
            ranges["column_power"] = _POWER
        if is_narrow:
            ranges = {name: _around(entrant.settings[name], own) for name, own in ranges.items()}
        least, most = (len(ranges) * count for count in _TRIALS_A_SETTING)
        trials = how_many_fit(seconds, self._validation.work(entrant.algorithm).seconds(seeds.shape[1]), least, most)
        found = best_settings(ranges, lambda settings: self._loss(entrant, settings, seeds), trials, hints)
        entrant.settings = found.settings
        entrant.loss = found.risk

    def _pull(self, rate: float) -> float:
        """The proximal μ that would pull a client all the way back within one round at this Λ."""
        return 1 / (rate * self._game.round_length)

    def _loss(self, entrant: _Entrant, settings: Settings, seeds: Integers) -> float:
        return self._validation.losses(self._contender(entrant, settings), seeds).mean

    def _contender(self, entrant: _Entrant, settings: Settings) -> Contender:
        plan = decayed_plan({key: settings[key] for key in settings if key != "column_power"}, self._game.round_count)
        if not entrant.is_scaled:
            return Contender(entrant.name, entrant.algorithm, "constants", plan, settings)
        assert self._squares is not None
        rates = plan.rates * column_factors(self._squares, settings["column_power"])
        return Contender(entrant.name, entrant.algorithm, "scaled", plan._replace(rates=rates), settings)


def _natural_rate(trainer: Trainer, squares: Floats | None) -> float:
    """1 / E |x|², which is about the longest stable step on one row."""
    if squares is None:
        return _USUAL_RATE
    assert trainer.population.layout
    weights_an_input = np.count_nonzero(trainer.population.layout.weight_groups(categories_apart=True) == 0)
    return float(weights_an_input / np.nansum(squares))


def tunable_ranges(trainer: Trainer, pull: float) -> dict[str, Range]:
    algorithm = trainer.setup.problem.algorithm
    unit = weight_unit(trainer) if isinstance(algorithm.server, ServerAdam) else 1.0
    ranges = constant_ranges(algorithm, pull, unit)
    return ranges | {"server_step": ranges["server_step"]._replace(most=_MOST_SERVER_STEP * unit)}


def are_unlike(squares: Floats | None) -> bool:
    return squares is not None and bool(np.nanmax(squares) > _UNLIKE * np.nanmin(squares))


def fits_fedavg(training: Training) -> bool:
    """FedSGD and centralized training do other work in a round, and if all clients are late, FedAvg drops them all."""
    return not training.traits.rules_of and training.stragglers < 1


def column_factors(squares: Floats, power: float) -> Floats:
    """(weight,): an input's mean square to the power −p, scaled to keep the sum of the curvatures.

    A weight whose input is always 0, or is no column of the table, has the square NaN, and keeps the factor 1.
    """
    factors = (squares / np.nanmax(squares)) ** -power
    return np.nan_to_num(factors * np.nansum(squares) / np.nansum(squares * factors), nan=1.0)


def _around(value: float, whole: Range) -> Range:
    middle = np.clip(whole.positive(value), whole.least, whole.most)
    return whole._replace(low=max(middle / _NARROWING, whole.least), high=min(middle * _NARROWING, whole.most))
