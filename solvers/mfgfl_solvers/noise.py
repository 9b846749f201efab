"""The noise σ(t, w) dW of the clients whose σ is more than one constant for each weight."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats, Integers

NoiseSource = Floats | Callable[[float, Floats], Floats]
"""A matrix (weight, draw), or a map from a time and points (point, weight) to one of those, or a diagonal, for each."""


@dataclass(frozen=True, eq=False)
class GeneralNoise:
    sources: tuple[NoiseSource, ...]
    source_of: Integers
    """By client or by type. It is −1 for those whose σ is in `Motion.noise_variance` instead."""

    def of(self, clients: Integers | slice) -> "GeneralNoise":
        return GeneralNoise(self.sources, self.source_of[clients])

    @property
    def is_constant(self) -> bool:
        return not any(map(callable, self.sources))

    def constant_covariances(self) -> Floats:
        """(weight, weight, client): σσᵀ"""
        covariances = [np.inner(matrix, matrix) for matrix in map(np.asarray, self.sources)]
        return np.stack([*covariances, np.zeros_like(covariances[0])], axis=-1).take(self.source_of, axis=-1)


def factor_at(source: NoiseSource, time: float, points: Floats) -> Floats:
    """σ as (point or 1, weight, draw), or its diagonal as (point, weight)."""
    return source(time, points) if callable(source) else source[None]


def covariance_entries(source: NoiseSource, time: float, points: Floats) -> Floats:
    """σσᵀ as (entry, point or 1): the diagonal, and then the entries below it by rows."""
    factor = factor_at(source, time, points)
    weights = points.shape[1]
    pairs = [(axis, axis) for axis in range(weights)] + [(row, own) for row in range(weights) for own in range(row)]
    if factor.ndim == 2:
        return np.vstack([factor.T**2, np.zeros((len(pairs) - weights, len(factor)))])
    return np.array([np.einsum("nm,nm->n", factor[:, first], factor[:, second]) for first, second in pairs])
