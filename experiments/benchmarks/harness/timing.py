"""Timing warm calls. The peers' environments import this too, so it needs only the standard library."""

import timeit
from collections.abc import Callable, Sequence


def best_seconds(works: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    """After a call to compile, they take turns, so that a busy spell slows all alike."""
    for work in works:
        work()
    turns = [[timeit.timeit(work, number=1) for work in works] for _ in range(repeats)]
    return [min(seconds) for seconds in zip(*turns, strict=True)]
