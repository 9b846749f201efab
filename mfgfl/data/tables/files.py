"""Choosing the reader for a file."""

from mfgfl.data.size_limits import require_reading_fits
from mfgfl.data.tables.arrow import is_utf8
from mfgfl.data.tables.content import (
    PARQUET,
    UNREAD_TABLES,
    WORKBOOKS,
    Content,
    stem_and_suffix,
    unpacked,
    unpacked_size,
)
from mfgfl.data.tables.delimited import read_delimited
from mfgfl.data.tables.folder import join_clients
from mfgfl.data.tables.leaf import read_leaf
from mfgfl.data.tables.parquet import read_parquet
from mfgfl.data.tables.request import Request
from mfgfl.data.tables.table import Table
from mfgfl.data.tables.workbook import read_workbook
from mfgfl.errors import InputError
from mfgfl.text import detect_encoding, not_text


def read_file(content: Content, source: str, request: Request) -> Table:
    if isinstance(content, dict):
        return join_clients(_read_each(content, source, request), source, request)
    suffix = stem_and_suffix(source)[1]
    if suffix in (*UNREAD_TABLES, ".h5"):
        raise InputError(f"data.file: {suffix} files are not read. Save {source} as CSV, xlsx or Parquet.")
    content = unpacked(content, source)
    if suffix in WORKBOOKS:
        return read_workbook(content, source, request)
    if request.sheet is not None:
        raise InputError(f"data.sheet: {source} is not an xlsx workbook, so it has no sheets.")
    if request.columns and suffix in (*PARQUET, ".json"):
        raise InputError(f"data.columns is for a table with no header, and {source} names its own columns.")
    if suffix in PARQUET:
        return read_parquet(content, source, request)
    content = _as_utf8(content, source, request.encoding)
    return read_leaf(content, source) if suffix == ".json" else read_delimited(content, source, request)


def _read_each(contents: dict[str, bytes], folder: str, request: Request) -> dict[str, Table]:
    size = 0
    for name, content in contents.items():
        size += unpacked_size(content, f"{folder}/{name}", before=size)
    tables, held, rows, numbers = {}, sum(map(len, contents.values())), 0, 0
    for name, content in contents.items():
        tables[name] = table = read_file(content, f"{folder}/{name}", request)
        rows, numbers = rows + table.row_count, numbers + table.row_count * len(table.columns)
        # Joining the tables copies their numbers.
        require_reading_fits(folder, held + 8 * numbers, rows, numbers)
    return tables


def _as_utf8(content: bytes, source: str, declared: str | None) -> bytes:
    """Bytes that are UTF-8 already are not copied. A byte-order mark may stay."""
    encoding = declared or detect_encoding(content) or ""
    if encoding.lower().startswith("utf-8") and is_utf8(content):
        return content
    require_reading_fits(source, 4 * len(content))
    try:
        return content.decode(encoding).encode()
    except (LookupError, UnicodeError) as error:
        if not declared:
            raise not_text(content, source, "Save it as UTF-8, or set data.encoding.") from None
        if isinstance(error, LookupError):
            raise InputError(f"data.encoding: '{declared}' is not an encoding, as cp1250 and shift_jis are.") from None
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"{source}, line {line}: this is not {declared} text. Check data.encoding.") from None
