"""CSV as people save it."""

import hashlib
import io

import numpy as np
import pytest

from mfgfl.data import size_limits
from mfgfl.data.loading import load_federation
from mfgfl.data.tables import regular_rows
from mfgfl.data.tables.files import read_file
from mfgfl.data.tables.table import Request
from mfgfl.errors import InputError
from mfgfl.game.data_settings import Data
from mfgfl.warnings import Code

CLEAN = "site,x,y\nZürich,1.5,10\nNA,-2,20\nZürich,1250.25,30\n007,0,40\n"
SAME_TABLE = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "aligned by spaces": "".join("{:>8} {:>9} {:<5}\n".format(*line.split(",")) for line in CLEAN.splitlines()),
    "spaces under a title": "Values of x and y at each site\n" + CLEAN.replace(",", " "),
    "commas under a title of as many words": "site and y\n" + CLEAN,
    "header as a comment": "# " + CLEAN,
    "comments above the header": "# From the site register\n#" + CLEAN.replace(",", " "),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "sep line": "sep=:\n" + CLEAN.replace(",", ":"),
    "title": 'The "site, y\ny\nExported,2024\n\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "spelling of names": CLEAN.replace("site,x,y", " SITE ,x, Y"),
    "padded cells": CLEAN.replace(",", " , "),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "rows end in a delimiter": CLEAN.replace("0\n", "0,\n"),
    "header ends in a delimiter": CLEAN.replace("y\n", "y,\n"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "thousands": CLEAN.replace("1250.25", '"1,250.25"'),
    "repeated header": CLEAN.replace("007", "site,x,y\n007"),
    "mixed unicode forms": CLEAN.replace("Zürich,1250", "Zu\u0308rich,1250"),
}


@pytest.mark.parametrize("content", SAME_TABLE.values(), ids=SAME_TABLE)
def test_every_way_to_save_a_table_gives_its_values(load, content):
    federation = load(content)
    assert federation.clients == ("Zürich", "NA", "007")
    assert federation.feature_names == ("intercept", "x")
    assert federation.train.features.tolist() == [[1, 1.5], [1, 1250.25], [1, -2], [1, 0]]
    assert federation.train.targets.tolist() == [10, 30, 20, 40]
    assert federation.train.starts.tolist() == [0, 2, 3, 4]
    assert federation.warnings == ()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\nsite,x,y\na,1,2\n\nb,,3\n", r"t.csv, line 6, column 'x': .*missing = \"drop\""),
        ('site,x,y\n"a\nb",1,2\nb,NA,3\n', "line 4, column 'x': 'NA' is a missing value"),
        ("site,x,y\na,1,2\nb,two,3\n", "line 3, column 'x': 'two' is not a number.*categorical"),
        ("site,x,y\na,two,2\nb,1,3\n", "line 2, column 'x': 'two' is not a number"),
        ("site,x,y\na,1,2\nb,1,-inf\n", "line 3, column 'y': '-inf' is not a finite"),
        ("site,x,y\na,1,2\nb,1,1e999\n", "line 3, column 'y'.*not a finite"),
        ("site,x,y\na,1,2\nb,1\n", "line 3: this row has 2 fields.*column 'y'"),
        ("site,x,y\na,1,5,2\nb,1,5,3\n", "line 2: this row has 4 fields"),
        ("site,x,y,note\na,1,2,\nb,1,5,3,\nc,1,2,\n", "line 3: this row has 5 fields"),
        ("site,x,y,\na,1,2,\nb,1,5,3\n", "line 3: '3' lies past the last column, 'y'"),
        ("site,x,y\na,1,2\n,1,2\n", "line 3, column 'site': the row has no client"),
        ("site,x,y\na,1,2\nb,2,2\nTotal,3,4\n", "line 4, column 'site': 'Total' looks like a totals row"),
        ('site,x,y\n"a,1,2\nb,1,2\n', "line 2: a quotation mark"),
        ('site,x,y\n"a,1,2\nb,1,2\nc",1,2\n', "line 2: a quotation mark"),
        ("site,x,x,y\na,1,2,3\n", "columns 2 and 3 are each called 'x'"),
        ("a,1,2\nsite,x,y\nb,1,2\n", "line 1: this looks like data"),
        ("sight;x;y\na;1;2\n", "data.client: t.csv has no column 'site'. Did you mean 'sight'"),
        ("sight x y\na 1 2\n", "no column 'site'. Did you mean 'sight'"),
        ("site x y\nNew York 1 2\nBern 1 2\nRome 1 2\n", "line 2: this row has 4 fields"),
        ("site blood pressure y\na 1 2\nb 1 2\n", "line 2: this row has 3 fields, and the header has 4"),
        ("site,x,y\n", "no rows"),
        ("\n\n", "is empty"),
        ("", "is empty"),
        (bytes(range(256)) * 4, "not text"),
    ],
)
def test_a_broken_table_is_refused_at_its_line(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("columns", [[], ["x", "site", "y"]])
def test_numpys_savetxt_is_read(load, delimiter, columns):
    rows = [[1, 1, 2], [-2.5, 1, -5], [3, 2, 6]]
    np.savetxt(content := io.BytesIO(), rows, delimiter=delimiter, header=delimiter.join(["x", "site", "y"]))
    federation = load(content.getvalue(), "t.txt", columns=columns)
    assert federation.feature_names == ("intercept", "x")
    assert federation.train.sizes.tolist() == [2, 1]
    assert np.polyfit(federation.train.features[:, 1], federation.train.targets, 1) == pytest.approx([2, 0])


@pytest.mark.parametrize(("name", "keys"), [("# of visits", {}), ("#", {}), ("#beds", {"features": ["#beds"]})])
def test_a_name_may_start_with_a_number_sign(load, name, keys):
    assert load(f"{name},site,y\n5,a,1\n3,a,2\n", **keys).feature_names == ("intercept", name)


def test_faults_in_unused_columns_do_not_matter(load):
    federation = load("site,note,note,x,y,,\na,,?,1,2,,checked\nb,3,four,5,6,,\n", features=["x"])
    assert federation.train.features[:, 1].tolist() == [1, 5]


def test_an_exact_name_wins_over_a_similar_one(load):
    assert load("site,Y,y\na,1,2\n").train.targets.tolist() == [2]
    assert load("site,Win Pct,y\na,1,2\n", features=["win_pct"]).feature_names == ("intercept", "win_pct")


def test_dropped_rows_are_counted_and_later_lines_keep_their_numbers(load):
    federation = load("site,x,y\na,?,1\nb,2,2\n,3,3\nb,4,\nc,5,5\n", missing="drop")
    assert federation.clients == ("b", "c")
    assert federation.train.targets.tolist() == [2, 5]
    assert federation.warnings[0].code == Code.DROPPED_ROWS
    assert "Dropped 3 of 5 rows" in federation.warnings[0]
    with pytest.raises(InputError, match="line 4, column 'x': 'oops'"):
        load("site,x,y\na,?,1\nb,2,2\nb,oops,3\n", missing="drop")


@pytest.mark.parametrize("name", ["Total", "a Total", "A", "a."])
def test_a_doubtful_client_is_kept_with_a_warning(load, name):
    federation = load(f"site,y\na,1\na,2\n{name},3\nb,4\n")
    assert federation.clients == ("a", name, "b")
    assert "line 4" in federation.warnings[0]


def test_invisible_differences_make_no_second_client(load):
    federation = load("site,y\nNew\u00a0York,1\nBern\0,2\nNew York,3\nNew York,4\nBern,5\n", encoding="utf-8")
    assert federation.clients == ("New York", "Bern")
    assert federation.train.targets.tolist() == [1, 3, 4, 2, 5]


def test_another_encoding_is_named(load):
    content = "site,y\nМосква,1\n".encode("cp1251")
    assert load(content, encoding="cp1251").clients == ("Москва",)
    with pytest.raises(InputError, match="line 2: this is not utf-8"):
        load(content, encoding="utf-8")
    with pytest.raises(InputError, match="not an encoding"):
        load(content, encoding="russian")


def test_the_checksum_is_of_the_bytes(load):
    assert load(CLEAN).sha256 == hashlib.sha256(CLEAN.encode()).hexdigest()


def test_what_is_no_readable_file_is_refused(load, tmp_path, monkeypatch):
    for path, message in ((tmp_path / "absent.csv", "cannot read"), (tmp_path, "holds no CSV")):
        with pytest.raises(InputError, match=message):
            load_federation(Data(file=path, client="site", target="y"))
    with pytest.raises(InputError, match="as CSV, xlsx or Parquet"):
        load(CLEAN, name="t.xls")
    monkeypatch.setattr(size_limits, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="the limit is"):
        load(CLEAN)


@pytest.mark.parametrize("length", [200_000, 3_000_000])
@pytest.mark.parametrize("field", ["{}", '"{}\n"'])
def test_a_long_field_is_read(load, field, length):
    content = "site,note,y\na,{},1\nb,,2\n".format(field.format("z" * length))
    assert load(content, features=[]).train.targets.tolist() == [1, 2]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    ("last", "value"), [("0.25", 0.25), (" 7 ", 7), ("1 000", 1000), ("−2", -2), ('"1,250.5"', 1250.5)]
)
def test_a_late_cell_in_another_style_changes_no_other(load, monkeypatch, line_end, last, value):
    monkeypatch.setattr(regular_rows, "_BLOCK_BYTES", 1)
    numbers = np.random.default_rng(0).normal(size=2000).tolist()
    lines = ["site,y", *(f"a,{number!r}" for number in numbers), ",", "site,y", f"a,{last}"]
    assert load(line_end.join(lines)).train.targets.tolist() == [*numbers, value]


@pytest.mark.parametrize(
    ("last", "message"), [("NA", "'NA' is a missing"), ("x", "'x' is not a number"), ("0,5", "'0,5' does not have")]
)
def test_a_late_fault_is_pointed_at(load, monkeypatch, last, message):
    monkeypatch.setattr(regular_rows, "_BLOCK_BYTES", 1)
    with pytest.raises(InputError, match=f"line 5003, column 'y': {message}"):
        load("site;y\n" + "a;0.5\n" * 5000 + f"\na;{last}\n")


@pytest.mark.parametrize("content", ["site,x,y\na,1.234,NA\na,2.345,0.5\n", "site;x;y\na; 0,5;\na;2;1e3\n"])
def test_plain_numbers_are_not_looked_at_singly(content):
    table = read_file(content.encode(), "t.csv", Request(wanted=("site", "y"), labels=("site",)))
    assert [column.is_typed for column in table.columns] == [False, True, True]


def test_a_table_past_the_memory_limit_is_refused_before_it_is_parsed(load, monkeypatch):
    monkeypatch.setenv("MFGFL_MAX_GB", "0.31")
    assert load("site,y\n" + "a,1\n" * 1000).train.sizes.tolist() == [1000]
    with pytest.raises(InputError, match=r"Reading t\.csv needs about 0\.\d+ GB"):
        load("site,y\n" + "a,1\n" * 200_000 + "a,oops\n")


@pytest.mark.parametrize("start", ["BMI", "BM", "ID3", "MZ"])
def test_a_header_may_start_as_a_binary_file_does(load, start):
    assert load(f"{start},site,y\n22.5,a,1\n31,a,2\n").feature_names == ("intercept", start)


@pytest.mark.parametrize(("letter", "name"), [("\x1b", r"U\+001B \(escape\)"), ("\x1a", r"U\+001A")])
def test_a_control_character_is_named(load, letter, name):
    with pytest.raises(InputError, match=f"line 3: remove the invisible control character {name}"):
        load(f"site,y\na,1\nb{letter},2\n")
