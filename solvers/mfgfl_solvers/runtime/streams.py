"""Random numbers by counter (SplitMix64): a draw depends on what it is for, not on what was drawn before."""

import math
from typing import Any

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel

# Purposes.
COHORT, STRAGGLING, BATCH, ADAPTATION_BATCH, HESSIAN_BATCH, NOISE = range(6)


@kernel(inline=True)
def draw(stream: int, position: int) -> int:
    """64 random bits, which can name another stream."""
    bits = np.uint64(stream) + (np.uint64(position) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(31)))  # type: ignore[return-value]


@kernel(inline=True)
def seat_stream(seed: int, round_index: int, seat: int) -> int:
    """For one place in a round's cohort. A client that was sampled twice has two seats."""
    return draw(draw(seed, round_index), seat)


def draw_each(streams: Any, positions: Any) -> Integers:
    """`draw` over two arrays that broadcast."""
    out = np.empty(np.broadcast_shapes(np.shape(streams), np.shape(positions)), np.int64)
    out[...], places = streams, np.empty_like(out)
    places[...] = positions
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


@kernel(inline=True)
def below(stream: int, position: int, limit: int) -> int:
    return int(uniform(stream, position) * limit)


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
