"""Stages of work too short for a thread pool to wake, such as time steps and rounds, shared inside one kernel.

Every thread stays in the kernel and claims tasks from a board of counters. It starts with its own, which keeps their
data in its cache, and then takes any that are left, so a thread that the system holds back delays nobody.

    while True:
        stage, task = claim_task(counters, own)
        if task < 0:
            return
        ...
        if finish_task(counters):
            ...  # What one thread does after all of a stage's tasks.
            open_next_stage(counters)
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from mfgfl_solvers.runtime.arrays import Integers
from mfgfl_solvers.runtime.jit import kernel

# Rows of the board, each a cache line. After them comes a row a task: the stages in which it has been claimed.
_STAGE, _TASKS_DONE, _STOP, _FIRST_TASK = range(4)
_STAGE_COUNT = 1
# About a tenth of a millisecond, after which a waiting thread gives its core away.
_MOST_LOOKS = 200_000


class StageBoard:
    def __init__(self, stages: int, tasks: int) -> None:
        self.counters = np.zeros((_FIRST_TASK + tasks, 16), np.int64)
        self.counters[_STOP, _STAGE_COUNT] = stages

    @property
    def stages_done(self) -> int:
        return int(self.counters[_STAGE, 0])

    @property
    def was_stopped(self) -> bool:
        return bool(self.counters[_STOP, 0])

    @property
    def is_over(self) -> bool:
        return self.was_stopped or self.stages_done == self.counters[_STOP, _STAGE_COUNT]

    def stop(self) -> None:
        self.counters[_STOP, 0] = 1


@kernel(inline=True)
def task_count(counters: Integers) -> int:
    return len(counters) - _FIRST_TASK


@kernel(inline=True)
def is_stopped(counters: Integers) -> bool:
    return _atomic_read(counters[_STOP], 0) != 0


@kernel(inline=True)
def stop_stages(counters: Integers) -> None:
    _atomic_increase(counters[_STOP], 0, 1)


@kernel()
def claim_task(counters: Integers, own: int) -> tuple[int, int]:
    """The stage, and its first free task from `own` on. The task is −1 at the end, and after a long wait."""
    tasks = task_count(counters)
    for _ in range(_MOST_LOOKS // (2 + tasks)):
        stage = _atomic_read(counters[_STAGE], 0)
        if stage == counters[_STOP, _STAGE_COUNT] or is_stopped(counters):
            break
        for place in range(own, own + tasks):
            task = place - tasks * (place >= tasks)
            claims = counters[_FIRST_TASK + task]
            if _atomic_read(claims, 0) == stage and _atomic_replace(claims, 0, stage, stage + 1):
                return stage, task
    return 0, -1


@kernel(inline=True)
def finish_task(counters: Integers) -> bool:
    """Whether this was the last of its stage."""
    return _atomic_increase(counters[_TASKS_DONE], 0, 1) % task_count(counters) == 0


@kernel(inline=True)
def open_next_stage(counters: Integers) -> None:
    _atomic_increase(counters[_STAGE], 0, 1)


@intrinsic
def _atomic_read(typing: Any, counters: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_address(context, builder, signature, values), "acquire", 8)

    return types.int64(counters, types.intp), generate


@intrinsic
def _atomic_increase(typing: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Returns the new value."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        return builder.add(builder.atomic_rmw("add", address, values[2], "acq_rel"), values[2])

    return types.int64(counters, types.intp, types.int64), generate


@intrinsic
def _atomic_replace(typing: Any, counters: Any, index: Any, old: Any, new: Any) -> Any:
    """Only if the counter still holds `old`. Returns whether it did."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        return builder.extract_value(builder.cmpxchg(address, values[2], values[3], "acq_rel", "acquire"), 1)

    return types.boolean(counters, types.intp, types.int64, types.int64), generate


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, values[0]).data, [values[1]])
