"""The noise's terms off the diagonal, a_ij ∂_i ∂_j, as products of central differences along two axes.

Each is added to a stage that the scheme has already taken along the axes. The forward one is the exact transpose of
the backward one. The product's weights have both signs, so even the monotone scheme can then make masses negative.
Rows 0 and 2 of the scratch are free between stages.
"""

from typing import Any

from mfgfl_solvers.pde.added_terms import AddedTerms
from mfgfl_solvers.pde.chain import Chain, noise_entry
from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel
from mfgfl_solvers.runtime.simd.packs import PACK_SIZE, Pack, Row, filled, load, row_from, store


@kernel(inline=True)
def _slope(weights: Floats, row: Row, stride: int, index: int) -> Pack:
    total = filled(0.0)
    for far in range(weights.size):
        jump = (far + 1) * stride
        total = total + weights[far] * (load(row, index + jump) - load(row, index - jump))
    return total


@kernel(inline=True)
def _strides_of_pair(chain: Chain, pair: int) -> tuple[int, int]:
    """The longer first. Pairs are the entries below the diagonal, by rows."""
    return chain.strides[pair // 2], chain.strides[min(pair + 1, 2)]


@kernel()
def add_cross_to_values(
    chain: Chain, noise: Any, terms: AddedTerms, values: Floats, step: int, kind: int, tile: int, scratch: Floats
) -> None:
    if noise is not None:
        slots, weights, slope = len(values) - 1, chain.strides.size, terms.slope
        later = row_from(values[(step + 1) & slots, kind], chain.margin)
        value = row_from(values[step & slots, kind], chain.margin)
        span = terms.spans[~step & (terms.spans.size - 1)] * terms.stage_lengths[step]
        for pair in range(noise.tables.shape[1] - weights if slope.size else 0):
            long, short = _strides_of_pair(chain, pair)
            # Nodes before the first whole stencil, and after the last, have no correlation.
            halo, skipped = slope.size * long, slope.size * (long + short)
            low = max(chain.tile_edges[tile], skipped & -PACK_SIZE)
            high = min(chain.tile_edges[tile + 1], (chain.tile_edges[-1] - skipped + PACK_SIZE - 1) & -PACK_SIZE)
            along = row_from(scratch[0], halo - low)
            for index in range(low - halo, high + halo, PACK_SIZE):
                store(along, index, _slope(slope, later, short, index))
            for index in range(low, high, PACK_SIZE):
                covariance = noise_entry(noise, step, kind, weights + pair, index, 0.0)
                store(value, index, load(value, index) + span * covariance * _slope(slope, along, long, index))


@kernel()
def add_cross_to_masses(
    chain: Chain, noise: Any, terms: AddedTerms, masses: Floats, step: int, kind: int, tile: int, scratch: Floats
) -> None:
    if noise is not None:
        slots, weights, slope = len(masses) - 1, chain.strides.size, terms.slope
        mass, moved = row_from(masses[step & slots, kind], 0), row_from(masses[(step + 1) & slots, kind], 0)
        span = terms.spans[step & (terms.spans.size - 1)] * terms.stage_lengths[step]
        begin, end, nodes = chain.tile_edges[tile], chain.tile_edges[tile + 1], chain.tile_edges[-1]
        for pair in range(noise.tables.shape[1] - weights if slope.size else 0):
            long, short = _strides_of_pair(chain, pair)
            near = (slope.size * short + PACK_SIZE - 1) & -PACK_SIZE
            far = near + ((slope.size * long + PACK_SIZE - 1) & -PACK_SIZE)
            sent, along = row_from(scratch[0], far - begin), row_from(scratch[2], near - begin)
            for index in range(begin - far, end + far, PACK_SIZE):
                if 0 <= index < nodes:
                    store(sent, index, load(mass, index) * noise_entry(noise, step, kind, weights + pair, index, 0.0))
                else:
                    store(sent, index, filled(0.0))
            for index in range(begin - near, end + near, PACK_SIZE):
                store(along, index, _slope(slope, sent, long, index))
            for index in range(begin, end, PACK_SIZE):
                store(moved, index, load(moved, index) + span * _slope(slope, along, short, index))
