"""A box of evenly spaced nodes, and putting distributions on it."""

import math
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats, Integers

# From this many cells a standard deviation, a sampled bell has its mean and variance right to 1e-4 cells.
_RESOLVED_BELL = 0.8
# And from this many, to 1e-8.
_EXACT_BELL = 1.1
_WEIGHTS_OF_MOMENTS = np.linalg.inv(np.vander(np.arange(8) - 3.5, increasing=True).T)


@dataclass(frozen=True, eq=False)
class Lattice:
    """Functions on it are flat arrays in C order."""

    low: Floats
    high: Floats
    shape: tuple[int, ...]

    @classmethod
    def on(cls, box: Floats, shape: tuple[int, ...]) -> "Lattice":
        """`box` is (weight, low or high)."""
        return cls(box[:, 0].copy(), box[:, 1].copy(), shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def spacing(self) -> Floats:
        return (self.high - self.low) / (np.array(self.shape) - 1)

    @cached_property
    def axes(self) -> tuple[Floats, ...]:
        return tuple(map(np.linspace, self.low, self.high, self.shape))

    @cached_property
    def strides(self) -> Integers:
        return np.array([math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))], dtype=np.int64)

    @cached_property
    def positions(self) -> Floats:
        """(weight, node)"""
        return np.reshape(np.meshgrid(*self.axes, indexing="ij", copy=False), (len(self.shape), -1))

    @cached_property
    def frame(self) -> Floats:
        """(3, weight): the low corner, the spacing and the shape, as kernels take them."""
        return np.array([self.low, self.spacing, self.shape], dtype=float)

    def widened(self, shares: Floats) -> "Lattice":
        """With each wall (weight, low or high) pushed out by about a share of the box, in whole cells."""
        points = np.array(self.shape)
        cells = np.copysign(np.ceil(np.abs(shares) * (points[:, None] - 1)), shares).astype(int)
        low = self.low - cells[:, 0] * self.spacing
        high = self.high + cells[:, 1] * self.spacing
        return Lattice(low, high, tuple((points + cells.sum(axis=1)).tolist()))

    def through(self, point: Floats) -> "Lattice":
        """Slid by under half a cell, to have a node at the point."""
        cells = (point - self.low) / self.spacing
        slide = (cells - np.round(cells)) * self.spacing
        return Lattice(self.low + slide, self.high + slide, self.shape)

    def normal_mass(self, mean: Floats, std: Floats, signed: bool = False) -> Floats:
        """Node masses with this mean, and this standard deviation or the least that the lattice allows.

        `signed` masses have the first seven moments right however narrow the bell, for the high-order scheme.
        """
        centres = (mean - self.low) / self.spacing
        widths = std / self.spacing
        return reduce(np.multiply.outer, map(_signed_bell if signed else _bell, centres, widths, self.shape)).ravel()


def _signed_bell(centre: float, width: float, points: int) -> Floats:
    first = math.floor(centre) - 3
    if width >= _EXACT_BELL or not 0 <= first <= points - 8:
        return _bell(centre, width, points)
    moments = [1.0, centre - first - 3.5]
    for power in range(1, 7):
        moments.append(moments[1] * moments[power] + power * width**2 * moments[power - 1])
    weights = np.zeros(points)
    weights[first : first + 8] = _WEIGHTS_OF_MOMENTS @ moments
    return weights / weights.sum()


def _bell(centre: float, width: float, points: int) -> Floats:
    if width >= _RESOLVED_BELL:
        distances = np.minimum((np.arange(points) - centre) ** 2 / width**2, 600.0)
        weights = np.exp(-0.5 * distances)
        return weights / weights.sum()
    centre = min(max(centre, 0.0), points - 1.0)
    nearest = round(centre)
    shift = centre - nearest
    second_moment = max(width**2 + shift**2, abs(shift))
    weights = np.zeros(points)
    weights[nearest] = 1 - second_moment
    weights[max(nearest - 1, 0)] += (second_moment - shift) / 2
    weights[min(nearest + 1, points - 1)] += (second_moment + shift) / 2
    return weights
