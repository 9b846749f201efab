"""Searching settings on a logarithmic scale: evenly spread trials, then Nelder and Mead's simplex from the best.

A setting x with the range from `low` to `high` has the place log(x / low) / log(high / low). The first trials lie
between the places 0 and 1, and the simplex may go on to the range's limits.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.planning.variables import Range
from mfgfl_solvers.runtime.arrays import Floats

Settings = dict[str, float]

_DIVERGED = 1e300
_SPREAD_SHARE = 0.25
# The trials crowd at the top of each range, where the best rates usually are.
_CROWDING = 0.7
# For each simplex: its first edge as a share of a range, and the share of the trials by which it stops.
_SIMPLEXES = ((0.12, 0.7), (0.06, 1.0))
# A best setting this near to a limit, as a share of its range, is also tried on the limit.
_NEAR_A_LIMIT = 0.03


class BestSettings(NamedTuple):
    settings: Settings
    risk: float
    late_gain: float
    """What the last quarter of the allowed trials still took off the risk."""


def best_settings(
    ranges: dict[str, Range],
    risk: Callable[[Settings], float],
    trials: int,
    hints: Iterable[Settings] = (),
    report: Callable[[float], None] = lambda share: None,
) -> BestSettings:
    """`risk` may be infinite or NaN where training diverges. `hints` are settings worth a trial."""
    from scipy.optimize import minimize  # Slow to import, and every solve imports this file.

    low, high, least, most, _ = np.array(list(ranges.values()), float).T
    span = np.log(high / low) + (high == low)
    floor, ceiling = np.log(np.stack([least, most]) / low) / span
    tried: dict[tuple[float, ...], float] = {}

    def inside(place: Floats) -> Floats:
        # Folding at the limits, where clipping would flatten the simplex.
        return np.clip(ceiling - np.abs(ceiling - floor - np.abs(place - floor)), floor, ceiling)

    def settings_at(place: Floats) -> Settings:
        values = np.select([place == floor, place == ceiling], [least, most], low * np.exp(span * place))
        values = values.clip(least, most).tolist()
        return {name: own.positive(value) for (name, own), value in zip(ranges.items(), values, strict=True)}

    def risk_at(place: Floats) -> float:
        if (key := tuple(place)) not in tried:
            value = risk(settings_at(place))
            tried[key] = value if abs(value) < _DIVERGED else _DIVERGED
            report(min(len(tried) / trials, 1.0))
        return tried[key]

    def best() -> Floats:
        return np.array(min(tried, key=tried.__getitem__))

    hinted = [np.clip([own.positive(hint[name]) for name, own in ranges.items()], least, most) for hint in hints]
    spread = _evenly_spread(max(round(_SPREAD_SHARE * trials), 3), len(ranges)) ** _CROWDING
    for place in [*(np.log(values / low) / span for values in hinted), *spread]:
        risk_at(place.clip(floor, ceiling))
    # A second simplex escapes from one that has collapsed in a narrow valley.
    for edge, share in _SIMPLEXES:
        options = {
            "initial_simplex": np.vstack([best(), best() - edge * np.eye(len(ranges))]),
            "maxfev": max(share * trials - len(tried), 1),
            "adaptive": len(ranges) > 2,
            "xatol": 2e-3,
            "fatol": np.inf,
        }
        minimize(lambda place: risk_at(inside(place)), best(), method="Nelder-Mead", options=options)
    place = best()
    risk_at(np.select([place < floor + _NEAR_A_LIMIT, place > ceiling - _NEAR_A_LIMIT], [floor, ceiling], place))
    value = min(tried.values())
    earlier = min(list(tried.values())[: 3 * trials // 4])
    return BestSettings(settings_at(best()), value if value < _DIVERGED else np.inf, earlier - value)


def _evenly_spread(count: int, dimensions: int) -> Floats:
    """Points in the unit cube, by Roberts's generalisation of the golden ratio."""
    ratio = 2.0
    for _ in range(30):
        ratio = (1 + ratio) ** (1 / (dimensions + 1))
    return (0.5 + np.arange(count)[:, None] / ratio ** np.arange(1, dimensions + 1)) % 1
