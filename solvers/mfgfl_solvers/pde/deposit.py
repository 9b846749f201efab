"""Spreading each node's mass over a window with a given mean and variance: the chain's move at any step length."""

import math

from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.extremes import clip, larger

# Up to this variance in cells², three nodes do. Beyond it a sampled bell has the right moments to 1e-3 cells².
_THREE_NODE_VARIANCE = 0.6
_BELL_RADIUS = 4.8
# Less mass than this goes to the nearest node.
_NEGLIGIBLE_MASS = 1e-13


@kernel()
def _stencil(centre: float, variance: float, points: int, shares: Floats) -> tuple[int, int, float]:
    """Fill `shares[begin:end]`, and return the two with the variance added. The edge takes what falls outside."""
    centre = clip(centre, 0.0, points - 1.0)
    nearest = int(centre + 0.5)
    shift = centre - nearest
    is_narrow = variance <= _THREE_NODE_VARIANCE
    radius = 1 if is_narrow else int(clip(_BELL_RADIUS * math.sqrt(variance) + 1, 1.0, 8.0 * points))
    begin, end = max(nearest - radius, 0), min(nearest + radius + 1, points)
    for i in range(begin, end):
        shares[i] = 0.0
    if is_narrow:
        spread = larger(variance + shift * shift, abs(shift))
        shares[nearest] = 1 - spread
        shares[begin] += 0.5 * (spread - shift)
        shares[end - 1] += 0.5 * (spread + shift)
        return begin, end, spread - shift * shift - variance
    # Neighbouring values of a bell differ by a ratio that itself changes by a constant factor.
    decay, lean = math.exp(-0.5 / variance), math.exp(shift / variance)
    up_ratio, down_ratio, up, down, total = decay * lean, decay / lean, 1.0, 1.0, 1.0
    shares[nearest] = 1.0
    for distance in range(1, radius + 1):
        up, down = up * up_ratio, down * down_ratio
        up_ratio, down_ratio = up_ratio * (decay * decay), down_ratio * (decay * decay)
        shares[min(nearest + distance, end - 1)] += up
        shares[max(nearest - distance, begin)] += down
        total += up + down
    scale = 1 / total
    for i in range(begin, end):
        shares[i] *= scale
    return begin, end, 0.0


@kernel()
def deposit(
    masses: Floats, centres: Floats, variances: Floats, points: int, shares: Floats, spans: Integers,
    result: Floats, added_variance: Floats,
) -> None:  # fmt: skip
    """`centres` and `variances` are (weight, node), in the new window's cells. `shares` is (3, points)."""
    weights = centres.shape[0]
    for i in range(result.size):
        result[i] = 0.0
    # A window of fewer than three weights has leading axes of one node.
    for padding in range(3 - weights):
        spans[padding, 0], spans[padding, 1], shares[padding, 0] = 0, 1, 1.0
    for node in range(masses.size):
        mass = masses[node]
        if mass < _NEGLIGIBLE_MASS:
            nearest = 0
            for axis in range(weights):
                nearest = nearest * points + int(clip(centres[axis, node], 0.0, points - 1.0) + 0.5)
            result[nearest] += mass
            continue
        for axis in range(weights):
            slot = 3 - weights + axis
            spans[slot, 0], spans[slot, 1], added = _stencil(
                centres[axis, node], variances[axis, node], points, shares[slot]
            )
            added_variance[axis] += mass * added
        inner = shares[2, spans[2, 0] : spans[2, 1]]
        for plane in range(spans[0, 0], spans[0, 1]):
            for row in range(spans[1, 0], spans[1, 1]):
                part = mass * shares[0, plane] * shares[1, row]
                line = result[(plane * points + row) * points + spans[2, 0] :]
                for i in range(inner.size):
                    line[i] += part * inner[i]
