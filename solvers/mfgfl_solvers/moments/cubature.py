"""The best linear fit to any gradient over normal clouds, from its values at a few points of each.

For w ~ N(μ, C) the fit is g + H (w − μ), with g = E ∇L and, by Stein's lemma, H = E[∇L (w − μ)ᵀ] C⁻¹.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats

MOST_WEIGHTS = 12
# In standard deviations: how far out the fit is held against the gradient.
_PROBE = 4.0


class LinearFit(NamedTuple):
    """Arrays start with the axis `cloud`."""

    points: Floats
    """(cloud, point, weight), for other expectations."""
    weights: Floats
    """(point,)"""
    gradient: Floats
    hessian: Floats
    probes: Floats
    """(cloud, probe, weight): offsets from the mean, far out on the cloud's axes."""
    misses: Floats
    """The same shape: the gradient there, minus the fit."""


def fit_gradient(gradient_at: Callable[[Floats], Floats], means: Floats, covariances: Floats) -> LinearFit:
    """`gradient_at` maps (cloud, point, weight) to the same shape."""
    nodes, weights = _rule(means.shape[1])
    size = means.shape[1]
    variances, axes = np.linalg.eigh(np.nan_to_num(covariances, posinf=0, neginf=0))
    # A point gets a width that suits a central difference.
    least = 1e-5 * np.maximum(np.abs(means).max(axis=1, keepdims=True), 1e-3)
    widths = np.maximum(np.sqrt(np.abs(variances)), least)[:, None]
    offsets = (np.vstack([nodes, _PROBE * np.eye(size), -_PROBE * np.eye(size)]) * widths) @ axes.swapaxes(1, 2)
    inner, outer = np.split(gradient_at(means[:, None] + offsets), [len(nodes)], axis=1)
    gradient = weights @ inner
    probes = offsets[:, len(nodes) :]
    hessian = (inner.swapaxes(1, 2) @ (weights[:, None] * nodes) / widths) @ axes.swapaxes(1, 2)
    misses = outer - gradient[:, None] - probes @ hessian.swapaxes(1, 2)
    return LinearFit(means[:, None] + offsets[:, : len(nodes)], weights, gradient, hessian, probes, misses)


@functools.cache
def _rule(size: int) -> tuple[Floats, Floats]:
    """Nodes and weights for a standard normal, exact to the fifth degree: the centre, the axes, and their pairs."""
    units = np.sqrt(3) * np.eye(size)
    pairs = [
        a * units[i] + b * units[j] for i, j in itertools.combinations(range(size), 2) for a in (1, -1) for b in (1, -1)
    ]
    weights = np.repeat([1 + (size**2 - 7 * size) / 18, (4 - size) / 18, 1 / 36], [1, 2 * size, len(pairs)])
    return np.vstack([np.zeros(size), units, -units, *pairs]), weights
