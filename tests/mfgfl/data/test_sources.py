"""Workbooks, Parquet, LEAF, DataFrames and arrays."""

import datetime
import io
import json
import tomllib
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from mfgfl.data.loading import load_federation
from mfgfl.errors import InputError
from mfgfl.game.data_settings import Data
from mfgfl.game.game import Game

FRAME = pd.DataFrame({"site": [7, 8, 7], "x": [1.234, 2.5, -1], "on": [True, False, False], "y": [1, 2, 3]})


def from_memory(table, **keys):
    return load_federation(Data(table=table, **{"client": "site", "target": "y", "standardize": False, **keys}))


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def edited(content, *changes):
    """The workbook with pieces of its XML replaced, as other programs would have written them."""
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result := io.BytesIO(), "w") as new:
        parts = {name: old.read(name).replace(b"<v></v>", b"<v />") for name in old.namelist()}
        for before, after in changes:
            assert any(before in part for part in parts.values())
            parts = {name: part.replace(before, after) for name, part in parts.items()}
        for name, part in parts.items():
            new.writestr(name, part)
    return result.getvalue()


def test_every_source_gives_the_same_federation(load):
    rows = [["A title"], [], list(FRAME), *FRAME.astype(object).to_numpy().tolist()]
    for federation in (
        load(FRAME.to_csv(index=False)),
        load(FRAME.to_parquet(), "t.parquet"),
        load(FRAME.set_index("site").to_parquet(), "t.parquet"),
        load(workbook(Notes=[["y is the target"]], Rows=rows), "t.xlsx"),
        from_memory(FRAME),
        from_memory(FRAME.set_index("site")),
        from_memory(FRAME.convert_dtypes()),
        from_memory(FRAME.astype({"site": float})),
        from_memory(FRAME.astype({"site": "category"}), features=FRAME.columns[1:3]),
        from_memory(FRAME.to_dict("list")),
        from_memory({name: values.to_numpy() for name, values in FRAME.items()}),
    ):
        assert federation.clients == ("7", "8")
        assert federation.feature_names == ("intercept", "x", "on")
        assert federation.train.features.tolist() == [[1, 1.234, 1], [1, -1, 0], [1, 2.5, 0]]
        assert federation.train.features.flags.c_contiguous
        assert federation.train.targets.tolist() == [1, 3, 2]
        assert federation.warnings == ()


def test_a_matrix_gives_numbered_columns_and_is_left_untouched():
    x = np.array([[1.0, 2.0], [3.0, 6.0]])
    federation = from_memory({"site": ["a", "b"], "x": x, "y": np.ones((2, 1))}, standardize=True)
    assert federation.feature_names == ("intercept", "x1", "x2")
    assert federation.train.features.tolist() == [[1, -1, -1], [1, 1, 1]]
    assert x.tolist() == [[1, 2], [3, 6]]


def test_long_integer_names_stay_apart(load):
    frame = pd.DataFrame({"site": pd.array([2**60, 2**60 + 1, None], dtype="Int64"), "y": [1, 2, 3]})
    for federation in (from_memory(frame, missing="drop"), load(frame.to_parquet(), "t.parquet", missing="drop")):
        assert federation.clients == (str(2**60), str(2**60 + 1))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.array([1, np.nan]), "row 1, column 'x': the value is missing"),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), "row 1, column 'x': the value is missing"),
        ([1, pd.NA], "row 1, column 'x': the value is missing"),
        (np.array([1, np.inf]), "row 1, column 'x'.*not a finite"),
        ([1, 2, 3], "'x' has 3 rows"),
        (np.ones((2, 2, 2)), "shape"),
        ([[1, 2], [3]], "compound"),
        (np.array([1j, 2]), "compound"),
        (np.array(["2024-01-01", "2024-01-02"], dtype="datetime64[ns]"), "is a date"),
        (np.array([1, 2], dtype="timedelta64[ns]"), "is a date or a time"),
        (pd.Series(pd.to_timedelta([1, 2], unit="D")), "is a date or a time"),
    ],
)
def test_unusable_arrays_are_refused(x, message):
    with pytest.raises(InputError, match=message):
        from_memory({"site": ["a", "b"], "x": x, "y": [1, 2]})


def test_series_in_different_orders_are_not_paired_by_position():
    with pytest.raises(InputError, match="different indexes"):
        from_memory({"site": FRAME.site, "y": FRAME.y[::-1]})


def test_the_checksum_follows_the_values():
    assert from_memory(FRAME).sha256 == from_memory(FRAME.copy()).sha256 != from_memory(FRAME.assign(y=0)).sha256


def test_a_stored_game_asks_for_its_table_again():
    game = Game(data=Data(table=FRAME, client="site", target="y")).updated({"data.l2": 0.5})
    assert load_federation(game.data).clients == ("7", "8")
    with pytest.raises(InputError, match=r"compare\(result, game=game\)"):
        load_federation(Game(**tomllib.loads(game.to_toml())).data)


def test_workbook_dates_can_mark_test_rows_but_are_no_feature(load):
    rows = [["site", "day", "y"], ["a", datetime.datetime(2024, 1, 2), 1], ["a", datetime.date(2024, 1, 3), 2]]
    for value in ("2024-01-03", datetime.date(2024, 1, 3)):
        federation = load(workbook(S=rows), "t.xlsx", test={"column": "day", "values": [value]})
        assert federation.test.targets.tolist() == [2]
    with pytest.raises(InputError, match="sheet 'S', row 2, column 'day': '2024-01-02' is a date"):
        load(workbook(S=rows), "t.xlsx")


def test_a_formula_needs_a_calculated_value(load):
    content = workbook(S=[["site", "y"], [], ["a", 0], ["a", "=2-2"]])
    with_zero = edited(content, (b"<v />", b"<v>0</v>"))
    for uncalculated in (content, with_zero):
        with pytest.raises(InputError, match="row 4, column 'y': this formula has no saved value"):
            load(uncalculated, "t.xlsx", missing="drop")
    assert load(edited(with_zero, (b'fullCalcOnLoad="1"', b"")), "t.xlsx").train.targets.tolist() == [0, 0]


def test_a_wrong_recorded_extent_loses_no_rows(load):
    content = edited(workbook(S=[["site", "y"], ["a", 1], ["a", 2]]), (b'ref="A1:B3"', b'ref="A1:B2"'))
    assert load(content, "t.xlsx").train.targets.tolist() == [1, 2]


def test_two_fitting_sheets_need_a_choice(load):
    content = workbook(**{"2023": [["site", "y"], ["a", 1]], "2024": [["site", "y"], ["b", 2]]})
    assert load(content, "t.xlsx", sheet=2024).clients == ("b",)
    with pytest.raises(InputError, match=r"data\.sheet"):
        load(content, "t.xlsx")
    with pytest.raises(InputError, match="no sheet '2025'"):
        load(content, "t.xlsx", sheet="2025")


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.json"])
def test_a_truncated_file_is_refused(load, name):
    whole = {"t.xlsx": workbook(S=[["y"]]), "t.parquet": FRAME.to_parquet(), "t.json": leaf().encode()}[name]
    with pytest.raises(InputError, match=name):
        load(whole[: len(whole) // 2], name)


def leaf(**changes):
    samples = {"a": {"x": [[1, 2], [3, 4.5]], "y": [4.0, 0.0]}, "b": {"x": [[5, 6]], "y": [1]}, "c": {"x": [], "y": []}}
    return json.dumps({"users": ["b", "c", "a"], "num_samples": [1, 0, 2], "user_data": samples | changes})


@pytest.mark.parametrize("model", ["softmax", "mlp"])
def test_leaf_keeps_its_users_and_class_indices(load, model):
    federation = load(leaf(), "t.json", client=None, target=None, model=model)
    assert federation.clients == ("b", "c", "a")
    assert federation.train.features.tolist() == [[1, 5, 6], [1, 1, 2], [1, 3, 4.5]]
    assert federation.train.targets.tolist() == [1, 4, 0]
    assert federation.classes == ("0", "1", "2", "3", "4")
    assert federation.shares.tolist() == [1 / 3, 0, 2 / 3]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"b": {"x": [[5]], "y": [1]}}, "user 'a', sample 1: x has 2 values"),
        ({"b": {"x": [[5, None]], "y": [1]}}, "user 'b', sample 1, column 'x2': the value is missing"),
        ({"b": {"x": [[5, 6]], "y": []}}, "1 samples in `x` and 0 in `y`"),
        ({"b": {"x": [], "y": []}}, "num_samples"),
        ({"b": {"x": [[[5], [6]]], "y": [1]}}, "flat list"),
        ({"b": None}, "user 'b' needs"),
        ({"d": {"x": [], "y": []}}, "not in `users`"),
    ],
)
def test_inconsistent_leaf_is_refused(load, changes, message):
    with pytest.raises(InputError, match=message):
        load(leaf(**changes), "t.json", client=None, target=None, model="softmax")


def test_leaf_labels_may_each_be_in_a_list(load):
    nested = leaf(a={"x": [[1, 2], [3, 4.5]], "y": [[-1.0], [1.0]]}, b={"x": [[5, 6]], "y": [[1]]})
    federation = load(nested, "t.json", client=None, target=None, model="logistic")
    assert (federation.classes, federation.train.targets.tolist()) == (("-1", "1"), [1, 0, 1])
    with pytest.raises(InputError, match="y a single value"):
        load(leaf(b={"x": [[5, 6]], "y": [[0, 1]]}), "t.json", client=None, target=None)


@pytest.mark.parametrize(
    ("written", "client"),
    [("a_x000D_", "a"), ("a_x0009_", "a"), ("_x0041_B", "AB"), ("_xD83D__xDE00_", "😀"), ("_x005F_x000D_", "_x000D_")],
)
def test_a_workbooks_escapes_are_undone(load, written, client):
    content = workbook(S=[["site", "Y"], ["a", 1], ["other", 2]])
    federation = load(edited(content, (b">other<", f">{written}<".encode()), (b">Y<", b">y_x000D_<")), "t.xlsx")
    assert federation.clients == tuple(dict.fromkeys(["a", client]))


def test_a_strict_workbook_is_read(load):
    content = edited(
        workbook(S=[["site", "y"], ["a", 1.5]]),
        (b"schemas.openxmlformats.org/spreadsheetml/2006/", b"purl.oclc.org/ooxml/spreadsheetml/"),
        (b"schemas.openxmlformats.org/officeDocument/2006/", b"purl.oclc.org/ooxml/officeDocument/"),
    )
    assert load(content, "t.xlsx").train.targets.tolist() == [1.5]


def test_a_workbook_may_lack_a_header(load):
    content = workbook(S=[["A title"], [None, "a", 1.5], [None, "a", 2]])
    assert load(content, "t.xlsx", columns=["site", "y"]).train.targets.tolist() == [1.5, 2]
    with pytest.raises(InputError, match=r"row 2: the header looks like data.*data\.columns"):
        load(content, "t.xlsx")


def parquet(**columns):
    pyarrow.parquet.write_table(pa.table({"site": ["a", "b"], **columns, "y": [1.0, 2.0]}), content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([253402300799 * 10**6, 0], pa.timestamp("us", "Asia/Tokyo")), "is a date"),
        (pa.array([10**17 * 3, 0], pa.timestamp("us")), "is a date"),
        (pa.array([1, 2], pa.timestamp("ns", "Nowhere/City")), "is a date"),
        (pa.array([3_000_000, 0], pa.date32()), "is a date"),
        (pa.array([2**62, 1], pa.duration("s")), "is a date or a time"),
        (pa.array([1, 2], pa.time64("ns")), "is a date or a time"),
        (pa.array([[1], [2, 3]]), "compound"),
        (pa.array([{"k": 1}, None]), "compound"),
        (pa.nulls(2), "missing"),
        (pa.array([1.5, None]), "row 2, column 'x': the value is missing"),
    ],
    ids=range(10),
)
def test_any_parquet_column_can_be_left_out_or_is_refused_for_what_it_is(load, column, message):
    assert load(parquet(x=column), "t.parquet", features=[]).train.targets.tolist() == [1, 2]
    with pytest.raises(InputError, match=message):
        load(parquet(x=column), "t.parquet")


@pytest.mark.parametrize("kind", [pa.int8(), pa.uint64(), pa.float32(), pa.decimal128(25, 2), pa.string(), pa.bool_()])
def test_parquet_numbers_of_any_type(load, kind):
    column = pa.array([0, 1]).cast(kind)
    for stored in (column, column.dictionary_encode()):
        assert load(parquet(x=stored), "t.parquet").train.features[:, 1].tolist() == [0, 1]


def test_a_parquet_range_index_can_be_the_client(load):
    content = pd.DataFrame({"y": [1, 2]}, index=pd.RangeIndex(10, 30, 10, name="site")).to_parquet()
    assert load(content, "t.parquet").clients == ("10", "20")


@pytest.mark.parametrize("text", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.binary()])
def test_parquet_in_any_encoding(load, text, kind):
    table = pa.table({"site": pa.array(["Bern", "Berlin", "Bern"], kind), "x": [1, 2, 3], "y": [0.5, 1.5, 2.5]})
    encodings = {"site": text, "x": "DELTA_BINARY_PACKED", "y": "BYTE_STREAM_SPLIT"}
    keys = {"use_dictionary": False, "data_page_version": "2.0", "row_group_size": 2}
    pyarrow.parquet.write_table(table, content := io.BytesIO(), column_encoding=encodings, **keys)
    federation = load(content.getvalue(), "t.parquet")
    assert federation.clients == ("Bern", "Berlin")
    assert (federation.train.features[:, 1].tolist(), federation.train.targets.tolist()) == ([1, 3, 2], [0.5, 2.5, 1.5])
