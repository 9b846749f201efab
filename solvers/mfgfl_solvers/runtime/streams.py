"""Random numbers by counter (SplitMix64): a draw depends on what it is for, not on what was drawn before."""

import math
from typing import Any

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel

# What a draw is for.
COHORT, STRAGGLING, BATCH, ADAPTATION_BATCH, HESSIAN_BATCH, NOISE, PRIVACY = range(7)


@kernel(inline=True)
def draw(stream: int, position: int) -> int:
    """64 random bits, which can name another stream."""
    bits = np.uint64(stream) + (np.uint64(position) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(31)))  # type: ignore[return-value]


def draw_each(streams: Any, positions: Any) -> Integers:
    """`draw` over two arrays that broadcast."""
    shape = np.broadcast_shapes(np.shape(streams), np.shape(positions))
    out = np.full(shape, streams, np.int64)
    places = np.full(shape, positions, np.int64)
    _draw_each(out.reshape(-1), places.reshape(-1))
    return out


@kernel()
def _draw_each(streams: Integers, positions: Integers) -> None:
    for index in range(streams.size):
        streams[index] = draw(streams[index], positions[index])


@kernel(inline=True)
def uniform(stream: int, position: int) -> float:
    """In [0, 1)."""
    return (draw(stream, position) & (2**53 - 1)) * 2.0**-53


def uniform_each(streams: Any, positions: Any) -> Floats:
    """`uniform` over two arrays that broadcast."""
    return (draw_each(streams, positions) & (2**53 - 1)) * 2.0**-53


@kernel(inline=True)
def below(stream: int, position: int, limit: int) -> int:
    return int(uniform(stream, position) * limit)


@kernel(inline=True)
def first_above(totals: Floats, level: float) -> int:
    """Of running totals. A uniform level then draws each index in proportion to its term."""
    low, high = 0, totals.size - 1
    # The terms are often equal, and then this guess is right.
    guess = min(int(level / totals[-1] * totals.size), high)
    if totals[guess] > level and (guess == 0 or totals[guess - 1] <= level):
        return guess
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if totals[middle] > level else (middle + 1, high)
    return low


@kernel()
def add_noise(stream: int, step: int, scale: float, deviations: Floats, weights: Floats) -> None:
    """Box and Muller's normal draws, two at a time."""
    noise = draw(draw(stream, NOISE), step)
    for index in range(0, deviations.size, 2):
        radius = scale * math.sqrt(-2.0 * math.log(1.0 - uniform(noise, index)))
        angle = 2.0 * math.pi * uniform(noise, index + 1)
        weights[index] += deviations[index] * radius * math.cos(angle)
        if index + 1 < deviations.size:
            weights[index + 1] += deviations[index + 1] * radius * math.sin(angle)
