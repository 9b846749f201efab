"""The validation rows on which settings are tried, and what a trial costs."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mfgfl.game.game import Game
from mfgfl.problem.population import Population, population_folds
from mfgfl.training.held_out import HeldOutRows, Losses
from mfgfl.training.privacy import mean_in
from mfgfl.training.schedules import Schedule, planned_schedule
from mfgfl.training.trainer import SeedsFor, Trainer
from mfgfl.training.tuning import Settings
from mfgfl_solvers.planning.plan import Plan
from mfgfl_solvers.runtime.arrays import Integers
from mfgfl_solvers.runtime.work import InPasses, Seconds, Work, how_many_fit

_FOLDS = 5
_ROWS_WANTED = 4000
_MOST_COPIED_BYTES = 200e6
# The most that one run in every fold may take.
_MOST_SECONDS = 0.25


@dataclass(frozen=True, eq=False)
class Contender:
    """An algorithm with its rates and constants."""

    name: str
    algorithm: Any
    """A value of `training.algorithm`."""
    freedom: str
    plan: Plan
    """Its rates are (round, client or 1, weight or 1)."""
    settings: Settings = field(default_factory=dict)

    def schedule(self, trainer: Trainer) -> Schedule:
        return planned_schedule(self.plan, np.arange(len(trainer.setup.names)))


class Fold:
    """Some training rows, and held-out rows to score on."""

    def __init__(self, game: Game, population: Population, split: str = "validation") -> None:
        assert game.data
        assert population.federation
        self._game = game
        self._trainer = Trainer(game, population)
        hold_out = game.data.hold_outs.get(split) or game.data.test
        self.by_client = hold_out is not None and hold_out.by == "client"
        self.rows = HeldOutRows(self._trainer, population.federation.splits[split], self.by_client)

    def trainer(self, algorithm: Any) -> Trainer:
        """A trainer for this algorithm. Only the latest is kept, since each has arrays by client and weight."""
        if self._trainer.game.training.algorithm != algorithm:
            self._trainer = Trainer(self._game.updated({"training.algorithm": algorithm}), self._trainer.population)
        return self._trainer

    def losses(self, contender: Contender, seeds: Integers, rounds: Sequence[int] = (-1,)) -> list[Losses]:
        """The held-out losses after each of these rounds."""
        trainer = self.trainer(contender.algorithm)
        paths = trainer.run_many(seeds, contender.schedule(trainer), kept_rounds=np.array(rounds))
        return [self.rows.losses(models) for models in paths.swapaxes(0, 1)]

    def untrained_losses(self, seeds: Integers) -> Losses:
        return self.rows.losses(np.array([self._trainer.start(seed) for seed in seeds]))

    def work(self, algorithm: Any) -> Work:
        """The time of `losses`, by the number of runs."""
        trainer = self.trainer(algorithm)
        assert trainer.losses.clean_rows
        scoring = InPasses.SCORED_ROW * self.rows.sizes.sum() * trainer.losses.clean_rows.predictor.seconds_a_row
        return Seconds.TRIAL_ON_HELD_OUT_ROWS + trainer.work + Work(each=scoring)


class Validation:
    """The game's validation rows, or else folds of its training rows: enough for a few thousand, if that is cheap."""

    def __init__(self, trainer: Trainer) -> None:
        game = trainer.game.updated({"training.precision": "float64"})
        if mean := mean_in(trainer.setup.problem):  # A fold has fewer clients, but must have the game's noise.
            game = game.updated({"privacy.noise_multiplier": mean.noise_multiplier})
        federation = trainer.population.federation
        assert federation
        self._generator = trainer.generator(SeedsFor.TUNING)
        if federation.validation:
            self.folds = [Fold(game, trainer.population)]
            return
        by_rows = math.ceil(_FOLDS * _ROWS_WANTED / federation.train.targets.size)
        most = how_many_fit(_MOST_COPIED_BYTES, federation.train.features.nbytes, 1, by_rows)
        count = how_many_fit(_MOST_SECONDS, trainer.work.seconds(), 1, most)
        populations = population_folds(game, trainer.population, _FOLDS, game.training.seed)
        seats = trainer.setup.participation.seats
        self.folds = [
            Fold(_with_cohort(game, min(seats, game.fleet_size or population.candidates.size)), population)
            for population in itertools.islice(populations, count)
        ]

    def fresh_seeds(self, runs: int) -> Integers:
        """(fold, run)"""
        return self._generator.integers(2**53, size=(len(self.folds), runs))

    def losses(self, contender: Contender, seeds: Integers) -> Losses:
        return Losses.joined([fold.losses(contender, own)[0] for fold, own in zip(self.folds, seeds, strict=True)])

    def untrained_losses(self, seeds: Integers) -> Losses:
        return Losses.joined([fold.untrained_losses(own) for fold, own in zip(self.folds, seeds, strict=True)])

    def work(self, algorithm: Any) -> Work:
        """The time of `losses`, by the number of runs in each fold."""
        return self.folds[0].work(algorithm).repeated(len(self.folds))


def _with_cohort(game: Game, seats: int) -> Game:
    """A fold that holds out whole clients keeps the size of the game's cohorts."""
    return game if game.training.algorithm == "centralized" else game.updated({"training.cohort": seats})
