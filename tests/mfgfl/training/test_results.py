"""What a run reports, stores and draws."""

import numpy as np
import pytest
import xarray
from scipy.special import softmax

from mfgfl import Game, InputError, NotConverged, load, load_game, train
from mfgfl.data.loading import load_federation

HELD_OUT = {"test": {"fraction": 0.3}}
SIZES = tuple(range(5, 17))


def by_client(rows, values):
    return np.array([values[rows.of(client)].mean() for client in range(rows.sizes.size)])


def test_regression_metrics_of_every_round(small_game):
    game = small_game(sizes=SIZES, data=HELD_OUT)
    run, rows = train(game), load_federation(game.data).test
    for index, weights in enumerate(run.server):
        errors = np.abs(rows.features @ weights - rows.targets)
        for metric, values in (("mae", errors), ("mape", 100 * errors / np.abs(rows.targets)), ("mse", errors**2)):
            own = by_client(rows, values)
            found = [run.history(metric, "test", kind)[index] for kind in ("pooled", "variance", "worst_tenth")]
            np.testing.assert_allclose(found, [values.mean(), own.var(), np.sort(own)[-2:].mean()])
    np.testing.assert_allclose(run.history("rmse") ** 2, run.history("mse"))
    np.testing.assert_allclose(run.client_score[:, 1, 0], by_client(rows, errors))


@pytest.mark.parametrize("model", ["logistic", "softmax"])
def test_classification_metrics_of_every_round(small_game, model):
    game = small_game(model, sizes=SIZES, data=HELD_OUT)
    run, rows = train(game), load_federation(game.data).test
    for index, weights in enumerate(run.server):
        logits = rows.features @ weights.reshape(3, -1)
        chances = softmax(logits * [0, 1] if model == "logistic" else logits, axis=1)
        right = chances.argmax(axis=1) == rows.targets
        assert run.history("accuracy")[index] == pytest.approx(right.mean())
        worst = np.sort(by_client(rows, right))[:2].mean()
        assert run.history("accuracy", statistic="worst_tenth")[index] == pytest.approx(worst)
        log_loss = -np.log(chances[np.arange(right.size), rows.targets.astype(int)]).mean()
        assert run.history("log_loss")[index] == pytest.approx(log_loss)


def test_per_fedavg_is_also_scored_after_each_clients_own_step(small_game):
    game = small_game(sizes=SIZES, data=HELD_OUT, algorithm="perfedavg", inner_step=0.03)
    run, federation, errors = train(game), load_federation(game.data), []
    for client in range(len(SIZES)):
        (x, y), (test_x, test_y) = (
            (rows.features[rows.of(client)], rows.targets[rows.of(client)])
            for rows in (federation.train, federation.test)
        )
        adapted = run.final_server - 0.03 * x.T @ (x @ run.final_server - y) / y.size
        errors += list(np.abs(test_x @ adapted - test_y))
    assert run.summary()["adapted_test"]["mae"] == pytest.approx(np.mean(errors))


def test_the_risk_follows_the_shares_and_spares_the_intercept(small_game):
    game = small_game(data={"shares": "uniform", "l2": 0.3})
    run, rows = train(game), load_federation(game.data).train
    weights = run.final_server
    expected = by_client(rows, 0.5 * (rows.features @ weights - rows.targets) ** 2) + 0.15 * weights[1:] @ weights[1:]
    np.testing.assert_allclose(run.client_risk, expected)
    assert (run.final_risk, run.risk_variance[-1]) == pytest.approx((expected.mean(), expected.var()))


def test_mape_is_undefined_at_a_target_of_zero():
    run = train(Game(data={"table": {"site": ["a", "b"], "y": [0.0, 2.0]}, "client": "site", "target": "y"}))
    assert np.isnan(run.history("mape", "train")).all()
    assert "undefined" in run.report()


@pytest.mark.parametrize("intercept", [True, False])
def test_an_mlps_coefficients_predict_from_the_tables_own_columns(small_game, intercept):
    game = small_game("linear", data={"model": "mlp", "hidden": [3], "standardize": True, "intercept": intercept})
    run, table = train(game), game.data.table
    named, predictions = run.coefficients, run.coefficients["h1.intercept→output"]
    for unit in ("h1.1", "h1.2", "h1.3"):
        inputs = named.get(f"intercept→{unit}", 0) + table["x"] @ [named[f"x1→{unit}"], named[f"x2→{unit}"]]
        predictions = predictions + named[f"{unit}→output"] * np.tanh(inputs)
    assert run.summary()["train"]["mae"] == pytest.approx(np.abs(predictions - table["y"]).mean())


def test_an_mlp_learns_what_no_line_can():
    points = np.random.default_rng(0).normal(size=(400, 2))
    table = {"x": points, "y": np.where(points.prod(axis=1) > 0, "same", "opposite")}
    data = {"table": table, "partition": {"kind": "iid", "clients": 4}, "target": "y", "model": "mlp", "hidden": [8]}
    assert train(Game(data=data, training={"rounds": 100, "step": 0.3})).history("accuracy", "train")[-1] > 0.95


def test_centralized_training_is_descent_on_the_pooled_rows(small_game):
    game = small_game(algorithm="centralized", batch="all", local_steps=4, fraction=0.1)
    rows, weights = load_federation(game.data).train, np.zeros(3)
    for _ in range(6 * 4):
        weights -= 0.05 * rows.features.T @ (rows.features @ weights - rows.targets) / rows.targets.size
    run = train(game)
    np.testing.assert_allclose(run.final_server, weights)
    assert (run.steps, run.client_risk.size) == (24, 6)
    assert run.warnings == ("training.fraction is ignored: centralized training pools all rows.",)


def test_counting_size_twice_is_a_warning(small_game):
    assert "square of its size" in train(small_game(sampling="size")).warnings[0]


def test_an_unknown_metric_suggests_a_known_one(small_game):
    with pytest.raises(InputError, match="no split 'test'"):
        train(small_game()).history("mae")


@pytest.mark.parametrize("kind", ["table", "formula"])
def test_a_saved_run_comes_back_whole_and_draws(small_game, tmp_path, kind):
    formula = Game(client=[{"name": "$a_{$", "loss": {"kind": "quadratic", "center": 1.0}}])
    run = train(small_game("softmax", data=HELD_OUT) if kind == "table" else formula)
    run.save(tmp_path / "run.h5")
    loaded = load(tmp_path / "run.h5")
    assert loaded == run
    assert loaded.report() == run.report()
    figure = loaded.plot()
    figure.canvas.draw()
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_ydata(), run.risk)
    with xarray.open_datatree(tmp_path / "run.h5", engine="h5netcdf") as tree:
        assert tree["training"]["server"].dims == ("round", "parameter")


def test_one_part_of_the_figure_can_be_drawn_alone(small_game):
    run = train(small_game())
    (axes,) = run.plot("clients").axes
    np.testing.assert_array_equal([bar.get_width() for bar in axes.patches], run.client_risk)
    with pytest.raises(InputError, match="Did you mean 'weights'"):
        run.plot("weight")


def test_the_command_prints_the_summary_as_json(cli):
    summary = cli("train", "synthetic", "--set", "training.rounds=20", "--json").json
    assert summary["risk"][0] == pytest.approx(np.log(10))
    assert summary["final_risk"] == summary["risk"][20] < 0.7 * np.log(10)
    assert [len(summary[key]) for key in ("final_server", "coefficients", "client_risk")] == [610, 610, 30]
    assert (summary["steps"], summary["test"].keys()) == (20 * 10 * 20, {"accuracy", "log_loss"})


def test_divergence_exits_3_names_the_round_and_still_writes(cli, tmp_path):
    (tmp_path / "game.toml").write_text("data.generator.kind = 'clinics'\ntraining.step = 1e20\ntraining.rounds = 9")
    outcome = cli("train", "game.toml", "-o", "run.h5", "--plot", "run.png", "--json")
    assert outcome.status == 3
    assert "diverged in round 1" in outcome.err
    assert outcome.json["final_risk"] is None
    assert load(tmp_path / "run.h5").diverged
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_a_softmax_that_overflows_is_divergence():
    with pytest.raises(NotConverged, match="round 1"):
        train(load_game("synthetic", {"training.rounds": 3, "training.step": 1e50}), 1e300)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"training.rounds": 10**11}, "GB"),
        ({"training.local_steps": 10**11}, "hours"),
        ({"training.local_steps": None, "training.epochs": 10**12}, "hours"),
        ({"data.model": "mlp", "data.hidden": [10**6, 10**6]}, "GB"),
    ],
)
def test_hopeless_work_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        train(load_game("synthetic", settings))
