"""Refusing work that cannot fit or cannot finish, before it starts."""

import math
import os

import psutil

from mfgfl.errors import InputError

_DEFAULT_HOURS = 2.0
_USABLE_SHARE_OF_MEMORY = 0.75
_MEMORY_BYTES = psutil.virtual_memory().total


def require_feasible(work: str, *, memory: float, seconds: float, remedy: str) -> None:
    """Raise unless an estimate of bytes and seconds is within this computer's means."""
    usable = memory_limit_bytes()
    if not memory <= usable:
        raise InputError(
            f"{work} needs about {memory / 1e9:.3g} GB of memory, and the limit is {usable / 1e9:.3g} GB "
            f"(MFGFL_MAX_GB). {remedy}"
        )
    hours = time_limit_seconds() / 3600
    if not seconds <= hours * 3600:
        raise InputError(
            f"{work} would take about {seconds / 3600:.3g} hours, and the limit is {hours:g} "
            f"(MFGFL_MAX_HOURS). {remedy}"
        )


def is_feasible(*, memory: float) -> bool:
    return memory <= memory_limit_bytes()


def memory_limit_bytes() -> float:
    return _limit("MFGFL_MAX_GB", _USABLE_SHARE_OF_MEMORY * _MEMORY_BYTES / 1e9) * 1e9


def time_limit_seconds() -> float:
    return _limit("MFGFL_MAX_HOURS", _DEFAULT_HOURS) * 3600


def _limit(variable: str, default: float) -> float:
    try:
        limit = float(os.environ.get(variable, default))
    except ValueError:
        limit = math.nan
    if not limit > 0:
        raise InputError(f"{variable} must be a positive number, not '{os.environ[variable]}'.")
    return limit
