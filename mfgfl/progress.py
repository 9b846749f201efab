"""A progress display on standard error, which appears only once the work proves long."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_QUIET_SECONDS = 0.7
_FRAME_SECONDS = 0.1
_LOG_LINE_SECONDS = 10.0


@dataclass
class Progress:
    """What the work sets as it goes."""

    label: str
    fraction: float | None = None

    def advance_to(self, fraction: float) -> None:
        self.fraction = fraction

    def follow_residuals(self, residuals: list[float], tolerance: float) -> None:
        self.label = f"Solving: iteration {len(residuals)}, residual {residuals[-1]:.1e}"
        if tolerance < min(residuals) < residuals[0] < math.inf:
            self.fraction = math.log(residuals[0] / min(residuals)) / math.log(residuals[0] / tolerance)


@contextmanager
def showing_progress(label: str) -> Iterator[Progress]:
    """A bar on a terminal, and a line now and then in a log. `MFGFL_PROGRESS=0` switches both off."""
    progress, finished = Progress(label), threading.Event()
    display = threading.Thread(target=_display, args=(progress, finished.wait), daemon=True)
    display.start()
    try:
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
        while not finished_within(_LOG_LINE_SECONDS):
            console.print(progress.label + ("" if progress.fraction is None else f" {progress.fraction:.0%}"))
        return
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(progress.label, total=None)
        while not finished_within(_FRAME_SECONDS):
            total = None if progress.fraction is None else 1.0
            bar.update(task, description=progress.label, completed=0.999 * (progress.fraction or 0), total=total)
