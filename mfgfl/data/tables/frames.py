"""Columns that already have types: a DataFrame, or arrays."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfgfl.data.tables.cells import as_cell, as_text
from mfgfl.data.tables.table import Column, Place, Table
from mfgfl.errors import InputError


def read_memory(table: Any, keeps_shapes: bool = False) -> Table:
    if isinstance(table, Mapping):
        return read_arrays(table, "data.table", keeps_shapes=keeps_shapes)
    if table.ndim != 2 or table.columns.nlevels > 1:
        raise InputError("data.table should be a DataFrame with one level of column names.")
    # A named index, as after `set_index` or `groupby`, holds data. An unnamed one only numbers the rows.
    levels = {level: name for level, name in enumerate(table.index.names) if name not in (None, *table.columns)}
    parts = [*((name, table.index.get_level_values(level)) for level, name in levels.items()), *table.items()]
    columns = (Column(as_text(name), _cells(values), "data.table, row {}".format) for name, values in parts)
    return Table("data.table", tuple(columns))


def read_arrays(
    arrays: Mapping[Any, Any], source: str, place: Place | None = None, keeps_shapes: bool = False
) -> Table:
    """A two-dimensional array "x" gives the columns x1, x2, …, unless arrays of numbers keep their shapes."""
    place = place or (lambda row: f"{source}, row {row}")
    indexes = [values.index for values in arrays.values() if hasattr(values, "iloc")]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise InputError(f"{source}: its pandas objects have different indexes, so their rows may not match.")
    columns: list[Column] = []
    for key, values in arrays.items():
        name = as_text(key)
        if hasattr(values, "__array__") and not hasattr(values, "iloc"):
            try:
                values = np.asanyarray(values)
            except (TypeError, RuntimeError) as error:  # A tensor that is on a GPU, or tracks its gradient.
                raise InputError(f"{source}: '{name}' cannot be read as a NumPy array: {error}") from None
        block = _numeric_block(values) if keeps_shapes else None
        cells = _cells(values) if block is None else block
        if block is None and cells.ndim not in (1, 2):
            raise InputError(f"{source}: '{name}' has shape {cells.shape}, and should be (rows,) or (rows, columns).")
        if columns and len(cells) != len(columns[0].cells):
            raise InputError(
                f"{source}: '{name}' has {len(cells)} rows, and '{columns[0].name}' has {len(columns[0].cells)}."
            )
        if block is not None:
            columns.append(Column(name, block, place))
        elif cells.ndim == 1 or cells.shape[1] == 1:
            columns.append(Column(name, cells.reshape(len(cells)), place))
        else:
            columns += [Column(f"{name}{number}", part, place) for number, part in enumerate(cells.T, 1)]
    return Table(source, tuple(columns))


def fingerprint(table: Table) -> str:
    """A SHA-256 of the names and values."""
    digest = hashlib.sha256()
    for column in table.columns:
        digest.update(json.dumps([column.name, len(column.cells)]).encode())
        if column.shape:
            digest.update(json.dumps([column.shape, column.cells.dtype.str]).encode())
            digest.update(np.ascontiguousarray(column.cells).data)
        elif column.is_typed and (column.cells.dtype.kind == "f" or (np.abs(column.cells) < 2**53).all()):
            digest.update(column.cells.astype("<f8").tobytes())
        else:
            digest.update(json.dumps(column.cells.tolist()).encode())
    return digest.hexdigest()


def _numeric_block(values: Any) -> NDArray[Any] | None:
    """The values as one array if each row has several numbers, and otherwise None."""
    try:
        array = np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else np.asarray(values)
    except (TypeError, ValueError, RuntimeError):
        return None
    return array if array.dtype.kind in "biuf" and array.size and array.shape[1:] not in ((), (1,)) else None


def _cells(values: Any) -> NDArray[Any]:
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "iuf" and not np.ma.is_masked(values):
        return np.asarray(values)
    if hasattr(values, "isna"):
        values = np.where(values.isna(), None, values.astype(object))
    elif isinstance(values, np.ndarray):
        # In nanoseconds, `tolist` would turn dates and durations into plain integers.
        values = (values.astype(f"{values.dtype.kind}8[us]") if values.dtype.kind in "Mm" else values).tolist()
    objects = np.array(values, dtype=object)
    cells = np.array([as_cell(value) for value in objects.flat], dtype=object).reshape(objects.shape)
    return cells.astype(float) if all(type(cell) is float for cell in cells.flat) else cells
