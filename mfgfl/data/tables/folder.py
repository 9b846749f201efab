"""The tables of a folder as one table."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfgfl.data.size_limits import BYTES_A_TEXT, require_reading_fits
from mfgfl.data.tables.cells import ABSENT, as_text
from mfgfl.data.tables.content import stem_and_suffix
from mfgfl.data.tables.request import Request
from mfgfl.data.tables.table import Column, Table, name_key
from mfgfl.errors import InputError
from mfgfl.text import composed

_CLIENT_COLUMN = "file name"


def join_clients(tables: dict[str, Table], source: str, request: Request) -> Table:
    """Columns are matched by name. Each file is a client, unless the game names a column of clients."""
    sizes = [table.row_count for table in tables.values()]
    starts, places = np.cumsum([0, *sizes]), [table.columns[0].place for table in tables.values()]

    def place(row: int) -> str:
        file = int(np.searchsorted(starts, row, side="right")) - 1
        return places[file](row - int(starts[file]))

    keyed = [_by_key(table) for table in tables.values()]
    has = [{name_key(column.name) for column in table.columns} for table in tables.values()]
    for name in request.wanted:
        lacking = [table for table, keys in zip(tables.values(), has, strict=True) if name_key(name) not in keys]
        if 0 < len(lacking) < len(tables):
            raise InputError(f"{lacking[0].source} has no column '{name}'. Add it, or move the file out of the folder.")
    firsts = {key: columns[key] for columns in keyed for key in columns}
    parts = {key: [columns.get(key) for columns in keyed] for key in firsts}
    singly = sum(_cells_seen_singly(own) for own in parts.values())
    require_reading_fits(source, 0, sum(sizes), sum(sizes) * (len(parts) + 1), kept=BYTES_A_TEXT * singly)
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
    """The joined table has a copy of them."""
    columns = (replace(column, cells=np.empty(0)) if column.is_typed else column for column in table.columns)
    return replace(table, columns=tuple(columns))


def _by_key(table: Table) -> dict[tuple[str, int], Column]:
    """Names that only case or spacing tells apart, as y and Y, keep their spelling."""
    counts = Counter(name_key(column.name) for column in table.columns)
    seen: Counter[str] = Counter()
    columns = {}
    for column in table.columns:
        name = column.name if counts[name_key(column.name)] > 1 else name_key(column.name)
        columns[name, seen[name]] = column
        seen[name] += 1
    return columns


def _is_typed(parts: list[Column | None]) -> bool:
    # Joined to floats, long whole numbers would be rounded.
    kinds = {part.cells.dtype.kind if part else "O" for part in parts if part is None or len(part.cells)}
    return len(kinds) <= 1 and "O" not in kinds


def _cells_seen_singly(parts: list[Column | None]) -> int:
    present = [] if _is_typed(parts) else [part for part in parts if part]
    return sum(len(part.cells if part.is_typed else part.distinct[0]) for part in present)


def _joined(parts: list[Column | None], sizes: list[int]) -> NDArray[Any]:
    pieces = [
        part.cells if part else np.full(size, ABSENT, dtype=object)
        for part, size in zip(parts, sizes, strict=True)
        if size
    ]
    return np.concatenate(pieces or [np.empty(0)], dtype=None if _is_typed(parts) else object)


def _client_names(files: list[str], source: str) -> tuple[str, ...]:
    names, file_of = [], dict[str, str]()
    for file in files:
        # A name that is no Unicode cannot be stored.
        names.append(as_text(stem_and_suffix(file)[0].encode(errors="surrogateescape")))
        if (other := file_of.setdefault(composed(names[-1]), file)) != file:
            raise InputError(f"{source}: {other} and {file} are both the client '{names[-1]}'. Keep one of them.")
    return tuple(names)
