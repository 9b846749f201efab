"""Parquet files."""

from typing import Any

import numpy as np
import pyarrow
from numpy.typing import NDArray

from mfgfl.data.size_limits import require_reading_fits
from mfgfl.data.tables.arrow import as_numpy, bytes_as_cells
from mfgfl.data.tables.cells import COMPOUND, Cell, as_cell, as_text
from mfgfl.data.tables.table import Column, Request, Table
from mfgfl.errors import InputError


def read_parquet(content: bytes, source: str, request: Request) -> Table:
    try:
        parts = _named_cells(content, source, request)
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{source} is not a readable Parquet file: {error}") from None
    columns = (Column(as_text(name), cells, lambda row: f"{source}, row {row + 1}") for name, cells in parts)
    return Table(source, tuple(columns))


def _named_cells(content: bytes, source: str, request: Request) -> list[tuple[Any, NDArray[Any]]]:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(pyarrow.BufferReader(content))
    schema = file.schema_arrow
    facts = file.metadata
    rows = facts.num_rows
    texts = [field.name for field in schema if field.type in (pyarrow.string(), pyarrow.large_string())]
    # Unused text may still show a totals row or the table's decimal mark.
    used = [name for name in schema.names if request.uses_all or request.wants(name) or name in texts]
    groups = list(map(facts.row_group, range(facts.num_row_groups)))
    held = len(content) + 2 * sum(group.total_byte_size for group in groups)
    numbers = rows * len(used)
    kept = 0
    require_reading_fits(source, held, rows, numbers)
    # As a dictionary, a long text that every row repeats is unpacked once. pyarrow cannot do that to delta encodings.
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    deltas = {chunk.path_in_schema for chunk in chunks if any("DELTA" in name for name in chunk.encodings)}
    file = ParquetFile(pyarrow.BufferReader(content), read_dictionary=list(set(texts) - deltas))
    parts = []
    for field in schema:
        cells: NDArray[Any] = np.broadcast_to(np.nan, rows)
        if field.name in used and pyarrow.types.is_nested(field.type):
            cells = np.full(rows, COMPOUND, dtype=object)
        elif field.name in used and rows:
            read = file.read([field.name], use_threads=False)
            array = read.column(read.column_names.index(field.name)).combine_chunks()
            if (plain := _numbers(array)) is not None:
                cells = plain
            else:
                array = _as_dictionary(array)
                kept += bytes_as_cells(array.dictionary)
                require_reading_fits(source, held, rows, numbers, kept)
                values = [*map(_cell, array.dictionary), ""]
                cells = np.array(values, dtype=object)[_filled(array.indices.cast("int64"), len(values) - 1)]
        parts.append((field.name, cells))
    return [*_range_index(schema, rows, request), *parts]


def _numbers(array: Any) -> NDArray[Any] | None:
    """A column of numbers in NumPy. It is None for other types, and for long whole numbers that a gap would round."""
    if not (pyarrow.types.is_integer(array.type) or pyarrow.types.is_floating(array.type)):
        return None
    try:
        return _filled(array.cast("float64") if array.null_count else array, np.nan)
    except pyarrow.ArrowInvalid:
        return None


def _filled(array: Any, gap: float) -> NDArray[Any]:
    return as_numpy(array.fill_null(gap) if array.null_count else array)


def _as_dictionary(array: Any) -> Any:
    try:
        return array if pyarrow.types.is_dictionary(array.type) else array.dictionary_encode()
    except pyarrow.ArrowNotImplementedError:
        return pyarrow.DictionaryArray.from_arrays(np.arange(len(array)), array)


def _cell(value: Any) -> Cell:
    try:
        return as_cell(value.as_py())
    except (OverflowError, ValueError, KeyError):
        # Python has no year past 9999 and no nanoseconds, and may lack the time zone.
        if pyarrow.types.is_timestamp(value.type):
            return str(np.datetime64(value.value, value.type.unit)).replace("T", " ")
        if pyarrow.types.is_duration(value.type):
            return f"0:00:00 + {value.value} {value.type.unit}"
        return str(value.cast("string"))


def _range_index(schema: Any, rows: int, request: Request) -> list[tuple[Any, NDArray[Any]]]:
    """pandas stores an index of evenly spaced whole numbers as a note, and not as a column."""
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        name = index.get("name") if isinstance(index, dict) else None
        if name is not None and name not in schema.names and request.wants(str(name)):
            numbers = range(index["start"], index["stop"], index["step"])
            # A program that drops rows may leave the note as it was.
            if len(numbers) == rows:
                return [(name, np.arange(numbers.start, numbers.stop, numbers.step))]
    return []
