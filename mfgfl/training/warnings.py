"""What a run does differently from what its settings say, and what its table cannot give."""

import math
from collections.abc import Iterator

import numpy as np

from mfgfl.data.federation import Federation
from mfgfl.game.game import Game
from mfgfl.problem.participation import participation_warnings
from mfgfl.problem.separation import separation_warnings
from mfgfl.training.privacy import privacy_warnings
from mfgfl.training.trainer import Trainer
from mfgfl.warnings import Code
from mfgfl_solvers.runtime.arrays import Floats

# The widest gap between floats that passes without a warning, as a share of a column's standard deviation.
_COARSEST_RESOLUTION = 0.01


def run_warnings(trainer: Trainer) -> Iterator[str]:
    game = trainer.game
    federation = trainer.population.federation
    if federation:
        yield from federation.warnings
        yield from _precision_warnings(game, federation)
        yield from separation_warnings(game, federation)
    yield from game.ignored_settings()
    last_time = game.round_count * game.round_length
    if game.horizon and not math.isclose(game.horizon, last_time, rel_tol=1e-9):
        yield Code.ROUNDED_SETTING(
            f"horizon = {game.horizon:g} is rounded to a whole number of rounds, each of {game.round_length:g}. "
            f"Training stops after round {game.round_count}, at time {last_time:g}."
        )
    if game.training.algorithm == "centralized":
        if game.fault or game.client:
            yield Code.IGNORED_SETTING(
                "[[fault]] and [[client]] are ignored: centralized training pools the clean rows."
            )
        return
    yield from participation_warnings(game, trainer.setup.participation)
    yield from privacy_warnings(game, trainer.setup.participation)
    for fault in game.fault:
        if fault.time / game.training.step - 1e-9 > game.sgd_steps - 1:
            yield Code.LATE_FAULT(f"The fault of {fault.client!r} at time {fault.time:g} comes after the last step.")


def rising_risk_warnings(risk: Floats) -> list[str]:
    warning = Code.RISK_ROSE(
        f"The risk rose, from {risk[0]:.4g} to {risk[-1]:.4g}. "
        "Unless noise or a fault explains that, training.step is too large."
    )
    return [warning] if risk[-1] - risk[0] > 0.01 * abs(risk[0]) else []


def _precision_warnings(game: Game, federation: Federation) -> Iterator[str]:
    rows = federation.train
    precision = game.training.precision
    for what, columns in (("the targets", rows.targets[:, None]), ("the values of a feature", rows.features)):
        low, high = columns.min(axis=0), columns.max(axis=0)
        gaps = np.spacing(np.maximum(-low, high).astype(precision))
        # Only a column whose whole range is coarse could be, which spares a copy of a large table.
        may_be_coarse = gaps * math.sqrt(2 * len(columns)) > _COARSEST_RESOLUTION * (high - low)
        for column in np.flatnonzero((high > low) & may_be_coarse):
            if gaps[column] > _COARSEST_RESOLUTION * (spread := columns[:, column].std()):
                or_double = ', or set training.precision = "float64"' * (precision != "float64")
                yield Code.LOW_PRECISION(
                    f"{precision} cannot tell {what} apart: they vary by {spread:.2g} around "
                    f"{columns[:, column].mean():.9g}, where its numbers are {gaps[column]:.2g} apart. "
                    f"Subtract their mean or rescale them{or_double}."
                )
                break
