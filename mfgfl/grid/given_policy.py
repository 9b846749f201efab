"""Any policy that a user can write down, as rates on a lattice."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mfgfl.clients.client_types import ClientTypes
from mfgfl.errors import InputError, suggest
from mfgfl_solvers.arrays import Floats
from mfgfl_solvers.clouds.interpolation import interpolate, new_cells
from mfgfl_solvers.grid.problem import GridProblem
from mfgfl_solvers.grid.sweeper import Policy
from mfgfl_solvers.lattice import Lattice
from mfgfl_solvers.simd.packs import packed

RatesAt = Callable[[float, Lattice], Floats]
"""At a time: what broadcasts to (type, weight, node)."""


def rates_of(policy: Any, types: ClientTypes) -> RatesAt:
    """From a number, a schedule, a callable of (t, w), or a dict of those by type."""
    if not isinstance(policy, Mapping):
        return _rates_for(policy, types, len(types.names))
    parts = [_rates_for(own, types, 1) for own in by_type(policy, types)]
    return lambda time, lattice: np.concatenate(np.broadcast_arrays(*(part(time, lattice) for part in parts)))


def tabulated_rates(table_at: Callable[[float], Floats], own: Lattice) -> RatesAt:
    """From rates (type, weight, node) on a lattice of their own."""

    def rates_at(time: float, lattice: Lattice) -> Floats:
        table = table_at(time)
        if np.array_equal(own.frame, lattice.frame):
            return table[..., : own.size]
        rates = np.empty((*table.shape[:2], lattice.size))
        by_channel, cells = np.ascontiguousarray(table).reshape(-1, table.shape[-1]), new_cells(len(own.shape))
        interpolate(own.frame, by_channel, lattice.positions, cells, rates.reshape(-1, lattice.size))
        return rates

    return rates_at


def by_type(policy: Mapping[str, Any], types: ClientTypes) -> list[Any]:
    for name in policy.keys() - set(types.names):
        raise InputError(f"policy: there is no type '{name}'. {suggest(str(name), types.names)}")
    for name in set(types.names) - policy.keys():
        raise InputError(f"policy: the dict has no rate for the type '{name}'.")
    return [policy[name] for name in types.names]


def admissible_policy(rates_at: RatesAt, types: ClientTypes, problem: GridProblem, clip: bool = False) -> Policy:
    """With `clip`, for a pilot's wide box, rates out of bounds are clipped and not refused."""

    def policy(first: int, last: int) -> Floats:
        rates = np.empty((last - first, *problem.lowest_rate.shape, problem.lattice.size))
        for step, now in enumerate(rates, first):
            now[:] = rates_at(step * problem.motion.dt, problem.lattice)
            if clip:
                np.clip(now, types.lowest_rate[..., None], types.highest_rate[..., None], out=now)
            require_admissible(now, types, step * problem.motion.dt)
        return packed(rates)

    return policy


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


def interval_at(time: float, duration: float, intervals: int) -> int:
    return min(int(time / duration * intervals + 1e-9), intervals - 1)


def _rates_for(policy: Any, types: ClientTypes, count: int) -> RatesAt:
    weights = len(types.parameters)
    if callable(policy):
        return lambda time, lattice: _called(policy, time, lattice)
    schedule = schedule_array(policy, count, weights)
    return lambda time, lattice: schedule[interval_at(time, types.game.duration, len(schedule)), :, :, None]


def schedule_array(schedule: Any, types: int, weights: int) -> Floats:
    """(interval, type or 1, weight or 1), from a number or from an array with the first of those dimensions."""
    try:
        rates = np.asarray(schedule, dtype=float)
    except (TypeError, ValueError):
        raise InputError(
            f"policy: expected a result, a number, an array, a callable or a dict, not {schedule!r}."
        ) from None
    given, rates = rates.shape, np.expand_dims(rates, tuple(range(rates.ndim, 3)))
    if rates.ndim > 3 or not rates.size or rates.shape[1] not in (1, types) or rates.shape[2] not in (1, weights):
        raise InputError(
            f"policy: an array has shape (intervals,), (intervals, {types}) or (intervals, {types}, {weights}), "
            f"not {given}."
        )
    return rates


def _called(policy: Callable[[float, Floats], Any], time: float, lattice: Lattice) -> Floats:
    points = lattice.positions.T.copy()
    rates = np.asarray(policy(time, points), dtype=float)
    if rates.shape not in ((), points.shape[:1], points.shape[1:], points.shape, (len(points), 1)):
        raise InputError(f"policy(t, w) returned shape {rates.shape} for w of shape {points.shape}.")
    return np.broadcast_to(rates[:, None] if rates.shape == points.shape[:1] else rates, points.shape).T[None]
