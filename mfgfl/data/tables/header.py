"""Finding the header among a sheet's first rows."""

import math
from collections.abc import Sequence
from typing import Any

from mfgfl.data.tables.cells import texts_of
from mfgfl.data.tables.numbers import either_value, is_number
from mfgfl.data.tables.table import Request, name_key
from mfgfl.errors import InputError

ROWS_SEARCHED = 100
Row = Sequence[Any]


def header_score(row: Row, wanted: Sequence[str]) -> tuple[int, int]:
    """How many of the game's column names a row has, and how many filled cells. The header scores highest."""
    keys = [name_key(text) for text in texts_of(row) if text]
    return len(set(keys) & set(map(name_key, wanted))), len(keys)


def is_unlike_data(row: Row) -> bool:
    """Whether a row that repeats this header can be skipped, as in files joined end to end. 0, 1, 2 may be data."""
    return not all(is_number(text) for text in texts_of(row) if text)


def is_title(row: Row, columns: Sequence[str]) -> bool:
    """Whether a row at the top of a table that `columns` names is blank, a title, or a header of those names."""
    filled = [text for text in texts_of(row) if text]
    is_header = list(map(name_key, filled)) == list(map(name_key, columns))
    return not filled or ((is_header or len(filled) == 1 < len(columns)) and is_unlike_data(row))


def refuse_false_header(rows: Sequence[Row], start: int, request: Request, where: str) -> None:
    """Refuse if `rows[start]`, the header, or a title above it looks like data, which would be lost."""
    header = texts_of(rows[start])
    others = [texts_of(row) for row in rows if len(row) == len(header) and texts_of(row) != header]
    if _looks_like_data(header, others, is_named=any(map(request.wants, header))):
        lacking = [name for name in request.wanted if name_key(name) not in map(name_key, header)]
        first = next(line for line, row in enumerate(rows, 1) if len(row) == len(header))
        raise InputError(
            f"{where} {first}: the header looks like data"
            + (f", and has no column '{lacking[0]}'" if lacking else "")
            + f". If the table has no header, name its {len(header)} columns in data.columns. "
            "If it has one, give its columns names that are unlike their values."
        )
    width = sum(map(bool, header))
    for position, row in enumerate(rows[:start], 1):
        filled = [text for text in texts_of(row) if text]
        if len(filled) >= width > 1 and 2 * sum(map(is_number, filled)) >= len(filled) - 1 > 0:
            raise InputError(
                f"{where} {position}: this looks like data, but stands above the header. Move or delete it."
            )


def _looks_like_data(header: list[str], others: list[list[str]], is_named: bool) -> bool:
    """Whether the header's cells resemble their columns: all of them if the game names one, or else half."""
    columns = [(name, [row[position] for row in others]) for position, name in enumerate(header) if name]
    names = [name for name, _ in columns]
    # pandas calls unnamed columns 0, 1, 2, …, but 0 and 1 alone are as likely a row.
    if names == list(map(str, range(len(names)))) and (
        len(names) > 2 or any(either_value(cell) % 1 > 0 for _, cells in columns for cell in cells)
    ):
        return False
    if not is_named:
        return 2 * sum(is_number(name) or name in cells for name, cells in columns) >= len(columns) > 0
    return all(name in (*cells, "?") or _is_among(either_value(name), cells) for name, cells in columns)


def _is_among(number: float, cells: list[str]) -> bool:
    """Whether a number is of the size of a column's. A year above a column of rates is not, so it is a name."""
    sizes = [abs(value) for value in map(either_value, cells) if math.isfinite(value)]
    return bool(sizes) and min(sizes) / 10 - 1 <= abs(number) <= 10 * max(sizes) + 1
