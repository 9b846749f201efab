"""A progress display on standard error, which appears only once the work proves long."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mfgfl_solvers.runtime.jit import watching_compilation

COMPILING = "Compiling the kernels for this processor, which later runs will not need"
_QUIET_SECONDS = 0.7
_FRAME_SECONDS = 0.1
_LOG_LINE_SECONDS = 10.0


class Progress:
    """What the work sets as it goes. Setting `label` begins a piece of work, within which `fraction` never falls."""

    def __init__(self, label: str, fraction: float | None = None) -> None:
        self._label, self.fraction, self._lock = label, fraction, threading.Lock()
        self._is_compiling = False

    @property
    def label(self) -> str:
        return self._label

    @label.setter
    def label(self, label: str) -> None:
        with self._lock:
            self._label, self.fraction = label, None

    def advance_to(self, fraction: float | None, label: str | None = None) -> None:
        """Threads may report out of order. `label` is a new wording for the same piece of work."""
        with self._lock:
            self._label = label or self._label
            if fraction is not None:
                self.fraction = max(fraction, self.fraction or 0.0)

    def follow_residuals(self, residuals: list[float], tolerance: float) -> None:
        fraction = None
        if tolerance < min(residuals) < residuals[0] < math.inf:
            fraction = math.log(residuals[0] / min(residuals)) / math.log(residuals[0] / tolerance)
        self.advance_to(fraction, f"Solving: iteration {len(residuals)}, residual {residuals[-1]:.1e}")

    def note_compiling(self, is_compiling: bool) -> None:
        self._is_compiling = is_compiling

    def shown(self) -> tuple[str, float | None]:
        with self._lock:
            return (COMPILING, None) if self._is_compiling else (self._label, self.fraction)


@contextmanager
def showing_progress(label: str) -> Iterator[Progress]:
    """A bar on a terminal, and a line now and then in a log. `MFGFL_PROGRESS=0` switches both off."""
    progress, finished = Progress(label), threading.Event()
    display = threading.Thread(target=_display, args=(progress, finished.wait), daemon=True)
    display.start()
    try:
        with watching_compilation(progress.note_compiling):
            yield progress
    finally:
        finished.set()
        display.join()


def _display(progress: Progress, finished_within: Callable[[float], bool]) -> None:
    if os.environ.get("MFGFL_PROGRESS") == "0" or finished_within(_QUIET_SECONDS):
        return
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True, markup=False, highlight=False)
    if not console.is_terminal:
        if progress.shown()[0] == COMPILING:
            console.print(COMPILING)
        while not finished_within(_LOG_LINE_SECONDS):
            label, fraction = progress.shown()
            console.print(label + ("" if fraction is None else f" {fraction:.0%}"))
        return
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(progress.label, total=None)
        while not finished_within(_FRAME_SECONDS):
            label, fraction = progress.shown()
            total = None if fraction is None else 1.0
            bar.update(task, description=label, completed=0.999 * (fraction or 0), total=total)
