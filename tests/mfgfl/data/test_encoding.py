"""Features, targets and shares."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mfgfl.errors import InputError
from mfgfl.warnings import Code

TEST_PART = {"column": "part", "values": ["test"]}


def table(**columns):
    count = len(next(iter(columns.values())))
    columns = {"site": "a" * count, "y": range(count)} | columns
    return "".join("\t".join(map(str, row)) + "\n" for row in [columns, *zip(*columns.values(), strict=True)])


def test_test_rows_are_scaled_by_the_training_rows(load):
    federation = load(table(x=[1, 5, 11], part=["train", "train", "test"]), test=TEST_PART, standardize=True)
    assert federation.feature_mean.tolist() == [0, 3]
    assert federation.feature_scale.tolist() == [1, 2]
    assert federation.train.features.tolist() == [[1, -1], [1, 1]]
    assert federation.test.features.tolist() == [[1, 4]]


def test_without_an_intercept_the_fit_still_passes_through_zero(load):
    federation = load(table(x=[1, 7], y=[3, 21]), intercept=False, standardize=True)
    assert federation.feature_mean.tolist() == [0]
    assert_allclose(federation.feature_scale, [5])
    weights = np.linalg.lstsq(federation.train.features, federation.train.targets)[0]
    assert_allclose(weights / federation.feature_scale, [3])


@pytest.mark.parametrize("unit", [1e-180, 1e45])
def test_standardised_features_do_not_depend_on_units(load, unit):
    assert_allclose(load(table(x=[unit, 3 * unit]), standardize=True).train.features[:, 1], [-1, 1])


@pytest.mark.parametrize("x", [[0.1] * 3, [0.3, 0.1 + 0.2, 0.3]])
def test_a_constant_feature_becomes_zero(load, x):
    federation = load(table(x=x), standardize=True)
    assert_allclose(federation.train.features[:, 1], 0, atol=1e-15)
    assert "'x' is 0." in federation.warnings[0]


def test_the_commonest_level_is_the_baseline(load):
    federation = load(table(colour=["red", "green", "blue", "green"]))
    assert federation.feature_names == ("intercept", "colour=blue", "colour=red")
    assert federation.train.features.tolist() == [[1, 0, 1], [1, 0, 0], [1, 1, 0], [1, 0, 0]]


def test_without_an_intercept_the_first_text_keeps_every_level(load):
    federation = load(table(u="ppqq", v="rsrs"), intercept=False)
    assert federation.feature_names == ("u=p", "u=q", "v=s")
    assert np.linalg.matrix_rank(federation.train.features) == 3


def test_a_level_seen_only_in_test_rows_has_no_weight(load):
    federation = load(table(u="ppqz", part=["train"] * 3 + ["test"]), test=TEST_PART)
    assert federation.feature_names == ("intercept", "u=q")
    assert federation.test.features.tolist() == [[1, 0]]
    assert "line 5, column 'u': 'z' is in no training row" in federation.warnings[0]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["0", "1", "3+", "5"], r"'3\+' is not a number"),
        (["Male", "female", "male"], "only in case"),
        (["EU", "NA", "Asia"], "'NA' is a missing value"),
        (["12 kg", "13 kg", "14 kg"], "units"),
        (["31.01.2024", "01.02.2024"], "date"),
        (["15 Mar 2024", "2 Jan 2024"], "date"),
        ([f"P{number}" for number in range(8)], "identifiers"),
        ([f"town {number % 60}" for number in range(300)], "60 different texts"),
    ],
)
def test_doubtful_text_is_encoded_only_on_request(load, cells, message):
    with pytest.raises(InputError, match=rf"column 'x'.*{message}.*data\.categorical"):
        load(table(x=cells), features=["x"])
    assert len(load(table(x=cells), categorical=["x"]).feature_names) == len(set(cells))


def test_a_count_with_an_open_top_is_taken_as_categories(load):
    federation = load(table(x=["0", "1", "3+", "2"]), features=["x"])
    assert federation.feature_names == ("intercept", "x=1", "x=2", "x=3+")
    assert [warning.code for warning in federation.warnings] == [Code.TOP_CATEGORY]


def test_numeric_levels_go_by_value(load):
    federation = load(table(x=["10", "2.0", "2", "1", "1,000"]), categorical=["x"])
    assert federation.feature_names == ("intercept", "x=1", "x=1,000", "x=10")


@pytest.mark.parametrize("name", ["", "rownames", "Unnamed: 0", "index"])
def test_a_saved_index_is_left_out_with_a_warning(load, name):
    federation = load(f"{name},site,x,y\n4,a,1,2\n9,a,2,3\n")
    assert federation.feature_names == ("intercept", "x")
    assert federation.warnings[0].code == Code.INDEX_LEFT_OUT


def test_an_identifier_is_a_feature_only_by_name(load):
    with pytest.raises(InputError, match="'patient_id' looks like an identifier"):
        load(table(patient_id=[5, 3]))
    assert load(table(patient_id=[5, 3]), features=["patient_id"]).feature_names[1] == "patient_id"
    assert load(table(acid=[5, 3], index=[0.5, 0.7])).feature_names[1:] == ("acid", "index")
    assert load(table(woman=range(1, 13))).warnings[0].code == Code.ROW_NUMBER_AS_FEATURE


def test_an_encoding_too_large_is_refused_before_it_is_built(load):
    with pytest.raises(InputError, match="30,000 rows of 30,000 numbers"):
        load(table(x=[f"p{number}" for number in range(30_000)]), categorical=["x"])


@pytest.mark.parametrize(
    ("cells", "keys", "classes", "targets", "warns"),
    [
        (["Y", "N"], {}, ("N", "Y"), [1, 0], False),
        (["TRUE", "False"], {}, ("false", "true"), [1, 0], False),
        (["+1", "-1", "1.0"], {}, ("-1", "1"), [1, 0, 1], False),
        (["10", "9"], {}, ("9", "10"), [1, 0], False),
        (["sick", "well"], {}, ("sick", "well"), [0, 1], True),
        (["sick", "well"], {"positive": "sick"}, ("well", "sick"), [1, 0], False),
        (["0.0", "1.0"], {"positive": 0}, ("1", "0"), [1, 0], False),
    ],
)
def test_the_positive_class(load, cells, keys, classes, targets, warns):
    federation = load(table(y=cells), model="logistic", **keys)
    assert federation.classes == classes
    assert federation.train.targets.tolist() == targets
    assert bool(federation.warnings) == warns


@pytest.mark.parametrize(
    ("cells", "keys", "classes"),
    [
        (["cat", "dog", "eel"], {}, ("cat", "dog", "eel")),
        ([0, 1, 1], {}, ("0", "1")),
        ([0, 1, 2] * 2, {}, ("0", "1", "2")),
        ([0, 1, 2] * 2, {"task": "regression"}, ()),
        ([0.5, 1, 2], {}, ()),
        ([35, 47, 80] * 2, {}, ()),
        ([35, 47, 80], {"task": "classification"}, ("35", "47", "80")),
    ],
)
def test_what_an_mlp_predicts(load, cells, keys, classes):
    assert load(table(y=cells), model="mlp", **keys).classes == classes


@pytest.mark.parametrize(
    ("cells", "keys", "message"),
    [
        (["Y", "N"], {}, "line 2, column 'y'.*logistic"),
        ([0, 0, 1, 1, 9], {"model": "logistic"}, "line 6, column 'y': '9' is one of 3 classes"),
        ([1, 1], {"model": "logistic"}, "needs two"),
        ([0, 1], {"model": "logistic", "positive": "yes"}, "no class 'yes'"),
        ([0, 1, 2.5], {"model": "softmax"}, "line 4, column 'y': '2.5' is not a class"),
        ([0, 1, "unknown"], {"model": "softmax"}, "line 4, column 'y'"),
        (["cat", "cat", "Cat", "dog"], {"model": "softmax"}, "line 4, column 'y'.*only in case"),
        ([0, 1], {"features": ["Y"]}, "is the target"),
        ([0, 1], {"features": ["site", "SITE"]}, "listed twice"),
        ([0, 1], {"client": None}, "data.client is missing"),
        ([0, 1], {"target": None}, "data.target is missing"),
    ],
)
def test_an_unfit_target_or_role_is_refused(load, cells, keys, message):
    with pytest.raises(InputError, match=message):
        load(table(y=cells), **keys)


HELD_OUT_CLIENT = {"content": table(site="aaabc"), "test": {"column": "site", "values": ["c"]}}


@pytest.mark.parametrize(
    ("shares", "expected"), [("size", [0.75, 0.25, 0]), ("uniform", [0.5, 0.5, 0]), ({"b": 4, "a": 1}, [0.2, 0.8, 0])]
)
def test_shares(load, shares, expected):
    federation = load(**HELD_OUT_CLIENT, shares=shares)
    assert federation.shares.tolist() == expected
    assert federation.test.sizes.tolist() == [0, 0, 1]
    assert federation.warnings[0].code == Code.IDLE_CLIENTS


@pytest.mark.parametrize(
    ("shares", "message"),
    [
        ({"a": 1}, "lacks 'b'"),
        ({"a": 1, "b": 1, "d": 1}, "no client 'd'"),
        ({"a": 1, "b": 1, "c": 1}, "no training rows"),
        ({"a": 0, "b": 0}, "positive"),
        ({"a": -1, "b": 2}, "not negative"),
    ],
)
def test_unfit_shares_are_refused(load, shares, message):
    with pytest.raises(InputError, match=message):
        load(**HELD_OUT_CLIENT, shares=shares)
