"""Finding the header among a sheet's first rows, and making columns of the rows below it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mfgfl.data.tables.cells import as_cell, as_text, quoted
from mfgfl.data.tables.numbers import is_number
from mfgfl.data.tables.table import Column, name_key
from mfgfl.errors import InputError

ROWS_SEARCHED = 100


def texts_of(row: Sequence[Any]) -> list[str]:
    return [as_text(as_cell(value)) for value in row]


def header_score(row: Sequence[Any], wanted: Sequence[str]) -> tuple[int, int]:
    """The header is the row with most of the game's column names, and among those the fullest."""
    keys = [name_key(text) for text in texts_of(row) if text]
    return len(set(keys) & set(map(name_key, wanted))), len(keys)


def refuse_data_above(header: Sequence[Any], above: Sequence[Sequence[Any]], where: str) -> None:
    """A title may stand above the header, but rows of data would be lost there."""
    width = sum(map(bool, texts_of(header)))
    for position, row in enumerate(above, 1):
        filled = [text for text in texts_of(row) if text]
        if len(filled) >= width > 1 and 2 * sum(map(is_number, filled)) >= len(filled) - 1 > 0:
            raise InputError(
                f"{where} {position}: this looks like data, but stands above the header. Move or delete it."
            )


def columns_below(header: Sequence[Any], rows: list[Any], numbers: list[int], where: str) -> tuple[Column, ...]:
    """`rows` are equally long, `numbers` are their lines, and `where` is words such as "heart.csv, line"."""
    names = texts_of(header)
    grid = np.array(rows, dtype=object).reshape(len(rows), -1 if rows else len(names))
    names += [""] * (grid.shape[1] - len(names))
    columns = [
        Column(name, cells, lambda row: f"{where} {numbers[row]}") for name, cells in zip(names, grid.T, strict=False)
    ]
    past_header = max((position for position, name in enumerate(names, 1) if name), default=0)
    for column in columns[past_header : past_header + 1]:
        if (spilt := column.rows_where(lambda cell: cell != "")).any():
            row = int(spilt.argmax())
            raise InputError(
                f"{column.place(row)}: {quoted(column.cell(row))} lies past the last column, "
                f"'{names[past_header - 1]}', so the row may have slipped. Correct it, or give that column a name."
            )
    return tuple(column for column in columns if column.name or any(cell != "" for cell in column.distinct[0]))
