import numpy as np
import pytest

from mfgfl_solvers.models.loss_tables import tabulate_rows
from mfgfl_solvers.models.row_losses import LINEAR, LOGISTIC


@pytest.mark.parametrize("link", [LINEAR, LOGISTIC])
def test_tables_are_the_weighted_moments_of_the_rows(link):
    generator = np.random.default_rng(0)
    features, targets = generator.normal(size=(900, 3)), generator.integers(2, size=900).astype(float)
    shares, points = generator.dirichlet(np.ones(900)), generator.normal(size=(3, 2500))
    outputs = features @ points
    if link == LINEAR:
        losses, slopes = 0.5 * (outputs - targets[:, None]) ** 2, outputs - targets[:, None]
    else:
        losses, slopes = (
            np.logaddexp(0, outputs) - targets[:, None] * outputs,
            1 / (1 + np.exp(-outputs)) - targets[:, None],
        )
    value, gradient, covariance = tabulate_rows(link, features, targets, shares, points)
    np.testing.assert_allclose(value, shares @ losses, rtol=1e-11)
    np.testing.assert_allclose(gradient, (features.T * shares) @ slopes, atol=1e-12)
    for point in (0, 1234, 2499):
        expected = np.cov((features * slopes[:, [point]]).T, aweights=shares, ddof=0)
        np.testing.assert_allclose(covariance[..., point], expected, atol=1e-11)


def test_one_row_has_no_noise_at_all():
    points = np.random.default_rng(0).normal(size=(2, 50))
    assert not tabulate_rows(LINEAR, np.array([[1.0, 0.3]]), np.array([0.7]), np.ones(1), points)[2].any()
