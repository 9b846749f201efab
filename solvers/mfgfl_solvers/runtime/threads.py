"""Sharing work between threads. Work is cut the same way on any number of them, so results never differ."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

import numba

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def thread_count() -> int:
    """Follows `NUMBA_NUM_THREADS` and `numba.set_num_threads`."""
    return int(numba.get_num_threads())


def map_in_threads(work: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """For long, independent kernel calls. Kernels release the interpreter's lock."""
    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(work, items))


class Team:
    """Threads kept ready for many short rounds of work. The caller does a share itself."""

    def __init__(self, tasks: int, is_worthwhile: bool = True) -> None:
        size = min(tasks, thread_count()) if is_worthwhile else 1
        self._shares = [(tasks * member // size, tasks * (member + 1) // size) for member in range(size)]
        self._pool = ThreadPoolExecutor(max(size - 1, 1))

    def run(self, work: Callable[[int, int], None]) -> None:
        """Call `work(first, last)` on ranges that together cover the tasks."""
        # The context carries NumPy's error state.
        others = [self._pool.submit(copy_context().run, work, first, last) for first, last in self._shares[1:]]
        work(*self._shares[0])
        for other in others:
            other.result()

    def map(self, work: Callable[[int], Outcome]) -> list[Outcome]:
        """Each task's outcome, in order."""
        outcomes: dict[int, Outcome] = {}
        self.run(lambda first, last: outcomes.update({task: work(task) for task in range(first, last)}))
        return [outcomes[task] for task in range(len(outcomes))]
