"""Tables with no header."""

import pytest

import mfgfl
from mfgfl.errors import InputError

POOLED = {"client": None, "partition": {"kind": "iid", "clients": 1}}


def test_the_first_row_is_not_lost(tmp_path):
    (path := tmp_path / "t.csv").write_text("0,7\n1,8\n1,9\n0,6\n")
    data = {"file": path, "target": "0", "features": [], **POOLED}
    training = {"algorithm": "fedsgd", "rounds": 200, "step": 0.5}
    with pytest.raises(InputError, match=r"line 1: the header looks like data.*data\.columns"):
        mfgfl.train(mfgfl.Game(data=data, training=training))
    run = mfgfl.train(mfgfl.Game(data=data | {"columns": ["0", "1"]}, training=training))
    assert run.summary()["coefficients"]["intercept"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ("a,1.5,10\nb,2,20\n", {}),
        ("low,red,yes\nlow,blue,no\nhigh,red,no\n", {}),
        ("a;1,5;?;10\na;2;3;20\n", {"client": "a", "target": "10"}),
        ("0,1\n1,1\n0,0\n", {"target": "1", **POOLED}),
    ],
)
def test_data_in_place_of_a_header_is_refused(load, content, keys):
    with pytest.raises(InputError, match=r"looks like data.*data\.columns"):
        load(content, **keys)


@pytest.mark.parametrize(
    ("content", "target"),
    [("0,1,2\n0,1,2\n5,5,3\n", "2"), ("0,1\n0.5,2\n1,3\n", "1"), ("2018,2019\n1,2\n4,3\n", "2019")],
)
def test_numbers_can_name_columns_and_no_row_is_taken_for_them(load, content, target):
    assert sorted(load(content, target=target, **POOLED).train.targets) == [2, 3]


@pytest.mark.parametrize(
    "content",
    [
        "a,1.5,10\nb,2,20\n",
        "\ufeffa;1,5;10\r\nb;2;20",
        "A title\n\na\t1.5\t10\nb\t2\t20\n",
        "a, 1.5, 10,\nb, 2, 20,\n",
        "  a   1.5  10\n  b   2    20\n",
        "Site,x,y\na,1.5,10\nb,2,20\n",
    ],
)
def test_columns_name_a_table(load, content):
    federation = load(content, columns=["site", "x", "y"])
    assert federation.clients == ("a", "b")
    assert (federation.train.features.tolist(), federation.train.targets.tolist()) == ([[1, 1.5], [1, 2]], [10, 20])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,1,2,3\nb,1,2,3\n", r"line 1: this row has 4 fields, and data\.columns has 3"),
        ("a,1\nb,1,2\n", r"line 1: this row has 2 fields, and data\.columns has 3"),
        ("place,u,v\na,1,2\n", "line 1, column 'y': 'v' is not a number"),
    ],
)
def test_columns_that_do_not_fit_are_refused(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content, columns=["site", "x", "y"])


def test_a_first_row_of_two_lines_is_no_title(load):
    assert load('"a\nb",1\nc,2\n', columns=["site", "y"]).clients == ("a\nb", "c")
