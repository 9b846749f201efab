"""The least risk of a linear model is that of least squares, whatever the units of the table."""

import numpy as np
import pytest

import mfgfl
from support import SHARED

SCALES = SHARED / "faults" / "scales.toml"


@pytest.mark.parametrize("target_unit", [1.0, 1e-8, 1e8])
def test_features_and_targets_of_any_size(target_unit):
    random, sizes = np.random.default_rng(0), np.geomspace(1e-3, 10, 30)
    features = random.normal(size=(120, 30))
    targets = features @ random.normal(size=30) + 0.1 * random.normal(size=120)
    squares = np.linalg.lstsq(np.column_stack([features, np.ones(120)]), targets)[1].item()
    table = {"site": ["a", "b"] * 60, "x": features * sizes, "y": targets * target_unit}
    game = mfgfl.Game(
        data={"table": table, "client": "site", "target": "y", "standardize": False},
        training={"rounds": 2, "local_steps": 2, "step": 0.001},
        dynamics={"aggregation": "rounds"},
        control={"shape": "scalar"},
        solver={"engine": "schedule", "objective": "server"},
    )
    for found in (mfgfl.baselines(mfgfl.solve(game), seeds=2), mfgfl.forecast(game)):
        assert found.least_risk / target_unit**2 == pytest.approx(squares / 2 / 120, rel=1e-8)


@pytest.mark.skipif(not SCALES.exists(), reason="the table is not beside the checkout, in ../shared/faults")
def test_the_table_of_mixed_scales():
    found = mfgfl.baselines(mfgfl.solve(mfgfl.load_game(SCALES)), seeds=2)
    assert found.least_risk == pytest.approx(0.00309216, abs=5e-9)
