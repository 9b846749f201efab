"""Choosing the reader for a file, and joining the files of a folder into one table."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfgfl.data.size_limits import BYTES_A_TEXT, require_reading_fits
from mfgfl.data.tables.arrow import is_utf8
from mfgfl.data.tables.cells import ABSENT, as_text
from mfgfl.data.tables.content import PARQUET, UNREAD, WORKBOOKS, Content, stem_and_suffix, unpacked, unpacked_size
from mfgfl.data.tables.delimited import read_delimited
from mfgfl.data.tables.leaf import read_leaf
from mfgfl.data.tables.parquet import read_parquet
from mfgfl.data.tables.table import Column, Request, Table, name_key
from mfgfl.data.tables.workbook import read_workbook
from mfgfl.errors import InputError
from mfgfl.text import composed, detect_encoding, not_text
from mfgfl.warnings import Code

_NO_TABLE = "not a table that mfgfl reads. Save {} as CSV, xlsx or Parquet, or as LEAF's JSON."
_OTHER_ENCODING = "Save it as UTF-8, or set data.encoding."
_CLIENT_COLUMN = "file name"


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
    tables = {}
    held = sum(map(len, contents.values()))
    rows = 0
    numbers = 0
    for name, content in contents.items():
        tables[name] = table = read_file(content, f"{folder}/{name}", request)
        rows += table.row_count
        numbers += table.row_count * len(table.columns)
        # Joining the tables copies their numbers.
        require_reading_fits(folder, held + 8 * numbers, rows, numbers)
    skipped = ", ".join(repr(name) for name in entries if name not in contents)
    warning = Code.SKIPPED_FILE(f"Skipped in {folder}: {skipped}. To read one, save it there as NAME.csv.")
    return replace(_join_clients(tables, folder, request), warnings=(warning,) if skipped else ())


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


def _join_clients(tables: dict[str, Table], source: str, request: Request) -> Table:
    """Columns are matched by name. Each file is a client, unless the game names a column of clients."""
    sizes = [table.row_count for table in tables.values()]
    starts = np.cumsum([0, *sizes])
    places = [table.columns[0].place for table in tables.values()]

    def place(row: int) -> str:
        file = int(np.searchsorted(starts, row, side="right")) - 1
        return places[file](row - int(starts[file]))

    keyed = [_by_key(table) for table in tables.values()]
    keys_by_file = [{name_key(column.name) for column in table.columns} for table in tables.values()]
    for name in request.wanted:
        lacking = [
            table for table, keys in zip(tables.values(), keys_by_file, strict=True) if name_key(name) not in keys
        ]
        if 0 < len(lacking) < len(tables):
            raise InputError(f"{lacking[0].source} has no column '{name}'. Add it, or move the file out of the folder.")
    every_key = dict.fromkeys(key for columns in keyed for key in columns)
    parts = {key: [columns.get(key) for columns in keyed] for key in every_key}
    objects = sum(map(_python_object_count, parts.values()))
    require_reading_fits(source, 0, sum(sizes), sum(sizes) * (len(parts) + 1), kept=BYTES_A_TEXT * objects)
    columns = [Column(next(filter(None, own)).name, _joined(own, sizes), place) for own in parts.values()]
    clients = () if request.has_client else _client_names(list(tables), source)
    if clients:
        columns.append(Column(_CLIENT_COLUMN, np.repeat(np.array(clients, dtype=object), sizes), place))
    return Table(
        source,
        tuple(columns),
        client=_CLIENT_COLUMN if clients else None,
        clients=clients,
        last_rows=tuple(np.unique(starts[starts > 0] - 1).tolist()),
        files=tuple(_without_numbers(table) for table in tables.values() if table.row_count),
    )


def _without_numbers(table: Table) -> Table:
    """Frees a file's numbers, of which the joined table has a copy."""
    columns = (replace(column, cells=np.empty(0)) if column.is_typed else column for column in table.columns)
    return replace(table, columns=tuple(columns))


def _by_key(table: Table) -> dict[tuple[str, int], Column]:
    """The columns by (name, how many of that name came before). Names that differ only as y and Y do stay apart."""
    counts = Counter(name_key(column.name) for column in table.columns)
    seen: Counter[str] = Counter()
    columns = {}
    for column in table.columns:
        name = column.name if counts[name_key(column.name)] > 1 else name_key(column.name)
        columns[name, seen[name]] = column
        seen[name] += 1
    return columns


def _stay_numbers(parts: list[Column | None]) -> bool:
    # Joined to floats, long whole numbers would be rounded.
    kinds = {part.cells.dtype.kind if part else "O" for part in parts if part is None or len(part.cells)}
    return len(kinds) <= 1 and "O" not in kinds


def _python_object_count(parts: list[Column | None]) -> int:
    """How many cells of the joined column will be interpreted one by one, as Python objects."""
    present = [] if _stay_numbers(parts) else [part for part in parts if part]
    return sum(len(part.cells if part.is_typed else part.distinct[0]) for part in present)


def _joined(parts: list[Column | None], sizes: list[int]) -> NDArray[Any]:
    pieces = [
        part.cells if part else np.full(size, ABSENT, dtype=object)
        for part, size in zip(parts, sizes, strict=True)
        if size
    ]
    return np.concatenate(pieces or [np.empty(0)], dtype=None if _stay_numbers(parts) else object)


def _client_names(files: list[str], source: str) -> tuple[str, ...]:
    names = []
    file_of: dict[str, str] = {}
    for file in files:
        # A name that is no Unicode cannot be stored.
        names.append(as_text(stem_and_suffix(file)[0].encode(errors="surrogateescape")))
        if (other := file_of.setdefault(composed(names[-1]), file)) != file:
            raise InputError(f"{source}: {other} and {file} are both the client '{names[-1]}'. Keep one of them.")
    return tuple(names)
