import json

import numpy as np
import pytest
from scipy.special import logsumexp

import mfgfl
from closed_forms import linear_quadratic, ornstein_uhlenbeck
from support import CASES, case, on_the_full_grid, quadratic, solved

EXPECTED = json.loads((CASES / "expected.json").read_text())


@pytest.mark.parametrize("own_grid", [True, False], ids=["own grid", "automatic grid"])
@pytest.mark.parametrize("name", EXPECTED)
def test_the_cases_match_a_fine_implicit_solve(name, own_grid):
    result = solved(name) if own_grid else mfgfl.solve(case(name, grid={}))
    for key, expected in EXPECTED[name].items():
        np.testing.assert_allclose(getattr(result, key), expected, rtol=0, atol=1e-2 if name == "two_weights" else 2e-3)
    assert result.iterations <= 60
    assert result.warnings == ()


def test_the_full_grid_matches_the_fine_implicit_solve_of_two_weights():
    result = mfgfl.solve(on_the_full_grid(case("two_weights", grid={})))
    for key, expected in EXPECTED["two_weights"].items():
        np.testing.assert_allclose(getattr(result, key), expected, rtol=0, atol=1e-2)
    assert result.warnings == ()


@pytest.mark.parametrize(("weights", "points", "tolerance"), [(1, 401, 6e-4), (2, 97, 3e-3), (3, 41, 8e-3)])
def test_a_fixed_rate_gives_ornstein_uhlenbeck_moments(weights, points, tolerance):
    centers, curvatures = np.array([[0.4, -0.2, 0.1], [-0.3, 0.3, 0.0]]), np.array([[1.0, 0.5, 0.8], [1.5, 1.0, 0.4]])
    rates, noises, start = np.array([0.8, 1.2, 0.5]), np.array([0.4, 0.5, 0.45]), np.array([-0.3, 0.2, 0.3])
    own = slice(weights)
    game = mfgfl.Game(
        client=[
            quadratic(name, centers[kind, own], curvatures[kind, own], share=share, gradient_noise=0.2)
            for kind, (name, share) in enumerate([("a", 3), ("b", 1)])
        ],
        start={"mean": start[own], "std": 0.3},
        dynamics={"noise": noises[own], "coupling": 0.6, "consensus": 0.4},
        control={"min": rates[own], "max": rates[own]},
        grid={"bounds": [[-2, 2]], "points": points, "saved_times": 3},
    )
    result = mfgfl.solve(on_the_full_grid(game))
    for weight in range(weights):
        variance_rate = noises[weight] ** 2 + (0.2 * rates[weight]) ** 2
        for index, time in ((1, 0.5), (2, 1.0)):
            mean, std = ornstein_uhlenbeck(
                [0.75, 0.25], centers[:, weight], curvatures[:, weight], rates[weight], 0.6, 0.4, variance_rate,
                start[weight], 0.3, time,
            )  # fmt: skip
            np.testing.assert_allclose(result.mean[index, :, weight], mean, rtol=0, atol=tolerance)
            np.testing.assert_allclose(result.std[index, :, weight], std, rtol=0, atol=tolerance)


@pytest.mark.parametrize("objective", ["nash", "social"])
def test_the_linear_quadratic_game_follows_riccati(objective):
    result, exact = (
        mfgfl.solve(case("linear_quadratic", solver__objective=objective)),
        linear_quadratic(objective, True),
    )
    assert result.cost[0] == pytest.approx(exact.cost, abs=3e-4)
    assert result.final_mean[0, 0] == pytest.approx(exact.final_mean, abs=2e-5)
    assert result.final_std[0, 0] == pytest.approx(exact.final_std, abs=1e-4)
    near = np.abs(result.w1 - result.server[50, 0]) < 1
    policy = exact.mean_rate(0.5) - exact.gain(0.5) * (result.w1 - result.server[50, 0])
    np.testing.assert_allclose(result.policy[50, 0, 0, near], policy[near], atol=2e-3)
    if objective == "social":
        assert result.price_of_anarchy == pytest.approx(linear_quadratic("nash", True).cost / exact.cost, abs=2e-5)
        assert result.exploitability > 0.01


def hopf_cole_game(points, steps):
    return mfgfl.Game(
        horizon=0.5,
        client=[{"loss": {"kind": "linear", "slope": -1.0}}],
        start={"mean": 0.1, "std": 0.25},
        dynamics={"noise": 0.7, "coupling": 0},
        control={"min": -8, "max": 8, "reference": 0},
        cost={"running": 0, "effort": 1, "target": {"kind": "double_well", "height": 0.25, "tilt": 0.1}},
        grid={"bounds": [[-3, 3]], "points": points, "steps": steps, "saved_times": 2},
    )


def hopf_cole_value(nodes):
    """With dw = Λ dt + σ dW and the effort Λ²/2, exp(−v / σ²) solves the heat equation."""
    ends, variance = np.linspace(-6, 6, 4001), 0.7**2 * 0.5
    exponent = -(0.25 * (ends**2 - 1) ** 2 + 0.1 * ends) / 0.7**2 - (nodes[:, None] - ends) ** 2 / (2 * variance)
    return -(0.7**2) * logsumexp(exponent, b=0.003 / np.sqrt(2 * np.pi * variance), axis=1)


def test_a_double_well_target_has_hopf_and_coles_value_to_second_order():
    spacings, errors = [], []
    for refinement in (1, 2, 4, 8):
        result = mfgfl.solve(hopf_cole_game(60 * refinement + 1, 100 * refinement**2))
        inner = np.abs(result.w1) < 1.501
        spacings.append(0.1 / refinement)
        errors.append(np.abs(result.value[0, 0, inner] - hopf_cole_value(result.w1[inner])).max())
    assert errors[-1] < 1e-4
    assert np.polyfit(np.log(spacings), np.log(errors), 1)[0] >= 1.8


def test_the_coupled_game_is_second_order():
    exact, errors = linear_quadratic("nash", True), []
    for refinement in (1, 2, 4):
        result = mfgfl.solve(
            case("linear_quadratic", grid__points=100 * refinement + 1, grid__steps=300 * refinement**2)
        )
        errors.append([abs(result.cost[0] - exact.cost), abs(result.final_std[0, 0] - exact.final_std)])
    assert np.all(np.polyfit(np.log([4, 2, 1]), np.log(errors), 1)[0] >= 1.8)


def test_the_error_estimate_is_close_to_the_true_error():
    result = mfgfl.solve(case("linear_quadratic", grid__points=201), estimate_error=True)
    exact = linear_quadratic("nash", True)
    assert result.cost_error[0] == pytest.approx(abs(result.cost[0] - exact.cost), rel=0.1)
    assert result.final_std_error[0, 0] == pytest.approx(abs(result.final_std[0, 0] - exact.final_std), rel=0.1)


def test_personal_and_spread_costs_of_clients_that_only_diffuse():
    game = mfgfl.Game(
        client=[quadratic("a", 1.0), quadratic("b", -1.0, 3.0, noise=0.2)],
        start={"std": 0.3},
        dynamics={"noise": 0.5, "coupling": 0},
        control={"min": 0, "max": 0, "reference": 2},
        cost={"running": 0.7, "terminal": 1.3, "effort": 0.4, "spread": 0.9, "personal": 0.25},
    )
    curvature = 0.75 * 2 + 0.25 * np.array([1, 3])
    average, final = 0.09 + np.array([0.25, 0.04]) / 2, 0.09 + np.array([0.25, 0.04])
    expected = curvature / 2 * (0.7 * (1 + average) + 1.3 * (1 + final)) + 0.4 / 2 * 4 + 0.9 / 2 * average
    np.testing.assert_allclose(mfgfl.solve(game).cost, expected, atol=3e-4)


@pytest.mark.parametrize(("length", "loss", "time"), [(1e4, 1.0, 1.0), (1e-3, 1e5, 1e-2)])
def test_other_units_give_the_same_answer(length, loss, time):
    def in_units(length, loss, time):
        curvature, rate = loss / length**2, length**2 / loss / time
        game = mfgfl.Game(
            horizon=time,
            client=[quadratic("a", length, curvature, share=0.6), quadratic("b", -0.5 * length, 2 * curvature)],
            start={"mean": -1.5 * length, "std": 0.3 * length},
            dynamics={"noise": 0.3 * length / time**0.5, "coupling": rate, "consensus": 0.2 / time},
            control={"max": 2 * rate, "reference": 0.5 * rate},
            cost={"running": 1 / time, "effort": 0.1 * loss / time / rate**2},
        )
        result = mfgfl.solve(game)
        return np.concatenate([result.cost / loss, result.final_mean[:, 0] / length, [result.iterations]])

    np.testing.assert_allclose(in_units(length, loss, time), in_units(1.0, 1.0, 1.0), rtol=1e-6)
