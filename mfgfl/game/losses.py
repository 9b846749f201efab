"""Losses by formula. Each takes points of shape (n, d)."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from mfgfl.errors import InputError
from mfgfl.game.section import Section, Vector
from mfgfl_solvers.runtime.arrays import Floats


class Formula(Section):
    """What every loss by formula offers."""

    is_sum_over_weights: ClassVar[bool] = False
    """Whether it is Σ_i L_i(w_i), where L_i is the same formula with the i-th entry of each of its lists."""

    def value_at(self, points: Floats) -> Floats:
        raise NotImplementedError

    def gradient_at(self, points: Floats) -> Floats:
        raise NotImplementedError

    def noise_at(self, points: Floats) -> Floats | None:
        """The loss's own gradient noise s(w), if it has one."""
        return None

    def curvature_by_weight(self) -> Vector | None:
        """The second derivatives, if they are constant."""
        return None


class Quadratic(Formula):
    """The loss ½ Σ curvature · (w − center)²."""

    is_sum_over_weights = True

    kind: Literal["quadratic"] = "quadratic"
    center: Vector = 0.0
    """The weights at which the loss is 0."""
    curvature: Vector = 1.0
    """The second derivative along each weight."""

    def value_at(self, points: Floats) -> Floats:
        return 0.5 * np.sum(np.multiply(self.curvature, (points - self.center) ** 2), axis=1)

    def gradient_at(self, points: Floats) -> Floats:
        return np.multiply(self.curvature, points - self.center)

    def curvature_by_weight(self) -> Vector:
        return self.curvature


class Linear(Formula):
    """The loss Σ slope · w."""

    is_sum_over_weights = True

    kind: Literal["linear"] = "linear"
    slope: Vector
    """The gradient, which is the same everywhere."""

    def value_at(self, points: Floats) -> Floats:
        return np.sum(points * self.slope, axis=1)

    def gradient_at(self, points: Floats) -> Floats:
        return np.zeros_like(points) + self.slope

    def curvature_by_weight(self) -> Vector:
        return 0.0


class DoubleWell(Formula):
    """The loss Σ height · (w² − radius²)² + tilt · w, which has two basins along each weight."""

    is_sum_over_weights = True

    kind: Literal["double_well"] = "double_well"
    height: Vector = 1.0
    """The steepness of the basins."""
    radius: Vector = 1.0
    """The distance of each basin from 0."""
    tilt: Vector = 0.0
    """A slope that makes one basin deeper than the other."""

    def value_at(self, points: Floats) -> Floats:
        return np.sum((points**2 - np.square(self.radius)) ** 2 * self.height + points * self.tilt, axis=1)

    def gradient_at(self, points: Floats) -> Floats:
        return 4 * points * (points**2 - np.square(self.radius)) * self.height + self.tilt


class Loss(Formula):
    """A loss of your own, as NumPy callables over points of shape (n, d).

    The number of weights d is the length of the game's lists, such as `start.mean`. A saved result does not hold the
    callables, so pass the game again to use it, as in `compare(result, game=game)`.

    >>> loss = Loss(value=lambda w: np.cosh(w).sum(axis=1), gradient=np.sinh)
    """

    kind: Literal["python"] = "python"
    value: Callable[[Floats], Any] | None = None
    """Returns the loss at each point, with shape (n,)."""
    gradient: Callable[[Floats], Any] | None = None
    """Returns the gradient, with shape (n, d). A `cost.target` on a grid needs none."""
    noise: Callable[[Floats], Any] | None = None
    """Returns the gradient noise s(w), with shape (n, d). It is optional."""

    @classmethod
    def in_memory_keys(cls) -> tuple[str, ...]:
        return ("value", "gradient", "noise")

    def value_at(self, points: Floats) -> Floats:
        return self._call("value", points, points.shape[:1])

    def gradient_at(self, points: Floats) -> Floats:
        return self._call("gradient", points, points.shape)

    def noise_at(self, points: Floats) -> Floats | None:
        return None if self.noise is None else self._call("noise", points, points.shape)

    def gradient_fits_value(self, low: Floats, high: Floats) -> bool:
        """Whether the gradient is the derivative of the value, at most of a few points in this box."""
        places, directions = np.random.default_rng(0).random((2, 15, low.size))
        points = low + places * (high - low)
        nudges = 1e-4 * (directions - 0.5) * (high - low)
        with np.errstate(all="ignore"):
            above, below = self.value_at(points + nudges), self.value_at(points - nudges)
            promised = 2 * np.vecdot(self.gradient_at(points), nudges)
            misfits = np.abs(above - below - promised) > 1e-2 * np.abs(promised) + 1e-13 * np.abs(above)
        return bool(misfits.mean() < 0.5)

    def _call(self, name: str, points: Floats, shape: tuple[int, ...]) -> Floats:
        function = getattr(self, name)
        if self.value is None and self.gradient is None:
            raise InputError(
                "A Python loss has no callables, which files do not store. In Python, use the game that was solved: "
                "compare(result, game=game), baselines(result, game=game) or train(game, result)."
            )
        if function is None:
            raise InputError(f"This needs the loss's `{name}`. Give it as in Loss(value=…, gradient=…).")
        result = np.asarray(function(points.copy()), dtype=float)
        if result.shape != shape:
            is_wider = result.ndim == 2 and result.shape[1] > points.shape[1]
            hint = " For more weights, give start.mean one number a weight." * is_wider
            raise InputError(
                f"A loss's `{name}` returned shape {result.shape} for points of shape {points.shape}, and "
                f"should return {shape}.{hint}"
            )
        return result


AnyLoss = Annotated[Quadratic | Linear | DoubleWell | Loss, Field(discriminator="kind")]
