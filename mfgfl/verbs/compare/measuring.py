"""Measuring a simulation's distance from a density, and its costs' from the solved ones.

The distance is Wasserstein's W₁ = ∫ |F − G| dw between two distribution functions, in standard deviations.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mfgfl.progress import Progress
from mfgfl.results.comparison import Check
from mfgfl.verbs.compare.density import Density, Marginal
from mfgfl.verbs.compare.simulations import Simulation
from mfgfl_solvers.motion import SERVER
from mfgfl_solvers.particles.distance import of_cells, of_samples, sampling_floor, wasserstein
from mfgfl_solvers.runtime.arrays import Floats, Integers
from mfgfl_solvers.runtime.threads import Team
from mfgfl_solvers.runtime.work import how_many_fit

ERRORS_BY_CHANCE = 3.0
"""The standard errors that sampling may account for."""
_BINS = 64
_SAMPLES_FOR_THREADS = 5000
_MOST_KEPT_SAMPLES = 300
_KEPT_NUMBERS = 1e6
# A simulation that gets this far has diverged, and squares of its numbers would overflow.
_RUNAWAY = 1e100
# Across a cloud on a line, the unit of distance is at least this share of its weights' standard deviations.
_THINNEST = 0.05
# Of the spread that the server averages. A scheduled rate near 0 leaves a thinner cloud, which the server's sampling
# error would swamp, so that error is left out.
_THIN = 0.2
# A cost may miss by so many standard errors, and by this part of the tolerance as a share of the cost's size.
_COST_ERRORS = 4.0
_COST_PART_OF_TOLERANCE = 0.1


class _Measures(NamedTuple):
    """Of one type at one time, by weight."""

    distance: Floats
    mean: Floats
    std: Floats
    first_bin: Floats
    bin_width: Floats
    histogram: Floats


@np.errstate(all="ignore")
def run_check(density: Density, simulation: Simulation, tolerance: float, progress: Progress) -> Check:
    motion = simulation.cloud.motion

    def nearest_steps(times: Floats) -> Floats:
        return np.minimum(np.rint(times / motion.dt), motion.steps)

    compared_steps = nearest_steps(density.times)
    server_steps = nearest_steps(density.result.time)
    observer = _Observer(density, simulation)
    for step in simulation.steps:
        progress.advance_to(step / motion.steps)
        if repeats := np.count_nonzero(server_steps == step):
            observer.server += [simulation.cloud.field()[SERVER]] * repeats
        for time in np.flatnonzero(compared_steps == step).tolist():
            observer.measure(time)
    return observer.check(tolerance)


class _Observer:
    """Holds a simulation against the density at each compared time, in order."""

    def __init__(self, density: Density, simulation: Simulation) -> None:
        self._density = density
        self._simulation = simulation
        self._shape = (density.times.size, len(density.result.types), len(density.result.parameters))
        self._shares = [np.repeat(own / simulation.count, simulation.count) for own in simulation.member_shares]
        self._team = Team(len(self._shares), simulation.count >= _SAMPLES_FOR_THREADS)
        self._server_error = np.zeros(self._shape[2])
        self.server: list[Floats] = []
        """The simulation's own, at the saved times so far."""
        # Each of these has an entry for every time and type so far.
        self._marginals: list[list[Marginal]] = []
        self._measures: list[_Measures] = []
        self._joint_distances: list[Floats | None] = []
        self._samples: list[Floats] = []

    def measure(self, time: int) -> None:
        density = self._density
        shares = self._shares
        _, types, weights = self._shape
        by_type = np.split(self._simulation.cloud.positions, np.cumsum([own.size for own in shares])[:-1], axis=1)
        marginals = [[density.marginal(time, kind, weight) for weight in range(weights)] for kind in range(types)]
        measures = self._team.map(lambda kind: _measure(by_type[kind], shares[kind], marginals[kind]))
        stds = np.array([own.std for own in measures])
        shift = self._shift_by_chance(stds)

        def jointly(kind: int) -> Floats | None:
            along = partial(density.along, time, kind)
            return _joint_distances(by_type[kind], shares[kind], measures[kind], shift, along, density.least_unit)

        self._joint_distances += self._team.map(jointly)
        # On a grid a thin cloud's distance stays whole, so that the verdict can tell chance from the grid's error.
        if density.result.engine == "schedule":
            for kind, weight in np.argwhere(stds < _THIN * self._server_error * np.sqrt(self._simulation.count)):
                distance = _distance_but_for(
                    shift[weight], marginals[kind][weight], by_type[kind][weight], shares[kind]
                )
                measures[kind].distance[weight] = distance
        kept = how_many_fit(_KEPT_NUMBERS, math.prod(self._shape), 1, _MOST_KEPT_SAMPLES)
        self._samples += [own[:, _evenly_by_share(share, kept)] for own, share in zip(by_type, shares, strict=True)]
        self._marginals += marginals
        self._measures += measures

    def _shift_by_chance(self, stds: Floats) -> Floats:
        """By weight: as much of the gap between the two servers so far as sampling can explain."""
        error_now = np.sqrt(self._density.result.share**2 @ stds**2 / self._simulation.count)
        self._server_error = np.fmax(self._server_error, error_now)
        gaps = np.abs(np.reshape(self.server, (-1, self._shape[2])) - self._density.server[: len(self.server)])
        return np.fmin(gaps.max(axis=0, initial=0), ERRORS_BY_CHANCE * self._server_error)

    def check(self, tolerance: float) -> Check:
        density = self._density
        shape = self._shape

        def by_time_and_type(entries: Sequence[Any]) -> Floats:
            return np.reshape(entries, shape[:2] + np.shape(entries[0]))

        measured = _Measures(*map(by_time_and_type, zip(*self._measures, strict=True)))
        unit = np.fmax(measured.std, density.least_unit)
        cell_widths = by_time_and_type([[own.spacing for own in row] for row in self._marginals])
        masses = by_time_and_type([[own.masses for own in row] for row in self._marginals])
        effective_sizes = np.array([1 / np.sum(own**2) for own in self._shares])[:, None]
        server_gaps = np.abs(self.server - density.server)
        has_joint = all(own is not None for own in self._joint_distances)
        return Check(
            count=self._simulation.count,
            tolerance=tolerance,
            sampling_floor=sampling_floor(masses, cell_widths / unit, effective_sizes),
            server_gap=float(np.nan_to_num(server_gaps, nan=np.inf, posinf=np.inf).max()),
            time=density.times,
            types=density.result.types,
            parameters=density.result.parameters,
            distances=measured.distance / unit,
            joint_distances=by_time_and_type(self._joint_distances) if has_joint else None,
            absolute_distances=measured.distance,
            mean=measured.mean,
            std=measured.std,
            histogram_origin=measured.first_bin,
            histogram_spacing=measured.bin_width,
            histogram_mass=measured.histogram,
            samples=by_time_and_type(self._samples),
            server_time=density.result.time,
            server=np.array(self.server),
        )


@np.errstate(all="ignore")
def with_costs(check: Check, paid: Floats, solved: Floats | None, at_stake: Floats) -> Check:
    """`paid` is (type, copy). Neighbouring copies have mirrored noise, so the error is that of their pairs."""
    pairs = paid[:, : paid.shape[1] // 2 * 2].reshape(len(paid), -1, 2).mean(axis=2)
    cost = paid.mean(axis=1)
    spread = paid.std(axis=1)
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
        mean = np.einsum("n,n", own, values)
        width = (values[-1] - values[0]) / _BINS
        firsts = np.searchsorted(values, values[0] + width * np.arange(_BINS))
        is_filled = np.diff(firsts, append=values.size) > 0
        offsets = values - mean
        measures.distance[weight] = wasserstein(of_cells(*marginal), of_samples(values, own))
        measures.mean[weight] = mean
        measures.std[weight] = np.sqrt(np.einsum("n,n,n", own, offsets, offsets))
        measures.first_bin[weight] = values[0] + width / 2
        measures.bin_width[weight] = width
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
        distance = _distance_but_for(np.abs(direction) @ shift, marginal, direction @ samples, shares)
        distances[index] = distance / np.sqrt(max(variance, _THINNEST**2, np.sum((direction * least_unit) ** 2)))
    return distances


def _distance_but_for(shift: float, marginal: Marginal, values: Floats, shares: Floats) -> float:
    """With the samples first moved towards the marginal's mean, by at most `shift`."""
    gap = np.clip(np.einsum("n,n", shares, values) - marginal.mean, -shift, shift)
    return wasserstein(of_cells(*marginal), of_samples(*_ordered(values - gap, shares)))


def _ordered(values: Floats, shares: Floats) -> tuple[Floats, Floats]:
    if shares.min() == shares.max():
        return np.sort(values), shares
    order = np.argsort(values)
    return values[order], shares[order]
