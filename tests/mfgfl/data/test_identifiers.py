"""Ids with more digits than a float holds."""

import io
import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from mfgfl.data.loading import load_federation
from mfgfl.errors import InputError
from mfgfl.game.data_settings import Data

IDS = [123456789012345678, 123456789012345679, 123456789012345680]
NAMES = tuple(map(str, IDS))
DECIMALS = list(map(Decimal, IDS))


def parquet(site):
    pyarrow.parquet.write_table(pa.table({"site": site, "y": np.arange(len(site)) + 0.5}), content := io.BytesIO())
    return content.getvalue()


def in_memory(site, **keys):
    table = pd.DataFrame({"site": site, "y": np.arange(len(site)) + 0.5})
    return load_federation(Data(table=table, target="y", **({"client": "site"} | keys)))


@pytest.mark.parametrize(
    "site",
    [
        pa.array(DECIMALS, pa.decimal128(38, 0)),
        pa.array(DECIMALS, pa.decimal128(18, 0)),
        pa.array(DECIMALS, pa.decimal256(50, 2)),
        pa.array([*DECIMALS, None], pa.decimal128(38, 0)),
        pa.array([*IDS, None]),
        pa.array(IDS, pa.uint64()),
    ],
)
def test_each_long_id_in_parquet_is_a_client(load, site):
    assert load(parquet(site), "t.parquet", missing="drop").clients == NAMES


@pytest.mark.parametrize("site", [IDS, DECIMALS, pd.array([*IDS, None], "Int64"), pd.Categorical([*IDS, None])])
def test_each_long_id_in_memory_is_a_client_or_a_level(site):
    assert in_memory(site, missing="drop").clients == NAMES
    pooled = {"client": None, "partition": {"kind": "iid", "clients": 1}, "categorical": ["site"], "missing": "drop"}
    assert in_memory(site, **pooled).feature_names == ("intercept", *(f"site={name}" for name in NAMES[1:]))


def test_each_long_id_in_text_is_a_client(load):
    assert load("site,y\n" + "".join(f"{name},1\n" for name in NAMES)).clients == NAMES
    leaf = {"users": IDS, "user_data": {name: {"x": [[1.0]], "y": [0.5]} for name in NAMES}}
    assert load(json.dumps(leaf), "t.json", client=None).clients == NAMES


def test_binary_ids_that_differ_in_their_zeros_are_two_clients(load):
    site = pa.array([uuid.UUID(int=number).bytes for number in (1, 256)], pa.binary(16))
    assert load(parquet(site), "t.parquet").train.sizes.tolist() == [1, 1]


def test_the_checksum_tells_long_ids_apart():
    assert in_memory(IDS[:1]).sha256 != in_memory(IDS[1:2]).sha256


@pytest.mark.parametrize("cell", ["1.23457E+17", "1,23457E+11", "1E+11", "1.2345678901234568e+17", f"{IDS[0]:.18e}"])
def test_an_id_that_a_spreadsheet_or_a_float_rounded_is_refused(load, cell):
    with pytest.raises(InputError, match=r"line 3, column 'site'.*different ids may have become one"):
        load(f"site;y\n7;1\n{cell};2\n")


@pytest.mark.parametrize("site", [np.array(IDS, float), np.array([2**24 + 1, 2**24], np.float32)])
def test_ids_that_are_stored_as_rounded_floats_are_refused(site):
    with pytest.raises(InputError, match="different ids may have become one"):
        in_memory(site)


def test_exact_floats_and_round_levels_are_kept(load):
    assert in_memory(np.array([2**53 - 1, 7], float)).clients == (str(2**53 - 1), "7")
    assert len(load("site,dose,y\na,1E+12,1\na,2.5E+12,2\n", categorical=["dose"]).feature_names) == 2
