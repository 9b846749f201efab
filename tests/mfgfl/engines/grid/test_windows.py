"""Clouds that no fixed grid holds: thin and tilted ones, and ones that fall apart."""

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import quad

import mfgfl
from mfgfl.engines.grid import observing
from mfgfl.warnings import Code
from support import case, on_the_full_grid


def one_site(features, targets, **keys):
    table = {"site": ["s"] * len(targets), "y": targets, **{f"x{i}": own for i, own in enumerate(features.T)}}
    data = {"table": table, "client": "site", "target": "y", "intercept": False, "standardize": False}
    return mfgfl.Game(data=data, control={"min": 1, "max": 1}, solver={"engine": "grid"}, **keys)


def final_covariance(result):
    cloud = result.joint_cloud(-1, 0)
    nodes = cloud.axes @ np.indices(cloud.masses.shape).reshape(len(cloud.axes), -1)
    return np.cov(nodes, aweights=cloud.masses.ravel(), bias=True)


def test_a_cloud_that_is_squeezed_along_a_diagonal_keeps_its_spread_and_cost():
    # The Hessian's eigenvalues are 1.8 and 0.2.
    features = np.array([[1, 1], [-1, -1], [1 / 3, -1 / 3], [-1 / 3, 1 / 3]]) * 1.8**0.5
    training = {"rounds": 1, "local_steps": 200, "step": 0.01, "batch": "all"}
    game = one_site(features, np.zeros(4), training=training, start={"std": 0.3}, dynamics={"aggregation": "rounds"})
    result = mfgfl.solve(game.updated({"grid.points": 41}), estimate_error=True)
    variances = 0.09 * np.array([0.982, 0.998]) ** (2 * np.arange(201)[:, None])
    losses = variances @ [0.9, 0.1]
    assert result.warnings == ()
    np.testing.assert_allclose(result.final_std, variances[-1].mean() ** 0.5, rtol=1e-6)
    np.testing.assert_allclose(np.linalg.eigvalsh(final_covariance(result)), variances[-1], rtol=1e-4)
    assert abs(result.cost[0] - 0.01 * losses[:-1].sum() - losses[-1]) < min(2e-5, 2 * result.cost_error[0] + 1e-7)
    assert min(result.density.min(), result.window_density.min(), result.joint_mass.min()) >= 0
    np.testing.assert_allclose(result.window_density.sum(axis=(2, 3)) * result.window_spacing.prod(axis=2), 1)


def sgd_covariance(features, targets, steps, dt, noise_scale, noise=0.0, std=0.0):
    """Of least squares, whose first two moments are closed."""
    rows, weights = features.shape
    mean, covariance = np.zeros(weights), std**2 * np.eye(weights)
    hessian = features.T @ features / rows
    for _ in range(steps):
        residuals, keep = features @ mean - targets, np.eye(weights) - dt * hessian
        gradient, squares = features.T @ residuals / rows, residuals**2 + np.vecdot(features @ covariance, features)
        spread = (
            (features.T * squares) @ features / rows - np.outer(gradient, gradient) - hessian @ covariance @ hessian
        )
        covariance = keep @ covariance @ keep + dt * (noise_scale * spread + noise**2 * np.eye(weights))
        mean = mean - dt * gradient
    return covariance


def correlated_rows(weights):
    generator = np.random.default_rng(weights)
    return generator.normal(size=(12, 1)) + 0.5 * generator.normal(size=(12, weights)), generator.normal(size=12)


@pytest.mark.parametrize("weights", [2, 3])
def test_rounds_have_the_whole_covariance_of_minibatch_sgd(weights):
    features, targets = correlated_rows(weights)
    training = {"rounds": 1, "local_steps": 12, "step": 0.05, "batch": 4}
    game = one_site(features, targets, training=training, dynamics={"aggregation": "rounds"}, grid={"points": 17})
    result, expected = mfgfl.solve(game), sgd_covariance(features, targets, 12, 0.05, 0.05 / 4)
    np.testing.assert_allclose(result.final_std[0] ** 2, np.diag(expected), rtol=1e-3)
    np.testing.assert_allclose(final_covariance(result), expected, rtol=2e-3)


def test_equation_35_has_the_whole_covariance_even_where_the_grid_is_fine():
    features, targets = correlated_rows(2)
    keys = {"training": {"step": 0.1, "batch": 2}, "dynamics": {"noise": 0.2, "coupling": 0}, "start": {"std": 0.2}}
    result = mfgfl.solve(one_site(features, targets, horizon=1.0, grid={"points": 61}, **keys))
    assert result.warnings == ()
    np.testing.assert_allclose(
        final_covariance(result), sgd_covariance(features, targets, 4000, 1 / 4000, 0.05, 0.2, 0.2), atol=1e-4
    )


def exact_fit(steps):
    """The noise shrinks with the distance from the minimum, so clients pile up there with a heavy tail."""
    features = np.random.default_rng(0).normal(size=(12, 2))
    targets = features @ [1.0, -1.0]
    training = {"rounds": 1, "local_steps": steps, "step": 0.2, "batch": 1}
    game = one_site(features, targets, training=training, dynamics={"aggregation": "rounds"}, grid={"points": 17})
    return game, np.sqrt(np.diag(sgd_covariance(features, targets, steps, 0.2, 0.2)))


def test_a_pile_keeps_its_cells_and_the_estimate_covers_the_tail_that_is_cut():
    game, std = exact_fit(90)
    result = mfgfl.solve(game, estimate_error=True)
    assert result.marginal_spacing[-1].max() < 0.01
    assert np.all(np.abs(result.final_std - std) <= result.final_std_error)


def test_a_density_that_lies_within_one_cell_is_warned_of():
    assert Code.COARSE_WINDOW in mfgfl.solve(exact_fit(60)[0]).warning_codes


def quiet_well(start):
    return mfgfl.Game(
        horizon=5.0,
        client=[{"loss": mfgfl.DoubleWell(height=0.5)}],
        start={"mean": start, "std": 0.3},
        dynamics={"noise": 0, "coupling": 0},
        control={"min": 1, "max": 1},
    )


def test_peaks_that_shrink_to_points_are_not_smeared():
    def cost(start):
        """Along the exact path, on which 1 / w² − 1 decays at the rate 4."""
        loss = lambda time: 0.5 / (1 + np.exp(4 * time) / (start**-2 - 1)) ** 2  # noqa: E731
        return stats.norm.pdf(start, -0.2, 0.3) * (quad(loss, 0, 5)[0] + loss(5))

    expected = quad(cost, -2.1, 0)[0] + quad(cost, 0, 1.7)[0]
    result = mfgfl.solve(quiet_well([-0.2]).updated({"grid.accuracy": 1e-3}))
    assert abs(result.cost[0] - expected) < min(3e-4, result.cost_error[0])
    assert result.final_mean[0, 0] == pytest.approx(1 - 2 * stats.norm.cdf(2 / 3), abs=5e-4)
    assert min(result.density.min(), result.window_density.min(), result.marginal_mass.min()) >= 0
    assert mfgfl.compare(result, particles=5000, replicas=0).particles.agrees


def test_windows_that_cannot_afford_the_peaks_say_how_far_off_they_are(monkeypatch):
    monkeypatch.setattr(observing, "_SECONDS_FOR_A_FINER_RUN", 0)
    game = quiet_well([-0.2, 0.5]).updated({"horizon": 2.0, "grid.points": 33})
    assert Code.COARSE_WINDOW in mfgfl.solve(on_the_full_grid(game)).warning_codes


@pytest.mark.slow
def test_a_cloud_without_noise_has_pontryagins_spread():
    result = mfgfl.solve(case("smooth", dynamics__noise=0, grid={}), estimate_error=True)
    assert abs(result.final_std[0, 0] - 0.01387) < min(1.5e-4, 1.5 * result.final_std_error[0, 0])


@pytest.mark.slow
def test_three_weights_with_correlated_noise_are_within_their_estimate():
    """Correlations change no weight's own law and no cost, so the game that is solved weight by weight is the truth."""
    result = mfgfl.solve(case("three_weights_tilted"))
    truth = mfgfl.solve(case("three_weights_smooth", grid={"accuracy": 1e-4}))
    assert (result.scheme, result.warnings) == ("high_order", ())
    for name in ("cost", "final_mean", "final_std"):
        estimate = getattr(result, f"{name}_error")
        assert np.all(np.abs(getattr(result, name) - getattr(truth, name)) <= estimate)
        assert estimate.max() <= 1e-2


@pytest.mark.parametrize("start", [[0.5], [0.8], [0.4, 0.4], pytest.param([0.8, 0.8], marks=pytest.mark.slow)])
def test_a_window_grows_to_keep_a_small_distant_basin(start):
    """From 0.8, only 3e-5 of the clients start beyond the ridge, and they make a fifth of the final variance."""
    game = mfgfl.Game(
        client=[{"loss": mfgfl.DoubleWell(height=0.5)}],
        start={"mean": start, "std": 0.2},
        training={"rounds": 1, "local_steps": 100, "step": 0.05},
        dynamics={"aggregation": "rounds", "noise": 0.05},
        control={"min": 1, "max": 1},
    )
    nodes = np.linspace(-2, 2.2, 1001)
    masses = stats.norm.pdf(nodes, start[0], 0.2)
    step = stats.norm.pdf(nodes[:, None], nodes - 0.1 * nodes * (nodes**2 - 1), 0.05**1.5)
    for _ in range(100):
        masses = step @ masses / (step @ masses).sum()
    result = mfgfl.solve(on_the_full_grid(game))
    np.testing.assert_allclose(result.final_mean, nodes @ masses, atol=1e-3)
    np.testing.assert_allclose(result.final_std, (nodes**2 @ masses - (nodes @ masses) ** 2) ** 0.5, rtol=0.02)
