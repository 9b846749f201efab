import numpy as np
import pytest
from scipy import stats
from scipy.interpolate import RegularGridInterpolator

from mfgfl_solvers.particles.distance import of_cells, of_samples, sampling_floor, wasserstein
from mfgfl_solvers.pde.interpolation import BLOCK, interpolate_by_kind, interpolated, new_cells, unbiased
from mfgfl_solvers.pde.lattice import Lattice
from mfgfl_solvers.runtime.normals import fill_normals
from mfgfl_solvers.runtime.streams import draw


def test_normals_are_normal_and_independent():
    first, second = np.empty((2, 1_000_000))
    fill_normals(1, first)
    fill_normals(2, second)
    assert stats.kstest(first, "norm").pvalue > 0.01
    assert np.mean(np.abs(first) > 3.5) == pytest.approx(2 * stats.norm.sf(3.5), rel=0.15)
    halves = np.concatenate([first, second]).reshape(4, -1)
    assert np.abs(np.corrcoef(np.vstack([halves, halves**2])) - np.eye(8)).max() < 0.006


def test_normals_are_box_and_mullers_transform_of_their_bits():
    found, bits = np.empty(20_000), np.array([draw(5, index) for index in range(10_000)])
    fill_normals(5, found)
    radius = np.sign(bits) * np.sqrt(-2 * np.log((bits % 2**40 + 0.5) / 2**40))
    angle = np.pi * (((bits >> 40) % 2**23 + 0.5) / 2**23 - 0.5)
    np.testing.assert_allclose(found, np.concatenate([radius * np.sin(angle), radius * np.cos(angle)]), atol=5e-6)


@pytest.mark.parametrize("shape", [(9,), (6, 8), (5, 7, 6)])
def test_interpolation_is_multilinear_and_constant_outside(shape):
    generator, weights = np.random.default_rng(0), len(shape)
    lattice = Lattice(-np.ones(weights), 1 + np.arange(weights, dtype=float), shape)
    tables, points = generator.normal(size=(2, lattice.size)), generator.normal(0, 1.5, (weights, 1300))
    out = interpolated(tables, lattice, points)
    reference = RegularGridInterpolator(lattice.axes, tables[1].reshape(shape))
    np.testing.assert_allclose(out[1], reference(np.clip(points.T, lattice.low, lattice.high)), atol=1e-12)


def test_each_point_is_interpolated_in_its_own_kinds_tables():
    generator, lattice = np.random.default_rng(0), Lattice(-np.ones(2), np.ones(2), (6, 8))
    kinds = np.concatenate([np.full(BLOCK + 70, 2), generator.integers(3, size=100)])
    tables, points = generator.normal(size=(3, 2, lattice.size)), generator.uniform(-1, 1, (kinds.size, 2))
    out = np.empty(points.shape)
    interpolate_by_kind(lattice.frame, tables, kinds, points, new_cells(2), np.empty((2, 2, BLOCK)), out)
    every = RegularGridInterpolator(lattice.axes, np.moveaxis(tables, 2, 0).reshape(6, 8, 3, 2))(points)
    np.testing.assert_allclose(out, every[np.arange(kinds.size), kinds], atol=1e-12)


@pytest.mark.parametrize(("shape", "channels"), [((9,), 3), ((6, 8), 6), ((5, 7, 6), 10)])
def test_every_channel_is_interpolated_and_continued_linearly(shape, channels):
    generator, weights = np.random.default_rng(0), len(shape)
    lattice = Lattice(-np.ones(weights), 1 + np.arange(weights, dtype=float), shape)
    tables, points = generator.normal(size=(channels, lattice.size)), generator.normal(0, 1.5, (weights, 203))
    reference = RegularGridInterpolator(lattice.axes, tables.T.reshape(*shape, -1), bounds_error=False, fill_value=None)
    out = interpolated(tables, lattice, points, extrapolate=True)
    np.testing.assert_allclose(out, reference(points.T).T, atol=1e-10)


def test_an_unbiased_table_of_a_bowl_has_its_mean_over_an_inner_cell():
    lattice = Lattice(np.zeros(3), np.array([4.0, 10.0, 9.0]), (5, 6, 4))
    bowl = np.array([1.0, -2.0, 0.5]) @ lattice.positions**2
    # A multilinear function's mean over a cell is its value at the middle, and that of x² is x² + h²/12.
    middle = np.array([[2.5], [5.0], [4.5]])
    expected = np.array([1.0, -2.0, 0.5]) @ (middle[:, 0] ** 2 + lattice.spacing**2 / 12)
    assert interpolated(unbiased(bowl, lattice), lattice, middle).item() == pytest.approx(expected)


def test_merging_neighbours_keeps_a_large_samples_distance():
    samples = np.sort(np.random.default_rng(0).normal(size=50_000))
    masses, shares = np.diff(stats.norm.cdf(np.linspace(-6, 6, 61))), np.full(50_000, 2e-5)
    expected = stats.wasserstein_distance(-6 + (np.arange(300_000) + 0.5) / 25_000, samples, np.repeat(masses, 5000))
    assert wasserstein(of_cells(-5.9, 0.2, masses), of_samples(samples, shares)) == pytest.approx(expected, abs=1e-4)


def test_distance_equals_scipys():
    generator = np.random.default_rng(0)
    samples, shares = np.sort(generator.normal(0.3, 1.2, 300)), generator.dirichlet(np.ones(300))
    masses = generator.dirichlet(np.ones(7))
    fine = -1.25 + 0.5 * (np.arange(7 * 5000) + 0.5) / 5000
    expected = stats.wasserstein_distance(fine, samples, np.repeat(masses, 5000), shares)
    assert wasserstein(of_cells(-1.0, 0.5, masses), of_samples(samples, shares)) == pytest.approx(expected, abs=1e-6)


def test_distance_between_points_is_their_gap():
    assert wasserstein(of_cells(1.0, 0.0, np.ones(1)), of_samples(np.full(4, 3.5), np.full(4, 0.25))) == 2.5


def test_the_floor_is_what_exact_samples_show():
    generator, edges = np.random.default_rng(1), np.linspace(-6, 6, 241)
    exact = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    shown = np.abs(np.sort(generator.normal(size=(100, 5, 2000))) - exact).mean(axis=2).max(axis=1).mean()
    masses = np.tile(np.diff(stats.norm.cdf(edges)), (5, 1))
    assert sampling_floor(masses, np.full(5, 0.05), np.array(2000.0)) == pytest.approx(shown, rel=0.12)
