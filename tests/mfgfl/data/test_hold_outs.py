"""Validation rows, and clients that are held out whole. Each row's target is its number, and so names it."""

import json

import numpy as np
import pytest

from mfgfl import InputError
from mfgfl.data.loading import load_federation
from mfgfl.game.data_settings import Data

SIZES = [4, 30, 2, 11, 8, 20, 5, 9, 6, 5]
SITES = np.repeat([f"s{number}" for number in range(10)], SIZES)
TABLE = {"site": SITES, "a": np.arange(100) % 7, "x": np.sin(np.arange(100)), "y": np.arange(100.0)}
BY_ROW, BY_CLIENT = {"fraction": 0.2}, {"fraction": 0.2, "by": "client"}
BY_COLUMN = {"column": "a", "values": [3]}
DIRICHLET = {"client": None, "partition": {"kind": "dirichlet", "clients": 10, "alpha": 5.0}, "features": ["x"]}


def loaded(table=TABLE, **keys):
    return load_federation(Data(**{"table": table, "client": "site", "target": "y"} | keys))


def owner_by_row(federation, split):
    names, rows = federation.clients + federation.held_out_clients, federation.splits[split]
    return {int(target): names[owner] for target, owner in zip(rows.targets, rows.owners, strict=True)}


def test_a_seeds_test_rows_are_those_of_the_release():
    table = {"site": list("abc") * 6, "y": np.arange(18.0)}
    assert loaded(table, test={"fraction": 0.3}).test.targets.tolist() == [0, 3, 4, 16, 8]


@pytest.mark.parametrize("source", [{}, DIRICHLET])
@pytest.mark.parametrize("validation", [BY_ROW, BY_CLIENT, BY_COLUMN])
@pytest.mark.parametrize("test", [BY_ROW, BY_CLIENT, {"column": "a", "values": [0]}])
def test_validation_takes_from_the_training_rows_alone(test, validation, source):
    before, after = loaded(test=test, **source), loaded(test=test, validation=validation, **source)
    train, held = owner_by_row(after, "train"), owner_by_row(after, "validation")
    assert owner_by_row(after, "test") == owner_by_row(before, "test")
    assert train | held == owner_by_row(before, "train")
    assert not train.keys() & held.keys()
    if validation is BY_ROW:
        assert len(held) == round(0.2 * len(before.train.targets))
    elif validation is BY_CLIENT:
        assert len(set(held.values())) == 2
        assert not set(held.values()) & set(after.clients)
    else:
        assert set(held) == {row for row in owner_by_row(before, "train") if row % 7 == 3}
        assert "a" not in after.feature_names


@pytest.mark.parametrize("features", [None, ["x"]])
@pytest.mark.parametrize("marks", [TABLE["a"], np.where(np.arange(100) == 9, "NA", TABLE["a"].astype(str))])
def test_a_validation_column_that_stops_being_a_feature_moves_no_test_row(marks, features):
    table = {"a": marks, "x": TABLE["x"], "y": TABLE["y"]}
    keys = DIRICHLET | {"features": features, "test": BY_ROW, "missing": "drop"}
    before, after = loaded(table, **keys), loaded(table, **keys, validation=BY_COLUMN)
    assert owner_by_row(after, "test") == owner_by_row(before, "test")


def test_only_the_rows_that_test_leaves_need_a_validation_mark(load):
    keys = {"test": {"column": "t", "values": [1]}, "validation": {"column": "v", "values": [1]}}
    assert load("site,t,v,y\na,0,0,1\na,0,1,2\na,1,,3\n", **keys).validation.targets.tolist() == [2]
    with pytest.raises(InputError, match=r"line 2, column 'v': the value is missing, so data\.validation cannot"):
        load("site,t,v,y\na,0,,1\na,0,1,2\na,1,0,3\n", **keys)


@pytest.mark.parametrize("source", [{}, DIRICHLET])
def test_the_held_out_clients_follow_the_seed_and_not_the_order_of_the_rows(source):
    order = np.random.default_rng(0).permutation(100)
    shuffled = {name: column[order] for name, column in TABLE.items()}
    keys = source | {"test": BY_CLIENT, "validation": BY_CLIENT}
    one, other = loaded(**keys), loaded(shuffled, **keys)
    assert all(owner_by_row(one, split) == owner_by_row(other, split) for split in ("train", "validation", "test"))
    assert loaded(**keys | {"test": BY_CLIENT | {"seed": 1}}).held_out_clients != one.held_out_clients


def test_clients_that_are_named_are_held_out_without_a_warning_and_the_others_keep_their_order():
    federation = loaded(test={"column": "site", "values": ["s7", "s1"], "by": "client"})
    assert federation.clients == ("s0", "s2", "s3", "s4", "s5", "s6", "s8", "s9")
    assert federation.held_out_clients == ("s1", "s7")
    assert federation.test.sizes.tolist() == [0] * 8 + [30, 9]
    np.testing.assert_allclose(federation.shares, np.array([4, 2, 11, 8, 20, 5, 6, 5]) / 61)
    assert not federation.warnings


def test_a_leaf_user_with_no_rows_is_not_drawn(load):
    users = {"a": [1.5], "empty": [], "b": [2.5]}
    leaf = {"users": list(users), "user_data": {name: {"x": [[y] for y in ys], "y": ys} for name, ys in users.items()}}
    for seed in range(6):
        federation = load(json.dumps(leaf), "t.json", client=None, test=BY_CLIENT | {"fraction": 0.5, "seed": seed})
        assert federation.held_out_clients in (("a",), ("b",))


def test_scales_levels_and_classes_are_learnt_from_the_training_rows(load):
    federation = load(
        "site,x,u,y\na,1,p,k\na,5,q,m\nb,100,r,n\nc,-70,r,k\n",
        model="softmax",
        standardize=True,
        test={"column": "site", "values": ["c"], "by": "client"},
        validation={"column": "site", "values": ["b"], "by": "client"},
    )
    assert federation.feature_names == ("intercept", "x", "u=q")
    assert federation.validation.features.tolist() == [[1, (100 - 3) / 2, -1]]
    assert federation.classes == ("k", "m", "n")
    assert "The 2 held-out rows with such a level" in federation.warnings[0]
    assert "only held-out rows have cannot be learnt: 'n'" in federation.warnings[1]


@pytest.mark.parametrize("shares", [{"a": 1, "b": 3}, {"a": 1, "b": 3, "c": 4}])
def test_a_held_out_clients_share_may_be_given_or_not(load, shares):
    test = {"column": "site", "values": ["c"], "by": "client"}
    assert load("site,y\nc,0\na,1\nb,2\n", test=test, shares=shares).shares.tolist() == [0.25, 0.75]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"test": BY_CLIENT | {"fraction": 0.04}}, "0.04 of the 10 clients rounds to none. Raise data.test.fraction"),
        (
            {"test": BY_ROW, "validation": {"fraction": 0.999}},
            "0.999 of the 80 rows that data.test leaves rounds to all of them. Lower data.validation.fraction",
        ),
        (
            {"test": BY_CLIENT | {"fraction": 0.9}, "validation": BY_CLIENT},
            "the one client that data.test leaves cannot be divided",
        ),
        ({"test": BY_COLUMN, "validation": BY_COLUMN}, "every row with one of its values is a test row"),
        ({"validation": {"column": "a", "values": list(range(7))}}, "no training rows: every row has one of its"),
        ({"validation": BY_COLUMN | {"by": "client"}}, "not in data.validation.values, though other rows of 's0' are"),
        ({"validation": {"column": "a", "values": [9]}}, "data.validation.values: no row has '9'"),
        ({"validation": {"column": "b", "values": [9]}}, "data.validation.column"),
        ({"validation": BY_ROW | {"by": "site"}}, "validation.by: should be 'row' or 'client'"),
    ],
)
def test_a_hold_out_that_cannot_be_made_names_the_cause(keys, message):
    with pytest.raises(InputError, match=message):
        loaded(**keys)
