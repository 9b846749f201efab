"""Deciding, call by call, whether threads pay.

Threads meet at every time step. That costs microseconds on idle cores and milliseconds on busy ones, so the
choice is made by the clock. It never changes a result.
"""

import os
import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

# After threads lose time, they rest for this many times as long.
_REST = 20.0

# Numba's own thread pool aborts the process when two Python threads enter it, or a forked child does.
_pool = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))


class Pace:
    def __init__(self, threads: int) -> None:
        self._has_threads = threads > 1
        self._serial_seconds: dict[Hashable, float] = {}
        self._threaded_before: set[Hashable] = set()
        self._resting_until = 0.0

    @contextmanager
    def timing(self, work: Hashable, steps: int) -> Iterator[bool]:
        """Yield whether to use threads for this many steps of this kind of work."""
        started = time.perf_counter()
        is_ready = self._has_threads and work in self._serial_seconds and started >= self._resting_until
        threaded = is_ready and _pool.acquire(blocking=False)
        try:
            yield threaded
        finally:
            if threaded:
                _pool.release()
        ended = time.perf_counter()
        if not threaded:
            self._serial_seconds[work] = (ended - started) / steps
        elif work in self._threaded_before:
            self._resting_until = ended + _REST * (ended - started - steps * self._serial_seconds[work])
        else:  # This call may have compiled its kernel.
            self._threaded_before.add(work)
