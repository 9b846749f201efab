"""Searching a baseline's settings: a grid over their logarithms, then Nelder and Mead's simplex from its best."""

import functools
import itertools
from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

# Places within each range. They crowd at the top, where the best rates usually are.
_GRID = (0.0, 0.35, 0.55, 0.7, 0.85, 1.0)
_REFINEMENTS = 40
MOST_TRIALS = len(_GRID) ** 2 + _REFINEMENTS
_DIVERGED = 1e300


def tune(ranges: dict[str, tuple[float, float]], risk: Callable[[dict[str, float]], float]) -> dict[str, float]:
    """`risk` may be infinite or NaN where training diverges."""
    low, high = np.array(list(ranges.values())).T

    def settings_at(place: tuple[float, ...]) -> dict[str, float]:
        # Folding at the ends, where clipping would flatten the simplex.
        folded = 1 - np.abs(1 - np.abs(place) % 2)
        return dict(zip(ranges, np.clip(low * (high / low) ** folded, low, high).tolist(), strict=True))

    @functools.cache
    def risk_at(place: tuple[float, ...]) -> float:
        value = risk(settings_at(place))
        return value if abs(value) < _DIVERGED else _DIVERGED

    start = np.array(min(itertools.product(_GRID, repeat=len(ranges)), key=risk_at))
    simplex = np.vstack([start, start - 0.07 * np.eye(start.size)])
    options = {"initial_simplex": simplex, "maxfev": _REFINEMENTS, "xatol": 1e-3, "fatol": np.inf}
    found = minimize(lambda place: risk_at(tuple(place)), start, method="Nelder-Mead", options=options)
    return settings_at(tuple(found.x))
