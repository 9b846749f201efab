"""Deciding, call by call, whether threads pay.

Threads meet at every time step. That costs microseconds on idle cores and milliseconds on busy ones, so the
choice is made by the clock. It never changes a result.
"""

import os
import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

_LOSSES_BEFORE_GIVING_UP = 2

# Numba's own thread pool aborts the process when two Python threads enter it, or a forked child does.
_pool = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))


class Pace:
    def __init__(self, threads: int) -> None:
        self._is_worthwhile = threads > 1
        self._serial_seconds: dict[Hashable, float] = {}
        self._losses = -1  # The first threaded call also loads its kernel.

    @contextmanager
    def timing(self, work: Hashable, steps: int) -> Iterator[bool]:
        """Yield whether to use threads for this many steps of this kind of work."""
        threaded = self._is_worthwhile and work in self._serial_seconds and _pool.acquire(blocking=False)
        started = time.perf_counter()
        try:
            yield threaded
        finally:
            if threaded:
                _pool.release()
        seconds = (time.perf_counter() - started) / steps
        if threaded:
            self._losses = self._losses + 1 if seconds > 1.1 * self._serial_seconds[work] else 0
            self._is_worthwhile = self._losses < _LOSSES_BEFORE_GIVING_UP
        else:
            self._serial_seconds[work] = seconds
