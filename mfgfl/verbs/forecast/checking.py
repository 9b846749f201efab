"""Holding a forecast against real runs.

They agree if each final weight's Wasserstein-1 distance, and the gap in the mean final risk, are within a tolerance
beyond what sampling alone would give. Both are measured in the runs' standard deviations.
"""

import numpy as np

from mfgfl.results.forecast import ForecastCheck
from mfgfl.verbs.forecast.laws import RealRuns, RunLaw
from mfgfl_solvers.particles.distance import (
    Distribution,
    normal_cells,
    of_cells,
    of_samples,
    sampling_floor,
    wasserstein,
)
from mfgfl_solvers.runtime.arrays import Floats

TOLERANCE = 0.15
_KEPT_RUNS = 40
_FEW_POINTS = 100
_DIGITS_OF_A_POINT = 4
# A spread below this share of the weights' size is rounding, in either precision.
_NO_SPREAD = {"float64": 1e-9, "float32": 1e-4}


@np.errstate(all="ignore")
def check_forecast(law: RunLaw, own_runs: RealRuns | None, real: RealRuns, precision: str) -> ForecastCheck:
    """A forecast by moments has normal marginals, and one by runs has those of `own_runs`."""
    count = len(real.finals)
    origin, spacing, masses = normal_cells()
    unit = np.fmax(real.law.server_std[-1], _NO_SPREAD[precision] * np.abs(real.law.server).max()).clip(1e-300)
    distances = np.full(unit.size, np.inf)
    for weight in np.flatnonzero(np.isfinite(real.law.server_std[-1] + law.server_std[-1])):
        mean, std = law.server[-1, weight], law.server_std[-1, weight]
        forecast = (
            _of_runs(own_runs.finals[:, weight]) if own_runs else of_cells(mean + std * origin, std * spacing, masses)
        )
        distances[weight] = wasserstein(forecast, _of_runs(real.finals[:, weight])) / unit[weight]
    # Two samples differ by chance as much as one of this size differs from its law.
    size = 1 / (1 / count + (1 / len(own_runs.finals) if own_runs else 0))
    widths = spacing * np.nan_to_num(real.law.server_std[-1] / unit)
    floor = sampling_floor(np.tile(masses, (unit.size, 1)), widths, np.array(size))
    risk_unit = np.fmax(real.law.risk_std[-1], _NO_SPREAD[precision] * np.abs(np.nan_to_num(real.law.risk)).max())
    risk_gap = float(np.nan_to_num(abs(law.risk[-1] - real.law.risk[-1]) / max(risk_unit, 1e-300), nan=np.inf))
    agrees = distances.max() <= TOLERANCE + floor and risk_gap <= TOLERANCE + 3 / np.sqrt(size)
    if real.diverged_in:
        agrees = bool(own_runs and own_runs.diverged_in)
    return ForecastCheck(
        runs=count,
        seconds=real.law.seconds,
        tolerance=TOLERANCE,
        sampling_floor=floor,
        risk_gap=risk_gap,
        agrees=bool(agrees),
        cause=None if agrees or real.diverged_in else _cause(law, own_runs, real, unit, TOLERANCE + floor, distances),
        diverged=len(real.diverged_in),
        distances=distances,
        final_server=real.law.server[-1],
        final_server_std=real.law.server_std[-1],
        risk=real.law.risk,
        risk_std=real.law.risk_std,
        some_risks=real.risks[:_KEPT_RUNS],
    )


def _cause(
    law: RunLaw, own_runs: RealRuns | None, real: RealRuns, unit: Floats, allowed: float, distances: Floats
) -> str:
    """Why a forecast and runs that did not diverge disagree. `allowed` and `distances` are in the weights' `unit`."""
    if own_runs and own_runs.diverged_in:
        return "runs diverge only rarely: some of the forecast's own did, and none of these"
    if own_runs:
        return f"chance, since the forecast is itself a sample, of {len(own_runs.finals):,} runs"
    gaps = np.array([law.server[-1] - real.law.server[-1], law.server_std[-1] - real.law.server_std[-1]]) / unit
    moments_hold = np.abs(gaps).max() <= allowed
    points = len(np.unique(np.round((real.finals - real.finals[0]) / unit, _DIGITS_OF_A_POINT), axis=0))
    if 1 < points <= min(_FEW_POINTS, len(real.finals) / 2):
        shape = f"the runs end at only {points} different points, which no normal law describes"
    elif distances.max() <= allowed:
        return "the risk is far from quadratic across the spread of the weights, which themselves agree"
    elif moments_hold:
        shape = "the final weights are not normal, as when a run draws few clients or rows"
    else:
        return "the forecast takes gradients as linear across a normal cloud, and that misses the means or spreads"
    return shape + ". The forecast's means and spreads hold, but its band may not" * bool(moments_hold)


def _of_runs(values: Floats) -> Distribution:
    return of_samples(np.sort(values), np.full(values.size, 1 / values.size))
