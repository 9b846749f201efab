"""Bytes to text, for tables and game files alike."""

import gzip
import random
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from mfgfl.errors import InputError
from mfgfl.text import read_text

WESTERN = ["Zürich", "São Paulo", "Genève", "Køge", "Straße", "€", "L’Aquila", "µg/m³", "a"]
OTHERS = ["東京", "Москва", "Łódź", "القاهرة", "😀", "α", "Ã©"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "layout", ['name = "{}"\n', "site,y\n" + "Bern,1\n" * 40_000 + "{},2\n"], ids=["short", "long"]
)
def test_one_foreign_word_comes_out_right(encoding, layout, tmp_path):
    for word in WESTERN if encoding == "cp1252" else WESTERN + OTHERS:
        text = layout.format(word)
        (tmp_path / "t").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "t") == text


@pytest.mark.parametrize("junk", [random.Random(0).randbytes(2000), gzip.compress(b"a,b\n" * 50, mtime=0), bytes(64)])
def test_binary_is_refused(tmp_path, junk):
    (tmp_path / "game.toml").write_bytes(junk)
    with pytest.raises(InputError, match=r"game\.toml is not text"):
        read_text(tmp_path / "game.toml")


def test_an_absent_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*game\.toml"):
        read_text(tmp_path / "game.toml")


def test_the_chardet_that_takes_bmi_for_a_bitmap_is_excluded():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    (chardet,) = (Requirement(line) for line in project["dependencies"] if line.startswith("chardet"))
    assert "7.7.0" not in chardet.specifier
