"""The forms in which the multiplier Λ can be given, and their one form as arrays."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from mfgfl.errors import InputError, suggest
from mfgfl.warnings import Code, CodedWarning
from mfgfl_solvers.federated.round import Constants, RateFunction, RateTable
from mfgfl_solvers.federated.rules import Algorithm
from mfgfl_solvers.planning.plan import Plan
from mfgfl_solvers.runtime.arrays import Floats, Integers


class Schedule(NamedTuple):
    """What a run follows beside its game: the rates, and anything that a plan or a baseline changes."""

    rates: RateTable | RateFunction
    algorithm: Algorithm | None = None
    """Runs in place of the game's algorithm."""
    constants: Constants = MappingProxyType({})
    """Numbers such as `server_step`, by round. They replace those of the game and of the algorithm."""
    leaves_at: Floats | None = None
    """(client,): the round from which the server leaves one out."""
    warnings: tuple[str, ...] = ()


def rate_table(values: Floats, columns: Integers) -> RateTable:
    return RateTable(np.require(values, float, ["C", "W"]), columns)


def followed_types(plan: Plan, kinds: Integers) -> Integers:
    """`kinds` gives each client's type. All clients follow a plan that has rates for only one."""
    return kinds if plan.rates.shape[1] > 1 else np.zeros_like(kinds)


def planned_schedule(plan: Plan, kinds: Integers) -> Schedule:
    return Schedule(rate_table(plan.rates, followed_types(plan, kinds)), constants=plan.constants)


def user_schedule(schedule: Any, rounds: int, names: Sequence[str], fixed: Floats) -> Schedule:
    """From a number, array, function or dict. The rates in `fixed` (client, weight) overrule it, unless NaN."""
    values, columns = _tabulate(1.0 if schedule is None else schedule, rounds, names, fixed.shape[1])
    warnings: list[CodedWarning] = []
    if not np.isnan(fixed).all():
        # Clients that are alike in both keep one column.
        both = np.column_stack([columns, np.nan_to_num(fixed, nan=np.inf)])
        kinds, columns = np.unique(both, return_inverse=True, axis=0)
        given = values[:, kinds[:, 0].astype(int)]
        own = kinds[:, 1:]
        values = np.where(np.isinf(own), given, own)
        if schedule is not None and not np.allclose(values, given):
            message = "The schedule is ignored where min = max fixes the rate. Widen [control] to follow it."
            warnings.append(Code.IGNORED_SETTING(message))
    return Schedule(rate_table(values, columns.reshape(-1)), warnings=tuple(warnings))


def _tabulate(schedule: Any, rounds: int, names: Sequence[str], weights: int) -> tuple[Floats, Integers]:
    """Λ as (round, column, weight), where an axis of length 1 stands for all, and each client's column."""
    if isinstance(schedule, Mapping):
        return _by_name(schedule, rounds, names, weights)
    values = _by_round(schedule, "schedule", {"round": rounds, "client": len(names), "weight": weights})
    return values, np.arange(len(names)) if values.shape[1] > 1 else np.zeros(len(names), np.int64)


def _by_name(schedule: Mapping[str, Any], rounds: int, names: Sequence[str], weights: int) -> tuple[Floats, Integers]:
    indices = {name: index for index, name in enumerate(names)}
    columns = np.zeros(len(names), np.int64)
    values = [np.ones((1, 1))]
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
