"""Running a simulation under the solved policy, and measuring its distance from the density."""

from typing import NamedTuple

import numpy as np

from mfgfl.engines.grid.solved_policy import lattice_of
from mfgfl.engines.grid.statistics import negligible_width
from mfgfl.progress import Progress
from mfgfl.results.comparison import Check
from mfgfl.results.equilibrium import GridEquilibrium
from mfgfl.verbs.compare.simulations import Simulation
from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.particles.copied_run import CopiedRun
from mfgfl_solvers.particles.distance import Distribution, of_cells, of_samples, sampling_floor, wasserstein
from mfgfl_solvers.pde.cloud import follow
from mfgfl_solvers.pde.feedback import FeedbackPolicy
from mfgfl_solvers.runtime.arrays import Floats, Integers

_BINS = 64
_MOST_KEPT_SAMPLES, _KEPT_NUMBERS = 300, 1e6
# A simulation that gets this far has diverged, and squares of its numbers would overflow.
_RUNAWAY = 1e100


class _Marginal(NamedTuple):
    distance: float
    mean: float
    std: float
    first_bin: float
    bin_width: float
    histogram: Floats


def least_unit(result: GridEquilibrium) -> Floats:
    return negligible_width(result.mean, result.std, lattice_of(result))


def run_check(
    result: GridEquilibrium, simulation: Simulation, feedback: FeedbackPolicy, tolerance: float, progress: Progress
) -> Check:
    cloud, motion = simulation.cloud, simulation.cloud.motion
    compared_steps, server_steps = (
        np.minimum(np.rint(times / motion.dt), motion.steps) for times in (result.compared_time, result.time)
    )
    shares = [np.repeat(members / simulation.count, simulation.count) for members in simulation.member_shares]
    ends = np.cumsum([len(own) for own in shares])
    kept = int(np.clip(_KEPT_NUMBERS / result.marginal_origin.size, 1, _MOST_KEPT_SAMPLES))
    picks = np.array([_evenly_by_share(own, kept) + end - len(own) for own, end in zip(shares, ends, strict=True)])
    marginals, samples, server = [], [], []
    with np.errstate(all="ignore"):
        for step in cloud.steps() if isinstance(cloud, CopiedRun) else follow(cloud, feedback):
            progress.advance_to(step / motion.steps)
            if repeats := np.count_nonzero(server_steps == step):
                server += [cloud.field()[SERVER]] * repeats
            for time in np.flatnonzero(compared_steps == step).tolist():
                samples.append(cloud.positions[:, picks].swapaxes(0, 1))
                for kind, weight in np.ndindex(result.marginal_origin.shape[1:]):
                    own = cloud.positions[weight, ends[kind] - len(shares[kind]) : ends[kind]]
                    marginals.append(_measure(own, shares[kind], density_marginal(result, (time, kind, weight))))
    absolute, mean, std, origin, spacing, histogram = (
        np.reshape(column, result.marginal_origin.shape + np.shape(column[0]))
        for column in zip(*marginals, strict=True)
    )
    unit = np.fmax(std, least_unit(result))
    sizes = np.array([1 / np.sum(own**2) for own in shares])[:, None]
    return Check(
        count=simulation.count,
        tolerance=tolerance,
        sampling_floor=sampling_floor(result.marginal_mass, result.marginal_spacing / unit, sizes),
        server_gap=float(np.nan_to_num(np.abs(server - result.server), nan=np.inf, posinf=np.inf).max()),
        time=result.compared_time,
        types=result.types,
        parameters=result.parameters,
        distances=absolute / unit,
        absolute_distances=absolute,
        mean=mean,
        std=std,
        histogram_origin=origin,
        histogram_spacing=spacing,
        histogram_mass=histogram,
        samples=np.array(samples),
        server_time=result.time,
        server=np.array(server),
    )


def density_marginal(result: GridEquilibrium, index: tuple[int, int, int]) -> Distribution:
    return of_cells(result.marginal_origin[index], result.marginal_spacing[index], result.marginal_mass[index])


def distance_between(first: Check, second: Check, least: Floats) -> float:
    """The largest distance between two simulations' histograms, in the second's standard deviations."""
    absolute = np.empty(second.std.shape)
    for index in np.ndindex(*absolute.shape):
        pair = (
            of_cells(c.histogram_origin[index], c.histogram_spacing[index], c.histogram_mass[index])
            for c in (first, second)
        )
        absolute[index] = wasserstein(*pair)
    return float(np.max(absolute / np.fmax(second.std, least)))


def _evenly_by_share(shares: Floats, count: int) -> Integers:
    return np.searchsorted(np.cumsum(shares), (np.arange(count) + 0.5) / count)


def _measure(values: Floats, shares: Floats, density: Distribution) -> _Marginal:
    if not np.all(np.abs(values) < _RUNAWAY):
        return _Marginal(np.inf, np.nan, np.nan, np.nan, np.nan, np.zeros(_BINS))
    if np.ptp(shares) > 0:
        order = np.argsort(values)
        values, shares = values[order], shares[order]
    else:
        values = np.sort(values)
    mean = float(np.sum(shares * values))
    width = (values[-1] - values[0]) / _BINS
    bins = np.minimum((values - values[0]) / (width or 1.0), _BINS - 1).astype(int)
    return _Marginal(
        wasserstein(density, of_samples(values, shares)),
        mean,
        float(np.sqrt(np.sum(shares * (values - mean) ** 2))),
        values[0] + width / 2,
        width,
        np.bincount(bins, shares, _BINS).astype(float),
    )
