"""Each key that a refusal advises must lower the estimate that it refused."""

import re

import pytest

import mfgfl

TABLE = {"generator": {"kind": "clinics", "clients": 8, "rows": 400, "features": 2}, "model": "linear"}
STEPS = {"rounds": 40, "local_steps": 8, "batch": 16, "cohort": 4, "step": 0.01}
EPOCHS = {"rounds": 40, "epochs": 4, "batch": 16, "fraction": 0.5, "step": 0.01}
HORIZON = {"local_steps": 8, "batch": 16, "step": 0.01}


def refusal(game, work, count=None):
    """The estimate, and the keys that the message advises."""
    with pytest.raises(mfgfl.InputError, match=work) as caught:
        mfgfl.forecast(game, **count) if count else mfgfl.train(game)
    estimate, advice = re.search(r"about (\S+) .*\)\. (.*)", str(caught.value)).groups()
    return float(estimate.replace(",", "")), re.findall(r"training\.\w+|horizon|--\w+", advice)


def following(game, key):
    value = game.horizon if key == "horizon" else getattr(game.training, key.removeprefix("training."))
    return game.updated({key: 10 if key == "training.score_every" else type(value)(value / 2)})


@pytest.mark.parametrize(
    ("limit", "training", "expected"),
    [
        ("HOURS", STEPS, {"training.rounds", "training.local_steps", "training.batch", "training.cohort"}),
        ("HOURS", EPOCHS, {"training.rounds", "training.epochs", "training.fraction"}),
        ("HOURS", HORIZON, {"horizon", "training.batch"}),
        ("HOURS", {"rounds": 40, "algorithm": "fedsgd"}, {"training.rounds", "training.fraction"}),
        ("GB", STEPS | {"rounds": 10**7}, {"training.rounds"}),
        ("GB", STEPS | {"batch": 10**8}, {"training.batch"}),
    ],
)
def test_the_advice_on_a_run_helps(monkeypatch, limit, training, expected):
    game = mfgfl.Game(data=TABLE, training=training, **({} if "rounds" in training else {"horizon": 3.2}))
    monkeypatch.setenv(f"MFGFL_MAX_{limit}", "1e-12" if limit == "HOURS" else "0.5")
    estimate, keys = refusal(game, "Training")
    assert set(keys) == expected
    for key in keys:
        assert refusal(following(game, key), "Training")[0] < 0.8 * estimate


@pytest.mark.parametrize(
    ("flag", "training", "expected"),
    [
        ("runs", EPOCHS, {"training.rounds", "training.epochs", "training.fraction"}),
        ("check", STEPS | {"batch": 1}, {"training.rounds", "training.score_every"}),
    ],
)
def test_the_advice_on_a_forecasts_runs_helps(monkeypatch, flag, training, expected):
    game = mfgfl.Game(data=TABLE, training=training)
    monkeypatch.setenv("MFGFL_MAX_HOURS", "1e-4")
    estimate, keys = refusal(game, "Making", {flag: 100_000})
    assert set(keys) == {f"--{flag}", *expected}
    assert refusal(game, "Making", {flag: 50_000})[0] < 0.8 * estimate
    for key in expected:
        assert refusal(following(game, key), "Making", {flag: 100_000})[0] < 0.8 * estimate
