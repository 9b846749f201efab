"""The two ways to find the law of a run: from the normal closure, and from many real runs.

Under the closure, the risk is taken as a quadratic in normal weights of covariance C, with the gradient g and the
Hessian H. Its variance is gᵀCg + ½ tr (HC)², and its third cumulant 3 gᵀCHCg + tr (HC)³. Its band is that of the gamma
distribution with these cumulants. Real runs serve where the closure does not apply, and for checking any forecast.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mfgfl.limits import require_feasible
from mfgfl.progress import part_of
from mfgfl.training.closure import NoClosure, TrainingClosure
from mfgfl.training.schedules import Schedule
from mfgfl.training.scoring import by_round, scored_rounds
from mfgfl.training.trainer import Trainer
from mfgfl_solvers.federated.round import RateTable
from mfgfl_solvers.federated.rules import RoundWork
from mfgfl_solvers.moments.normal_risk import RiskExpansion
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.work import Bytes, Work, how_many_fit

_BAND = (0.05, 0.95)
"""The quantiles of the risk's band."""
_SECONDS_WANTED = 10.0
_LEAST_RUNS = 10
_MOST_RUNS = 2500
_NUMBERS_AT_ONCE = 2**23
_SCORING_SECONDS_AT_ONCE = 2.0


class RunLaw(NamedTuple):
    """Arrays go by round, from 0. The risk's are NaN in the rounds that are not scored."""

    server: Floats
    server_std: Floats
    risk: Floats
    risk_std: Floats
    risk_band: Floats
    """(round, 2)"""
    square_drift: Floats
    """(round from 1, client): E |w_k − w|², or NaN for a client that did not train."""
    seconds: float


@np.errstate(all="ignore")
def law_by_moments(trainer: Trainer, schedule: Schedule, report: Callable[[float], None]) -> RunLaw:
    """Raises NoClosure, with the reason, where it does not apply."""
    started = time.perf_counter()
    rounds = trainer.game.round_count
    rates = schedule.rates
    if not isinstance(rates, RateTable):
        raise NoClosure("a feedback policy bends each client's cloud")
    closure = TrainingClosure(trainer, schedule)
    candidates = trainer.setup.participation.candidates
    law = closure.first_law()
    compiling = time.perf_counter()
    closure.compile()
    started += time.perf_counter() - compiling
    drift = np.full((rounds, len(trainer.setup.names)), np.nan)
    offset, std = np.empty((2, rounds + 1, closure.origin.size))
    cumulants = np.full((rounds + 1, 3), np.nan)
    scored = set(scored_rounds(trainer.game).tolist())
    for index in range(rounds + 1):
        if not all(np.isfinite(part).all() for part in law):
            raise NoClosure("the weights' spread grows without bound")
        offset[index], covariance = law.of_weights()
        std[index] = np.sqrt(np.diag(covariance).clip(0))
        if index in scored:
            cumulants[index] = _cumulants(closure.risk.expansion(offset[index], covariance), covariance)
        if index < rounds:
            taken = closure.run.forward(index, law, rates.of(index, candidates), *closure.server_steps.at(index))
            law = taken.end
            drift[index, candidates] = taken.square_drift.clip(0)
            report((index + 1) / rounds)
    risk, variance, skewness = cumulants.T.copy()
    seconds = time.perf_counter() - started
    if not abs(risk[-1]) <= trainer.scorer.risk_limit(closure.origin):
        raise NoClosure("the risk grows without bound")
    closure.require_near_normal(rates)
    risk_std = np.sqrt(variance.clip(0))
    band = risk[:, None] + risk_std[:, None] * _quantiles(skewness)
    return RunLaw(closure.origin + offset, std, risk, risk_std, band, drift, seconds)


def _cumulants(risk: RiskExpansion, covariance: Floats) -> tuple[float, float, float]:
    """The mean, variance and skewness of the risk, as a quadratic in normal weights."""
    c_g = covariance @ risk.gradient
    h_c = risk.hessian @ covariance
    variance = risk.gradient @ c_g + 0.5 * np.sum(h_c * h_c.T)
    third_cumulant = 3 * c_g @ risk.hessian @ c_g + np.sum(h_c @ h_c * h_c.T)
    return risk.value, float(variance), float(third_cumulant / variance**1.5)


def _quantiles(skewness: Floats) -> Floats:
    """(round, 2): the band of a gamma distribution with this skewness, a mean of 0 and a variance of 1."""
    from scipy.special import gammaincinv

    shape = 4 / np.clip(np.abs(np.nan_to_num(skewness)), 1e-3, 8**0.5)[:, None] ** 2
    quantiles = (gammaincinv(shape, _BAND) - shape) / np.sqrt(shape)
    return np.where(skewness[:, None] < 0, -quantiles[:, ::-1], quantiles)


class RealRuns(NamedTuple):
    law: RunLaw
    """It is NaN from the first round in which a run diverged."""
    risks: Floats
    """(run, round)"""
    finals: Floats
    """(run, weight)"""
    diverged_in: list[int]
    """The round, for each run that diverged."""


def usual_run_count(trainer: Trainer) -> int:
    """As many runs as take about ten seconds, rounded to two digits."""
    most = how_many_fit(10 * _NUMBERS_AT_ONCE, _numbers_kept(trainer), _LEAST_RUNS, _MOST_RUNS)
    count = min(_work(trainer).runs_within(_SECONDS_WANTED, _LEAST_RUNS, _MOST_RUNS), most)
    return int(float(f"{count:.2g}"))


def require_feasible_runs(trainer: Trainer, count: int, remedy: str, memory_remedy: str = "") -> None:
    drifts = trainer.game.round_count * len(trainer.setup.names)
    memory = Bytes.NUMBER * (3 * count * _numbers_kept(trainer) + 4 * _NUMBERS_AT_ONCE + 2 * drifts)
    seconds = _work(trainer).seconds(count)
    require_feasible(
        f"Making {count:,} runs", memory=memory, seconds=seconds, remedy=remedy, memory_remedy=memory_remedy
    )


@np.errstate(all="ignore")
def make_runs(
    trainer: Trainer, schedule: Schedule, seeds: Integers, report: Callable[[float], None], with_drift: bool
) -> RealRuns:
    rounds = trainer.game.round_count
    weights = len(trainer.population.parameters)
    drifts, visits = np.zeros((2, rounds, len(trainer.setup.names)))

    def add_drift(work: RoundWork) -> None:
        members = work.cohort.members[work.shares > 0]
        moves = work.moves[work.shares > 0]
        np.add.at(drifts[work.cohort.round_index], members, np.vecdot(moves, moves))
        np.add.at(visits[work.cohort.round_index], members, 1.0)

    trainer.run(int(seeds[0]), schedule, rounds=0)  # Compiles, so that the clock leaves that out.
    limit = trainer.risk_limit(int(seeds[0]))
    started = time.perf_counter()
    scored = scored_rounds(trainer.game)
    length = _runs_at_once(trainer)
    training_share = trainer.work.seconds(length) / _work(trainer).seconds(length)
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
            diverged_in.append(trainer.scorer.diverged_round(paths[run], risks[-1][run], limit) or 0)
        if not first:
            reference = paths[0].copy()  # Sums about a typical run lose no digits.
        paths -= reference
        sums += paths.sum(axis=0), np.einsum("nrw,nrw->rw", paths, paths)
    risk = np.concatenate(risks)
    shift = sums[0] / seeds.size
    std = np.sqrt(((sums[1] - seeds.size * shift**2) / (seeds.size - 1)).clip(0))
    law = RunLaw(
        server=reference + shift,
        server_std=std,
        risk=risk.mean(axis=0),
        risk_std=(risk - risk[0]).std(axis=0, ddof=1),
        risk_band=np.quantile(risk, _BAND, axis=0).T,
        square_drift=drifts / visits,
        seconds=time.perf_counter() - started,
    )
    lost = min(diverged_in, default=rounds + 1)
    for array in (law.server, law.server_std, law.risk, law.risk_std, law.risk_band):
        array[lost:] = np.nan
    law.square_drift[max(lost - 1, 0) :] = np.nan
    return RealRuns(law, risk, np.concatenate(finals), diverged_in)


def _work(trainer: Trainer) -> Work:
    return trainer.scored_work(scored_rounds(trainer.game).size)


def _runs_at_once(trainer: Trainer) -> int:
    """Training and scoring take turns, so that the share done is true whichever is slower.

    Python's own time comes again with each turn, and so must stay a small part of it.
    """
    by_memory = _NUMBERS_AT_ONCE / ((trainer.game.round_count + 1) * len(trainer.population.parameters))
    seconds = max(_SCORING_SECONDS_AT_ONCE, 10 * trainer.work.fixed)
    scoring_seconds = scored_rounds(trainer.game).size * trainer.scorer.seconds_per_model()
    return how_many_fit(seconds, scoring_seconds, 1, max(1, by_memory))


def _numbers_kept(trainer: Trainer) -> int:
    return trainer.game.round_count + len(trainer.population.parameters)
