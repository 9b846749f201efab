"""Choosing the reader for a file."""

from dataclasses import replace

from mfgfl.data.size_limits import require_reading_fits
from mfgfl.data.tables.arrow import is_utf8
from mfgfl.data.tables.content import PARQUET, UNREAD, WORKBOOKS, Content, stem_and_suffix, unpacked, unpacked_size
from mfgfl.data.tables.delimited import read_delimited
from mfgfl.data.tables.folder import join_clients
from mfgfl.data.tables.leaf import read_leaf
from mfgfl.data.tables.parquet import read_parquet
from mfgfl.data.tables.request import Request
from mfgfl.data.tables.table import Table
from mfgfl.data.tables.workbook import read_workbook
from mfgfl.errors import InputError
from mfgfl.text import detect_encoding, not_text
from mfgfl.warnings import Code

_NO_TABLE = "not a table that mfgfl reads. Save {} as CSV, xlsx or Parquet, or as LEAF's JSON."
_OTHER_ENCODING = "Save it as UTF-8, or set data.encoding."


def read_file(content: Content, source: str, request: Request) -> Table:
    if isinstance(content, dict):
        return _read_folder(content, source, request)
    suffix = stem_and_suffix(source)[1]
    if suffix in (*UNREAD, ".h5"):
        raise InputError(f"data.file: a {suffix} file is {_NO_TABLE.format(source)}")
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


def _read_folder(entries: dict[str, bytes | None], folder: str, request: Request) -> Table:
    contents = {name: content for name, content in entries.items() if content is not None}
    size = 0
    for name, content in contents.items():
        size += unpacked_size(content, f"{folder}/{name}", before=size)
    tables, held, rows, numbers = {}, sum(map(len, contents.values())), 0, 0
    for name, content in contents.items():
        tables[name] = table = read_file(content, f"{folder}/{name}", request)
        rows, numbers = rows + table.row_count, numbers + table.row_count * len(table.columns)
        # Joining the tables copies their numbers.
        require_reading_fits(folder, held + 8 * numbers, rows, numbers)
    skipped = ", ".join(repr(name) for name in entries if name not in contents)
    warning = Code.SKIPPED_FILE(f"Skipped in {folder}: {skipped}. To read one, save it there as NAME.csv.")
    return replace(join_clients(tables, folder, request), warnings=(warning,) if skipped else ())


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
            remedy = f"It is {_NO_TABLE.format('it')}" if b"\0" in content else _OTHER_ENCODING
            raise not_text(content, source, remedy) from None
        if isinstance(error, LookupError):
            raise InputError(f"data.encoding: '{declared}' is not an encoding, as cp1250 and shift_jis are.") from None
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"{source}, line {line}: this is not {declared} text. Check data.encoding.") from None
