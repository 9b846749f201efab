"""One run, inside a local process or a Dask worker."""

import functools
import logging
import pickle
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psutil
from filelock import FileLock
from numba.core import event

from mfgfl.errors import InputError, NotConverged
from mfgfl.game.game import Game
from mfgfl.progress import hiding_progress
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.forecast import Forecast
from mfgfl.results.result import Result
from mfgfl.results.sweep import Outcome
from mfgfl.results.warning_codes import plain_lists
from mfgfl.verbs.compare.compare import compare
from mfgfl.verbs.solve import solve
from mfgfl.verbs.sweep.job import Job, Position
from mfgfl.verbs.sweep.retuning import forecast_choice
from mfgfl.verbs.train import train
from mfgfl.warnings import Code
from mfgfl_solvers.runtime.threads import at_most_threads

# Warning filters belong to the whole process.
_ONE_RUN_AT_A_TIME = threading.Lock()


def run_one(
    packed_job: bytes, position: Position, threads: int, report: Callable[[float], None] = lambda share: None
) -> Outcome:
    """`report` hears the share of the run that is done, where the run can tell."""
    return attempt(lambda: _result(_unpacked(packed_job), position, report), threads)[0]


def attempt(run: Callable[[], tuple[Result, dict[str, Any]]], threads: int) -> tuple[Outcome, Result | None]:
    """`run` returns a result, with the keys that its summary gains."""
    compiling_in_turn = event.install_listener("numba:compiler_lock", _CompileInTurn())
    with _ONE_RUN_AT_A_TIME, _quietly() as caught, compiling_in_turn, at_most_threads(threads):
        added: dict[str, Any] = {}
        try:
            (result, added), failure = run(), ""
        except NotConverged as error:
            result, failure = error.result, str(error)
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


@functools.lru_cache(maxsize=1)
def _unpacked(packed_job: bytes) -> Job:
    return pickle.loads(packed_job)


def _result(job: Job, position: Position, report: Callable[[float], None]) -> tuple[Result, dict[str, Any]]:
    game = job.loaded(job.game_at(position))
    if job.verb == "forecast":
        return forecast_choice(game, job.schedule, job.options, report)
    if job.verb == "train":
        return train(game, job.schedule), {}
    return solved_run(job, game, None), {}


def solved_run(job: Job, game: Game, guess: Equilibrium | None) -> Result:
    solved = solve(game, guess=guess)
    if job.verb == "solve":
        return solved
    return compare(solved, particles=job.options["particles"], replicas=job.options["replicas"])


@contextmanager
def _quietly() -> Iterator[list[warnings.WarningMessage]]:
    """The caller shows one progress bar, and each warning once."""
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


@functools.cache
def _user() -> str:
    return quote(psutil.Process().username(), safe="")
