"""Measuring a simulation's distance from a density, and its costs' from the solved ones."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from mfgfl.progress import Progress
from mfgfl.results.comparison import Check
from mfgfl.verbs.compare.density import Density, Marginal
from mfgfl.verbs.compare.simulations import Simulation
from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.particles.distance import of_cells, of_samples, sampling_floor, wasserstein
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.threads import Team

ERRORS_BY_CHANCE = 3.0
"""The standard errors that sampling may account for."""
_BINS, _SAMPLES_FOR_THREADS = 64, 5000
_MOST_KEPT_SAMPLES, _KEPT_NUMBERS = 300, 1e6
# A simulation that gets this far has diverged, and squares of its numbers would overflow.
_RUNAWAY = 1e100
# Across a cloud on a line, the unit of distance is at least this share of its weights' standard deviations.
_THINNEST = 0.05
# A cost may miss by so many standard errors, and by this part of the tolerance as a share of the cost's size.
_COST_ERRORS, _COST_PART_OF_TOLERANCE = 4.0, 0.1


class _Measures(NamedTuple):
    """Of one type at one time, by weight."""

    distance: Floats
    mean: Floats
    std: Floats
    first_bin: Floats
    bin_width: Floats
    histogram: Floats


def run_check(density: Density, simulation: Simulation, tolerance: float, progress: Progress) -> Check:
    result, cloud, motion = density.result, simulation.cloud, simulation.cloud.motion
    compared_steps, server_steps = (
        np.minimum(np.rint(times / motion.dt), motion.steps) for times in (density.times, result.time)
    )
    shape = (density.times.size, len(result.types), len(result.parameters))
    shares = [np.repeat(members / simulation.count, simulation.count) for members in simulation.member_shares]
    ends = np.cumsum([len(own) for own in shares])
    kept = int(np.clip(_KEPT_NUMBERS / np.prod(shape), 1, _MOST_KEPT_SAMPLES))
    picks = np.array([_evenly_by_share(own, kept) + end - len(own) for own, end in zip(shares, ends, strict=True)])
    marginals = [density.marginal(*index) for index in np.ndindex(shape)]
    measures, joint, samples, server = list[_Measures](), list[Floats | None](), [], []
    team = Team(len(shares), simulation.count >= _SAMPLES_FOR_THREADS)

    server_error = np.zeros(shape[2])

    def measure_type(time: int, by_type: list[Floats], kind: int) -> _Measures:
        first = np.ravel_multi_index((time, kind, 0), shape)
        return _measure(by_type[kind], shares[kind], marginals[first : first + shape[2]])

    def measure_jointly(time: int, by_type: list[Floats], shift: Floats, kind: int) -> Floats | None:
        own = measures[time * shape[1] + kind]
        return _joint_distances(
            by_type[kind], shares[kind], own, shift, partial(density.along, time, kind), density.least_unit
        )

    with np.errstate(all="ignore"):
        for step in simulation.steps:
            progress.advance_to(step / motion.steps)
            if repeats := np.count_nonzero(server_steps == step):
                server += [cloud.field()[SERVER]] * repeats
            for time in np.flatnonzero(compared_steps == step).tolist():
                positions = cloud.positions
                samples.append(positions[:, picks].swapaxes(0, 1))
                by_type = np.split(positions, ends[:-1], axis=1)
                measures += team.map(partial(measure_type, time, by_type))
                stds = np.array([own.std for own in measures[-shape[1] :]])
                server_error = np.fmax(server_error, np.sqrt(result.share**2 @ stds**2 / simulation.count))
                gap = np.abs(np.reshape(server, (-1, shape[2])) - density.server[: len(server)]).max(axis=0, initial=0)
                shift = np.fmin(gap, ERRORS_BY_CHANCE * server_error)
                joint += team.map(partial(measure_jointly, time, by_type, shift))
    absolute, mean, std, origin, spacing, histogram = (
        np.reshape(column, shape[:2] + column[0].shape) for column in zip(*measures, strict=True)
    )
    unit, sizes = np.fmax(std, density.least_unit), np.array([1 / np.sum(own**2) for own in shares])[:, None]
    _, widths, masses = map(np.array, zip(*marginals, strict=True))
    known = [own for own in joint if own is not None]
    return Check(
        count=simulation.count,
        tolerance=tolerance,
        sampling_floor=sampling_floor(masses.reshape(*shape, -1), widths.reshape(shape) / unit, sizes),
        server_gap=float(np.nan_to_num(np.abs(server - density.server), nan=np.inf, posinf=np.inf).max()),
        time=density.times,
        types=result.types,
        parameters=result.parameters,
        distances=absolute / unit,
        joint_distances=np.reshape(known, shape) if len(known) == len(joint) else None,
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


@np.errstate(all="ignore")
def with_costs(check: Check, paid: Floats, solved: Floats | None, at_stake: Floats) -> Check:
    """`paid` is (type, copy). Neighbouring copies have mirrored noise, so the error is that of their pairs."""
    pairs = paid[:, : paid.shape[1] // 2 * 2].reshape(len(paid), -1, 2).mean(axis=2)
    cost, spread = paid.mean(axis=1), paid.std(axis=1)
    error = pairs.std(axis=1) / np.sqrt(pairs.shape[1] - 1) if pairs.shape[1] > 1 else spread
    if solved is None:
        return dataclasses.replace(check, cost=cost, cost_error=error)
    allowed = _COST_ERRORS * error + _COST_PART_OF_TOLERANCE * check.tolerance * (at_stake + spread)
    return dataclasses.replace(check, cost=cost, cost_error=error, cost_gap=cost - solved, allowed_cost_gap=allowed)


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


def _measure(samples: Floats, shares: Floats, marginals: list[Marginal]) -> _Measures:
    measures = _Measures._make([*np.full((5, len(samples)), np.nan), np.zeros((len(samples), _BINS))])
    for weight, marginal in enumerate(marginals):
        values, own = _ordered(samples[weight], shares)
        if not (values[0] > -_RUNAWAY and values[-1] < _RUNAWAY):
            measures.distance[weight] = np.inf
            continue
        mean, width = np.einsum("n,n", own, values), (values[-1] - values[0]) / _BINS
        firsts = np.searchsorted(values, values[0] + width * np.arange(_BINS))
        is_filled, offsets = np.diff(firsts, append=values.size) > 0, values - mean
        measures.distance[weight] = wasserstein(of_cells(*marginal), of_samples(values, own))
        measures.mean[weight], measures.std[weight] = mean, np.sqrt(np.einsum("n,n,n", own, offsets, offsets))
        measures.first_bin[weight], measures.bin_width[weight] = values[0] + width / 2, width
        measures.histogram[weight, is_filled] = np.add.reduceat(own, firsts[is_filled])
    return measures


def _joint_distances(
    samples: Floats,
    shares: Floats,
    measures: _Measures,
    shift: Floats,
    density_along: Callable[[Floats], Marginal | None],
    least_unit: Floats,
) -> Floats | None:
    """Along the principal axes of the standardised samples, which the weights' units cannot turn.

    The samples' own server is off by chance, by up to `shift` in each weight, and moves every cloud with it. Across a
    thin cloud that would be many times the sampling floor, so that much of the gap between the means does not count.
    """
    unit = np.fmax(measures.std, least_unit)
    if len(samples) == 1 or not np.isfinite(measures.distance).all():
        return measures.distance / unit
    offsets = samples - measures.mean[:, None]
    variances, axes = np.linalg.eigh((offsets * shares) @ offsets.T / np.outer(unit, unit))
    distances = np.empty(len(samples))
    for index, (variance, direction) in enumerate(zip(variances[::-1], axes.T[::-1] / unit, strict=True)):
        if (marginal := density_along(direction)) is None:
            return None
        by_chance = np.abs(direction) @ shift
        gap = np.clip(direction @ measures.mean - marginal.mean, -by_chance, by_chance)
        distance = wasserstein(of_cells(*marginal), of_samples(*_ordered(direction @ samples - gap, shares)))
        distances[index] = distance / np.sqrt(max(variance, _THINNEST**2, np.sum((direction * least_unit) ** 2)))
    return distances


def _ordered(values: Floats, shares: Floats) -> tuple[Floats, Floats]:
    if shares.min() == shares.max():
        return np.sort(values), shares
    order = np.argsort(values)
    return values[order], shares[order]
