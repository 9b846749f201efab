"""Making a sweep's runs: one at a time in a worker, or in turn in this process to follow a branch of equilibria."""

import logging
import pickle
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psutil
from filelock import FileLock
from numba.core import event

from mfgfl.errors import InputError, NotConverged
from mfgfl.game.game import Game
from mfgfl.progress import hiding_progress, part_of
from mfgfl.results.comparison import Comparison
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.forecast import Forecast
from mfgfl.results.result import Result
from mfgfl.results.sweep_runs import Outcome
from mfgfl.results.training_run import TrainingRun
from mfgfl.results.warning_codes import plain_lists
from mfgfl.training.trainer import Trainer
from mfgfl.verbs.compare.compare import compare
from mfgfl.verbs.solve import solve
from mfgfl.verbs.sweep.forecasts import forecast_choice
from mfgfl.verbs.sweep.job import EndedRuns, Job, Position, Report
from mfgfl.verbs.train import train
from mfgfl.warnings import Code
from mfgfl_solvers.runtime.threads import at_most_threads, thread_count

# Warning filters belong to the whole process.
_ONE_RUN_AT_A_TIME = threading.Lock()
_KEPT_WITHOUT_PRIVACY = ("final_risk", "validation", "test")


def run_one(packed_job: bytes, position: Position, threads: int, report: Report = lambda share: None) -> Outcome:
    """What a local process or a Dask worker is asked to do."""
    return _attempt(lambda: _result(_unpacked(packed_job), position, report), threads)[0]


def run_following(job: Job, wanted: list[Position], report: Report, valid: list[Position]) -> EndedRuns:
    """Solve along the first swept key, each game from the one before.

    A line's first solve starts from the first solution of the line before. A saved run holds no solution, so those
    before a `wanted` one are solved again.
    """
    in_turn = sorted(valid, key=lambda position: position[::-1])
    last = max(wanted, key=lambda position: position[::-1])
    needed = in_turn[: in_turn.index(last) + 1]
    line_start = None
    for _, line in groupby(needed, key=lambda position: position[1:]):
        latest = None
        for position in line:
            outcome, result = _attempt(partial(_result, job, position, report, latest or line_start), thread_count())
            solved = result.equilibrium if isinstance(result, Comparison) else result
            if isinstance(solved, Equilibrium) and solved.converged:
                if latest is None:
                    line_start = solved
                latest = solved
            if position in wanted:
                yield position, outcome


def _attempt(run: Callable[[], tuple[Result, dict[str, Any]]], threads: int) -> tuple[Outcome, Result | None]:
    """Call `run`, which returns a result and more keys for its summary. Any failure becomes the outcome's error."""
    compiling_in_turn = event.install_listener("numba:compiler_lock", _CompileInTurn())
    with _ONE_RUN_AT_A_TIME, _quietly() as caught, compiling_in_turn, at_most_threads(threads):
        added: dict[str, Any] = {}
        failure = ""
        try:
            result, added = run()
        except NotConverged as error:
            result = error.result
            failure = str(error)
        except InputError as error:
            return Outcome(error=str(error)), None
        except (Exception, SystemExit) as error:  # A user's loss can raise anything.
            return Outcome(error=f"{type(error).__name__}: {error}"), None
        summary = result.summary() | added
    if isinstance(result, Forecast) and result.diverged:
        failure = next(warning for warning in Outcome(summary).warnings if warning.code == Code.DIVERGES)
    raised = dict.fromkeys(Code.PYTHON_WARNING(str(warning.message)) for warning in caught)
    summary |= plain_lists([*result.warnings, *raised])
    return Outcome(summary, str(failure), result.origin.data_sha256), result


@lru_cache(maxsize=1)
def _unpacked(packed_job: bytes) -> Job:
    return pickle.loads(packed_job)


def _result(
    job: Job, position: Position, report: Report, guess: Equilibrium | None = None
) -> tuple[Result, dict[str, Any]]:
    game = job.loaded(job.game_at(position))
    if job.verb == "forecast":
        return _forecast(job, game, report)
    if job.verb == "train":
        return train(game, job.schedule), _without_privacy(game, lambda plain: train(plain, job.schedule))
    solved = solve(game, guess=guess)
    if job.verb == "solve":
        return solved, {}
    return compare(solved, particles=job.options["particles"], replicas=job.options["replicas"]), {}


def _forecast(job: Job, game: Game, report: Report) -> tuple[Forecast, dict[str, Any]]:
    share = 0.5 if game.privacy else 1.0
    found, chosen = forecast_choice(game, job.schedule, job.options, part_of(report, 0, share))
    same_rounds = job.options | ({"hold": "rounds", "budget": found.game.round_count} if job.options["hold"] else {})

    def run(plain: Game) -> Forecast:
        return forecast_choice(plain, job.schedule, same_rounds, part_of(report, share, 1))[0]

    return found, chosen | _without_privacy(game, run)


def _without_privacy(game: Game, run: Callable[[Game], TrainingRun | Forecast]) -> dict[str, Any]:
    """The figures of a private game run without [privacy], for its summary. There are none if that run fails."""
    if not game.privacy:
        return {}
    # Clients still count equally, or a change of objective would pass for the cost of privacy.
    settings: dict[str, Any] = {"privacy": None, "training.averaging": "uniform"}
    if game.fleet_size:  # Without [privacy] there is no fleet, so the table's own clients must fill the cohort.
        participation = Trainer(game).setup.participation
        settings["training.cohort"] = min(participation.seats, participation.candidates.size)
    try:
        plain = run(game.updated(settings))
    except (InputError, NotConverged):
        return {}
    summary = plain.summary()
    kept = {key: summary[key] for key in _KEPT_WITHOUT_PRIVACY if key in summary}
    return {} if plain.diverged else {"without_privacy": kept}


@contextmanager
def _quietly() -> Iterator[list[warnings.WarningMessage]]:
    """Hide a run's progress and collect its warnings, since the caller shows one bar and each warning once."""
    logger = logging.getLogger("mfgfl")
    was_disabled = logger.disabled
    logger.disabled = True
    try:
        with hiding_progress(), warnings.catch_warnings(record=True, action="ignore") as caught:
            for category in (RuntimeWarning, UserWarning):
                warnings.simplefilter("default", category)
            yield caught
    finally:
        logger.disabled = was_disabled


class _CompileInTurn(event.Listener):
    """Numba looks in its cache under this lock, so one worker of a machine compiles a kernel and the rest load it.

    Numba's cache has no lock of its own: two workers that save one kernel for different types can take the same file.
    A file lock also spans Dask's workers, and is released when its holder is killed.
    """

    def __init__(self) -> None:
        self._lock = FileLock(Path(tempfile.gettempdir(), f"mfgfl-compiling-{_user()}.lock"))

    def on_start(self, _: event.Event) -> None:
        self._lock.acquire(poll_interval=0.01)

    def on_end(self, _: event.Event) -> None:
        self._lock.release()


@cache
def _user() -> str:
    return quote(psutil.Process().username(), safe="")
