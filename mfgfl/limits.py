"""Refusing work that cannot fit or cannot finish, before it starts. `mfgfl_solvers.runtime.work` prices the work."""

import functools
import math
import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from mfgfl.errors import InputError
from mfgfl.rounding import rounded_text

_DEFAULT_HOURS = 2.0
_USABLE_SHARE_OF_MEMORY = 0.75
_MEMORY_BYTES = psutil.virtual_memory().total
_BYTES_TO_LOAD = 7.5e8
_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUP_ROOT = Path("/sys/fs/cgroup")


def require_feasible(work: str, *, memory: float, seconds: float, remedy: str, memory_remedy: str = "") -> None:
    """Raise unless an estimate of bytes and seconds is within this computer's means.

    `remedy` tells the user what to change. Give a `memory_remedy` too where other settings decide the memory.
    """
    usable, source = _memory_limit()
    if not memory <= usable:
        raise InputError(
            f"{work} needs about {rounded_text(memory / 1e9, 3)} GB of memory, and the limit is "
            f"{rounded_text(usable / 1e9, 3)} GB ({source}). {memory_remedy or remedy}"
        )
    hours = time_limit_seconds() / 3600
    if not seconds <= hours * 3600:
        raise InputError(
            f"{work} would take about {rounded_text(seconds / 3600, 3)} hours, and the limit is {hours:g} "
            f"(MFGFL_MAX_HOURS). {remedy}"
        )


def require_room_for_libraries() -> None:
    """Under a low `ulimit -v`, LLVM and OpenBLAS abort or hang as they load, and no error can be caught."""
    if sys.platform == "linux" and 0 <= (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) < _BYTES_TO_LOAD:
        raise InputError(
            f"`ulimit -v` allows {rounded_text(limit / 1e9)} GB of memory, and mfgfl's libraries alone reserve "
            f"{_BYTES_TO_LOAD / 1e9:g} GB. Raise it."
        )


def memory_limit_bytes() -> float:
    return _memory_limit()[0]


def time_limit_seconds() -> float:
    return _limit("MFGFL_MAX_HOURS", _DEFAULT_HOURS) * 3600


def _memory_limit() -> tuple[float, str]:
    """The least of the limits, and what sets it."""
    return min(
        (_limit("MFGFL_MAX_GB", _USABLE_SHARE_OF_MEMORY * _MEMORY_BYTES / 1e9) * 1e9, "MFGFL_MAX_GB"),
        (_USABLE_SHARE_OF_MEMORY * _ulimit_bytes(), "set by `ulimit`"),
        (_USABLE_SHARE_OF_MEMORY * _control_group_bytes(), "set by this container or job"),
    )


def _ulimit_bytes() -> float:
    """The lesser of `ulimit -v` and `ulimit -d`."""
    if sys.platform != "linux":
        return math.inf
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=math.inf)


@functools.cache
def _control_group_bytes() -> float:
    """The least limit of this process's control group and those above it, in either of Linux's two layouts."""
    limits = [math.inf]
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):  # Another controller's line, or "max".
                limits.append(int((_GROUP_ROOT / controller / folder / name).read_text()))
    return min(limits)


def _limit(variable: str, default: float) -> float:
    try:
        limit = float(os.environ.get(variable, default))
    except ValueError:
        limit = math.nan
    if not limit > 0:
        raise InputError(f"{variable} must be a positive number, not '{os.environ[variable]}'.")
    return limit
