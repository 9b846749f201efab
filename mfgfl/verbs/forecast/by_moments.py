"""The forecast from the normal closure, and the tests of whether a run is near enough to normal for it."""

import time
from collections.abc import Callable

import numpy as np

from mfgfl.training.closure import NoClosure, TrainingClosure
from mfgfl.training.divergence import risk_limit
from mfgfl.training.schedules import Schedule
from mfgfl.training.scoring import scored_rounds
from mfgfl.training.trainer import Trainer
from mfgfl.verbs.forecast.law import BAND, RunLaw
from mfgfl_solvers.federated.rates import RateTable
from mfgfl_solvers.moments.normal_risk import RiskExpansion
from mfgfl_solvers.runtime.arrays import Floats


@np.errstate(all="ignore")
def law_by_moments(trainer: Trainer, schedule: Schedule, report: Callable[[float], None]) -> RunLaw:
    """Raises NoClosure, with the reason, where it does not apply."""
    started, rounds, rates = time.perf_counter(), trainer.game.round_count, schedule.rates
    if not isinstance(rates, RateTable):
        raise NoClosure("a feedback policy bends each client's cloud")
    closure = TrainingClosure(trainer, schedule)
    candidates, law = trainer.setup.participation.candidates, closure.first_law()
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
            law, drift[index, candidates] = taken.end, taken.square_drift.clip(0)
            report((index + 1) / rounds)
    risk, variance, skewness = cumulants.T.copy()
    seconds = time.perf_counter() - started
    if not abs(risk[-1]) <= risk_limit(trainer, closure.origin):
        raise NoClosure("the risk grows without bound")
    closure.require_near_normal(rates)
    risk_std = np.sqrt(variance.clip(0))
    return RunLaw(
        closure.origin + offset,
        std,
        risk,
        risk_std,
        risk[:, None] + risk_std[:, None] * _quantiles(skewness),
        drift,
        seconds,
    )


def _cumulants(risk: RiskExpansion, covariance: Floats) -> tuple[float, float, float]:
    """The mean, variance and skewness of the risk, as a quadratic in normal weights."""
    pull, bend = covariance @ risk.gradient, risk.hessian @ covariance
    variance = risk.gradient @ pull + 0.5 * np.sum(bend * bend.T)
    third = 3 * pull @ risk.hessian @ pull + np.sum(bend @ bend * bend.T)
    return risk.value, float(variance), float(third / variance**1.5)


def _quantiles(skewness: Floats) -> Floats:
    """(round, 2): of a gamma distribution with this skewness, a mean of 0 and a variance of 1."""
    from scipy.special import gammaincinv

    shape = 4 / np.clip(np.abs(np.nan_to_num(skewness)), 1e-3, 8**0.5)[:, None] ** 2
    quantiles = (gammaincinv(shape, BAND) - shape) / np.sqrt(shape)
    return np.where(skewness[:, None] < 0, -quantiles[:, ::-1], quantiles)
