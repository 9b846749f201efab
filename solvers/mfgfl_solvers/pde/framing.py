"""Choosing a window's axes after a step, so that its cloud is round and fits.

With the cloud's covariance C = L Lᵀ, the whitened position z = L⁻¹ (w − mean) has the covariance I. A window reaches so
many of these standard deviations along each axis as leave out only a negligible share of the variance.
"""

import math
from typing import NamedTuple

import numpy as np

from mfgfl_solvers.pde.cloud import axes_of_entry, entry_count, entry_of_axes
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.elementary import larger, smaller
from mfgfl_solvers.runtime.simd.loops import use_widest_registers

# A cloud on a line, or nearly, is given this share of a weight's variance across it. Its own is kept within the cells.
_THINNEST = 2e-4
# A window grows while the masses past its edge hold this share of the variance: a small, distant basin is no tail.
_STRAY_SHARE = 2e-5
# It leaves fewer cells than this to a standard deviation only for the second, larger share.
_LEAST_CELLS_A_STD = 1.8
_WEIGHTY_STRAY_SHARE = 1e-4
# Where clients pile up, a heavy tail would take all the cells and leave the pile within one. So a window goes below so
# many cells to a standard deviation only for strays that add more variance than a point has.
_AMPLE_CELLS_A_STD = 8.0
# It grows and shrinks in rare jumps, since each one shifts the nodes against the cloud.
_JUMP = 1.25
_ROOM_TO_SHRINK = 1.7
_MOST_JUMPS = 200
_LEAST_REACH = 1.0
# In standard deviations of a mass's own noise.
_NOISE_REACH = 5.0


class Sizes(NamedTuple):
    """Those that the windows of all types share."""

    points: int
    """Along each axis."""
    usual_reach: float
    usual_cells: float
    """From the middle to the usual reach. The rest are spare, so that a long tail does not at once coarsen the core."""
    point_width: float
    """As a share of the distance that a cloud has travelled. A narrower one counts as a point."""
    least_std: Floats
    """(weight,)"""


class Frame(NamedTuple):
    """The node with the offsets j from a window's middle is at centre + axes @ j."""

    centre: Floats
    axes: Floats
    reach: Floats
    """(axis,): in standard deviations."""
    travelled: Floats
    """(weight,): the furthest from the start that the centre has been."""
    trimmed: Floats
    """(weight,): the most variance so far in a heavy tail that was cut short."""


class FrameRoom(NamedTuple):
    """One thread's room for `fit_frame`, which leaves its results in the first two."""

    places: Floats
    """(axis, mass)"""
    noise: Floats
    """(entry, mass)"""
    covariance: Floats
    """(entry,): the whole cloud's."""
    unsigned_covariance: Floats
    inverse: Floats
    """L⁻¹"""
    noise_map: Floats
    """(entry, entry): it takes a covariance N to L⁻¹ N L⁻ᵀ."""


def new_frame_room(weights: int, nodes: int) -> FrameRoom:
    entries = entry_count(weights)
    shapes = (weights, nodes), (entries, nodes), (entries,), (entries,), (weights, weights), (entries, entries)
    return FrameRoom(*(np.zeros(shape) for shape in shapes))


@kernel()
def fit_frame(sizes: Sizes, frame: Frame, masses: Floats, means: Floats, noise: Floats, room: FrameRoom) -> None:
    """Set the frame's axes for masses with normal laws, and give those laws in its cells.

    `means` (weight, mass) count from the frame's centre, and `noise` (entry, mass) holds their covariances.
    """
    use_widest_registers()
    weights = len(means)
    _measure_covariance(masses, means, noise, room)
    while True:
        _whiten(room.covariance, sizes.least_std, frame.axes, room.inverse)
        _set_noise_map(room.inverse, room.noise_map)
        multiply(room.inverse, means, masses.size, room.places)
        multiply(room.noise_map, noise, masses.size, room.noise)
        for axis in range(weights):
            frame.reach[axis] = _fitted_reach(sizes, frame, axis, masses, room)
        if not _set_coarse_axes_upright(sizes, frame.reach, room.covariance):
            break
    for axis in range(weights):
        scale = _cells_a_std(sizes, frame.reach[axis])
        for weight in range(weights):
            frame.axes[weight, axis] /= scale
        place = room.places[axis]
        for i in range(masses.size):
            place[i] = place[i] * scale + sizes.points // 2
    for entry in range(len(noise)):
        first, second = axes_of_entry(entry, weights)
        scale = _cells_a_std(sizes, frame.reach[first]) * _cells_a_std(sizes, frame.reach[second])
        covariance = room.noise[entry]
        for i in range(masses.size):
            covariance[i] *= scale


@kernel()
def multiply(matrix: Floats, rows: Floats, count: int, result: Floats) -> None:
    """`matrix @ rows` for the first `count` columns. The matrices here are triangular, so zeros are skipped."""
    use_widest_registers()
    for row in range(len(matrix)):
        target = result[row]
        for i in range(count):
            target[i] = 0.0
        for column in range(len(matrix)):
            factor = matrix[row, column]
            source = rows[column]
            if factor != 0:
                for i in range(count):
                    target[i] += factor * source[i]


@kernel(reorder=True)
def _measure_covariance(masses: Floats, means: Floats, noise: Floats, room: FrameRoom) -> None:
    """Where a few clients leave a pile, signed masses can cancel its variance. Their sizes then choose the axes."""
    use_widest_registers()
    is_cancelled = False
    for entry in range(len(noise)):
        first, second = axes_of_entry(entry, len(means))
        left, right = means[first], means[second]
        own_noise = noise[entry]
        signed = unsigned = 0.0
        for i in range(masses.size):
            product = left[i] * right[i] + own_noise[i]
            signed += masses[i] * product
            unsigned += abs(masses[i]) * product
        room.covariance[entry] = signed
        room.unsigned_covariance[entry] = unsigned
        is_cancelled |= first == second and signed < 0.5 * unsigned
    if is_cancelled:
        for entry in range(len(noise)):
            room.covariance[entry] = room.unsigned_covariance[entry]


@kernel()
def _whiten(covariance: Floats, least_std: Floats, factor: Floats, inverse: Floats) -> None:
    """Cholesky's factor of a covariance (entry,), and its inverse."""
    weights = least_std.size
    for row in range(weights):
        for column in range(weights):
            factor[row, column] = inverse[row, column] = 0.0
        rest = covariance[row]
        for column in range(row):
            entry = covariance[entry_of_axes(row, column, weights)]
            for earlier in range(column):
                entry -= factor[row, earlier] * factor[column, earlier]
            factor[row, column] = entry / factor[column, column]
            rest -= factor[row, column] ** 2
        least = larger(_THINNEST * covariance[row], least_std[row] ** 2)
        factor[row, row] = math.sqrt(larger(rest, least))
        inverse[row, row] = 1 / factor[row, row]
        for earlier in range(row):
            for column in range(earlier + 1):
                inverse[row, column] -= factor[row, earlier] * inverse[earlier, column] / factor[row, row]


@kernel()
def _set_noise_map(inverse: Floats, result: Floats) -> None:
    for entry in range(len(result)):
        first, second = axes_of_entry(entry, len(inverse))
        for source in range(len(result)):
            left, right = axes_of_entry(source, len(inverse))
            mirrored = inverse[first, right] * inverse[second, left] if left != right else 0.0
            result[entry, source] = inverse[first, left] * inverse[second, right] + mirrored


@kernel()
def _fitted_reach(sizes: Sizes, frame: Frame, axis: int, masses: Floats, room: FrameRoom) -> float:
    """Shrink the last reach while hardly any mass would stray beyond it, and then grow it while too much does."""
    axes = frame.axes
    place = room.places[axis]
    variance = room.noise[axis]
    cells = _cells_to_edge(sizes)
    ample_reach = larger(sizes.usual_reach, cells / _AMPLE_CELLS_A_STD)
    point_variance = np.inf
    for weight in range(axis, len(axes)):
        width = sizes.point_width * frame.travelled[weight] / larger(abs(axes[weight, axis]), 1e-100)
        point_variance = smaller(width**2, point_variance)

    reach = frame.reach[axis]
    for _ in range(_MOST_JUMPS):
        shorter = reach / _ROOM_TO_SHRINK
        share = _stray_share(masses, place, variance, shorter) - (point_variance if shorter >= ample_reach else 0.0)
        if reach <= _LEAST_REACH or not share < _STRAY_SHARE:
            break
        reach /= _JUMP

    share_of_weight = axes[axis, axis] ** 2 / larger(room.covariance[axis], axes[axis, axis] ** 2)
    for _ in range(_MOST_JUMPS):
        strays = _stray_share(masses, place, variance, reach)
        share = strays - (point_variance if reach >= ample_reach else 0.0)
        has_spare_cells = reach * _JUMP * _LEAST_CELLS_A_STD < cells
        if not ((has_spare_cells and share > _STRAY_SHARE) or share * share_of_weight > _WEIGHTY_STRAY_SHARE):
            break
        reach *= _JUMP

    if strays > _WEIGHTY_STRAY_SHARE:
        for weight in range(axis, len(axes)):
            frame.trimmed[weight] = larger(strays * axes[weight, axis] ** 2, frame.trimmed[weight])
    return reach


@kernel(reorder=True)
def _stray_share(masses: Floats, place: Floats, variance: Floats, reach: float) -> float:
    """The share of a whitened cloud's variance that lies, with its noise, beyond this reach."""
    use_widest_registers()
    share = 0.0
    for i in range(masses.size):
        is_beyond = place[i] ** 2 + _NOISE_REACH**2 * variance[i] > reach**2
        share += masses[i] * (place[i] ** 2 + variance[i]) * is_beyond
    return abs(share)


@kernel(inline=True)
def _set_coarse_axes_upright(sizes: Sizes, reach: Floats, covariance: Floats) -> bool:
    """Drop the correlations of each axis whose cells are wider than the cloud, and return whether there were any.

    A few strays from a pile can take so many cells that the pile's own fall between two. On a tilted axis, those two
    would lie far apart in the other weights too.
    """
    was_tilted = False
    for axis in range(reach.size):
        if reach[axis] > _cells_to_edge(sizes):
            for later in range(axis + 1, reach.size):
                entry = entry_of_axes(axis, later, reach.size)
                was_tilted |= abs(covariance[entry]) > 0
                covariance[entry] = 0.0
    return was_tilted


@kernel(inline=True)
def _cells_a_std(sizes: Sizes, reach: float) -> float:
    return smaller(sizes.usual_cells / smaller(reach, sizes.usual_reach), _cells_to_edge(sizes) / reach)


@kernel(inline=True)
def _cells_to_edge(sizes: Sizes) -> float:
    """From the middle to the last node that has room for a stencil."""
    return sizes.points // 2 - 1.0
