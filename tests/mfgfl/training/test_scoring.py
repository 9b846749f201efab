"""Scores of many rounds at once, and of only some rounds."""

import numpy as np
import pytest

import mfgfl
from mfgfl.training.scoring import Scorer
from support import quadratic

SIZES = [1, 23, 9, 40, 7]


def wide_game(model, **training):
    """45 features, a client with only test rows between the others, and the arrays that the game was made of."""
    random = np.random.default_rng(0)
    owners = np.repeat(np.arange(len(SIZES)), SIZES)
    features = random.normal(size=(owners.size, 45))
    signal = features[:, 0] + random.normal(size=owners.size)
    targets = signal + 5 if model == "linear" else (signal > 0).astype(int)
    is_test = (owners == 2) | (np.arange(owners.size) % 4 == 3)
    table = {"site": [f"c{owner}" for owner in owners], "x": features, "y": targets, "part": 1 * is_test}
    data = {"table": table, "client": "site", "target": "y", "model": model, "standardize": False, "l2": 0.1}
    game = mfgfl.Game(data=data | {"test": {"column": "part", "values": [1]}}, training={"rounds": 50} | training)
    return game, np.column_stack([np.ones(owners.size), features]), targets, owners, is_test


@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-12), ("float32", 1e-4)])
@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_a_wide_tables_scores_are_numpys_in_every_round(model, precision, tolerance):
    game, features, targets, owners, is_test = wide_game(model, precision=precision)
    run = mfgfl.train(game)
    outputs = run.server @ features.T
    errors = np.abs(outputs - targets)
    if model == "linear":
        losses = errors**2 / 2
        by_row = {"mae": errors, "mape": 100 * errors / targets, "mse": errors**2}
    else:
        losses = np.logaddexp(0, outputs) - targets * outputs
        by_row = {"accuracy": (outputs > 0) == targets, "log_loss": losses}
    risk = losses[:, ~is_test].mean(axis=1) + 0.05 * (run.server[:, 1:] ** 2).sum(axis=1)
    np.testing.assert_allclose(run.risk, risk, rtol=tolerance)
    for split, rows in {"train": ~is_test, "test": is_test}.items():
        for metric, values in by_row.items():
            by_client = [values[:, rows & (owners == owner)].mean(axis=1) for owner in np.unique(owners[rows])]
            np.testing.assert_allclose(run.history(metric, split), values[:, rows].mean(axis=1), rtol=tolerance)
            variance = run.history(metric, split, "variance")
            np.testing.assert_allclose(variance, np.var(by_client, axis=0), rtol=tolerance, atol=tolerance)


def test_a_wide_tables_forecast_has_the_risk_of_gradient_descent():
    game, features, targets, _, is_test = wide_game("linear", algorithm="fedsgd", step=0.1)
    found = mfgfl.forecast(game, check=2)
    features, targets = features[~is_test], targets[~is_test]
    penalty = 0.1 * (np.arange(46) > 0)
    weights = np.zeros(46)
    for risk in found.check.risk:
        errors = features @ weights - targets
        assert risk == pytest.approx(np.mean(errors**2) / 2 + penalty @ weights**2 / 2, rel=1e-11)
        weights -= 0.1 * (errors @ features / errors.size + penalty * weights)


def descent(step, rounds, score_every, **training):
    """On ½ (w − 1)² from 0, so that the risk after n rounds is ½ (1 − step)^2n."""
    training |= {"rounds": rounds, "local_steps": 1, "step": step, "score_every": score_every}
    return mfgfl.Game(client=[quadratic("a", 1.0)], training=training)


@pytest.mark.parametrize(("every", "scored"), [(4, [0, 4, 8, 10]), (5, [0, 5, 10]), (99, [0, 10])])
@pytest.mark.parametrize("verb", ["train", "moments", "runs"])
def test_only_the_chosen_rounds_and_the_last_have_a_risk(verb, every, scored):
    game = descent(0.1, 10, every, algorithm="scaffold" if verb == "runs" else "fedavg")
    result = mfgfl.train(game) if verb == "train" else mfgfl.forecast(game, check=2)
    expected = np.full(11, np.nan)
    expected[scored] = 0.5 * 0.81 ** np.array(scored)
    np.testing.assert_allclose(result.risk, expected)
    np.testing.assert_allclose(result.server[:, 0], 1 - 0.9 ** np.arange(11))
    assert verb == "train" or (result.method, result.check.agrees) == (verb, True)
    drawn = [line.get_xydata() for line in result.plot("risk").axes[0].lines]
    np.testing.assert_allclose(drawn[0], np.column_stack([scored, expected[scored]]), atol=1e-12)


def test_the_other_rounds_cost_no_scoring(small_game, monkeypatch):
    models = []
    fill = Scorer._fill
    monkeypatch.setattr(Scorer, "_fill", lambda scorer, path, *out: models.extend(path) or fill(scorer, path, *out))
    run = mfgfl.train(small_game(rounds=100, score_every=50))
    np.testing.assert_array_equal(models, run.server[[0, 50, 100]])
    assert np.flatnonzero(np.isfinite(run.history("mse", "train"))).tolist() == [0, 50, 100]


@pytest.mark.parametrize("rounds", [20, 5000])
@pytest.mark.parametrize("every", [1, 4, 7, 10_000])
def test_divergence_is_dated_to_its_round_whichever_rounds_are_scored(every, rounds):
    """The risk is ½ · 4ⁿ. The limit is a thousand times the loss of 2 at w = −1, and ½ · 4⁶ is the first beyond it."""
    with pytest.raises(mfgfl.NotConverged, match="in round 6") as failure:
        mfgfl.train(descent(3.0, rounds, every))
    assert failure.value.result.final_risk == 2048
    assert "from round 6 on" in mfgfl.forecast(descent(3.0, rounds, every), runs=2).warnings[1]


@pytest.mark.parametrize("verb", ["train", "forecast"])
def test_a_sweeps_curves_join_the_scored_rounds(verb):
    sweep = mfgfl.sweep(descent(0.1, 10, 4), {"training.step": [0.1]}, verb=verb)
    lines = [line for axes in sweep.plot().axes for line in axes.lines if len(line.get_xdata()) == 4]
    np.testing.assert_allclose(lines[0].get_ydata(), 0.5 * 0.81 ** np.array([0, 4, 8, 10]))
