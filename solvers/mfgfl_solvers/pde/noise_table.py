"""A general noise's covariance on a lattice, as a short sum of tables, each with a coefficient that depends on time.

A table for every step would outgrow the memory. So σ is read at many times on a few nodes, which shows the few times
whose tables span all the others. A σ that is constant in time, or a product of a time's and a point's, needs one.
"""

from dataclasses import dataclass

import numpy as np

from mfgfl_solvers.noise import GeneralNoise, NoiseSource, covariance_entries
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.pde.schemes import Scheme
from mfgfl_solvers.runtime.arrays import Floats, Integers

_TIMES = np.linspace(0, 1, 1001)
_PROBED_NODES = 200
_MOST_TABLES = 64
_PEAK_TIMES = 32
# As shares of the largest covariance. The first is just above the rounding of single precision.
_WANTED_MISS = 3e-7
_TOLERATED_MISS = 1e-3


class IrregularNoise(Exception):
    """No short sum of tables comes close."""


@dataclass(frozen=True, eq=False)
class NoiseTable:
    lattice: Lattice
    tables: Floats
    """(term, entry, node)"""
    coefficients: Floats
    """(term, time)"""
    terms: Integers
    """(type, 2): where its terms begin and end."""
    peaks: Floats
    """(type, entry, node): the largest size at any time."""

    @property
    def is_correlated(self) -> bool:
        return bool(self.peaks[:, len(self.lattice.shape) :].any())

    def stiffness(self, kind: int, cross_share: float) -> Floats:
        """(weight, node): a variance rate along each axis that would need steps as short as the whole covariance."""
        spacing = self.lattice.spacing
        weights = spacing.size
        variance = self.peaks[kind, :weights].copy()
        for peak, first, second in zip(self.peaks[kind, weights:], *np.tril_indices(weights, -1), strict=True):
            variance[first] += cross_share * peak * spacing[first] / spacing[second]
            variance[second] += cross_share * peak * spacing[second] / spacing[first]
        return variance

    def by_stage(self, scheme: Scheme, step_edges: Floats) -> Floats:
        """The coefficients (stage, term)."""
        return np.column_stack([_by_stage(own, scheme, step_edges) for own in self.coefficients])


def _by_stage(coefficient: Floats, scheme: Scheme, step_edges: Floats) -> Floats:
    """Its values at the stages, shifted so that each step has its whole integral, with any pulse between them."""
    values = np.interp(scheme.row_times(step_edges), _TIMES, coefficient)
    times = np.union1d(_TIMES, step_edges)
    heights = np.interp(times, _TIMES, coefficient)
    areas = np.diff(times) * (heights[1:] + heights[:-1]) / 2
    means = np.add.reduceat(areas, np.searchsorted(times, step_edges[:-1])) / np.diff(step_edges)
    by_step = values[:-1].reshape(-1, scheme.stages)
    by_step += (means - np.average(by_step, axis=1, weights=scheme.stage_weights))[:, None]
    return values


def tabulate_noise(noise: GeneralNoise, lattice: Lattice, duration: float) -> NoiseTable:
    tables, coefficients, peaks = zip(*(_separated(own, lattice, duration) for own in noise.sources), strict=True)
    ends = np.cumsum([0, *map(len, tables)])
    terms = np.vstack([np.column_stack([ends[:-1], ends[1:]]), [0, 0]])
    peak_of = np.array([*peaks, np.zeros_like(peaks[0])])[noise.source_of]
    return NoiseTable(lattice, np.concatenate(tables), np.concatenate(coefficients), terms[noise.source_of], peak_of)


def _separated(source: NoiseSource, lattice: Lattice, duration: float) -> tuple[Floats, Floats, Floats]:
    """One source's tables, coefficients and peak."""
    points = lattice.positions.T
    if not callable(source):
        table = np.repeat(covariance_entries(source, 0.0, points), lattice.size, axis=1)
        return table[None], np.ones((1, _TIMES.size)), np.abs(table)
    probes = points[np.sort(np.random.default_rng(0).permutation(lattice.size)[:_PROBED_NODES])]
    rows = np.array([covariance_entries(source, duration * time, probes).ravel() for time in _TIMES])
    chosen, coefficients = _spanning_rows(rows)
    tables = np.array([covariance_entries(source, duration * time, points) for time in _TIMES[chosen]])
    peak = np.abs(tables).max(axis=0)
    loudest = np.unique(np.abs(rows).argmax(axis=0))
    for time in loudest[:: -(-loudest.size // _PEAK_TIMES)]:
        peak = np.maximum(peak, np.abs(np.tensordot(coefficients[:, time], tables, 1)))
    return tables, coefficients, peak


def _spanning_rows(rows: Floats) -> tuple[list[int], Floats]:
    """By elimination with full pivoting: a few rows, and the coefficients (chosen, row) that make each row of them."""
    if (rows == rows[0]).all():
        return [0], np.ones((1, len(rows)))
    rest = rows.copy()
    size = np.abs(rows).max()
    chosen: list[int] = []
    multiples = []
    while len(chosen) < _MOST_TABLES:
        row, column = np.unravel_index(np.abs(rest).argmax(), rest.shape)
        if abs(rest[row, column]) <= _WANTED_MISS * size:
            break
        chosen.append(int(row))
        multiples.append(rest[:, column] / rest[row, column])
        rest -= np.outer(multiples[-1], rest[row])
    if np.abs(rest).max() > _TOLERATED_MISS * size:
        raise IrregularNoise
    return chosen, np.linalg.solve(np.array(multiples)[:, chosen], multiples)
