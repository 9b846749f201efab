"""Choosing the reader for a file."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from mfgfl.data.size_limits import require_file_fits
from mfgfl.data.tables.delimited import read_delimited
from mfgfl.data.tables.frames import read_parquet
from mfgfl.data.tables.leaf import read_leaf
from mfgfl.data.tables.table import Table
from mfgfl.data.tables.workbook import read_workbook
from mfgfl.errors import InputError
from mfgfl.text import decode

_UNREAD_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".gz", ".bz2", ".xz", ".pkl", ".npy", ".npz", ".h5")


def read_content(path: Path) -> bytes:
    try:
        require_file_fits(path.name, path.stat().st_size)
        if not path.is_file():
            raise InputError(f"data.file: {path} is not a file.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"data.file: cannot read {path}: {error.strerror}.") from None


def read_file(
    path: Path, wanted: Sequence[str], encoding: str | None, sheet: str | None, content: bytes | None = None
) -> tuple[Table, str]:
    """The table and the file's SHA-256. `wanted` are the columns that the game names."""
    suffix, source = path.suffix.lower(), path.name
    content = read_content(path) if content is None else content
    if suffix in _UNREAD_SUFFIXES:
        raise InputError(f"data.file: {suffix} files are not read. Save {source} as CSV, xlsx or Parquet.")
    if suffix in (".xlsx", ".xlsm"):
        table = read_workbook(content, source, wanted, sheet)
    elif sheet is not None:
        raise InputError(f"data.sheet: {source} is not an xlsx workbook, so it has no sheets.")
    elif suffix in (".parquet", ".pq"):
        table = read_parquet(content, source)
    elif suffix == ".json":
        table = read_leaf(_text(content, source, encoding), source)
    else:
        table = read_delimited(_text(content, source, encoding), source, wanted)
    return table, hashlib.sha256(content).hexdigest()


def _text(content: bytes, source: str, encoding: str | None) -> str:
    if encoding is None:
        return decode(content, source, "Save it as UTF-8, or set data.encoding.")
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"data.encoding: '{encoding}' is not an encoding, as cp1250 and shift_jis are.") from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"{source}, line {line}: this is not {encoding} text. Check data.encoding.") from None
