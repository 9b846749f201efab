"""Folds of a loaded federation. Each row's feature is its number, and so names it."""

import numpy as np
import pytest

from mfgfl import InputError
from mfgfl.data.hold_outs import validation_folds
from mfgfl.data.loading import load_federation
from mfgfl.game.data_settings import Data

SIZES = [1, 2, 3, 40, 17, 1, 8]


def loaded(sizes=SIZES, **keys):
    sites = np.repeat([f"s{number}" for number in range(len(sizes))], sizes)
    table = {"site": sites, "x": np.arange(len(sites)), "y": np.arange(len(sites)) % 2}
    return load_federation(Data(table=table, client="site", target="y", model="logistic", standardize=False, **keys))


def contents(federation, split):
    names, rows = federation.clients + federation.held_out_clients, federation.splits[split]
    return list(zip(rows.features[:, 1], rows.targets, [names[owner] for owner in rows.owners], strict=True))


@pytest.mark.parametrize("count", [2, 5])
def test_folds_by_row_divide_each_client_evenly_and_leave_it_a_training_row(count):
    federation = loaded()
    folds = list(validation_folds(federation, count, seed=0))
    held = sorted(row for fold in folds for row in contents(fold, "validation"))
    assert held == [row for row in contents(federation, "train") if row[2] not in ("s0", "s5")]
    for fold in folds:
        assert sorted(contents(fold, "train") + contents(fold, "validation")) == contents(federation, "train")
        assert fold.clients == federation.clients
        assert fold.train.sizes.min() == 1
        assert len(fold.validation.targets) == 70 / count
        assert fold.validation.targets[fold.validation.of(3)].sum() == 20 / count
        np.testing.assert_allclose(fold.shares, fold.train.sizes / (72 - 70 / count))
    assert np.ptp([fold.validation.sizes for fold in folds], axis=0).max() == 1


def test_clients_of_one_size_do_not_all_give_a_fold_the_same_class():
    first = next(validation_folds(loaded([2] * 400), 2, seed=0))
    assert abs(first.validation.targets.sum() - 200) < 4 * np.sqrt(400 / 4)


@pytest.mark.parametrize("by", ["row", "client"])
def test_folds_follow_their_seed_and_hold_no_test_row(by):
    federation = loaded(test={"fraction": 0.2, "by": by})
    one, again, other = (list(validation_folds(federation, 3, seed, by)) for seed in (0, 0, 1))
    held = [[contents(fold, "validation") for fold in folds] for folds in (one, again, other)]
    assert held[0] == held[1] != held[2]
    for fold in one:
        assert fold.test is None
        assert sorted(contents(fold, "train") + contents(fold, "validation")) == contents(federation, "train")


def test_folds_by_client_hold_each_out_once_but_those_that_stay():
    folds = list(validation_folds(loaded(shares="uniform"), 3, seed=0, by="client", staying=[3]))
    assert sorted(name for fold in folds for name in fold.held_out_clients) == ["s0", "s1", "s2", "s4", "s5", "s6"]
    for fold in folds:
        assert {name for _, _, name in contents(fold, "validation")} == set(fold.held_out_clients)
        assert {name for _, _, name in contents(fold, "train")} == set(fold.clients)
        np.testing.assert_allclose(fold.shares, [1 / 5] * 5)


@pytest.mark.parametrize(("by", "count"), [("row", 3), ("client", 2)])
def test_there_are_no_more_folds_than_rows_or_clients(by, count):
    assert len(list(validation_folds(loaded([1, 3]), 10, 0, by))) == count


@pytest.mark.parametrize(
    ("sizes", "by", "message"),
    [([1, 1, 1], "row", "No client has a second training row"), ([9], "client", "needs two clients")],
)
def test_too_few_are_refused_before_any_fold_is_asked_for(sizes, by, message):
    with pytest.raises(InputError, match=message):
        validation_folds(loaded(sizes), 5, 0, by)
