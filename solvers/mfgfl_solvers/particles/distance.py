"""Wasserstein-1 distances on a line: W₁ = ∫ |F(x) − G(x)| dx, for the distribution functions F and G."""

import numpy as np

from mfgfl_solvers.runtime.arrays import Floats
from mfgfl_solvers.runtime.jit import kernel

Distribution = tuple[Floats, Floats]
"""Knots of a piecewise linear distribution function: increasing places, and levels from 0 to 1."""

_MOST_BINOMIAL_DRAWS = 2e6
_MOST_ATOMS = 4096


def of_cells(first_centre: float | Floats, width: float | Floats, masses: Floats) -> Distribution:
    """Each cell's mass spread evenly over it."""
    return first_centre + width * (np.arange(masses.size + 1) - 0.5), np.concatenate([[0.0], np.cumsum(masses)])


def of_samples(ordered: Floats, shares: Floats) -> Distribution:
    """Of very many samples, neighbours merge at their mean, which moves a distance by under 1e-4 deviations."""
    if ordered.size > 2 * _MOST_ATOMS:
        firsts = np.arange(0, ordered.size, ordered.size // _MOST_ATOMS)
        sums = np.add.reduceat(ordered * shares, firsts)
        shares = np.add.reduceat(shares, firsts)
        ordered = np.maximum.accumulate(sums[shares > 0] / shares[shares > 0])
        shares = shares[shares > 0]
    levels = np.concatenate([[0.0], np.cumsum(shares)])
    return np.repeat(ordered, 2), np.repeat(levels, 2)[1:-1].copy()


def wasserstein(first: Distribution, second: Distribution) -> float:
    return _area_between(*first, *second)


@kernel(inline=True)
def _level(places: Floats, levels: Floats, upcoming: int, place: float) -> float:
    if upcoming == 0 or upcoming == places.size:
        return 1.0 if upcoming else 0.0
    along = (place - places[upcoming - 1]) / (places[upcoming] - places[upcoming - 1])
    return levels[upcoming - 1] + along * (levels[upcoming] - levels[upcoming - 1])


@kernel()
def _area_between(places: Floats, levels: Floats, other_places: Floats, other_levels: Floats) -> float:
    mine = theirs = 0
    area = 0.0
    left = min(places[0], other_places[0])
    while mine < places.size or theirs < other_places.size:
        is_mine = theirs == other_places.size or (mine < places.size and places[mine] <= other_places[theirs])
        right = places[mine] if is_mine else other_places[theirs]
        if right > left:
            before = _level(places, levels, mine, left) - _level(other_places, other_levels, theirs, left)
            after = _level(places, levels, mine, right) - _level(other_places, other_levels, theirs, right)
            span = abs(before) + abs(after)
            area += 0.5 * (right - left) * ((before**2 + after**2) / span if before * after < 0 else span)
        left = right
        mine += is_mine
        theirs += not is_mine
    return area


def sampling_floor(masses: Floats, cell_widths: Floats, sizes: Floats) -> float:
    """The expected largest distance between exact marginals (..., cell) and samples of these sizes from them."""
    generator = np.random.default_rng(0)
    counts = np.broadcast_to(np.rint(sizes), masses.shape[:-1]).astype(np.int64)
    masses = masses / masses.sum(axis=-1, keepdims=True)

    def largest_distance() -> float:
        gaps = np.cumsum(generator.multinomial(counts, masses) / counts[..., None] - masses, axis=-1)
        return float(np.max(np.abs(gaps).sum(axis=-1) * cell_widths))

    return float(np.mean([largest_distance() for _ in range(int(np.clip(_MOST_BINOMIAL_DRAWS / masses.size, 1, 32)))]))


def normal_cells() -> tuple[float, float, Floats]:
    """A standard normal as `of_cells` takes it: the first cell's centre, the spacing and the masses."""
    centres = np.linspace(-5, 5, 201)
    heights = np.exp(-0.5 * centres**2)
    return centres[0], centres[1] - centres[0], heights / heights.sum()
