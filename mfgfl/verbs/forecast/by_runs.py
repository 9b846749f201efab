"""Many real runs, for a forecast where the closure does not apply, and for checking any forecast."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mfgfl.limits import require_feasible
from mfgfl.progress import part_of
from mfgfl.training.divergence import diverged_round, risk_limit
from mfgfl.training.schedules import Schedule
from mfgfl.training.scoring import by_round, scored_rounds
from mfgfl.training.trainer import Trainer
from mfgfl.verbs.forecast.law import BAND, RunLaw
from mfgfl_solvers.federated.rules import RoundWork
from mfgfl_solvers.runtime.arrays import Floats, Integers

_SECONDS_WANTED, _LEAST_RUNS, _MOST_RUNS = 10.0, 10, 2500
_NUMBERS_AT_ONCE = 2**23
_SCORING_SECONDS_AT_ONCE = 2.0


class RealRuns(NamedTuple):
    law: RunLaw
    """It is NaN from the first round in which a run diverged."""
    risks: Floats
    """(run, round)"""
    finals: Floats
    """(run, weight)"""
    diverged_in: list[int]
    """The round, for each run that diverged."""


def affordable_runs(trainer: Trainer) -> int:
    """By estimated work and not by the clock, so that a forecast can be reproduced."""
    count = min(_SECONDS_WANTED / (_seconds(trainer, 100) / 100), 10 * _NUMBERS_AT_ONCE / _numbers_kept(trainer))
    return int(float(f"{np.clip(count, _LEAST_RUNS, _MOST_RUNS):.2g}"))


def require_feasible_runs(trainer: Trainer, count: int, remedy: str) -> None:
    memory = 8.0 * (
        3 * count * _numbers_kept(trainer)
        + 4 * _NUMBERS_AT_ONCE
        + 2 * trainer.game.round_count * len(trainer.setup.names)
    )
    require_feasible(f"Making {count:,} runs", memory=memory, seconds=_seconds(trainer, count), remedy=remedy)


@np.errstate(all="ignore")
def make_runs(
    trainer: Trainer, schedule: Schedule, seeds: Integers, report: Callable[[float], None], with_drift: bool
) -> RealRuns:
    rounds, weights = trainer.game.round_count, len(trainer.population.parameters)
    drifts, visits = np.zeros((2, rounds, len(trainer.setup.names)))

    def add_drift(work: RoundWork) -> None:
        members, moves = work.cohort.members[work.shares > 0], (work.ends - work.server[:, None])[work.shares > 0]
        np.add.at(drifts[work.cohort.round_index], members, np.vecdot(moves, moves))
        np.add.at(visits[work.cohort.round_index], members, 1.0)

    trainer.run(int(seeds[0]), schedule, rounds=0)  # Compiles, so that the clock leaves that out.
    limit, started = risk_limit(trainer, trainer.start(int(seeds[0]))), time.perf_counter()
    scored = scored_rounds(trainer.game)
    length = _runs_at_once(trainer)
    training_share = trainer.seconds(length) / _seconds(trainer, length)
    sums = np.zeros((2, rounds + 1, weights))
    risks = []
    finals = []
    diverged_in: list[int] = []
    for first in range(0, seeds.size, length):
        own = seeds[first : first + length]
        report_training = part_of(report, first / seeds.size, (first + training_share * own.size) / seeds.size)
        paths = trainer.run_many(own, schedule, report=report_training, observe=add_drift if with_drift else None)
        measured = trainer.scorer.risk(paths[:, scored].reshape(-1, weights)).reshape(own.size, -1)
        risks.append(by_round(measured.T, scored).T)
        report((first + own.size) / seeds.size)
        finals.append(paths[:, -1].copy())
        for run in np.flatnonzero(~(np.abs(risks[-1][:, -1]) <= limit) | ~np.isfinite(finals[-1]).all(axis=1)):
            diverged_in.append(diverged_round(trainer, paths[run], risks[-1][run], limit) or 0)
        if not first:
            reference = paths[0].copy()  # Sums about a typical run lose no digits.
        paths -= reference
        sums += paths.sum(axis=0), np.einsum("nrw,nrw->rw", paths, paths)
    risk, shift = np.concatenate(risks), sums[0] / seeds.size
    std = np.sqrt(((sums[1] - seeds.size * shift**2) / (seeds.size - 1)).clip(0))
    arrays = [
        reference + shift,
        std,
        risk.mean(axis=0),
        (risk - risk[0]).std(axis=0, ddof=1),
        np.quantile(risk, BAND, axis=0).T,
    ]
    drift, lost = drifts / visits, min(diverged_in, default=rounds + 1)
    for array in (*arrays, drift):
        array[max(lost - (array is drift), 0) :] = np.nan
    server, server_std, mean_risk, risk_std, band = arrays
    law = RunLaw(server, server_std, mean_risk, risk_std, band, drift, time.perf_counter() - started)
    return RealRuns(law, risk, np.concatenate(finals), diverged_in)


def _seconds(trainer: Trainer, count: int) -> float:
    return trainer.seconds(count) + count * _scoring_seconds(trainer)


def _scoring_seconds(trainer: Trainer) -> float:
    return scored_rounds(trainer.game).size * trainer.scorer.seconds_per_model()


def _runs_at_once(trainer: Trainer) -> int:
    """Training and scoring take turns, so that the share done is true whichever is slower.

    Python's own time comes again with each turn, and so must stay a small part of it.
    """
    by_memory = _NUMBERS_AT_ONCE / ((trainer.game.round_count + 1) * len(trainer.population.parameters))
    by_time = max(_SCORING_SECONDS_AT_ONCE, 10 * trainer.seconds(0)) / _scoring_seconds(trainer)
    return max(1, int(min(by_memory, by_time)))


def _numbers_kept(trainer: Trainer) -> int:
    return trainer.game.round_count + len(trainer.population.parameters)
