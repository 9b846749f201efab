"""Searching settings on a logarithmic scale: evenly spread trials, then Nelder and Mead's simplex from the best."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats

Settings = dict[str, float]

_DIVERGED = 1e300
_SPREAD_SHARE = 0.25
# The trials crowd at the top of each range, where the best rates usually are.
_CROWDING = 0.7
# Of a range: each simplex's first edge, and how near to a limit a setting is also tried on it.
_SIMPLEX_EDGES, _NEAR_A_LIMIT = (0.12, 0.06), 0.03


class Range(NamedTuple):
    """The search starts between `low` and `high`, and widens as far as `least` and `most`. All are positive."""

    low: float
    high: float
    least: float
    most: float
    is_of_complement: bool = False
    """Whether the four numbers are of 1 − the setting, as suits a momentum."""


class Tuned(NamedTuple):
    settings: Settings
    risk: float
    late_gain: float
    """What the last quarter of the allowed trials still took off the risk."""


def tune(
    ranges: dict[str, Range],
    risk: Callable[[Settings], float],
    trials: int,
    hints: Iterable[Settings] = (),
    report: Callable[[float], None] = lambda share: None,
) -> Tuned:
    """`risk` may be infinite or NaN where training diverges. `hints` are settings worth a trial."""
    from scipy.optimize import minimize  # Slow to import, and every solve imports this file.

    low, high, least, most, is_of_complement = np.array(list(ranges.values()), float).T
    span = np.log(high / low) + (high == low)
    floor, ceiling = np.log(np.stack([least, most]) / low) / span
    tried: dict[tuple[float, ...], float] = {}

    def complement(values: Floats) -> Floats:
        return np.where(is_of_complement, 1 - values, values)

    def inside(place: Floats) -> Floats:
        # Folding at the limits, where clipping would flatten the simplex.
        return np.clip(ceiling - np.abs(ceiling - floor - np.abs(place - floor)), floor, ceiling)

    def settings_at(place: Floats) -> Settings:
        values = np.select([place == floor, place == ceiling], [least, most], low * np.exp(span * place))
        return dict(zip(ranges, complement(values.clip(least, most)).tolist(), strict=True))

    def risk_at(place: Floats) -> float:
        if (key := tuple(place)) not in tried:
            value = risk(settings_at(place))
            tried[key] = value if abs(value) < _DIVERGED else _DIVERGED
            report(min(len(tried) / trials, 1.0))
        return tried[key]

    def best() -> Floats:
        return np.array(min(tried, key=tried.__getitem__))

    hinted = [complement(np.array([hint[name] for name in ranges])).clip(least, most) for hint in hints]
    spread = _evenly_spread(max(round(_SPREAD_SHARE * trials), 3), len(ranges)) ** _CROWDING
    for place in [*(np.log(values / low) / span for values in hinted), *spread]:
        risk_at(place.clip(floor, ceiling))
    # A second simplex escapes from one that has collapsed in a narrow valley.
    for edge, share in zip(_SIMPLEX_EDGES, (0.7, 1.0), strict=True):
        simplex = np.vstack([best(), best() - edge * np.eye(len(ranges))])
        options = {
            "initial_simplex": simplex,
            "maxfev": max(share * trials - len(tried), 1),
            "adaptive": len(ranges) > 2,
        }
        minimize(
            lambda place: risk_at(inside(place)),
            best(),
            method="Nelder-Mead",
            options=options | {"xatol": 2e-3, "fatol": np.inf},
        )
    place = best()
    risk_at(np.select([place < floor + _NEAR_A_LIMIT, place > ceiling - _NEAR_A_LIMIT], [floor, ceiling], place))
    value = min(tried.values())
    earlier = min(list(tried.values())[: 3 * trials // 4])
    return Tuned(settings_at(best()), value if value < _DIVERGED else np.inf, earlier - value)


def _evenly_spread(count: int, dimensions: int) -> Floats:
    """Points in the unit cube, by Roberts's generalisation of the golden ratio."""
    ratio = 2.0
    for _ in range(30):
        ratio = (1 + ratio) ** (1 / (dimensions + 1))
    return (0.5 + np.arange(count)[:, None] / ratio ** np.arange(1, dimensions + 1)) % 1
