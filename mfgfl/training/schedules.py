"""The forms in which the multiplier Λ can be given, and their one form as arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfgfl.errors import InputError, suggest
from mfgfl_solvers.runtime.arrays import Floats, Integers


@dataclass(frozen=True)
class Feedback:
    """A rate that depends on the client's own weights."""

    rates: Callable[[int, Integers, Floats], Floats]
    """From the global step, the clients (seat,) and their weights (seat, weight) before it, to Λ (seat, weight)."""
    overrules_fixed_rates: bool = False


def tabulate_schedule(schedule: Any, rounds: int, names: Sequence[str], weights: int) -> tuple[Floats, Integers]:
    """Λ as (round, column, weight), where an axis of length 1 stands for all, and each client's column."""
    if isinstance(schedule, Mapping):
        return _by_name(schedule, rounds, names, weights)
    values = _by_round(schedule, "schedule", {"round": rounds, "client": len(names), "weight": weights})
    return values, np.arange(len(names)) if values.shape[1] > 1 else np.zeros(len(names), np.int64)


def _by_name(schedule: Mapping[str, Any], rounds: int, names: Sequence[str], weights: int) -> tuple[Floats, Integers]:
    indices = {name: index for index, name in enumerate(names)}
    columns, values = np.zeros(len(names), np.int64), [np.ones((1, 1))]
    for name, own in schedule.items():
        if name not in indices:
            raise InputError(f"schedule: there is no client {name!r}. {suggest(str(name), names)}")
        columns[indices[name]] = len(values)
        values.append(_by_round(own, f"schedule[{name!r}]", {"round": rounds, "weight": weights}))
    return np.stack(np.broadcast_arrays(*values), axis=1), columns


def _by_round(schedule: Any, label: str, axes: dict[str, int]) -> Floats:
    given = [schedule(index) for index in range(axes["round"])] if callable(schedule) else schedule
    try:
        values = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise InputError(
            f"{label} should be a number, an array by ({', '.join(axes)}) as far as it varies, or a function of "
            "the round that returns one row of that array."
        ) from None
    lengths = tuple(axes.values())
    # A single round's row must not pass for all rounds: it would hide a schedule of the wrong length.
    fits = values.ndim <= len(axes) and values.shape[:1] in ((), lengths[:1])
    if not (fits and all(length in (1, wanted) for length, wanted in zip(values.shape, lengths, strict=False))):
        raise InputError(
            f"{label} has shape {values.shape}, but ({', '.join(axes)}) is {lengths}. "
            "Give the first of these axes, or more of them in that order."
        )
    if not np.isfinite(values).all():
        raise InputError(f"{label} holds a value that is not a finite number.")
    return np.ascontiguousarray(values.reshape(values.shape + (1,) * (len(axes) - values.ndim)))
