"""Any policy that a user can write down, as rates on a lattice."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mfgfl.engines.given_rates import Feedback, by_type, interval_at, require_admissible, schedule_array
from mfgfl.engines.grid.mesh import MOST_WEIGHTS
from mfgfl.errors import InputError
from mfgfl.problem.client_types import ClientTypes
from mfgfl_solvers.pde.interpolation import resampled
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.passes import Policy
from mfgfl_solvers.pde.problem import GridProblem
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.simd.packs import packed

RatesAt = Callable[[float, Lattice], Floats]
"""At a time: what broadcasts to (type, weight, node)."""

_TRIED_POINTS = 4


class OneWeight(NamedTuple):
    """The weight of a separable game whose rates are wanted."""

    position: int
    reach: Floats
    """For every weight: how far from the start a client could get."""


def has_callable(policy: Any) -> bool:
    return any(map(callable, policy.values() if isinstance(policy, Mapping) else [policy]))


def rates_of(policy: Any, types: ClientTypes, weight: OneWeight | None = None) -> RatesAt:
    """From a number, a schedule, a callable of (t, w), or a dict of those by type. With `weight`, its rates alone."""
    if not isinstance(policy, Mapping):
        return _rates_for(policy, types, len(types.names), weight)
    parts = [_rates_for(own, types, 1, weight) for own in by_type(policy, types)]
    return lambda time, lattice: np.concatenate(np.broadcast_arrays(*(part(time, lattice) for part in parts)))


def feedback_on_lattice(feedback: Feedback) -> RatesAt:
    """From policies on lattices of their own."""
    if len(feedback) == 1:
        return lambda time, lattice: resampled(feedback[0].at(time), feedback[0].lattice, lattice)

    def rates_at(time: float, lattice: Lattice) -> Floats:
        by_weight = [
            [np.interp(places, part.lattice.axes[0], rates[0, : part.lattice.size]) for rates in part.at(time)]
            for part, places in zip(feedback, lattice.positions, strict=True)
        ]
        return np.swapaxes(by_weight, 0, 1)

    return rates_at


def saved_rates(policy: Floats, duration: float, own: Lattice) -> RatesAt:
    """From an array like a result's `policy`, at even times from 0 to the horizon."""
    tables = np.asarray(policy, dtype=float).reshape(*policy.shape[:3], -1)

    def rates_at(time: float, lattice: Lattice) -> Floats:
        earlier, part = divmod(time / duration * (len(tables) - 1), 1)
        table = (1 - part) * tables[int(earlier)] + part * tables[min(int(earlier) + 1, len(tables) - 1)]
        return resampled(table, own, lattice)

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


def _rates_for(policy: Any, types: ClientTypes, count: int, weight: OneWeight | None) -> RatesAt:
    if callable(policy) and weight is not None:
        return _called_along(policy, types, weight)
    if callable(policy):
        return lambda time, lattice: _called(policy, time, lattice.positions.T.copy()).T[None]
    schedule = schedule_array(policy, count, len(types.parameters))
    if weight is not None and schedule.shape[2] > 1:
        schedule = schedule[..., [weight.position]]
    return lambda time, lattice: schedule[interval_at(time, types.game.duration, len(schedule)), :, :, None]


def _called_along(policy: Callable[[float, Floats], Any], types: ClientTypes, own: OneWeight) -> RatesAt:
    """With the other weights at their start. Every call also moves them at a few points, which must change nothing."""
    start = types.population.start_mean
    weight = own.position
    generator = np.random.default_rng(0)

    def rates_at(time: float, lattice: Lattice) -> Floats:
        nodes = lattice.axes[0]
        # With as many points as weights, a rate for each weight would pass for a rate for each point.
        count = _TRIED_POINTS + (nodes.size + _TRIED_POINTS == start.size)
        tried = generator.integers(nodes.size, size=count)
        points = np.tile(start, (nodes.size + count, 1))
        points[nodes.size :] += own.reach * generator.uniform(-1, 1, (count, start.size)) ** 3
        points[:, weight] = np.append(nodes, nodes[tried])
        rates, moved = np.split(_called(policy, time, points)[:, weight], [nodes.size])
        if np.abs(moved - rates[tried]).max() > 1e-9 * np.abs(rates).max():
            raise InputError(
                f"policy(t, w): the rate of {types.parameters[weight]} depends on other weights. Past {MOST_WEIGHTS} "
                "weights, each rate may depend on its own weight alone."
            )
        return rates[None, None]

    return rates_at


def _called(policy: Callable[[float, Floats], Any], time: float, points: Floats) -> Floats:
    """(point, weight), like the points."""
    rates = np.asarray(policy(time, points), dtype=float)
    if rates.shape not in ((), points.shape[:1], points.shape[1:], points.shape, (len(points), 1)):
        raise InputError(f"policy(t, w) returned shape {rates.shape} for w of shape {points.shape}.")
    return np.broadcast_to(rates[:, None] if rates.shape == points.shape[:1] else rates, points.shape)
