"""Checking rates that a user brings against a game's types."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mfgfl.errors import InputError, suggest
from mfgfl.problem.client_types import ClientTypes
from mfgfl.results.equilibrium import Equilibrium
from mfgfl.results.evaluation import Evaluation
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.runtime.arrays import Floats

Feedback = tuple[FeedbackPolicy, ...]
"""One policy for all weights, or in a separable game one for each."""
Strategy = Feedback | Floats
"""An array is a schedule (interval, type, weight or 1)."""


class Scored(NamedTuple):
    evaluation: Evaluation
    strategies: Callable[[], tuple[Strategy, Strategy]]
    """The given policy, and the best response to it."""


def by_type(policy: Mapping[str, Any], types: ClientTypes) -> list[Any]:
    for name in policy.keys() - set(types.names):
        raise InputError(f"policy: there is no type '{name}'. {suggest(str(name), types.names)}")
    for name in set(types.names) - policy.keys():
        raise InputError(f"policy: the dict has no rate for the type '{name}'.")
    return [policy[name] for name in types.names]


def require_admissible(rates: Floats, types: ClientTypes, time: float) -> None:
    """`rates` is (type, weight, point). Outside the box a policy could beat every best response."""
    lowest, highest = types.lowest_rate, types.highest_rate
    rounding = 1e-12 * (np.abs(lowest) + np.abs(highest))
    for extreme in (rates.min(axis=2), rates.max(axis=2)):
        for kind, weight in np.argwhere(~((lowest - rounding <= extreme) & (extreme <= highest + rounding)))[:1]:
            raise InputError(
                f"policy: '{types.names[kind]}' has the rate {extreme[kind, weight]:g} at time {time:g}, outside "
                f"[control.min, control.max] = [{lowest[kind, weight]:g}, {highest[kind, weight]:g}]. "
                "Clip it, or widen those."
            )


def schedule_array(schedule: Any, types: int, weights: int) -> Floats:
    """(interval, type or 1, weight or 1), from a number or from an array with the first of those dimensions."""
    try:
        rates = np.asarray(schedule, dtype=float)
    except (TypeError, ValueError):
        raise InputError(
            f"policy: expected a result, a number, an array, a callable or a dict, not {schedule!r}."
        ) from None
    given = rates.shape
    rates = np.expand_dims(rates, tuple(range(rates.ndim, 3)))
    if rates.ndim > 3 or not rates.size or rates.shape[1] not in (1, types) or rates.shape[2] not in (1, weights):
        raise InputError(
            f"policy: an array has shape (intervals,), (intervals, {types}) or (intervals, {types}, {weights}), "
            f"not {given}."
        )
    return rates


def interval_at(time: ArrayLike, duration: float, intervals: int) -> Any:
    return np.minimum((np.asarray(time, float) / duration * intervals + 1e-9).astype(np.int64), intervals - 1)


def require_same_players(result: Equilibrium, types: ClientTypes) -> None:
    for what, solved, given in (
        ("types", result.types, types.names),
        ("weights", result.parameters, types.parameters),
        ("horizon", f"{result.time[-1]:.9g}", f"{types.game.duration:.9g}"),
        ("aggregation", result.aggregation, types.game.dynamics.aggregation),
    ):
        if solved != given:
            raise InputError(f"The result does not fit this game: its {what} should be {given}, not {solved}.")
