"""Validation rows choose, and test rows only judge."""

import numpy as np
import pytest

import mfgfl
from mfgfl.warnings import Code

PARTS = np.resize(["train", "train", "validation", "test", "train"], 120)


def table():
    generator = np.random.default_rng(0)
    x = generator.normal(size=120)
    y = x + generator.normal(size=120)
    return {"site": np.arange(120) % 3, "x": x, "y": y, "part": PARTS}


def planned(rows, splits=("validation", "test"), **training):
    held_out = {split: {"column": "part", "values": [split]} for split in splits}
    game = mfgfl.Game(
        data={"table": rows, "client": "site", "target": "y", "features": ["x"], "standardize": False, **held_out},
        training={"rounds": 5, "local_steps": 2, "step": 0.02, "batch": 4, **training},
        dynamics={"aggregation": "rounds"},
        control={"max": 2.0, "shared": True},
        cost={"running": 0.0, "effort": 0.0},
        solver={"objective": "server"},
    )
    return mfgfl.solve(game)


@pytest.fixture(scope="module")
def plan():
    return planned(table())


@pytest.fixture(scope="module")
def report(plan):
    return mfgfl.baselines(plan, seeds=6)


def squared_errors(plan, seeds, schedule, split):
    """(seed, row), by `train`."""
    rows = table()
    runs = [mfgfl.train(plan.game.updated({"training.seed": int(seed)}), schedule) for seed in seeds]
    errors = np.array([run.server[-1, 0] + run.server[-1, 1] * rows["x"] - rows["y"] for run in runs])
    return errors[:, split == PARTS] ** 2


def test_the_risk_is_the_validation_loss_and_is_called_so(plan, report):
    expected = squared_errors(plan, report.seeds, plan, "validation").mean() / 2
    assert report.summary()["contenders"]["schedule"]["final_risk"] == pytest.approx(expected)
    assert report.summary()["tuned_for"] == "validation loss"
    assert "training risk" not in report.report() + report.plot().get_suptitle()


def test_without_test_rows_the_verdict_is_on_the_validation_rows():
    verdict = mfgfl.baselines(planned(table(), ["validation"]), seeds=2).verdict
    assert "excess validation loss" in verdict
    assert "data.test" in verdict


def test_the_error_on_test_rows_covers_the_rows_and_the_seeds(plan, report):
    constant = report.summary()["contenders"]["constant"]
    own, other = (squared_errors(plan, report.seeds, rates, "test") for rates in (plan, constant["settings"]["rate"]))
    untrained = table()["y"][PARTS == "test"] ** 2
    for name, differences in {"constant": own - other, "the untrained model": own - untrained}.items():
        errors = [means.std(ddof=1) / np.sqrt(means.size) for means in map(differences.mean, (0, 1))]
        index = [*report.contenders, *report.references].index(name)
        assert report.test_difference_error[index] == pytest.approx(np.hypot(*errors), abs=1e-12)
    assert constant["test_difference"] == pytest.approx((own - other).mean(), abs=1e-12)


@pytest.mark.parametrize("splits", [["validation", "test"], ["test"]])
def test_other_test_rows_change_no_choice_and_an_overfit_only_replaces_the_advice_to_fit_closer(splits):
    tables = table(), table()
    tables[1]["y"] = np.where(PARTS == "test", -tables[1]["y"], tables[1]["y"])
    usual, opposed = (mfgfl.baselines(planned(rows, splits), seeds=6) for rows in tables)
    assert (usual.overfits, opposed.overfits) == (False, True)
    np.testing.assert_array_equal(usual.setting_values, opposed.setting_values)
    assert usual.best_baseline == opposed.best_baseline
    overfit = opposed.warnings[opposed.warning_codes.index(Code.OVERFITS)]
    advice = usual.warnings[usual.warning_codes.index(Code.AT_THE_BOUND)]
    assert set(opposed.warnings) == set(usual.warnings) - {advice} | {overfit}
    assert ("minimises the validation loss" if "validation" in splits else "minimises the training risk") in overfit


def test_only_every_so_many_rounds_are_scored(plan, report):
    sparse = mfgfl.baselines(plan, plan.game.updated({"training.score_every": 2}), seeds=6)
    np.testing.assert_allclose(sparse.risk[..., [0, 2, 4, 5]], report.risk[..., [0, 2, 4, 5]])
    assert np.isnan(sparse.risk[..., [1, 3]]).all()
    assert sparse.verdict == report.verdict
    assert sparse.plot("risk").axes[0].lines[0].get_xdata().tolist() == [0, 2, 4, 5]
