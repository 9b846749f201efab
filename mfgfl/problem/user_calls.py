"""Calling a user's function of points, so that whatever goes wrong names the function and the point."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfgfl.errors import InputError, NotFinite
from mfgfl.game.section import UserFunction
from mfgfl_solvers.runtime.arrays import Floats


@dataclass(frozen=True)
class UserCall:
    key: str
    setting: UserFunction
    wanted_shape: str
    has_wanted_shape: Callable[[tuple[int, ...], tuple[int, ...]], bool]
    """From the shapes of the result and of the points."""

    def __call__(
        self, time: float, points: Floats, arguments: Callable[[slice], tuple[Any, ...]], **named: Any
    ) -> Floats:
        """`arguments` gives the function's own for a slice of the points (n, d)."""
        if (function := self.setting.function) is None:
            raise InputError(
                f"{self.key} is a Python callable, which files do not store. In Python, use the game that was solved: "
                "compare(result, game=game), baselines(result, game=game) or train(game, result)."
            )

        def call(part: slice) -> Floats:
            with np.errstate(all="ignore"):
                result = function(*arguments(part), **named)
            if np.iscomplexobj(result):
                raise TypeError("it returned complex numbers")
            return np.asarray(result, dtype=float)

        def place(index: int) -> str:
            return f"t = {time:.6g}, w = [{', '.join(f'{entry:.6g}' for entry in points[index])}]"

        name = f"{self.key} (the callable `{getattr(function, '__name__', type(function).__name__)}`)"
        try:
            result = call(slice(None))
        except Exception as error:
            index = _first_failure(call, len(points), type(error))
            where = f"on {len(points)} points together, the first at {place(0)}" if index < 0 else f"at {place(index)}"
            raise InputError(f"{name} raised {type(error).__name__} {where}: {error}") from error
        if not self.has_wanted_shape(result.shape, points.shape):
            raise InputError(
                f"{name} returned shape {result.shape} for points of shape (n, d) = {points.shape}, the first at "
                f"{place(0)}. It should return {self.wanted_shape}."
            )
        if not np.isfinite(result).all():
            first = tuple(np.argwhere(~np.isfinite(result))[0])
            raise NotFinite(
                f"{name} returned {result[first]} at {place(first[0])}. Make it finite there, or set grid.bounds to a "
                "box in which it is."
            )
        return result


def _first_failure(call: Callable[[slice], Floats], count: int, kind: type[Exception]) -> int:
    """By bisection. It is −1 if no single point raises this kind of error."""

    def fails(first: int, last: int) -> bool:
        try:
            call(slice(first, last))
        except Exception as error:
            return isinstance(error, kind)
        return False

    low, high = 0, count
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if fails(low, middle) else (middle, high)
    return low if fails(low, high) else -1
