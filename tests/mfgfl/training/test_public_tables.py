"""FedSGD reaches the pooled fits that were published with the tables."""

import pytest

from mfgfl import Game, load_game, train
from support import SHARED, needs_public_data

pytestmark = needs_public_data


def fit(file, step, rounds, **data):
    training = {"algorithm": "fedsgd", "step": step, "rounds": rounds}
    return train(Game(data={"file": SHARED / "data" / file, **data}, training=training))


def test_heart():
    run = fit("heart.csv", 2.0, 300, client="hospital", target="disease", model="logistic")
    assert run.final_risk == pytest.approx(0.430317, abs=1e-6)


def test_contraception():
    features = ["age", "urban", "livch"]
    keys = {"client": "district", "target": "use", "features": features, "categorical": ["livch"], "model": "logistic"}
    assert fit("contraception.csv", 2.0, 400, **keys).summary()["train"]["log_loss"] == pytest.approx(
        0.635142, abs=1e-6
    )


def test_radon():
    run = fit("radon.csv", 0.5, 60, client="county", target="log.radon", features=["basement", "uranium"])
    expected = {"intercept": 1.434891, "basement": -0.645885, "uranium": 0.780037}
    assert run.coefficients == pytest.approx(expected, abs=1e-6)
    assert run.summary()["train"]["mse"] == pytest.approx(0.594192, abs=1e-6)


def test_chem97():
    run = fit("chem97.csv", 0.5, 60, client="school", target="score", features=["gcsescore", "gender", "age"])
    expected = {"intercept": -10.226370, "gcsescore": 2.599672, "gender=F": -0.720181, "age": -0.037794}
    assert run.coefficients == pytest.approx(expected, abs=1e-6)
    assert run.summary()["train"]["mse"] == pytest.approx(6.045322, abs=1e-6)


def test_nba():
    test = train(load_game(SHARED / "cases" / "nba.toml")).summary()["test"]
    assert test == pytest.approx({"mae": 10.869, "mape": 28.143, "mse": 168.813, "rmse": 12.993}, abs=5e-4)
