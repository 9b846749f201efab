from dataclasses import replace

import h5py
import numpy as np
import pytest
from scipy.stats import ttest_rel

import mfgfl
from mfgfl.data.loading import load_federation
from mfgfl.training.families import Families
from mfgfl.training.trainer import Trainer
from mfgfl.training.tuning import Range, best_settings
from support import SHARED, needs_public_data

ROUNDS = {"aggregation": "rounds"}


@pytest.fixture(scope="module")
def report(plan):
    return mfgfl.baselines(plan, seeds=8)


def test_tuning_finds_a_minimum_beside_divergence():
    def risk(settings):
        return np.nan if settings["a"] > 1 else np.log(settings["a"] / 0.6) ** 2 + np.log(settings["b"] / 0.02) ** 2

    found = best_settings(dict.fromkeys("ab", Range(1e-3, 10, 1e-3, 10)), risk, 90)
    assert found.settings == pytest.approx({"a": 0.6, "b": 0.02}, rel=0.05)


def test_a_range_widens_when_the_best_value_lies_beyond_its_edge():
    found = best_settings({"a": Range(0.1, 1, 1e-4, 1e3)}, lambda settings: np.log(settings["a"] / 40) ** 2, 45)
    assert found.settings["a"] == pytest.approx(40, rel=0.05)


@pytest.mark.parametrize(("rate", "outcome"), [(2.0, "ties with"), (0.5, "loses to")])
def test_without_noise_the_largest_rate_is_best_and_a_defeat_is_told(bowl, rate, outcome):
    result = replace(mfgfl.solve(bowl(dynamics=ROUNDS)), schedule=np.full((3, 1, 1), rate))
    found = mfgfl.baselines(result, seeds=2)
    for shape in ("constant", "cosine", "1/t", "exponential"):
        assert found.excess_risk[shape] == pytest.approx(0.5 * 0.8**12)
    assert found.excess_risk["schedule"] == pytest.approx(0.5 * (1 - 0.1 * rate) ** 12)
    assert f"{outcome} the best tuned shape" in found.verdict
    assert (found.best_baseline, found.outcome) == ("server step", "loses")
    assert found.summary()["contenders"]["schedule"]["rounds_to_reach"] is None


def test_a_diverging_schedule_loses(plan):
    found = mfgfl.baselines(replace(plan, schedule=plan.schedule + 1e9), seeds=2)
    assert found.verdict == "The schedule loses: it diverged on 2 of 2 seeds."
    assert "DIVERGED" in found.report()
    found.plot().canvas.draw()


def test_a_dropped_client_leaves_the_average(bowl):
    fault = {"client": "b", "time": 0.3, "loss": {"kind": "quadratic", "center": [-5.0]}}
    game = bowl("ab", dynamics=ROUNDS, fault=[fault])
    trainer = Trainer(game)
    family = Families(trainer, np.zeros((1, 1)), np.full((1, 1), 2.0)).baselines()["drop faulty"]
    run = trainer.run(0, family.build(trainer, {"first": 2.0, "last": 0.5}))
    assert 1 - run.server[1:, 0] == pytest.approx(np.cumprod(np.array([0.8, 0.9, 0.95]) ** 2))


def test_the_figures_are_those_of_training_and_least_squares(plan, report):
    rows = load_federation(plan.game.data).train
    assert report.least_risk == pytest.approx(
        np.linalg.lstsq(rows.features, rows.targets)[1][0] / rows.targets.size / 2
    )
    assert not set(report.seeds) & set(report.tuning_seeds)
    constant, finals = report.summary()["contenders"]["constant"], []
    games = [plan.game.updated({"training.seed": int(seed)}) for seed in report.seeds]
    for schedule in (plan, constant["settings"]["rate"]):
        runs = [mfgfl.train(game, schedule) for game in games]
        finals.append([run.final_risk for run in runs])
    assert constant["final_risk"] == pytest.approx(np.mean(finals[1]))
    assert constant["test"]["mse"] == pytest.approx(np.mean([run.history("mse")[-1] for run in runs]))
    test = ttest_rel(*finals)
    assert constant["difference"] / constant["difference_error"] == pytest.approx(test.statistic)
    assert (constant["outcome"] == "ties") == (test.pvalue > 0.05)


def test_the_command_saves_shows_and_plots(cli, plan, report):
    plan.save("plan.h5")
    outcome = cli("baselines", "plan.h5", "--seeds", 8, "--json", "-o", "report.h5")
    assert outcome.json == report.summary() == cli("show", "report.h5", "--json").json
    assert cli("plot", "report.h5").status == 0
    assert cli("baselines", "plan.h5", "--seeds", 1).status == 2
    with h5py.File("report.h5", "r+") as file:
        file["baselines/contender"][1] = "other"
    assert "damaged" in cli("show", "report.h5").err


@pytest.mark.slow
@pytest.mark.parametrize(
    "source", ["faulty_clinic", pytest.param(SHARED / "cases" / "heart_fault.toml", marks=needs_public_data)]
)
def test_a_faulty_client_stops_itself(source):
    result = mfgfl.solve(mfgfl.load_game(source))
    own = result.schedule[:, result.types.index(result.game.fault[0].client), 0]
    assert own[:4].all()
    assert not own[4:].any()
    excess = mfgfl.baselines(result).excess_risk
    assert excess["schedule"] < excess["constant"] / 10


def test_a_bound_that_holds_the_baselines_back_is_named(bowl):
    # Without noise the best constant rate is 1 / η = 10.
    for highest, is_binding in ((2.0, True), (15.0, False)):
        game = bowl(dynamics={"aggregation": "rounds"}, control={"max": highest})
        warnings = mfgfl.baselines(mfgfl.solve(game), seeds=2).warnings
        assert any("control.max" in warning for warning in warnings) == is_binding
