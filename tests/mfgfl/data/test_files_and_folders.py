"""Compressed files, and folders with a table for each client."""

import gzip
import hashlib
import io
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

import mfgfl
from mfgfl.data import size_limits
from mfgfl.data.loading import load_federation
from mfgfl.errors import InputError
from mfgfl.game.data_settings import Data
from mfgfl.results.result import Origin
from mfgfl.warnings import Code

TABLE = b"site,x,y\na,1.5,10\nb,2,20\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv.gz", gzip.compress(TABLE)),
        ("T.TSV.GZ", gzip.compress(TABLE.replace(b",", b"\t").decode().encode("utf-16"))),
        ("joined.gz", gzip.compress(TABLE[:14]) + gzip.compress(TABLE[14:])),
        ("unpacked by a browser.csv.gz", TABLE),
    ],
    ids=range(4),
)
def test_gzip_is_read(load, name, content):
    federation = load(content, name)
    assert (federation.train.features.tolist(), federation.train.targets.tolist()) == ([[1, 1.5], [1, 2]], [10, 20])
    assert federation.sha256 == hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize("damage", [lambda whole: whole[:-9], lambda whole: whole[:-8] + bytes(8)])
def test_damaged_gzip_is_refused(load, damage):
    with pytest.raises(InputError, match="damaged gzip"):
        load(damage(gzip.compress(TABLE)), "t.csv.gz")


def test_gzip_past_the_limit_is_refused_without_being_kept(load, monkeypatch):
    load(TABLE)
    monkeypatch.setattr(size_limits, "MAX_FILE_BYTES", 5 * 10**7)
    content = gzip.compress(b"1,2\n" * 10**6) * 1000
    tracemalloc.start()
    with pytest.raises(InputError, match=r"unpacked, is too large: the limit is 0\.05 GB"):
        load(content, "t.csv.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15e6


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "clients"

    def write(files, **keys):
        path.mkdir(exist_ok=True)
        for name, content in files.items():
            (path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Data(file=path, **{"target": "y", "standardize": False, **keys})

    return write


def test_each_table_of_a_folder_is_a_client_whatever_its_form(folder):
    files = {
        "site10.csv": "Y;X\n3;2,5\n",
        "site2.csv.gz": gzip.compress(b"x,y\n0.5,1\n1.5,2\n"),
        "007.parquet": pd.DataFrame({"x": [7], "y": [0]}).to_parquet(),
        "St. Gallen.TSV": "x\ty\n",
        **dict.fromkeys((".DS_Store", "._site2.csv", "~$site3.xlsx", "README.txt", "game.toml", "run.h5"), "junk"),
    }
    federation = load_federation(folder(files))
    assert federation.clients == ("007", "St. Gallen", "site2", "site10")
    assert federation.train.features.tolist() == [[1, 7], [1, 0.5], [1, 1.5], [1, 2.5]]
    assert (federation.train.targets.tolist(), federation.train.sizes.tolist()) == ([0, 1, 2, 3], [1, 0, 2, 1])


def test_a_folder_can_be_headerless_pooled_or_have_its_own_client_column(folder):
    keys = {"files": {"p1.data": "u,1\nv,2\n", "p2.data": "u,3\n"}, "columns": ["g", "y"], "features": []}
    assert load_federation(folder(**keys)).train.sizes.tolist() == [2, 1]
    assert load_federation(folder(**keys, client="g")).train.targets.tolist() == [1, 3, 2]
    assert load_federation(folder(**keys, partition={"kind": "iid", "clients": 1})).train.sizes.tolist() == [3]
    assert load_federation(folder(**keys, test={"column": "file name", "values": ["p2"]})).test.targets.tolist() == [3]


def test_a_level_and_a_decimal_mark_are_shared_by_the_files(folder):
    files = {"a.csv": "g;x;y\n1;0,5;1\n", "b.csv": "g;x;y\nu;1,234;2\n"}
    federation = load_federation(folder(files, categorical=["g"]))
    assert federation.feature_names == ("intercept", "g=u", "x")
    assert federation.train.features.tolist() == [[1, 0, 0.5], [1, 1, 1.234]]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"a.csv": "x,y\n1,2\n\n,3\n"}, r"clients/a.csv, line 4, column 'x': the value is missing"),
        ({"c.csv": "x,y\n1,2\nlow,3\n"}, r"clients/c.csv, line 3, column 'x': 'low' is not a number"),
        ({"c.csv": "y\n1\n"}, r"clients/c.csv, line 2, column 'x': this file lacks the column"),
        ({"c.csv": "p,q\n1,2\n"}, r"clients/c.csv has no column 'y'"),
        ({"a.csv": "x,y\n1,2\nTotal,2\n"}, r"clients/a.csv, line 3, column 'x': 'Total' looks like a totals row"),
        ({"c.csv": "x;y\n1.234;2\n"}, r"clients/c.csv, line 2.*data\.decimal"),
        ({"b.tsv": "x\ty\n1\t2\n"}, "b.csv and b.tsv are both the client 'b'"),
        ({"c.xls": "old"}, "Save clients/c.xls as CSV"),
        ({"c.csv": ""}, "clients/c.csv is empty"),
    ],
)
def test_a_fault_in_a_folder_names_its_file(folder, other, message):
    with pytest.raises(InputError, match=message):
        load_federation(folder({"b.csv": "x,y\n0.5,2\n", **other}))


def trained_slope(data, name):
    training = {"algorithm": "fedsgd", "rounds": 300, "step": 0.5}
    game = mfgfl.Game(data=data, training=training).updated({"data.standardize": True})
    return mfgfl.train(game).summary()["coefficients"][name]


POINTS = "dose,y\n1.125,11\n2.375,24\n3.625,36\n"
COMMAS = "dose;y\n1,875;19\n2,125;21\n4,375;44\n"
DOSES = [1.125, 2.375, 3.625, 1.875, 2.125, 4.375]


def test_each_file_has_its_own_decimal_mark(folder):
    slope = np.polyfit(DOSES, [11, 24, 36, 19, 21, 44], 1)[0]
    assert slope == pytest.approx(10.060958, abs=1e-6)
    assert trained_slope(folder({"Leeds.csv": POINTS, "Ulm.csv": COMMAS}), "dose") == pytest.approx(slope)


@pytest.mark.parametrize(("mark", "file"), [(".", "Ulm"), (",", "Leeds")])
def test_one_declared_mark_is_not_forced_on_files_that_differ(folder, mark, file):
    with pytest.raises(InputError, match=rf"{file}\.csv, line 2.*data\.decimal cannot settle"):
        load_federation(folder({"Leeds.csv": POINTS, "Ulm.csv": COMMAS}, decimal=mark))


@pytest.mark.parametrize(
    ("first", "second", "values"),
    [
        ("x\ty\n0.5\t1\n", "x\ty\n0,25\t1\n", [0.5, 0.25]),
        ('x,y\n"1,250.5",1\n', "x;y\n1.250,5;1\n", [1250.5, 1250.5]),
        ("x;y\n1.125;0.5\n", "x;y\n1,875;0,5\n", [1.125, 1.875]),
        ("x,y\n0.5,1\n", "x;y\n1.875;0,5\n", [0.5, 1875]),
        ("x,y\n12.5%,1\n", "x;y\n12,5 %;1\n", [0.125, 0.125]),
        ("x,y\n,1\n1.125,1\n", "x;y\n;1\n1,875;1\n", [1.125, 1.875]),
        ("x,y\n,1\n", "x;y\n0,5;1\n", [0.5]),
    ],
)
def test_a_files_own_cells_settle_its_mark(folder, first, second, values):
    federation = load_federation(folder({"a.csv": first, "b.csv": second}, missing="drop"))
    assert federation.train.features[:, 1].tolist() == values


def test_another_file_never_makes_a_mark_a_thousands_separator(folder):
    files = {"a.tsv": "x\ty\n1.125\t1\n", "b.tsv": "x\ty\n0,875\t1\n"}
    with pytest.raises(InputError, match=r"a\.tsv, line 2.*Only if all files have the same"):
        load_federation(folder(files))
    declared = load_federation(folder(files, decimal=","))
    assert declared.train.features[:, 1].tolist() == [1125, 0.875]
    assert [warning.code for warning in declared.warnings] == [Code.THOUSANDS_SEPARATOR]


@pytest.mark.parametrize("name", ["c.gz", "Licence office.csv", "License.csv", "Requirements dept.txt", "~c.csv"])
def test_a_client_is_not_left_out_for_its_files_name(folder, name):
    third = b"x,y\n2,9\n3,12\n5,20\n"
    files = {"a.csv": "x,y\n1,1\n2,2\n3,3\n", "b.csv": "x,y\n1,2\n2,3\n4,5\n"}
    data = folder(files | {name: gzip.compress(third) if name.endswith(".gz") else third})
    slope = np.polyfit([1, 2, 3, 1, 2, 4, 2, 3, 5], [1, 2, 3, 2, 3, 5, 9, 12, 20], 1)[0]
    assert slope == pytest.approx(3.539063, abs=1e-6)
    assert len(load_federation(data).clients) == 3
    assert trained_slope(data, "x") == pytest.approx(slope)


def test_all_that_is_skipped_is_named_in_a_run_and_in_a_sweep(folder):
    skipped = [".hidden.csv", "LICENSE.txt", "README.csv", "b", "c.json", "d.mat", "e.csv.bak", "~$a.xlsx"]
    data = folder({"a.csv": "x,y\n1,1\n2,3\n", **dict.fromkeys(skipped, "x,y\n5,5\n")})
    (data.file / "more").mkdir()
    game = mfgfl.Game(data=data, training={"rounds": 2})
    (warning,) = mfgfl.train(game).warnings
    assert warning.code == Code.SKIPPED_FILE
    assert all(f"'{name}'" in warning for name in [*skipped, "more"])
    assert "'a.csv'" not in warning
    assert warning in mfgfl.sweep(game, {"training.seed": [0]}, verb="train", workers=1).outcomes[0].warnings


def saved(save):
    save(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("t.mat", lambda file: scipy.io.savemat(file, {"y": np.arange(5.0)})),
        ("packed.mat", lambda file: scipy.io.savemat(file, {"y": np.arange(500.0)}, do_compression=True)),
        ("old.mat", lambda file: scipy.io.savemat(file, {"y": np.arange(5.0)}, format="4")),
        ("t.dta", pd.DataFrame({"y": [1.5, 2.5]}).to_stata),
        ("t.feather", pd.DataFrame({"y": [1.5, 2.5]}).to_feather),
        ("t.pickle", pd.DataFrame({"y": [1.5, 2.5]}).to_pickle),
        ("t.npy", lambda file: np.save(file, np.arange(5.0))),
    ],
)
def test_another_programs_file_is_refused_with_the_formats(load, name, save):
    with pytest.raises(InputError, match=r"not a table that mfgfl reads.*CSV, xlsx or Parquet") as refusal:
        load(saved(save), name)
    assert "as UTF-8" not in str(refusal.value)


def test_a_folders_checksum_follows_its_tables_and_their_names_alone(folder):
    data = folder({"a.csv": "y\n1\n", "b.csv": "y\n2\n"})
    first = load_federation(data).sha256
    assert load_federation(folder({"notes.md": "later"})).sha256 == first
    (data.file / "b.csv").rename(data.file / "c.csv")
    renamed = load_federation(data).sha256
    assert len({first, renamed, load_federation(folder({"c.csv": "y\n3\n"})).sha256}) == 3


def test_a_folder_is_swept_and_is_not_written_over(folder, cli):
    data = folder({"a.csv": "x,y\n1,1\n2,3\n", "b.csv": "x,y\n3,2\n"})
    game = mfgfl.Game(data=data, training={"rounds": 2})
    swept = mfgfl.sweep(game, {"training.seed": [0]}, verb="train", workers=1)
    assert swept.outcomes[0].data_sha256 == load_federation(data).sha256
    stored = mfgfl.load(Path(__file__).parents[2] / "stored" / "format_1" / "schedule.h5")
    for source, name in ((data.file, "a.csv"), (data.file, "new.csv"), (data.file / "a.csv", "a.csv")):
        origin = Origin.of(game.updated({"data.file": source}), "")
        replace(stored, origin=origin).save(plan := data.file / "plan.h5")
        run = cli("export", plan, "-o", data.file / name)
        assert (run.status, "Cannot write" in run.err) == (2, True)
    assert load_federation(data).sha256 == swept.outcomes[0].data_sha256
