"""Which column is the client, the target, a feature or the marker of held-out rows."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mfgfl.data.tables.cells import as_label, as_text, quoted
from mfgfl.data.tables.table import Column, Request, Table, name_key
from mfgfl.errors import InputError, suggest
from mfgfl.game.data_settings import Data
from mfgfl.warnings import Code

# What pandas, R and Arrow call the row labels that they write.
_INDEX_NAME = re.compile(r"|unnamed:\d+(\.\d+)?|row\.?names?|index|indexlevel\d+|\.\.\.1")
_IDENTIFIER_NAME = re.compile(r"(?i:(.*[\s_.-])?id)|.*[a-z]I[dD]")
_FEWEST_ROWS_TO_JUDGE = 10


@dataclass(frozen=True)
class Roles:
    client: Column | None
    target: Column
    features: dict[str, Column]
    """Each is keyed by the game's spelling of its name, if the game lists it, and otherwise by the table's."""
    markers: dict[str, Column]
    """The columns that mark held-out rows, under the keys "test" and "validation"."""
    categorical: tuple[Column, ...]
    displaced: Column | None
    """The validation column, if it would be a feature without `validation`. It still counts as a feature when rows are
    dropped or partitioned, so that adding `validation` changes no test row."""

    def moved(self, to: dict[Column, Column]) -> "Roles":
        """The same roles for another table's columns."""
        return Roles(
            self.client and to[self.client],
            to[self.target],
            {name: to[column] for name, column in self.features.items()},
            {key: to[column] for key, column in self.markers.items()},
            tuple(to[column] for column in self.categorical),
            self.displaced and to[self.displaced],
        )


def request_of(data: Data) -> Request:
    def given(*names: object) -> tuple[str, ...]:
        return tuple(name for name in names if isinstance(name, str))

    labels = given(data.client, *data.categorical, *(hold_out.column for hold_out in data.hold_outs.values()))
    return Request(
        wanted=given(*labels, data.target, *(data.features or ())),
        labels=given(*labels, data.known_task != "regression" and data.target),
        uses_all=data.features is None,
        has_client=data.client is not None,
        columns=data.columns,
        decimal=data.decimal,
        encoding=data.encoding,
        sheet=data.sheet,
    )


def assign_roles(table: Table, data: Data, warnings: list[str]) -> Roles:
    names = [column.name for column in table.columns if column.name]
    target_name = data.target or table.target
    client_name = data.client or table.client
    if target_name is None:
        raise InputError(f"data.target is missing: name the column to predict. {suggest('', names)}")
    if client_name is None and data.partition is None:
        raise InputError(
            "data.client is missing: name the column that says whose each row is, or split the rows with "
            f'partition = {{ kind = "iid", clients = 10 }}. {suggest("", names)}'
        )
    client = table.column(client_name, "client") if client_name else None
    target = table.column(target_name, "target")
    markers = {key: table.column(own.column, f"{key}.column") for key, own in data.hold_outs.items() if own.column}
    if target is client:
        raise InputError(f"data.target: '{target.name}' is the client column too.")
    listed = {name: table.column(name, "features") for name in data.features or ()}
    categorical = tuple(table.column(name, "categorical") for name in data.categorical)
    if not table.row_count:
        raise InputError(f"{table.source} has no rows below its header.")
    displaced = None
    if data.features is None:
        others = [column for column in table.columns if column not in (client, target, markers.get("test"))]
        if (marker := markers.get("validation")) and marker in others:
            others.remove(marker)
            displaced = marker if marker in categorical or not _is_index(marker, table) else None
        others = [column for column in others if column in categorical or _is_feature(column, table, warnings)]
        listed = {column.name: table.column(column.name, "features") for column in others}
    elif target in listed.values():
        raise InputError(f"data.features: '{target.name}' is the target, so it cannot be a feature too.")
    elif len(set(listed.values())) < len(data.features):
        columns = [listed[name] for name in data.features]
        raise InputError(f"data.features: '{max(columns, key=columns.count).name}' is listed twice.")
    for column in (client, *markers.values(), *categorical):
        if column and column.shape:
            raise InputError(f"{table.source}: '{column.name}' has shape {column.cells.shape}, and should be (rows,).")
    return Roles(None if data.partition else client, target, listed, markers, categorical, displaced)


def given_shape(column: Column, data: Data) -> tuple[int, ...] | None:
    """The shape of one row of the user's own array, or None. A Column does not tell (rows,) from (rows, 1)."""
    if column.shape:
        return column.shape
    arrays = data.table.items() if data.has_user_model and isinstance(data.table, Mapping) else ()
    return next((np.shape(values)[1:] for key, values in arrays if as_text(key) == column.name), None)


def _is_feature(column: Column, table: Table, warnings: list[str]) -> bool:
    """Whether to use a column when `data.features` is not given. A doubtful one is refused or gets a warning."""
    if column.shape:
        return True
    count = table.row_count
    if _is_index(column, table):
        called = f"Column '{column.name}'" if column.name else "The unnamed first column"
        warnings.append(
            Code.INDEX_LEFT_OUT(
                f"{called} of {table.source} is an index, and is not used. Set data.features to choose."
            )
        )
        return False
    if not column.name:
        row = int(column.filled().argmax())
        raise InputError(
            f"{column.place(row)}: {quoted(column.cell(row))} is in a column with no name. "
            "Name the column, delete it, or list the features in data.features."
        )
    if _IDENTIFIER_NAME.fullmatch(column.name):
        raise InputError(
            f"{table.source}: column '{column.name}' looks like an identifier. "
            "List the features in data.features, with it or without it."
        )
    if count >= _FEWEST_ROWS_TO_JUDGE and _counts_rows(column):
        warnings.append(
            Code.ROW_NUMBER_AS_FEATURE(
                f"Column '{column.name}' of {table.source} counts the rows, and is used as a feature. "
                "Set data.features to choose."
            )
        )
    return True


def _is_index(column: Column, table: Table) -> bool:
    is_first = column is table.columns[0]
    is_named_so = _INDEX_NAME.fullmatch(name_key(column.name)) and (column.name or is_first)
    return bool(is_named_so) and _labels_rows(column, table)


def _labels_rows(column: Column, table: Table) -> bool:
    """Whether a column with an index's name only labels the rows. One called `index` could be a measurement."""
    if name_key(column.name) != "index":
        return True
    # In a folder, each file numbers its own rows.
    pieces = np.split(column.distinct[1], [row + 1 for row in table.last_rows[:-1]])
    is_unique = all(len(np.unique(codes)) == len(codes) for codes in pieces)
    return is_unique and all(as_label(cell).isdecimal() for cell in column.distinct[0])


def _counts_rows(column: Column) -> bool:
    first = as_label(column.cell(0))
    count = len(column.cells)
    if first not in ("0", "1"):
        return False
    if column.is_typed:
        return np.array_equal(column.cells, int(first) + np.arange(count))
    return all(as_label(column.cell(row)) == str(int(first) + row) for row in range(count))
