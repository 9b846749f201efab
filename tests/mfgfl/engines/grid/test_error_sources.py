"""Errors that three finer grids on one box cannot see. The right values are closed forms and Riccati equations."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import quad

import mfgfl
from experiments.accuracy.exact_answers import FixedRate, Herding, Regulator
from experiments.accuracy.random_games import figures, random_game
from mfgfl.warnings import Code
from support import case, on_the_full_grid

CROWD = Regulator(horizon=1.0, noise=0.1, mean=1.0, std=0.5, entropy=1.0)
NARROW_START = FixedRate(horizon=1.0, noise=1.0, mean=1.0, std=0.02, entropy=1.0)
SHORT_FAULT = FixedRate(horizon=1.0, noise=0.3, mean=1.0, std=0.3, fault=(0.501, 0.504), fault_center=3.0)


def errors_of(result, model):
    return np.abs(np.ravel([result.cost, result.final_mean[0], result.final_std[0]]) - model.answer().ravel())


def estimates_of(result):
    return np.ravel([result.cost_error, result.final_mean_error[0], result.final_std_error[0]])


@pytest.mark.parametrize(
    ("name", "settings", "model"),
    [
        ("walls", {}, Regulator(1.0, 0.5, 1.0, 0.5, running=0.0, spread=100.0, terminal_spread=100.0)),
        ("narrow_start", {}, NARROW_START),
        ("narrow_start", {"start__std": 0}, replace(NARROW_START, std=0.0)),
        ("short_fault", {}, SHORT_FAULT),
        ("crowd", {"grid__accuracy": 1e-4}, CROWD),
        (
            "crowd",
            {"grid__accuracy": 1e-3, "dynamics__noise": 0.2, "horizon": 10},
            replace(CROWD, noise=0.2, horizon=10),
        ),
        (
            "crowd",
            {"grid__accuracy": 1e-3, "dynamics__noise": 1, "horizon": 50, "cost__interaction__weight": 0.5},
            replace(CROWD, noise=1.0, horizon=50, entropy=0.5),
        ),
    ],
)
def test_the_error_is_within_its_estimate_and_that_within_the_request(name, settings, model):
    game = case(name, **settings)
    result = mfgfl.solve(game)
    assert np.all(errors_of(result, model) <= estimates_of(result))
    assert estimates_of(result).max() <= game.grid.accuracy
    assert (result.warnings, result.stable) == ((), True)


def test_the_exact_answers_are_the_published_ones():
    assert CROWD.answer().ravel() == pytest.approx([-0.3670222, 0.6480543, 0.7973454], abs=1e-6)
    assert NARROW_START.answer()[0, 0] == pytest.approx(-0.055752, abs=1e-6)
    assert SHORT_FAULT.answer()[1, 0] == pytest.approx(0.373352, abs=1e-6)


def test_the_estimate_is_the_sum_of_its_sources(cli):
    summary = cli("solve", "smooth", "--set", "grid={}", "--json", "-o", "smooth.h5").json
    assert list(summary["error_sources"]) == ["cells", "time", "walls", "windows", "iteration"]
    for key, total in summary["discretisation_error"].items():
        np.testing.assert_allclose(np.sum([own[key] for own in summary["error_sources"].values()], axis=0), total)
    assert mfgfl.load("smooth.h5").summary()["error_sources"] == summary["error_sources"]


@pytest.mark.parametrize(
    ("grid", "source"),
    [
        ({"points": 401, "bounds": [[-0.5, 1.7]], "scheme": "high_order"}, "walls"),
        ({"points": 61, "bounds": [[-1.5, 3.0]], "steps": 100}, "time"),
    ],
)
def test_the_source_that_dominates_is_named(grid, source):
    model = replace(SHORT_FAULT, noise=0.4, fault=())
    result = mfgfl.solve(mfgfl.Game(**model.tables(), grid=grid), estimate_error=True)
    sizes = {name: errors["final_mean"].item() for name, errors in result.error_sources.items()}
    assert max(sizes, key=sizes.get) == source
    assert np.all(errors_of(result, model) <= estimates_of(result))


def test_bounds_that_spoil_an_accuracy_are_blamed():
    with pytest.raises(mfgfl.NotConverged) as shortfall:
        mfgfl.solve(case("short_fault", grid={"accuracy": 1e-5, "bounds": [[-0.5, 1.9]]}))
    result = shortfall.value.result
    assert "Set wider grid.bounds" in result.warnings[result.warning_codes.index(Code.ACCURACY_NOT_MET)]


def test_near_a_bifurcation_the_estimate_covers_the_amplified_error():
    model = Herding(noise=0.5, mean=1e-4, std=0.3, slope=0.9999, reach=1e9)
    result = mfgfl.solve(mfgfl.Game(**model.tables(), grid={"accuracy": 1e-3}))
    assert abs(result.final_mean.item() - 1) <= result.final_mean_error.item() <= 1e-3
    assert result.eigenvalue == pytest.approx(0.9999, abs=1e-5)


@pytest.mark.parametrize(
    "grid",
    [{"points": 801}, {"points": 101, "scheme": "high_order"}, {"points": 21, "bounds": [[-3, 4]]}],
    ids=["monotone", "high order", "windows"],
)
def test_a_fault_shorter_than_a_step_acts_for_its_own_length(grid):
    begin, end = 0.50013, 0.50047
    faulty = replace(SHORT_FAULT, fault=(begin, end), fault_center=30.0)
    means = [
        mfgfl.solve(mfgfl.Game(**own.tables(), grid=grid)).final_mean for own in (faulty, replace(faulty, fault=()))
    ]
    assert (means[0] - means[1]).item() == pytest.approx(30 * (np.exp(end - 1) - np.exp(begin - 1)), rel=5e-3)


def test_a_pulse_of_noise_between_two_steps_is_felt():
    def noise(time, points):
        return np.full(points.shape, np.sqrt(0.09 + 3 * np.exp(-(((time - 0.5013) / 0.0015) ** 2))))

    result = mfgfl.solve(case("short_fault", fault=[], dynamics__noise=noise))
    added = quad(lambda t: noise(t, np.zeros(1))[0] ** 2 * np.exp(2 * t - 2), 0, 1, points=[0.49, 0.5013, 0.51])[0]
    assert result.final_std.item() == pytest.approx(np.sqrt(0.09 * np.exp(-2) + added), abs=5e-5)


def test_a_cost_near_zero_is_refined_no_further_than_any_other():
    def solved(constant):
        target = mfgfl.Loss(value=lambda w: w[:, 0] ** 2 / 2 + constant)
        return mfgfl.solve(case("linear_quadratic", grid={}, cost__target=target))

    usual = solved(0.0)
    near_zero = solved(-usual.cost.item() / (usual.game.cost.running + usual.game.cost.terminal))
    assert abs(near_zero.cost.item()) < 1e-6
    assert (near_zero.w1.size, near_zero.warnings) == (usual.w1.size, ())


def test_long_steps_at_a_jump_end_the_refining_at_once_with_an_estimate_that_holds():
    with pytest.raises(mfgfl.NotConverged) as shortfall:
        mfgfl.solve(case("wide_box"))
    result = shortfall.value.result
    assert "more and smaller local steps" in result.warnings[result.warning_codes.index(Code.ACCURACY_NOT_MET)]
    assert result.w1.size < 100
    assert np.abs(result.w1).max() < 8
    monotone = mfgfl.solve(case("wide_box", grid={"points": 401, "bounds": [[-6.5, 6.5]]}))
    for name in ("cost", "final_mean", "final_std"):
        assert np.all(np.abs(getattr(result, name) - getattr(monotone, name)) <= getattr(result, f"{name}_error"))


def test_the_same_game_in_shorter_steps_meets_its_accuracy():
    result = mfgfl.solve(case("wide_box", training__local_steps=100, training__step=0.01, grid__accuracy=0.01))
    assert result.warnings == ()


@pytest.mark.parametrize("seed", [1074, 1280], ids=["walls whose probe vanishes by luck", "an amplified floor"])
def test_a_source_that_its_probe_understates_is_still_covered(seed):
    problem = random_game(seed)
    result = mfgfl.solve(problem.game)
    errors = np.abs(figures(result.cost, result.final_mean, result.final_std) - problem.exact)
    assert np.all(errors <= estimates_of(result))


def test_the_walls_of_the_coarsest_lattice_do_not_force_a_wider_box():
    problem = random_game(7)
    result = mfgfl.solve(on_the_full_grid(problem.game))
    errors = np.abs(figures(result.cost, result.final_mean, result.final_std) - problem.exact)
    assert np.all(errors <= figures(result.cost_error, result.final_mean_error, result.final_std_error))
    assert result.w1.size < 55


def test_a_loose_tolerance_asks_for_no_finer_grid():
    usual = mfgfl.solve(case("crowd", grid={}))
    loose = mfgfl.solve(case("crowd", grid={}, solver={"tolerance": 1e-2}))
    assert loose.w1.size <= usual.w1.size
