"""The verb `forecast`."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.game import Game
from mfgfl.game.remedies import lower_rates
from mfgfl.progress import showing_progress
from mfgfl.replay.fitting import prepared
from mfgfl.results.forecast import Forecast
from mfgfl.training.budget import less_training, rounds_key
from mfgfl.training.closure import NoClosure
from mfgfl.training.least_risk import known_least_risk
from mfgfl.training.scoring import scored_rounds
from mfgfl.training.trainer import SeedsFor, Trainer
from mfgfl.training.warnings import rising_risk_warnings, run_warnings
from mfgfl.verbs.forecast.checking import check_forecast
from mfgfl.verbs.forecast.laws import (
    RealRuns,
    RunLaw,
    law_by_moments,
    make_runs,
    require_feasible_runs,
    usual_run_count,
)
from mfgfl.warnings import Code, distinct, log_warnings
from mfgfl_solvers.runtime.arrays import Floats

_NO_RUNS_NEEDED = "runs is ignored: the normal closure applies, and needs none. Use check to test it against real runs."


def forecast(game: Game, schedule: Any = None, check: int = 0, *, runs: int | None = None) -> Forecast:
    """Predict the run that `train(game, schedule)` would make, over all its seeds.

    The forecast gives the mean and spread of the server's weights and of the risk in each round, and the clients'
    drift. It follows means and covariances, with no sampling. Where that method does not apply, it makes many real
    runs, and warns with the reason. `runs` is how many, and by default as many as take about ten seconds, from 10 to
    2,500. `check` is a number of further real runs to test the forecast against.

    >>> import mfgfl
    >>> found = mfgfl.forecast(mfgfl.load_game("clinics"), check=500)
    >>> found.method, found.check.agrees
    ('moments', True)
    """
    if not (_is_whole(check) and (check == 0 or check >= 2)):
        raise InputError(f"check should be a whole number of real runs, at least 2, or 0 for none, not {check!r}.")
    if runs is not None and not (_is_whole(runs) and runs >= 2):
        raise InputError(f"runs should be a whole number of real runs, at least 2 for a spread, not {runs!r}.")
    with showing_progress("Preparing the forecast") as progress:
        trainer, rates = prepared(game, schedule)
        game = trainer.game
        own_runs = None
        checked = None
        if check:
            _require_feasible(trainer, int(check), "--check")
        warnings = [*run_warnings(trainer), *rates.warnings]
        try:
            progress.label = "Following the means and covariances"
            law = law_by_moments(trainer, rates, progress.advance_to)
        except NoClosure as reason:
            count = int(runs or usual_run_count(trainer))
            _require_feasible(trainer, count, "--runs")
            progress.label = f"Making {count:,} real runs"
            seeds = trainer.seeds(SeedsFor.FORECASTING, count)
            own_runs = make_runs(trainer, rates, seeds, progress.advance_to, with_drift=True)
            law = own_runs.law
            warnings += _sampling_warnings(trainer.game, own_runs, str(reason))
        if runs and not own_runs:
            warnings.append(Code.IGNORED_SETTING(_NO_RUNS_NEEDED))
        if check:
            progress.label = f"Checking against {check:,} real runs"
            seeds = trainer.seeds(SeedsFor.CHECKING_A_FORECAST, int(check))
            real = make_runs(trainer, rates, seeds, progress.advance_to, with_drift=False)
            checked = check_forecast(law, own_runs, real, game.training.precision)
        if game.training.algorithm != "perfedavg":
            warnings += rising_risk_warnings(law.risk)
        result = Forecast(
            origin=trainer.origin,
            warnings=distinct(warnings),
            algorithm=game.training.algorithm_name,
            **trainer.guarantee(rates),
            runs=len(own_runs.finals) if own_runs else 0,
            diverged=len(own_runs.diverged_in) if own_runs else 0,
            seconds=law.seconds,
            least_risk=known_least_risk(trainer, law.server[-1]),
            clients=trainer.setup.names,
            parameters=trainer.population.parameters,
            server=law.server,
            server_std=law.server_std,
            risk=law.risk,
            risk_std=law.risk_std,
            risk_low=law.risk_band[:, 0],
            risk_high=law.risk_band[:, 1],
            client_drift=_mean_drift(trainer, law),
            drift_by_client=np.sqrt(law.square_drift),
            check=checked,
        )
    log_warnings(result.warnings)
    return result


def _is_whole(count: Any) -> bool:
    return isinstance(count, Integral) and not isinstance(count, bool)


def _require_feasible(trainer: Trainer, count: int, flag: str) -> None:
    fewer_runs = [flag] * (count > 2)
    shorter = f"Lower {' or '.join([*fewer_runs, rounds_key(trainer.game)])}."
    remedy = less_training(trainer.game, trainer.setup, *fewer_runs)
    scored = scored_rounds(trainer.game).size
    if scored > 2 and trainer.scored_work(scored).seconds(count) > 2 * trainer.work.seconds(count):
        remedy = f"{shorter} Or raise training.score_every, since scoring takes most of the time."
    require_feasible_runs(trainer, count, remedy, memory_remedy=shorter)


@np.errstate(all="ignore")
def _mean_drift(trainer: Trainer, law: RunLaw) -> Floats:
    """(round,): the root of the mean square drift, by the shares of the clients that trained."""
    shares = trainer.population.shares if trainer.setup.names == trainer.population.names else np.ones(1)
    shares = np.where(np.isnan(law.square_drift), 0.0, shares)
    return np.sqrt(np.sum(shares * np.nan_to_num(law.square_drift), axis=1) / shares.sum(axis=1))


def _sampling_warnings(game: Game, runs: RealRuns, reason: str) -> Iterator[str]:
    count = len(runs.finals)
    yield Code.FORECAST_BY_RUNS(
        f"The normal closure does not apply, because {reason}. The forecast comes from {count:,} real runs, so "
        f"each spread has a sampling error of {(2 * count - 2) ** -0.5:.0%} or more. The law need not be normal."
    )
    if runs.diverged_in:
        yield Code.DIVERGES(
            f"Training diverges in {len(runs.diverged_in):,} of the {count:,} runs, from round "
            f"{min(runs.diverged_in)} on, so there is no forecast from there. {lower_rates(game)}"
        )
