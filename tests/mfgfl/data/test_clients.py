"""Partitions and test splits."""

import numpy as np
import pytest

from mfgfl.data.loading import load_federation
from mfgfl.errors import InputError
from mfgfl.game.data_settings import Data

LABELS = np.repeat(np.arange(10), 100)


def split(labels=LABELS, model="softmax", site=None, **keys):
    """The one feature is the row's number, so that rows can be followed."""
    table = {"row": np.arange(len(labels)), "y": labels} | ({} if site is None else {"site": site})
    client = None if site is None else "site"
    data = Data(table=table, client=client, target="y", features=["row"], model=model, standardize=False, **keys)
    return load_federation(data)


def row_numbers(rows):
    return rows.features[:, 1].astype(int).tolist()


def class_counts(federation):
    train = federation.train
    return np.array(
        [np.bincount(train.targets[train.of(k)].astype(int), minlength=10) for k in range(len(train.sizes))]
    )


@pytest.mark.parametrize("model", ["softmax", "linear"])
@pytest.mark.parametrize(
    "partition",
    [
        {"kind": "iid", "clients": 7},
        {"kind": "shards", "clients": 7, "shards_per_client": 3},
        {"kind": "dirichlet", "clients": 7},
        {"kind": "dirichlet", "clients": 300, "alpha": 1e-6},
        {"kind": "dirichlet", "clients": 1000, "alpha": 0.1},
    ],
)
def test_a_partition_is_seeded_loses_no_row_and_leaves_no_client_empty(partition, model):
    first, again, other = (split(partition=partition | {"seed": seed}, model=model).train for seed in (1, 1, 2))
    assert sorted(row_numbers(first)) == list(range(1000))
    assert first.targets.tolist() == LABELS[row_numbers(first)].tolist()
    assert len(first.sizes) == partition["clients"]
    assert first.sizes.min() >= 1
    assert row_numbers(first) == row_numbers(again) != row_numbers(other)


def test_iid_clients_are_even_and_mixed():
    counts = class_counts(split(partition={"kind": "iid", "clients": 7}))
    assert set(counts.sum(axis=1)) == {142, 143}
    assert counts.min() > 0


def test_two_shards_hold_at_most_two_classes():
    counts = class_counts(split(partition={"kind": "shards", "clients": 10}))
    assert set(counts.sum(axis=1)) == {100}
    assert (counts > 0).sum(axis=1).max() == 2


@pytest.mark.parametrize("alpha", [0.3, 5.0])
def test_dirichlet_proportions_have_the_variance_of_their_beta_marginal(alpha):
    partitions = [{"kind": "dirichlet", "clients": 5, "alpha": alpha, "seed": seed} for seed in range(40)]
    proportions = np.concatenate([class_counts(split(partition=partition)) for partition in partitions]) / 100
    assert proportions.var() == pytest.approx(0.2 * 0.8 / (5 * alpha + 1), rel=0.1)


@pytest.mark.parametrize("partition", [{"kind": "iid", "clients": 1001}, {"kind": "shards", "clients": 501}])
def test_more_pieces_than_rows_are_refused(partition):
    with pytest.raises(InputError, match="too few"):
        split(partition=partition)


def test_a_fraction_is_exact_in_all_and_near_for_each_client():
    sizes = np.array([1, 1, 2, 7, 30, 59])
    keys = {"labels": np.arange(100.0), "model": "linear", "site": np.repeat(np.arange(6), sizes)}
    federation, again, other = (split(**keys, test={"fraction": 0.29, "seed": seed}) for seed in (0, 0, 1))
    assert federation.test.sizes.sum() == 29
    assert np.abs(federation.test.sizes - 0.29 * sizes).max() < 1
    assert (federation.train.sizes + federation.test.sizes).tolist() == sizes.tolist()
    assert federation.train.sizes.min() == 1
    assert sorted(row_numbers(federation.train) + row_numbers(federation.test)) == list(range(100))
    assert row_numbers(federation.test) == row_numbers(again.test) != row_numbers(other.test)


@pytest.mark.parametrize("value", [2018, 2018.0, "2018"])
def test_a_year_marks_test_rows_however_it_is_typed(load, value):
    federation = load("site,year,y\na,2017,1\na,2018.0,2\na,2018,3\n", test={"column": "year", "values": [value]})
    assert federation.test.targets.tolist() == [2, 3]
    assert federation.feature_names == ("intercept",)


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ({"column": "part", "values": ["tset"]}, "no row has 'tset'"),
        ({"column": "part", "values": ["test"]}, "line 4, column 'part': 'Test' is nearly 'test'"),
        ({"column": "site", "values": ["a"]}, "no training rows"),
        ({"fraction": 0.01}, "no test rows"),
        ({"column": "part"}, "give a column and its values"),
        ({"column": "part", "values": ["test"], "fraction": 0.5}, "give a column and its values"),
    ],
)
def test_an_unfit_test_split_is_refused(load, test, message):
    with pytest.raises(InputError, match=message):
        load("site,part,y\na,train,1\na,test,2\na,Test,3\n", test=test, features=[])
