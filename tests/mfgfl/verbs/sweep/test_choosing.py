"""Sweeps of forecasts at equal cost, and of training over seeds and under a schedule."""

import json

import numpy as np
import pytest

import mfgfl
from mfgfl.training.round_cost import round_cost
from mfgfl.training.trainer import Trainer
from mfgfl.verbs.sweep import sweep as sweeping
from mfgfl.verbs.sweep.packing import packed
from mfgfl.verbs.sweep.worker import run_one
from mfgfl.warnings import Code


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    """Each new worker would load the kernels again."""

    def run(job, positions, report):
        packed_job = packed(job)
        return ((position, run_one(packed_job, position, 64)) for position in positions)

    monkeypatch.setattr(sweeping, "_runner", lambda *_: run)


def bowls(**training):
    """Four like clients on ½ (w − 1)². A step of η adds the variance η / 100."""
    client = {"loss": {"kind": "quadratic", "center": 1.0}, "gradient_noise": 0.1}
    return mfgfl.Game(client=[client] * 4, training={"rounds": 3, "local_steps": 2, "step": 0.01} | training)


def excess(step, local_steps, seats, rounds):
    square, kept = 1.0, (1 - step) ** 2
    for _ in range(rounds):
        square = kept**local_steps * square + step * sum(kept**index for index in range(local_steps)) / seats / 100
    return square / 2


def forecasts(game, over, **options):
    return mfgfl.sweep(game, over, verb="forecast", **options)


def test_by_default_uploads_are_held_and_each_choice_has_its_best_step(tmp_path):
    over = {"training.local_steps": [1, 20], "training.fraction": [0.25, 1]}
    sweep = forecasts(bowls(), over, output=tmp_path / "s.h5")
    assert sweep["rounds"].tolist() == [[12, 3]] * 2
    assert (sweep["uploads"] == 12).all()
    for run in sweep.runs:
        local_steps, fraction = run["settings"].values()
        terms = local_steps, 4 * fraction, run["rounds"]
        assert run["excess_risk"] == pytest.approx(excess(run["step"], *terms), rel=1e-6)
        assert run["excess_risk"] < 1.01 * excess(np.geomspace(1e-3, 1.9, 2000), *terms).min()
    assert sweep.best["settings"] == sweep.summary()["best"] == {"training.local_steps": 20, "training.fraction": 1}
    assert sweep.report().startswith("Best: training.local_steps = 20, training.fraction = 1, with 3 rounds")
    assert "Held fixed: 12 uploads. The step is retuned" in sweep.report()
    assert sweep.plot().axes[0].get_yticklabels()[0].get_text() == "20, 1 (best)"
    assert mfgfl.load(tmp_path / "s.h5").report() == sweep.report()
    assert forecasts(bowls(), over, output=tmp_path / "s.h5").reused == 4
    assert forecasts(bowls(), over, output=tmp_path / "s.h5", retune=False).reused == 0


def test_gradients_can_be_held_and_an_uneven_budget_is_said(cli, tmp_path):
    (tmp_path / "g.toml").write_text(bowls().to_toml())
    flags = "--verb forecast --over training.local_steps=2,3,11 --hold gradients --budget 40 --no-retune --json"
    outcome = cli("sweep", "g.toml", *flags.split())
    even, uneven, dear = json.loads(outcome.out)["runs"]
    assert (even["rounds"], even["step"], even["warnings"], uneven["rounds"]) == (5, 0.01, [], 3)
    assert "only 36 are spent" in uneven["warnings"][0]
    assert (outcome.status, dear["error"]) == (3, "One round takes 44 gradients, and the budget is 40.")


@pytest.mark.parametrize(
    ("training", "uploads", "gradients"),
    [
        ({"local_steps": 4, "batch": 5}, 3, 60),
        ({"local_steps": 4, "batch": "all", "fraction": 0.34}, 1, 4 * 20),
        ({"local_steps": 1, "batch": "all", "fraction": 0.34, "sampling": "size"}, 1, (100 + 400 + 900) / 60),
        ({"epochs": 2, "batch": 7}, 3, 120),
        ({"algorithm": "fedsgd"}, 3, 60),
        ({"algorithm": "centralized", "local_steps": 2, "batch": "all"}, 1, 120),
        ({"local_steps": 4, "batch": 5, "stragglers": 0.34}, 2, 40),
        ({"local_steps": 4, "batch": 5, "stragglers": 0.34, "algorithm": "fedprox"}, 3, 50),
    ],
)
def test_a_rounds_cost(rows, training, uploads, gradients):
    table = rows.assign(site=np.repeat(list("abc"), [10, 20, 30]))
    game = mfgfl.Game(data={"table": table, "client": "site", "target": "y", "model": "linear"}, training=training)
    assert round_cost(Trainer(game)) == pytest.approx({"uploads": uploads, "gradients": gradients, "rounds": 1})


def test_swept_keys_are_not_overruled():
    sweep = forecasts(bowls(), {"training.step": [0.1, 0.101, 30.0], "training.rounds": [5]})
    assert (sweep.options["hold"], sweep.options["retune"]) == (None, False)
    np.testing.assert_allclose(sweep["final_risk"][:, 0], [excess(0.1, 2, 4, 5), excess(0.101, 2, 4, 5), np.nan])
    assert sweep.summary()["too_close"] == [{"training.step": 0.1, "training.rounds": 5}]
    assert "diverges" in sweep.failures[0]["error"]
    assert forecasts(bowls(), {"training": [{"rounds": 2, "step": 0.2}]}).runs[0]["step"] == 0.2
    with pytest.raises(mfgfl.InputError, match="Leave one of them out"):
        forecasts(bowls(), {"training.rounds": [5]}, budget=8)


def test_choices_with_different_risks_have_no_best():
    sweep = forecasts(bowls(), {"client.1.loss.center": [1.0, 2.0]}, retune=False)
    assert sweep.best is None
    assert "changes the risk itself" in sweep.report()


@pytest.mark.parametrize(("step", "on_edge"), [(1e-6, True), (50.0, False)])
def test_tuning_from_a_far_step(step, on_edge):
    sweep = forecasts(bowls(step=step), {"training.local_steps": [2]})
    assert (Code.AT_THE_BOUND in sweep.warning_codes) == on_edge
    steps = np.geomspace(step / 1000, min(1.9, step * 1000), 5000)
    assert sweep.best["final_risk"] == pytest.approx(excess(steps, 2, 4, 3).min(), rel=0.01)


def test_an_algorithm_without_a_closure_is_tuned_by_runs():
    """SCAFFOLD's corrections cancel in the mean of like clients."""
    sweep = forecasts(bowls(), {"training.algorithm": ["fedavg", "scaffold"]})
    assert sweep.runs[1]["method"] == "runs"
    assert excess(sweep.runs[1]["step"], 2, 4, 3) < 1.1 * sweep.runs[0]["final_risk"]


def test_a_horizon_gives_way_and_a_fault_keeps_its_share_of_the_run():
    fault = {"client": "1", "time": 0.03, "loss": {"kind": "quadratic", "center": 2.0}}
    game = bowls(rounds=None).updated({"horizon": 0.06, "dynamics.aggregation": "rounds", "fault": [fault]})
    (run,) = forecasts(game, {"training.local_steps": [7]}).runs
    assert run["fault_times"] == pytest.approx([0.5 * 3 * 7 * run["step"]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"verb": "forecast", "hold": "upload"}, "Did you mean 'uploads'"),
        ({"verb": "forecast", "budget": 0}, "at least 1"),
        ({"verb": "forecast", "budget": 8, "schedule": 0.5}, "so does the schedule"),
        ({"verb": "train", "budget": 8}, "belong to the verb forecast"),
        ({"verb": "solve", "schedule": 0.5}, "belongs to the verbs train and forecast"),
    ],
)
def test_misplaced_options_are_refused(options, message):
    with pytest.raises(mfgfl.InputError, match=message):
        mfgfl.sweep(bowls(), {"training.local_steps": [1]}, **options)


def test_training_is_averaged_over_seeds_with_the_held_out_loss(rows):
    data = {"table": rows, "client": "site", "target": "y", "model": "linear", "test": {"fraction": 0.25}}
    game = mfgfl.Game(data=data, training={"rounds": 2})
    sweep = mfgfl.sweep(game, {"training.seed": [0, 1, 2], "training.step": [0.05, 1e4]}, verb="train")
    losses = [
        mfgfl.train(game.updated({"training.seed": seed, "training.step": 0.05})).summary()["test"]["mse"]
        for seed in range(3)
    ]
    mean, error = np.mean(losses), np.std(losses, ddof=1) / 3**0.5
    kept, lost = sweep.summary()["means"]
    assert (kept["test_mse"], kept["test_mse_error"]) == pytest.approx((mean, error))
    assert (len(sweep.runs), lost["failed"]) == (6, 3)
    assert f"{mean:.5g} ± {error:.2g}" in sweep.report()
    band = sweep.plot("test_mse").axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((mean - error, mean + error))


@pytest.mark.parametrize("verb", ["train", "forecast"])
def test_a_schedule_is_followed_and_is_part_of_a_runs_identity(cli, tmp_path, descent, verb):
    (tmp_path / "g.toml").write_text(descent.to_toml())

    def swept(rate):
        settings = {"solver.engine": "schedule", "control.min": rate, "control.max": rate}
        mfgfl.solve(descent.updated(settings)).save("plan.h5")
        flags = f"--verb {verb} --over training.seed=0 --schedule plan.h5 -o s.h5 --json"
        found = json.loads(cli("sweep", "g.toml", *flags.split()).out)
        assert found["runs"][0]["final_server"] == pytest.approx([1 - (1 - 0.1 * rate) ** 6])
        return found["reused"]

    assert [swept(2.0), swept(2.0), swept(0.5)] == [0, 1, 0]
