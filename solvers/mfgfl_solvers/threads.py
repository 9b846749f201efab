"""Sharing work between threads. Work is cut the same way on any number of them, so results never differ."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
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
