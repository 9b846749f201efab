"""Any policy that a user can write down, as rates on a lattice."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mfgfl.engines.given_rates import by_type, interval_at, require_admissible, schedule_array
from mfgfl.errors import InputError
from mfgfl.problem.client_types import ClientTypes
from mfgfl_solvers.pde.interpolation import interpolate, new_cells
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import Policy
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.simd.packs import packed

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


def admissible_policy(rates_at: RatesAt, types: ClientTypes, problem: GridProblem, clip: bool = False) -> Policy:
    """With `clip`, for a pilot's wide box, rates out of bounds are clipped and not refused."""

    def policy(first: int, last: int) -> Floats:
        rates = np.empty((last - first, *problem.lowest_rate.shape, problem.lattice.size))
        for time, now in zip(problem.stage_starts[first:last].tolist(), rates, strict=True):
            now[:] = rates_at(time, problem.lattice)
            if clip:
                np.clip(now, types.lowest_rate[..., None], types.highest_rate[..., None], out=now)
            require_admissible(now, types, time)
        return packed(rates)

    return policy


def _rates_for(policy: Any, types: ClientTypes, count: int) -> RatesAt:
    weights = len(types.parameters)
    if callable(policy):
        return lambda time, lattice: _called(policy, time, lattice)
    schedule = schedule_array(policy, count, weights)
    return lambda time, lattice: schedule[interval_at(time, types.game.duration, len(schedule)), :, :, None]


def _called(policy: Callable[[float, Floats], Any], time: float, lattice: Lattice) -> Floats:
    points = lattice.positions.T.copy()
    rates = np.asarray(policy(time, points), dtype=float)
    if rates.shape not in ((), points.shape[:1], points.shape[1:], points.shape, (len(points), 1)):
        raise InputError(f"policy(t, w) returned shape {rates.shape} for w of shape {points.shape}.")
    return np.broadcast_to(rates[:, None] if rates.shape == points.shape[:1] else rates, points.shape).T[None]
