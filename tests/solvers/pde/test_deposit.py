import numpy as np
import pytest
from scipy.stats import multivariate_normal

from mfgfl_solvers.pde.deposit import blur, deposit, new_stencils
from mfgfl_solvers.pde.positivity import mend
from mfgfl_solvers.pde.tilted import TiltedMasses, node_offsets

POINTS = 41


def moments(masses, places):
    mean = places @ masses
    return mean, ((places - mean[:, None]) * masses) @ (places - mean[:, None]).T


@pytest.mark.parametrize("weights", [1, 2, 3])
@pytest.mark.parametrize("rank", [0, 1, 3])
@pytest.mark.parametrize("size", [0.1, 0.6, 1.5])
def test_a_deposit_has_the_mean_and_the_whole_covariance_asked_for(weights, rank, size):
    generator = np.random.default_rng([weights, rank])
    centre, factor = generator.uniform(19, 21, weights), generator.uniform(-size, size, (weights, rank))
    wanted, result = factor @ factor.T, np.empty(POINTS**weights)
    entries = np.concatenate([np.diag(wanted), wanted[np.tril_indices(weights, -1)]])
    deposit(np.ones(1), centre[:, None].copy(), entries[:, None].copy(), POINTS, new_stencils(POINTS), result)
    assert result.sum() == pytest.approx(1, abs=5e-6)
    mean, covariance = moments(result / result.sum(), node_offsets((POINTS,) * weights) + 20)
    np.testing.assert_allclose(mean, centre, atol=2e-5)
    np.testing.assert_allclose(covariance, wanted, atol=2e-4)


@pytest.mark.parametrize("variance", [0.05, 0.7, 0.8, 9.0])
def test_a_blur_has_a_normals_second_and_fourth_moments(variance):
    result, offsets = np.empty(POINTS), np.arange(POINTS) - 20
    blur(1.0 * (offsets == 0), variance, 1, POINTS, new_stencils(POINTS), result)
    np.testing.assert_allclose([offsets**2 @ result, offsets**4 @ result], [variance, 3 * variance**2], rtol=3e-4)


def test_mending_leaves_each_peak_its_own_mass():
    masses = np.empty(POINTS)
    deposit(np.array([0.3, 0.7]), np.array([[10.5, 30.0]]), np.zeros((1, 2)), POINTS, new_stencils(POINTS), masses)
    assert mend(masses, POINTS) == pytest.approx(0.3 / 8)
    np.testing.assert_allclose(masses[[10, 11, 30]], [0.15, 0.15, 0.7])
    assert masses.min() == 0


def test_a_tilted_normal_has_its_marginals():
    offsets, axes = node_offsets((POINTS, POINTS)), np.array([[0.3, 0.0], [0.2, 0.05]])
    masses = np.exp(-0.5 * (offsets**2).sum(axis=0) / 9)
    cloud = TiltedMasses(np.array([1.0, -2.0]), axes, masses.reshape(POINTS, POINTS) / masses.sum())
    direction = np.array([2.0, -3.0])
    origin, spacing, marginal, _ = cloud.along(direction[None])
    mean, variance = moments(marginal, (origin + spacing * np.arange(POINTS))[None])
    np.testing.assert_allclose([mean[0], variance[0, 0]], [8, 9 * np.sum((direction @ axes) ** 2)], rtol=1e-6)


@pytest.mark.parametrize("shared", [-2.0, 0.0, 2.5])
def test_a_wide_deposit_is_the_normal_density_at_the_nodes(shared):
    centre, covariance, result = np.array([19.3, 21.6]), np.array([[3.0, shared], [shared, 5.0]]), np.empty(POINTS**2)
    deposit(
        np.ones(1), centre[:, None].copy(), np.array([[3.0], [5.0], [shared]]), POINTS, new_stencils(POINTS), result
    )
    nodes = node_offsets((POINTS, POINTS)).T + 20
    np.testing.assert_allclose(result, multivariate_normal(centre, covariance).pdf(nodes), rtol=0, atol=1e-7)
