"""Training beside validation rows, held-out clients and folds."""

import numpy as np
import pytest

import mfgfl
from mfgfl.problem.population import load_population, population_folds
from mfgfl.training.trainer import Trainer


def whole(*names):
    return {"column": "site", "values": list(names), "by": "client"}


def arrays(game):
    table = game.data.table
    return np.column_stack([np.ones(len(table["y"])), table["x"]]), table["y"], np.array(table["site"])


def test_held_out_clients_are_scored_without_the_penalty_and_leave_the_run_as_if_they_did_not_exist(small_game):
    data = {"l2": 0.3, "test": whole("c0"), "validation": whole("c2", "c4")}
    game = small_game("logistic", data=data, batch=4, fraction=0.7)
    features, targets, sites = arrays(game)
    run = mfgfl.train(game)
    outputs = run.server @ features.T
    by_row = {"accuracy": (outputs > 0) == targets, "log_loss": np.logaddexp(0, outputs) - targets * outputs}
    for split, names in {"validation": ["c2", "c4"], "test": ["c0"]}.items():
        for metric, values in by_row.items():
            np.testing.assert_allclose(run.history(metric, split), values[:, np.isin(sites, names)].mean(axis=1))
            variance = np.var([values[:, sites == name].mean(axis=1) for name in names], axis=0)
            np.testing.assert_allclose(run.history(metric, split, "variance"), variance, atol=1e-15)
    rest = {name: np.array(own)[np.isin(sites, run.clients)] for name, own in game.data.table.items()}
    alone = mfgfl.train(small_game("logistic", data={"l2": 0.3, "table": rest}, batch=4, fraction=0.7))
    assert run.clients == ("c1", "c3", "c5")
    np.testing.assert_array_equal(run.server, alone.server)


def test_validation_is_stored_summarised_reported_and_drawn(small_game, tmp_path):
    run = mfgfl.train(small_game(data={"test": whole("c1"), "validation": {"fraction": 0.3}}))
    run.save(tmp_path / "run.h5")
    again = mfgfl.load(tmp_path / "run.h5")
    assert again.splits == ("train", "validation", "test")
    assert again.game.data.test.by == "client"
    assert again.client_score.shape == (5, 3, 4)
    assert again.summary()["held_out_clients"] == ["c1"]
    assert again.summary()["validation"]["mse"] == run.history("mse", "validation")[-1]
    assert "on 5 clients, with 1 more held out" in again.report()
    assert "validation rmse" in again.report()
    assert "validation" in [line.get_label() for axes in again.plot().axes for line in axes.lines]


def test_per_fedavg_adapts_only_the_clients_that_have_training_rows(small_game):
    game = small_game(data={"validation": whole("c1")}, algorithm="perfedavg", inner_step=0.1)
    features, targets, sites = arrays(game)
    is_test = np.arange(len(targets)) % 3 == 0
    table = game.data.table | {"part": 1 * is_test}
    run = mfgfl.train(game.updated({"data.table": table, "data.test": {"column": "part", "values": [1]}}))
    assert run.splits == ("train", "validation", "test", "adapted_train", "adapted_test")
    errors = []
    for site in np.unique(sites):
        taught, held = (sites == site) & ~is_test, (sites == site) & is_test
        gradient = features[taught].T @ (features[taught] @ run.final_server - targets[taught]) / taught.sum()
        errors += list(features[held] @ (run.final_server - 0.1 * (site != "c1") * gradient) - targets[held])
    assert run.history("mse", "adapted_test")[-1] == pytest.approx(np.mean(np.square(errors)))


@pytest.mark.parametrize(
    "tables",
    [{"fault": [{"client": "c1", "time": 0.1, "labels": "flipped"}]}, {"client": [{"name": "c1", "max": 2.0}]}],
)
def test_a_client_that_the_game_names_is_never_held_out_whole(small_game, tables):
    with pytest.raises(mfgfl.InputError, match="'c1' is held out whole"):
        mfgfl.train(small_game(data={"test": whole("c1")}, game=tables))
    game = small_game(data={"test": whole("c0")}, game=tables)
    folds = population_folds(game, load_population(game), 5, seed=0)
    assert sorted(fold.federation.held_out_clients for fold in folds) == [("c2",), ("c3",), ("c4",), ("c5",)]


def test_a_fold_trains_on_its_own_rows_and_is_scored_on_the_others(small_game):
    game = small_game(rounds=1, local_steps=1, batch="all")
    fold = next(population_folds(game, load_population(game), 3, seed=0))
    trainer, train, held = Trainer(game, fold), fold.federation.train, fold.federation.validation
    final = trainer.run(seed=0).server[-1]
    np.testing.assert_allclose(final, 0.05 * train.features.T @ train.targets / len(train.targets))
    errors = held.features @ final - held.targets
    by_client = trainer.scorer.client_scores(final, "validation")[trainer.scorer.metrics.index("mse")]
    np.testing.assert_allclose(by_client, np.bincount(held.owners, errors**2) / held.sizes)
