"""A progress display on standard error, which appears only once the work proves long."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

# This module draws from `random` as it loads. Loaded later by the display's thread, it would disturb a user's draws.
import rich.style  # noqa: F401

from mfgfl.signals import CTRL_C, stopping_on
from mfgfl_solvers.runtime.jit import watching_compilation

COMPILING = "Compiling the kernels for this processor, which later runs will not need"
_QUIET_SECONDS = 0.7
_FRAME_SECONDS = 0.1
_LOG_LINE_SECONDS = 10.0
_LEAST_TIMED_SECONDS = 1.0
_compiling_was_logged = threading.Event()
_is_hidden = ContextVar("is_hidden", default=False)


class _Mark(NamedTuple):
    time: float
    fraction: float


class Progress:
    """What the work sets as it goes. Setting `label` begins a piece of work, within which `fraction` never falls."""

    def __init__(self, label: str, fraction: float | None = None) -> None:
        self._label = label
        self.fraction = fraction
        self.is_compiling = False
        self._lock = threading.Lock()
        self._first: _Mark | None = None
        self._latest: _Mark | None = None

    @property
    def label(self) -> str:
        return self._label

    @label.setter
    def label(self, label: str) -> None:
        with self._lock:
            self._label = label
            self.fraction = self._first = None

    def advance_to(self, fraction: float | None, label: str | None = None) -> None:
        """Threads may report out of order. `label` is a new wording for the same piece of work."""
        with self._lock:
            self._label = label or self._label
            if fraction is not None and (self.fraction is None or fraction > self.fraction):
                self.fraction = fraction
                self._latest = _Mark(time.monotonic(), fraction)
                self._first = self._first or self._latest

    def follow_residuals(self, residuals: list[float], tolerance: float) -> None:
        """Show how far the residual has fallen towards the tolerance, on a log scale."""
        fraction = None
        if tolerance < min(residuals) < residuals[0] < math.inf:
            fraction = math.log(residuals[0] / min(residuals)) / math.log(residuals[0] / tolerance)
        self.advance_to(fraction, f"Solving: iteration {len(residuals)}, residual {residuals[-1]:.1e}")

    def note_compiling(self, is_compiling: bool) -> None:
        with self._lock:
            self.is_compiling = is_compiling
            self._first = None  # Time spent compiling says nothing about the pace of the work.

    def seconds_left(self) -> float | None:
        """The time left in this piece of work, at its pace so far. None if there is no pace yet, or it is overdue."""
        with self._lock:
            first = self._first
            latest = self._latest
        if not (first and latest and latest.time - first.time >= _LEAST_TIMED_SECONDS):
            return None
        pace = (latest.time - first.time) / (latest.fraction - first.fraction)
        left = latest.time + pace * (1 - latest.fraction) - time.monotonic()
        return left if left > 0 else None

    def text(self) -> str:
        with self._lock:
            label = self._label
            fraction = self.fraction
        if fraction is None:
            return label
        # Work that is still shown is not finished, so it never reads 100%.
        text = f"{label} {min(math.floor(100 * fraction + 1e-9), 99)}%"
        left = self.seconds_left()
        return text if left is None else f"{text}, about {_duration(left)} left"


def part_of(report: Callable[[float], None], begin: float, end: float) -> Callable[[float], None]:
    """A reporter for one step of a larger piece of work: its shares 0 to 1 become `begin` to `end`."""
    return lambda share: report(begin + share * (end - begin))


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


@contextmanager
def showing_progress(label: str) -> Iterator[Progress]:
    """A bar on a terminal, and a line now and then in a log. `MFGFL_PROGRESS=0` switches both off.

    Ctrl-C always ends the block, even while a kernel compiles.
    """
    progress = Progress(label)
    finished = threading.Event()
    display = threading.Thread(target=_display, args=(progress, finished.wait), daemon=True)
    if not _is_hidden.get():
        display.start()
    try:
        with stopping_on(CTRL_C), watching_compilation(progress.note_compiling):
            yield progress
    finally:
        finished.set()
        if display.is_alive():
            display.join()


@contextmanager
def hiding_progress() -> Iterator[None]:
    token = _is_hidden.set(True)
    try:
        yield
    finally:
        _is_hidden.reset(token)


def _display(progress: Progress, finished_within: Callable[[float], bool]) -> None:
    if os.environ.get("MFGFL_PROGRESS") == "0" or finished_within(_QUIET_SECONDS):
        return
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True, markup=False, highlight=False)
    if not console.is_terminal:
        _log_compiling(progress, console.print)
        while not finished_within(_LOG_LINE_SECONDS):
            _log_compiling(progress, console.print)
            console.print(progress.text())
        return
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(progress.label, total=None)
        while not finished_within(_FRAME_SECONDS):
            label, fraction = (COMPILING, None) if progress.is_compiling else (progress.text(), progress.fraction)
            total = None if fraction is None else 1.0
            bar.update(task, description=label, completed=0.999 * (fraction or 0), total=total)


def _log_compiling(progress: Progress, log: Callable[[str], None]) -> None:
    if progress.is_compiling and not _compiling_was_logged.is_set():
        _compiling_was_logged.set()
        log(COMPILING)
