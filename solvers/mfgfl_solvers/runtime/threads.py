"""The one place that starts threads. Work is cut the same way on any number of them, so results never differ.

A `Team` calls a function on `each` of its threads. On that it builds three ways to share tasks: in even ranges (`run`),
one by one (`map`), and stage by stage within a kernel (`run_stages`).
"""

import functools
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

import numba

from mfgfl_solvers.runtime.stages import StageBoard

Value = TypeVar("Value")

_NAP_SECONDS = 2e-5
_WATCH_SECONDS = 0.1
_most_threads = ContextVar("most_threads", default=sys.maxsize)


def thread_count() -> int:
    """Follows `NUMBA_NUM_THREADS` and `numba.set_num_threads`."""
    try:
        numba.threading_layer()
    except ValueError:
        # Asking would start Numba's own threads, which resets PyTorch's and fixes how multiprocessing starts.
        allowed = numba.config.NUMBA_NUM_THREADS
    else:
        allowed = numba.get_num_threads()
    return min(int(allowed), _most_threads.get())


@contextmanager
def at_most_threads(count: int) -> Iterator[None]:
    token = _most_threads.set(count)
    try:
        yield
    finally:
        _most_threads.reset(token)


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads. There is no cap, since a member may lead a team of its own."""
    return ThreadPoolExecutor(sys.maxsize)


class Team:
    """Threads that share out `tasks`. Kernels release the interpreter's lock, and the caller works too."""

    def __init__(self, tasks: int, is_worthwhile: bool = True) -> None:
        self.tasks = tasks
        self.size = max(min(tasks, thread_count()), 1) if is_worthwhile and tasks > 1 else 1
        self._pool = _pool(os.getpid())

    def run(self, work: Callable[[int, int], object]) -> None:
        """Call `work(first, last)` on ranges that together cover the tasks."""
        self.each(lambda member: work(self.tasks * member // self.size, self.tasks * (member + 1) // self.size))

    def map(self, work: Callable[[int], Value]) -> list[Value]:
        """Each task's value, in order. A free thread takes the next task."""
        waiting = iter(range(self.tasks))
        values: dict[int, Value] = {}

        def take_turns(member: int) -> None:
            try:
                values.update((task, work(task)) for task in waiting)
            finally:
                deque(waiting, maxlen=0)  # After an error or Ctrl-C, the others start nothing new.

        self.each(take_turns)
        return [values[task] for task in range(self.tasks)]

    def run_stages(
        self, board: StageBoard, work: Callable[[int], object], watch: Callable[[], None] | None = None
    ) -> None:
        """Keep each member in `work(member)`, a kernel that claims tasks from the board, until the stages end.

        With `watch`, the caller only calls that now and then, and so hears Ctrl-C.
        """

        def persist(member: int) -> None:
            work(member)
            while not board.is_over:
                time.sleep(_NAP_SECONDS)
                work(member)

        try:
            if watch is None:
                return self.each(persist)
            running = {self._pool.submit(persist, member) for member in range(self.size)}
            while running:
                finished, running = wait(running, _WATCH_SECONDS, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                watch()
        except BaseException:
            board.stop()
            raise

    def each(self, work: Callable[[int], object]) -> None:
        """Call `work(member)` once on each thread."""
        # The context carries NumPy's error state.
        others = [self._pool.submit(copy_context().run, work, member) for member in range(1, self.size)]
        work(0)
        for other in others:
            other.result()
