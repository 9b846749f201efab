"""Sweeps honour [privacy], and show each run beside its game without it."""

import numpy as np
import pytest
from scipy import stats

import mfgfl
from mfgfl.verbs.sweep.forecasts import forecast_choice

GAME = mfgfl.Game(
    data={
        "generator": {"kind": "clinics", "clients": 20, "rows": 12, "features": 2},
        "model": "logistic",
        "test": {"fraction": 0.2, "by": "client"},
    },
    training={"rounds": 4, "local_steps": 2, "batch": "all", "step": 0.1, "cohort": 4},
    privacy={"clip": 0.2, "noise_multiplier": 1.0, "delta": 1e-5},
)
PLAIN = {"privacy": None, "training.averaging": "uniform"}


def delta_of(epsilon, noise, rounds):
    """Of the Gaussian mechanism with a sensitivity of two clips (Balle and Wang 2018)."""
    ratio = 2 * rounds**0.5 / noise
    return stats.norm.cdf(ratio / 2 - epsilon / ratio) - np.exp(epsilon) * stats.norm.cdf(-ratio / 2 - epsilon / ratio)


def lines_of(figure, style):
    (axes,) = figure.axes
    return [line for line in axes.lines if line.get_linestyle() == style]


def test_the_test_loss_is_drawn_against_epsilon_beside_the_run_without_privacy(tmp_path):
    over = {"training.cohort": [4, 8], "privacy.epsilon": [1, 4], "training.seed": [0, 1]}
    found = mfgfl.sweep(GAME, over, verb="train", workers=1, output=tmp_path / "sweep.h5")

    def loss(settings):
        runs = (mfgfl.train(GAME.updated(settings | {"training.seed": seed})) for seed in (0, 1))
        return np.mean([run.history("log_loss")[-1] for run in runs])

    figure = found.plot()
    for cohort, private, plain in zip((4, 8), lines_of(figure, "-"), lines_of(figure, ":"), strict=True):
        expected = [[epsilon, loss({"training.cohort": cohort, "privacy.epsilon": epsilon})] for epsilon in (1, 4)]
        np.testing.assert_allclose(private.get_xydata(), expected)
        np.testing.assert_allclose(plain.get_ydata(), loss({"training.cohort": cohort} | PLAIN))
    assert "without privacy test log loss" in found.report()

    for changes, reused in (({}, 8), ({"privacy.delta": 1e-6}, 0)):
        again = mfgfl.sweep(GAME.updated(changes), over, verb="train", workers=1, output=tmp_path / "sweep.h5")
        assert again.reused == reused


def test_a_sweep_of_the_noise_is_drawn_against_the_epsilon_that_results():
    pilot = GAME.updated({"privacy.population": 1000, "training.cohort": 50})
    found = mfgfl.sweep(pilot, {"privacy.noise_multiplier": [0, 4, 8]}, verb="train", workers=1)
    (line,) = lines_of(found.plot(), "-")
    epsilons = line.get_xdata()
    assert np.isnan(epsilons[0])
    np.testing.assert_allclose(delta_of(epsilons[1:], np.array([4, 8]), 4), 1e-5, rtol=0.05)
    printed = [row.split()[-1] for row in found.report().split("\n\n")[1].splitlines()[-3:]]
    assert printed[0] == "∞"
    assert (np.array(printed[1:], float) >= epsilons[1:]).all()
    whole_pilot = mfgfl.train(GAME.updated(PLAIN | {"training.cohort": 16}))
    np.testing.assert_allclose(found["without_privacy_final_risk"], whole_pilot.final_risk)


def test_choices_of_unequal_epsilon_say_so():
    found = mfgfl.sweep(GAME, {"training.cohort": [4, 8]}, verb="forecast", retune=False, workers=1)
    np.testing.assert_allclose(delta_of(found["privacy_epsilon"], 1.0, np.array([4, 2])), 1e-5, rtol=0.1)
    assert "The choices differ in ε" in " ".join(found.report().split())
    assert np.isfinite(found["without_privacy_final_risk"]).all()


@pytest.mark.parametrize("retune", [False, True])
def test_the_noise_follows_the_rounds_that_a_budget_buys(retune, monkeypatch):
    monkeypatch.setattr("mfgfl.verbs.sweep.forecasts._TRIALS", 4)
    options = {"hold": "uploads", "budget": 36, "retune": retune}
    found, _ = forecast_choice(GAME.updated({"privacy.epsilon": 3.0}), None, options, lambda share: None)
    assert found.game.round_count == 9
    assert 0.85e-5 < delta_of(3.0, found.noise_multiplier, 9) <= 1e-5
