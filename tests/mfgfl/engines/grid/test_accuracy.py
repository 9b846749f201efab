"""The high-order scheme, and `grid.accuracy`."""

import numpy as np
import pytest

import mfgfl
from closed_forms import linear_quadratic
from support import case, quadratic


def errors(result):
    exact = linear_quadratic("nash", True)
    found = result.cost.item(), result.final_mean.item(), result.final_std.item()
    return np.abs(np.subtract(found, (exact.cost, exact.final_mean, exact.final_std)))


def test_the_order_is_at_least_four_where_the_policy_is_smooth():
    """Against a double well's own fine solve. A quadratic value would be differenced exactly."""
    game = mfgfl.Game(
        client=[{"loss": {"kind": "linear", "slope": -1}}],
        start={"mean": 0.2, "std": 0.3},
        dynamics={"noise": 0.7, "coupling": 0},
        control={"min": -9, "max": 9, "reference": 0},
        cost={"effort": 1, "target": mfgfl.Loss(value=lambda w: np.cos(2 * w[:, 0]))},
    )
    grids = ({"points": cells + 1, "bounds": [[-5, 5]], "scheme": "high_order"} for cells in (60, 120, 240))
    coarse, middle, fine = (mfgfl.solve(game.updated({"grid": grid})).cost.item() for grid in grids)
    assert np.log2(abs(coarse - middle) / abs(middle - fine)) > 4


def test_a_regulator_meets_its_closed_form_to_1e_7():
    result = mfgfl.solve(case("linear_quadratic", grid={"accuracy": 1e-7}))
    assert (result.scheme, result.warnings) == ("high_order", ())
    assert errors(result).max() < 1e-7
    assert result.density.min() >= 0


def test_the_high_order_scheme_keeps_the_mass_before_it_is_made_positive(monkeypatch):
    monkeypatch.setattr("mfgfl_solvers.pde.passes.make_positive", lambda *_: None)
    result = mfgfl.solve(case("bang_bang", grid={"points": 161, "scheme": "high_order"}))
    assert result.window_density is None
    assert result.density.min() < 0
    np.testing.assert_allclose(result.density.sum(axis=2) * np.diff(result.w1).mean(), 1, rtol=0, atol=1e-12)


def test_ornstein_uhlenbeck_moments_are_met_to_1e_7():
    game = mfgfl.Game(
        client=[quadratic("a", 1.0, 1.5)],
        start={"std": 0.3},
        dynamics={"noise": 0.4, "coupling": 0},
        control={"min": 1, "max": 1},
        grid={"accuracy": 1e-7},
    )
    result, decay = mfgfl.solve(game), np.exp(-3.0)
    assert result.final_mean.item() == pytest.approx(1 - np.exp(-1.5), abs=1e-7)
    assert result.final_std.item() == pytest.approx(np.sqrt(0.09 * decay + 0.16 / 3 * (1 - decay)), abs=1e-7)


def test_a_game_that_sets_no_grid_gets_1e_3_and_an_estimate():
    result = mfgfl.solve(case("linear_quadratic", grid={}))
    assert errors(result).max() < 1e-3
    assert 0 < np.max(result.summary()["discretisation_error"]["cost"]) < 1e-3


def test_points_keep_the_monotone_scheme_unless_another_is_named():
    assert mfgfl.solve(case("smooth", grid__points=201)).scheme == "monotone"
    assert mfgfl.solve(case("smooth", grid__points=201, grid__scheme="high_order")).scheme == "high_order"


def test_an_accuracy_beyond_the_limits_returns_the_best_with_status_3(cli, monkeypatch):
    monkeypatch.setenv("MFGFL_MAX_HOURS", "0.0002")
    outcome = cli("solve", "paper", "--set", "grid={accuracy=1e-10}", "--json", "-o", "best.h5")
    assert outcome.status == 3
    assert "accuracy_not_met" in outcome.json["warning_codes"]
    assert 1e-10 < max(outcome.json["discretisation_error"]["cost"]) < 1e-3
    assert mfgfl.load("best.h5").cost.tolist() == outcome.json["cost"]
