"""The forecast from the normal closure, and the tests of whether a run is near enough to normal for it."""

import time
from collections.abc import Callable

import numpy as np

from mfgfl.training.closure import NoClosure, TrainingClosure
from mfgfl.training.divergence import risk_limit
from mfgfl.training.schedules import Schedule
from mfgfl.training.trainer import Trainer
from mfgfl.verbs.forecast.law import BAND, RunLaw
from mfgfl_solvers.federated.rates import RateTable
from mfgfl_solvers.moments.normal_risk import RiskExpansion
from mfgfl_solvers.moments.server import ServerLaw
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
    drift, rows = np.full((rounds, len(trainer.setup.names)), np.nan), []
    for index in range(rounds + 1):
        if not all(np.isfinite(part).all() for part in law):
            raise NoClosure("the weights' spread grows without bound")
        rows.append(_describe(law, closure.risk.expansion(*law.of_weights())))
        if index < rounds:
            taken = closure.run.forward(index, law, rates.of(index, candidates), *closure.server_steps.at(index))
            law, drift[index, candidates] = taken.end, taken.square_drift.clip(0)
            report((index + 1) / rounds)
    offset, std, risk, variance, skewness = map(np.array, zip(*rows, strict=True))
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


def _describe(law: ServerLaw, risk: RiskExpansion) -> tuple[Floats, Floats, float, float, float]:
    """The weights' mean and spread, and the first three cumulants of the risk, as a quadratic in normal weights."""
    offset, covariance = law.of_weights()
    pull, bend = covariance @ risk.gradient, risk.hessian @ covariance
    variance = risk.gradient @ pull + 0.5 * np.sum(bend * bend.T)
    third = 3 * pull @ risk.hessian @ pull + np.sum(bend @ bend * bend.T)
    return offset, np.sqrt(np.diag(covariance).clip(0)), risk.value, float(variance), float(third / variance**1.5)


def _quantiles(skewness: Floats) -> Floats:
    """(round, 2): of a gamma distribution with this skewness, a mean of 0 and a variance of 1."""
    from scipy.special import gammaincinv

    shape = 4 / np.clip(np.abs(np.nan_to_num(skewness)), 1e-3, 8**0.5)[:, None] ** 2
    quantiles = (gammaincinv(shape, BAND) - shape) / np.sqrt(shape)
    return np.where(skewness[:, None] < 0, -quantiles[:, ::-1], quantiles)
