"""The public tables give the pooled fits that were found without this package."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mfgfl.data.loading import load_federation
from mfgfl.game.data_settings import Data
from support import SHARED, needs_public_data

pytestmark = needs_public_data


def public(name, client=None, target=None, **keys):
    return load_federation(Data(file=SHARED / "data" / name, client=client, target=target, **keys))


def least_squares(federation):
    return np.linalg.lstsq(federation.train.features, federation.train.targets)[0]


def coefficients(federation):
    slopes = least_squares(federation) / federation.feature_scale
    slopes[0] -= slopes @ federation.feature_mean
    return slopes


def least_log_loss(federation):
    x, y = federation.train.features, federation.train.targets
    weights = np.zeros(x.shape[1])
    for _ in range(20):
        p = 1 / (1 + np.exp(-x @ weights))
        weights -= np.linalg.solve(x.T * (p * (1 - p)) @ x, x.T @ (p - y))
    return np.mean(np.logaddexp(0, x @ weights) - y * (x @ weights))


def test_heart():
    federation = public("heart.csv", "hospital", "disease", model="logistic")
    assert (len(federation.clients), *federation.train.features.shape) == (4, 740, 11)
    assert least_log_loss(federation) == pytest.approx(0.430317, abs=1e-6)


def test_radon():
    federation = public("radon.csv", "county", "log.radon", features=["basement", "uranium"])
    assert len(federation.clients) == 85
    assert_allclose(coefficients(federation), [1.434891, -0.645885, 0.780037], atol=1e-6)


def test_chem97():
    federation = public("chem97.csv", "school", "score", features=["gcsescore", "gender", "age"])
    assert len(federation.clients) == 2410
    assert federation.feature_names[2] == "gender=F"
    assert_allclose(coefficients(federation), [-10.226370, 2.599672, -0.720181, -0.037794], atol=1e-6)


def test_contraception():
    keys = {"model": "logistic", "features": ["age", "urban", "livch"]}
    guessed = public("contraception.csv", "district", "use", **keys)
    assert any("'livch' counts up to '3+'" in warning for warning in guessed.warnings)
    assert least_log_loss(guessed) == pytest.approx(0.635142, abs=1e-6)
    federation = public("contraception.csv", "district", "use", categorical=["livch"], **keys)
    assert least_log_loss(federation) == pytest.approx(0.635142, abs=1e-6)


def test_nba():
    federation = public("nba.csv", "team", "win_pct", test={"column": "season", "values": ["2017-18", "2018-19"]})
    errors = federation.test.features @ least_squares(federation) - federation.test.targets
    assert np.abs(errors).mean() == pytest.approx(10.869, abs=1e-3)


def test_leaf():
    federation = public("leaf_synthetic.json", model="softmax")
    assert (len(federation.clients), len(federation.classes), *federation.train.features.shape) == (30, 10, 1084, 61)
