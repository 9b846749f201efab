"""The noise σ(t, w), as a matrix or a callable, in every part of the product."""

import functools

import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp
from scipy.linalg import solve_continuous_lyapunov

import mfgfl
from support import case, quadratic

# Three draws for two weights, whose noises have the correlation 0.9.
TURN = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 2)))[0].T
COVARIANCE = np.array([[0.25, 0.9 * 0.5 * 0.3], [0.9 * 0.5 * 0.3, 0.09]])
SIGMA = np.linalg.cholesky(COVARIANCE) @ TURN
CURVATURE, START_STD = np.array([1.0, 1.5]), 0.15
FIXED_RATE = {"min": 1.0, "max": 1.0}


def game_with(noise, curvature=CURVATURE, mean=(0.5, -0.3), std=START_STD, center=0.0, **settings):
    game = mfgfl.Game(
        client=[quadratic("a", center, curvature)],
        start={"mean": mean, "std": std},
        dynamics={"noise": noise, "coupling": 0.0},
        control=FIXED_RATE,
    )
    return game.updated({key.replace("__", "."): value for key, value in settings.items()})


def lyapunov(covariance=COVARIANCE, curvature=CURVATURE):
    """At time 1."""
    settled, decay = solve_continuous_lyapunov(np.diag(curvature), covariance), np.diag(np.exp(-curvature))
    return settled + decay @ (START_STD**2 * np.eye(len(decay)) - settled) @ decay


def final_covariance(result):
    axes = [getattr(result, name) for name in result.parameters]
    points = np.reshape(np.meshgrid(*axes, indexing="ij"), (len(axes), -1))
    return np.cov(points, aweights=result.density[-1, 0].ravel(), bias=True)


def assert_particles_agree(result, count=20_000):
    check = mfgfl.compare(result, particles=count, replicas=0).particles
    assert check.agrees
    assert max(check.distance, check.joint_distance) < 0.04
    assert np.all(np.abs(check.cost - result.cost) < 4 * check.cost_error + 3e-3 * np.abs(result.cost))


@functools.cache
def correlated():
    return mfgfl.solve(game_with(SIGMA))


def test_correlated_noise_gives_the_covariance_of_lyapunov_on_the_fixed_grid():
    assert correlated().window_density is None
    np.testing.assert_allclose(final_covariance(correlated()), lyapunov(), rtol=1e-3)
    assert_particles_agree(correlated())


def test_particles_without_the_correlation_are_told_apart():
    check = mfgfl.compare(correlated(), game=game_with([0.5, 0.3]), particles=5000, replicas=0).particles
    assert check.distance < 0.06
    assert check.joint_distance > 0.2


def test_the_monotone_scheme_takes_the_correlation_too():
    result = mfgfl.solve(game_with(SIGMA, grid__points=81, grid__bounds=[[-1.5, 1.7], [-1.0, 0.7]]))
    assert (result.scheme, result.window_density) == ("monotone", None)
    assert result.density.min() >= 0
    np.testing.assert_allclose(final_covariance(result), lyapunov(), rtol=5e-3)


def test_moving_windows_take_the_correlation_too():
    result = mfgfl.solve(game_with(SIGMA, grid__points=15, grid__bounds=[[-2.0, 2.0]]))
    assert result.window_density is not None
    cloud = result.joint_cloud(-1, 0)
    offsets = cloud.axes @ np.indices(cloud.masses.shape).reshape(2, -1)
    np.testing.assert_allclose(np.cov(offsets, aweights=cloud.masses.ravel(), bias=True), lyapunov(), rtol=5e-3)


def test_three_weights_with_correlations_of_both_signs():
    sigma, curvature = np.array([[0.4, 0.0, 0.0], [-0.25, 0.3, 0.0], [0.2, 0.25, 0.3]]), np.array([1.0, 1.5, 0.7])
    grid = {"points": 31, "bounds": [[-1.4, 1.4], [-1.2, 1.2], [-1.6, 1.6]], "scheme": "high_order", "saved_times": 2}
    result = mfgfl.solve(game_with(sigma, curvature, mean=0.0, grid=grid, solver__engine="grid"))
    assert result.window_density is None
    np.testing.assert_allclose(final_covariance(result), lyapunov(sigma @ sigma.T, curvature), atol=5e-5)


def test_the_value_pays_for_the_correlation_as_the_riccati_equation_says():
    """The control is the drift, and the target ½ wᵀQw couples the weights, so J holds ½ ∫ tr(σσᵀP)."""
    form = np.array([[1.0, 0.6], [0.6, 1.0]])
    game = game_with(
        SIGMA,
        client=[{"loss": {"kind": "linear", "slope": -1.0}}],
        control={"min": -5.0, "max": 5.0, "reference": 0.0},
        cost={"effort": 1.0, "target": mfgfl.Loss(value=lambda w: np.vecdot(w @ form, w) / 2)},
    )

    def slope(_, state):
        riccati = state[:4].reshape(2, 2)
        return np.append(riccati @ riccati - form, -np.sum(COVARIANCE * riccati) / 2)

    state = solve_ivp(slope, (1, 0), np.append(form, 0), rtol=1e-10, atol=1e-12).y[:, -1]
    start = np.outer([0.5, -0.3], [0.5, -0.3]) + START_STD**2 * np.eye(2)
    result = mfgfl.solve(game)
    assert result.cost[0] == pytest.approx(state[:4] @ start.ravel() / 2 + state[4], rel=5e-4)
    assert abs(result.exploitability) < 1e-8


@pytest.mark.parametrize(
    "strength",
    [lambda t: 0.3, lambda t: 0.1 + 0.4 * t, lambda t: 0.4 * (t < 0.4)],
    ids=["constant", "growing", "switched off"],
)
def test_noise_in_proportion_to_the_weight_makes_a_geometric_brownian_motion(strength):
    result = mfgfl.solve(game_with(lambda t, w: strength(t) * w, 0.5, mean=[1.0], std=0.1))
    mean, growth = np.exp(-0.5), np.exp(quad(lambda t: strength(t) ** 2, 0, 1, points=[0.4])[0])
    assert result.mean[-1, 0, 0] == pytest.approx(mean, rel=3e-4)
    assert result.std[-1, 0, 0] == pytest.approx(mean * np.sqrt(1.01 * growth - 1), rel=2e-3)
    assert_particles_agree(result)


def test_noise_whose_shape_changes_in_time_and_differs_by_type():
    """σ² = 0.04 + 0.1 (w − t)² keeps the first two moments closed."""
    own = lambda t, w: np.sqrt(0.04 + 0.1 * (w - t) ** 2)  # noqa: E731
    result = mfgfl.solve(game_with(0.3, mean=[0.5], client=[quadratic("a", 0.0), quadratic("b", 0.0, noise=own)]))

    def slope(t, variance):
        return 0.04 + 0.1 * (variance + (0.5 * np.exp(-t) - t) ** 2) - 2 * variance

    variance = solve_ivp(slope, (0, 1), [START_STD**2], rtol=1e-10, atol=1e-12).y[0, -1]
    expected = np.sqrt([lyapunov(np.array([[0.09]]), np.ones(1))[0, 0], variance])
    np.testing.assert_allclose(result.std[-1, :, 0], expected, rtol=1e-3)


def test_one_draw_that_scales_both_weights():
    """dw = −A w dt + 0.25 w dW has E w_i w_j = (w_i w_j)(0) exp((0.0625 − A_i − A_j) t)."""
    start, curvature = np.array([1.0, -1.0]), np.array([0.3, 0.5])
    result = mfgfl.solve(game_with(lambda t, w: 0.25 * w[:, :, None], curvature, mean=start, grid__saved_times=2))
    decay = np.exp(-np.add.outer(curvature, curvature))
    second = (np.outer(start, start) + START_STD**2 * np.eye(2)) * np.exp(0.0625) * decay
    np.testing.assert_allclose(final_covariance(result), second - np.outer(start, start) * decay, rtol=5e-3)
    assert_particles_agree(result)


ROUNDS = {"training": {"rounds": 3, "local_steps": 10, "step": 0.03}, "dynamics__coupling": None}


def sgd_covariance(steps=30, step=0.03):
    covariance = np.zeros((2, 2))
    for _ in range(steps):
        covariance = np.outer(1 - step * CURVATURE, 1 - step * CURVATURE) * covariance + step * COVARIANCE
    return covariance


def test_rounds_agree_with_particles_and_with_fedavg():
    def noise(t, w):
        return (1 + t) * np.hypot(1, w[:, :1, None]) * SIGMA

    game = game_with(noise, dynamics__aggregation="rounds", grid__points=25, **ROUNDS)
    comparison = mfgfl.compare(mfgfl.solve(game), particles=10_000, replicas=10_000)
    for check in (comparison.particles, comparison.fedavg):
        assert max(check.distance, check.joint_distance) < 0.04


@pytest.mark.parametrize(
    ("noise", "method"), [(SIGMA, "moments"), (lambda t, w: np.tile(SIGMA, (len(w), 1, 1)), "runs")]
)
def test_a_forecast_and_real_runs_have_the_covariance_of_sgd(noise, method):
    """The risk ½ wᵀQw with an entry off the diagonal sees the correlation."""
    game = game_with(noise, mean=[0.0, 0.0], std=0.0, dynamics__aggregation="rounds", **ROUNDS)
    target = mfgfl.Loss(value=lambda w: w.sum(axis=1) ** 2, gradient=lambda w: 2 * w.sum(axis=1, keepdims=True) + 0 * w)
    forecast, covariance = mfgfl.forecast(game.updated({"cost.target": target}), check=2000), sgd_covariance()
    assert (forecast.method, forecast.check.agrees) == (method, True)
    tolerance = 1e-9 if method == "moments" else 0.06
    np.testing.assert_allclose(forecast.final_server_std, np.sqrt(np.diag(covariance)), rtol=tolerance)
    assert forecast.risk[-1] == pytest.approx(covariance.sum(), rel=2 * tolerance)


def test_training_on_a_table_draws_the_same_noise_in_every_form():
    game = mfgfl.load_game("clinics", {"training.rounds": 2, "horizon": None})
    size = len(mfgfl.train(game).parameters)
    plain, *others = (
        mfgfl.train(game.updated({"dynamics.noise": noise})).server
        for noise in (0.2, lambda t, w: np.full(w.shape, 0.2), 0.2 * np.eye(size))
    )
    assert np.abs(plain - mfgfl.train(game).server).max() > 1e-3
    np.testing.assert_allclose(others, [plain, plain], atol=1e-12)


def test_the_schedule_engine_follows_a_matrix_exactly():
    """Two rows of a table make the loss ½ (w₁ + w₂)², whose mean holds the covariance's every entry."""
    table = {"site": ["a", "a"], "u": [1.0, -1.0], "v": [1.0, -1.0], "y": [0.0, 0.0]}
    game = mfgfl.Game(
        data={"table": table, "client": "site", "target": "y", "model": "linear", "intercept": False,
              "standardize": False},
        training=ROUNDS["training"] | {"rounds": 1, "batch": "all"},
        dynamics={"aggregation": "rounds", "noise": SIGMA},
        control=FIXED_RATE,
        cost={"running": 0.0},
        solver={"engine": "schedule"},
    )  # fmt: skip
    variance = 0.03 * COVARIANCE.sum() * np.sum((1 - 2 * 0.03) ** (2 * np.arange(10)))
    assert mfgfl.solve(game).cost[0] == pytest.approx(variance / 2, rel=1e-9)


def test_a_schedule_knows_that_its_rate_changes_the_noise_to_come():
    """With σ = s w, a step multiplies E w² by (1 − η λ)² + η s². One rate holds for the whole round."""
    settings = {"dynamics__aggregation": "rounds", "solver__engine": "schedule", **ROUNDS, "training__rounds": 1}
    game = game_with(lambda t, w: 1.1 * w, 1.0, [1.0], 0.0, control={}, cost={"running": 0, "effort": 3}, **settings)
    rates = np.linspace(0, 2, 20_001)
    costs = 3 * 0.3 * (rates - 1) ** 2 / 2 + ((1 - 0.03 * rates) ** 2 + 0.03 * 1.1**2) ** 10 / 2
    assert mfgfl.solve(game).schedule.item() - 1 == pytest.approx(rates[costs.argmin()] - 1, rel=0.08)


def test_a_matrix_goes_through_a_game_file(tmp_path):
    (tmp_path / "game.toml").write_text(game_with(SIGMA, client__a__noise=[[0.1], [-0.2]]).to_toml())
    game = mfgfl.load_game(tmp_path / "game.toml")
    np.testing.assert_array_equal(game.dynamics.noise, SIGMA)
    assert game.client[0].noise == ((0.1,), (-0.2,))


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        ([[0.1, 0.0], [0.1]], "dynamics.noise: a matrix should have one row of numbers for each weight"),
        ([[0.1], 0.2], "dynamics.noise: a matrix should"),
        ([[], []], "dynamics.noise: a matrix should"),
        ([[[0.1]], [[0.1]]], "dynamics.noise: a matrix should"),
        ([[float("nan")], [0.1]], "dynamics.noise: should be a finite number"),
        ([[0.1, 0.2]], "dynamics.noise has 1 entry, but the game's weights are w1, w2"),
        ({"kind": "python"}, "dynamics.noise is a Python callable, which files do not store"),
        (lambda t, w: w[:, 0], r"dynamics.noise \(the callable `<lambda>`\) returned shape \(1,\).*w = \[0.5, -0.3\]"),
        (lambda t, w: None, r"returned shape \(\)"),
        (lambda t, w: w + 1j, "complex"),
        (lambda t, w: np.sqrt(w + 0.5), r"dynamics.noise .* returned nan at t = \S+, w = \["),
        (lambda t, w: w * (1 / (t < 0.5)), r"dynamics.noise .* raised ZeroDivisionError at t = 0.5, w = \[0.5, -0.3\]"),
        (lambda t, w: np.random.default_rng().random(w.shape), "dynamics.noise: .* too abruptly in time"),
    ],
)
def test_a_bad_noise_is_named(noise, message):
    with pytest.raises(mfgfl.InputError, match=message):
        mfgfl.solve(game_with(noise))


def test_a_callable_that_gives_a_constant_changes_nothing():
    settings = {"grid__points": 121, "grid__steps": 800}
    plain = mfgfl.solve(case("sgd_noise", dynamics__noise=0.3, **settings))
    called = mfgfl.solve(case("sgd_noise", dynamics__noise=lambda t, w: np.full(w.shape, -0.3), **settings))
    np.testing.assert_allclose(called.cost, plain.cost, rtol=1e-10)
    np.testing.assert_allclose(called.policy, plain.policy, atol=1e-7)
