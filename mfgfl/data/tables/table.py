"""Named columns of cells that remember where each row came from, and what a game asks of their reader."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfgfl.data.tables.cells import Cell, as_cell, folded, quoted
from mfgfl.errors import InputError, suggest
from mfgfl_solvers.runtime.arrays import Integers

Mask = NDArray[np.bool_]
Place = Callable[[int], str]
"""From a row's index to words such as "heart.csv, line 12"."""


def name_key(name: str) -> str:
    """What two spellings of one column's name have in common."""
    return re.sub(r"[\s_\u200b\ufeff]+", "", folded(name))


def factorize(items: Sequence[Any]) -> tuple[list[Any], Integers]:
    """The distinct items in order of first appearance, and each item's index among them."""
    index = {item: position for position, item in enumerate(dict.fromkeys(items))}
    return list(index), np.fromiter(map(index.__getitem__, items), np.int64, len(items))


def _factorize_numbers(numbers: NDArray[Any]) -> tuple[list[Any], Integers]:
    values, firsts, codes = np.unique(numbers, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return values[order].tolist(), np.argsort(order)[codes]


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: NDArray[Any]
    """Numbers, with NaN for an empty cell, or objects that are each a `Cell`."""
    place: Place
    decimal_mark: str = ""
    """For numbers that were read from text: their mark, if they leave no doubt of it."""
    gap: str = ""
    """For such numbers: the text that stood where a NaN is."""

    @property
    def is_typed(self) -> bool:
        """Whether the whole column is held as numbers."""
        return self.cells.dtype != object

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row's value, such as an image's. It is () except in the arrays of a user's model."""
        return self.cells.shape[1:]

    @cached_property
    def distinct(self) -> tuple[list[Cell], Integers]:
        """The different cells, so that each is interpreted once, and each row's index among them."""
        raw, codes = _factorize_numbers(self.cells) if self.is_typed else factorize(self.cells.tolist())
        cells, merged = factorize([as_cell(value) for value in raw])
        return cells, merged[codes]

    def cell(self, row: int) -> Cell:
        """If the row holds an array, this is its worst entry: one that is missing, or else the largest."""
        value = self.cells[row]
        cell = as_cell(value.flat[np.abs(value).argmax()] if self.shape else value)
        return self.gap if cell == "" else cell

    def filled(self) -> Mask:
        return ~np.isnan(self.cells) if self.is_typed else self.rows_where(lambda cell: cell != "")

    def rows_where(self, holds: Callable[[Cell], object]) -> Mask:
        cells, codes = self.distinct
        return np.array([bool(holds(cell)) for cell in cells], dtype=bool)[codes]

    def rows_with(self, entries: Mask) -> Mask:
        """The rows that have any of these entries."""
        return np.asarray(entries.any(axis=tuple(range(1, entries.ndim))))

    def keeping(self, rows: Integers) -> "Column":
        place = self.place
        return replace(self, cells=self.cells[rows], place=lambda row: place(int(rows[row])))

    def at(self, row: int) -> str:
        return f"{self.place(row)}, column '{self.name}'"

    def error(self, rows: Mask, problem: str) -> InputError:
        """A refusal that points at the first of these rows, whose cell replaces "{cell}"."""
        row = int(rows.argmax())
        return InputError(f"{self.at(row)}: {problem.replace('{cell}', quoted(self.cell(row)), 1)}")


@dataclass(frozen=True, eq=False)
class Table:
    source: str
    columns: tuple[Column, ...]
    delimiter: str = ""
    client: str | None = None
    target: str | None = None
    """LEAF and the generators know their own client and target columns."""
    clients: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    """All the clients, and the classes "0", "1", …, where the source lists them. Some may have no rows."""
    last_rows: tuple[int, ...] = (-1,)
    files: tuple["Table", ...] = ()
    """For a folder: each file that has rows, whose text shows its conventions. `last_rows` says where each ends."""
    warnings: tuple[str, ...] = ()

    @property
    def row_count(self) -> int:
        return len(self.columns[0].cells) if self.columns else 0

    def column(self, name: str, key: str) -> Column:
        """The column that the setting `key` names."""
        found = [column for column in self.columns if column.name == name] or [
            column for column in self.columns if column.name and name_key(column.name) == name_key(name)
        ]
        if not found:
            names = [column.name for column in self.columns if column.name]
            raise InputError(f"data.{key}: {self.source} has no column '{name}'. {suggest(name, names)}")
        if len(found) > 1:
            positions = " and ".join(str(self.columns.index(column) + 1) for column in found)
            raise InputError(f"{self.source}: columns {positions} are each called '{name}'. Rename all but one.")
        return found[0]

    def keeping(self, rows: Mask) -> "Table":
        kept = np.flatnonzero(rows)
        last_rows = tuple(np.searchsorted(kept, self.last_rows, side="right") - 1)
        return replace(self, columns=tuple(column.keeping(kept) for column in self.columns), last_rows=last_rows)


def without_empty(columns: Iterable[Column]) -> tuple[Column, ...]:
    """Drop the columns that have neither name nor values. Refuse a value just past the last name, as it has slipped."""
    columns = list(columns)
    past_header = max((position for position, column in enumerate(columns, 1) if column.name), default=0)
    for column in columns[past_header : past_header + 1]:
        if (spilt := column.filled()).any():
            row = int(spilt.argmax())
            raise InputError(
                f"{column.place(row)}: {quoted(column.cell(row))} lies past the last column, "
                f"'{columns[past_header - 1].name}', so the row may have slipped. "
                "Correct it, or give that column a name."
            )
    return tuple(column for column in columns if column.name or column.filled().any())


@dataclass(frozen=True)
class Request:
    """What a game tells the reader of its file."""

    wanted: tuple[str, ...] = ()
    """The columns that the game names."""
    labels: tuple[str, ...] = ()
    """Those of `wanted` that may hold names or classes, in which 007 is not 7."""
    uses_all: bool = True
    """Whether the other columns are features."""
    has_client: bool = False
    """Whether one of `wanted` is the client."""
    columns: tuple[str, ...] = ()
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    def wants(self, name: str) -> bool:
        return name_key(name) in map(name_key, self.wanted)

    def holds_labels(self, name: str) -> bool:
        return name_key(name) in map(name_key, self.labels)
