"""Decimal marks, thousands separators and signs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mfgfl.data.tables.numbers import parse_number
from mfgfl.errors import InputError
from mfgfl.warnings import Code


def table(cells, delimiter=";", targets=None):
    rows = zip(["x", *cells], ["y", *(targets or ["1"] * len(cells))], ["site", *"a" * len(cells)], strict=True)
    return "".join(delimiter.join(f'"{cell}"' for cell in row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "2"], [1234.5, 2]),
        (["1.234,5", "2"], [1234.5, 2]),
        (["1\u202f234,5", "1 000"], [1234.5, 1000]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["0.125", "1.234"], [0.125, 1.234]),
        (["1,5E-03", ",5"], [0.0015, 0.5]),
        (["−1.5", "(2.5)", "3.5-", "+4", "５．５"], [-1.5, -2.5, -3.5, 4, 5.5]),
        (["$1,200.50", "-$3", "$-4"], [1200.5, -3, -4]),
        (["12,5 %", "50%"], [0.125, 0.5]),
        (["TRUE", "False", "true"], [1, 0, 1]),
    ],
)
def test_numbers_as_they_are_written(load, cells, values):
    assert load(table(cells)).train.features[:, 1].tolist() == values


@pytest.mark.parametrize(
    ("cell", "delimiter", "other", "value"),
    [
        ("1.234", ",", "1", 1.234),
        ("1.234", "\t", "1", 1.234),
        ("1.234", ";", "0.5", 1.234),
        ("1.234", ";", "0,5", 1234),
        ("1.234", "\t", "0,5", 1234),
        ("1,234", ";", "0,5", 1.234),
        ("1,234", ",", "0.5", 1234),
    ],
)
def test_other_columns_settle_the_decimal_mark(load, cell, delimiter, other, value):
    federation = load(table([cell], delimiter, [other]))
    assert federation.train.features[0, 1] == value
    assert any(warning.code == Code.THOUSANDS_SEPARATOR for warning in federation.warnings) == (value == 1234)


@pytest.mark.parametrize(
    ("cell", "delimiter", "other"),
    [("1.234", ";", "1"), ("1,234", ";", "1"), ("1,234", ",", "1"), ("1.234", ",", "0,5")],
)
def test_a_mark_that_nothing_settles_is_asked_for(load, cell, delimiter, other):
    with pytest.raises(InputError, match=r"line 2, column 'x'.*data\.decimal"):
        load(table([cell], delimiter, [other]))
    assert load(table([cell], delimiter), decimal=cell[1]).train.features[0, 1] == 1.234
    assert load(table([cell], delimiter), decimal=".,".replace(cell[1], "")).train.features[0, 1] == 1234


@pytest.mark.parametrize("odd", ["2,5", "1_000", "1,23,4", "1 2", "5%", "$5", "0x10", "--1", "1e", "5.-", "2²", "true"])
def test_one_odd_cell_is_pointed_at(load, odd):
    with pytest.raises(InputError, match="line 3, column 'x'"):
        load(table(["1.5", odd, "2.5"]))


def test_a_declared_mark_is_held_to(load):
    with pytest.raises(InputError, match=r"'1\.5' is not a number under data\.decimal"):
        load(table(["1.5"]), decimal=",")


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.floats(-1e15, 1e15), st.sampled_from([",.4f", ".17g", ".3e", ",.0f"]))
def test_formatted_numbers_read_back_in_both_conventions(value, style):
    text = format(value, style)
    expected = float(text.replace(",", ""))
    assert parse_number(text, ".")[0] == expected
    assert parse_number(text.translate(str.maketrans(".,", ",.")), ",")[0] == expected
