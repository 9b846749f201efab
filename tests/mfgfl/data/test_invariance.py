"""What must not matter: the order of rows and clients, a feature's unit, a client's number, and splitting one."""

import unicodedata

import numpy as np
import pytest

import mfgfl
from mfgfl.data.loading import load_federation
from mfgfl.game.data_settings import Data

PARTITIONS = [
    {"kind": "iid", "clients": 4},
    {"kind": "shards", "clients": 4},
    {"kind": "dirichlet", "clients": 4, "alpha": 1e6},
    {"kind": "dirichlet", "clients": 4, "alpha": 0.5},
    {"kind": "dirichlet", "clients": 4, "alpha": 1e-4},
]
MODELS = ["linear", "logistic", "softmax"]
seeds = pytest.mark.parametrize("seed", range(3))


def random_table(seed, model, rows=60):
    """With ties in every column but `x`."""
    random = np.random.default_rng(seed)
    y = random.lognormal(size=rows).round(1) if model == "linear" else np.arange(rows) % (2 + (model == "softmax"))
    columns = {"site": list("abcd"), "dose": [0.0, 1.0, 2.0], "group": ["u", "v"]}
    return {name: random.choice(values, rows) for name, values in columns.items()} | {
        "x": random.normal(size=rows),
        "y": y,
    }


def rows_of(table, order):
    return {name: values[order] for name, values in table.items()}


def trained(table, model, **training):
    data = Data(table=table, client="site", target="y", model=model)
    training = {"rounds": 5, "local_steps": 3, "step": 0.1, "batch": "all", **training}
    return mfgfl.train(mfgfl.Game(data=data, training=training))


@seeds
@pytest.mark.parametrize("model", MODELS)
def test_the_order_of_rows_and_of_clients(seed, model):
    table = random_table(seed, model)
    risk = trained(table, model).risk
    assert risk[-1] < risk[0]
    for order in (np.random.default_rng(seed).permutation(60), np.argsort(table["site"])[::-1]):
        np.testing.assert_allclose(trained(rows_of(table, order), model).risk, risk, rtol=1e-12)


@seeds
@pytest.mark.parametrize("model", MODELS)
def test_a_features_unit(seed, model):
    table = random_table(seed, model)
    factor = 10 ** np.random.default_rng(seed).uniform(-9, 9)
    converted = table | {"x": factor * table["x"], "dose": 32 + 1.8 * table["dose"]}
    np.testing.assert_allclose(trained(converted, model, batch=4).risk, trained(table, model, batch=4).risk, rtol=1e-11)


@seeds
@pytest.mark.parametrize("model", MODELS)
def test_splitting_a_client_of_a_full_batch_run(seed, model):
    table = random_table(seed, model)
    halves = np.where((table["site"] == "a") & (table["x"] > 0.3), "e", table["site"])
    whole, split = (trained(rows, model, local_steps=1).risk for rows in (table, table | {"site": halves}))
    np.testing.assert_allclose(split, whole, rtol=1e-12)


@seeds
@pytest.mark.parametrize("model", ["linear", "softmax"])
@pytest.mark.parametrize("partition", PARTITIONS)
@pytest.mark.parametrize("features", [["x", "dose", "group"], ["group", "dose"], []])
def test_a_partition_and_its_test_rows_ignore_the_order_of_rows(seed, model, partition, features):
    table = random_table(seed, model)
    keys = {"target": "y", "model": model, "partition": partition, "features": features, "test": {"fraction": 0.2}}
    other = rows_of(table | {"dose": 1000 * table["dose"]}, np.random.default_rng(seed).permutation(60))
    first, second = (load_federation(Data(table=rows, **keys)) for rows in (table, other))
    for one, another in ((first.train, second.train), (first.test, second.test)):
        assert (one.starts.tolist(), one.targets.tolist()) == (another.starts.tolist(), another.targets.tolist())
        np.testing.assert_allclose(one.features, another.features, atol=1e-12)


@pytest.mark.parametrize("partition", PARTITIONS)
def test_a_partition_favours_no_clients_number(partition):
    y = np.random.default_rng(0).lognormal(size=203)
    table, draws = {"x": np.arange(203.0), "y": y}, []
    for seed in range(150):
        rows = load_federation(Data(table=table, target="y", partition=partition | {"seed": seed})).train
        totals = np.add.reduceat(np.column_stack([rows.features, rows.targets]), rows.starts[:-1])
        draws.append(totals - totals.mean(axis=0))
    # Each client's size and its sums of x and y are, on average, within four standard errors of the clients' mean.
    assert (np.abs(np.mean(draws, axis=0)) < 4 * np.std(draws, axis=0) / np.sqrt(150)).all()


@seeds
def test_a_large_alpha_makes_clients_alike_inside_a_bin(seed):
    """The few zeros share their bin with the ones. At w = 0 a client's risk is half its share of ones."""
    partition = {"kind": "dirichlet", "clients": 2, "alpha": 1e6, "seed": seed}
    rows = load_federation(Data(table={"y": 1.0 * (np.arange(200) >= 10)}, target="y", partition=partition)).train
    assert [rows.targets[rows.of(client)].mean() / 2 for client in (0, 1)] == pytest.approx([0.475, 0.475], abs=0.0051)


@pytest.mark.parametrize("categorical", [[], ["drink", "y"]])
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_how_an_accent_is_composed(categorical, form):
    def typed(text):
        return unicodedata.normalize(form, text)

    table = {
        "site": ["Zürich", "Zürich", "Zu\u0308rich", "Bern", "Bern"],
        "drink": ["café", "cafe\u0301", "café", "thé", "café"],
        "season": ["hiver", "hiver", "hiver", "hiver", "e\u0301te\u0301"],
        "y": ["guéri", "gue\u0301ri", "malade", "guéri", "malade"],
    }
    data = Data(
        table=table,
        client="site",
        target="y",
        model="logistic",
        categorical=categorical,
        standardize=False,
        positive=typed("guéri"),
        shares={typed("Zürich"): 3, "Bern": 1},
        test={"column": "season", "values": [typed("été")]},
    )
    federation = load_federation(data)
    assert (federation.feature_names, federation.classes) == (("intercept", "drink=thé"), ("malade", "guéri"))
    assert (federation.train.targets.tolist(), federation.shares.tolist()) == ([1, 1, 0, 1], [0.75, 0.25])
    game = mfgfl.Game(data=data, client=[{"name": "Zürich", "max": 2.0}]).updated({typed("client.Zürich.max"): 3.0})
    assert [client.max for client in game.client] == [3.0]
