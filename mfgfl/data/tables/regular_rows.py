"""Columns from delimited rows of one length, parsed by pyarrow."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow
import pyarrow.compute as compute
import pyarrow.csv
from numpy.typing import NDArray

from mfgfl.data.size_limits import require_reading_fits
from mfgfl.data.tables.arrow import as_numpy, bytes_as_cells, one_text
from mfgfl.data.tables.cells import PADDING
from mfgfl.data.tables.header import is_unlike_data
from mfgfl.data.tables.numbers import LARGEST, decimal_marks
from mfgfl.data.tables.table import Column, Mask, Request

_BLOCK_BYTES = 2**20
_GAPS = ("", "NA", "NaN", "nan", "N/A", "NULL", "null", "?")
# As in 1.234, where the mark may be a thousands separator.
_WHOLE_OR_GROUPED = r"^[^.,]*$|^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"


class Irregular(Exception):
    """The rows differ in length, or pyarrow might misread their quotes."""


@dataclass(frozen=True)
class RegularRows:
    content: memoryview
    delimiter: str
    names: list[str]
    lines: Sequence[int]
    """The line of each row in the user's file."""
    own_delimiter: str
    """The delimiter of the user's file, which `content` may be a rewritten copy of."""
    longest: int = 0
    """For a rewritten copy, a bound on the bytes of one row."""
    original_bytes: int = 0
    """For a rewritten copy, the size of the original, which stays in memory too."""

    @classmethod
    def of(cls, content: bytes, start: int, delimiter: str, names: list[str], first_line: int) -> Self:
        """The rows from byte `start` on, with no copy made. Raises Irregular unless each row is one line."""
        end = len(content)
        while end > start and content[end - 1] in b"\r\n":
            end -= 1
        body = memoryview(content)[start:end]
        if delimiter == " " or not delimiter.isascii():
            raise Irregular
        if content.find(b'"', start) >= 0 and not _has_sure_quotes(body, delimiter):
            raise Irregular
        breaks = content.count(b"\n", start, end) or content.count(b"\r", start, end)
        return cls(body, delimiter, names, range(first_line, first_line + breaks + (end > start)), delimiter)

    def batches(self) -> Iterator[list[Any]]:
        """The texts of each column, for some rows at a time."""
        if not len(self.lines):
            return
        keys = list(map(str, range(len(self.names))))
        block = max(_BLOCK_BYTES, 4000 * len(keys), 2 * self.longest)
        count = 0
        try:
            for batch in pyarrow.csv.open_csv(
                pyarrow.BufferReader(pyarrow.py_buffer(self.content)),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=min(block, 2**31 - 1), column_names=keys),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=self.longest > 0, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(keys, pyarrow.string())),
            ):
                count += len(batch)
                if count > len(self.lines):
                    break
                yield batch.columns
        except pyarrow.ArrowInvalid:
            raise Irregular from None
        if count != len(self.lines):
            raise Irregular


def _has_sure_quotes(body: memoryview, delimiter: str) -> bool:
    """Whether each quote encloses a whole field on one line, so that pyarrow reads it as Python's csv does."""
    end = rf"\x{ord(delimiter):02x}\r\n"
    field = rf'(?:"(?:[^"\r\n]|"")*"|[^"{end}]*)'
    return bool(compute.match_substring_regex(one_text(body), rf"\A(?:{field}[{end}])*{field}\z")[0].as_py())


class _PlainNumbers:
    """Collects a column's values while they are plain numbers, with one decimal mark and one way to write a gap."""

    def __init__(self, rows: int, decimal: str | None) -> None:
        self.values = np.empty(rows)
        self.mark = decimal
        self.gap: str | None = None
        self.may_be_grouped = self.shows_mark = False
        self._is_declared = bool(decimal)

    def take(self, texts: Any, start: int) -> bool:
        """Store a batch of texts from row `start` on. Returns False if they are not such numbers."""
        letters = (texts.buffers()[2] or pyarrow.py_buffer(b"")).to_pybytes()
        marks = [mark for mark in ".," if mark.encode() in letters]
        self.mark = self.mark or next(iter(marks), None)
        if marks not in ([], [self.mark]):
            return False
        plain = compute.replace_substring(texts, ",", ".") if marks == [","] else texts
        if (values := _floats(plain)) is None:
            texts = compute.utf8_trim(texts, PADDING)
            plain = compute.utf8_trim(plain, PADDING)
            if (values := self._around_gaps(plain)) is None:
                return False
        self.values[start : start + len(values)] = values
        if marks and not self.shows_mark:
            self.shows_mark = not _matching(texts, _WHOLE_OR_GROUPED).all()
            self.may_be_grouped = not (self.shows_mark or self._is_declared)
        return True

    def _around_gaps(self, texts: Any) -> NDArray[np.float64] | None:
        for gap in _GAPS if self.gap is None else [self.gap]:
            if (is_gap := _matching(texts, f"^{re.escape(gap)}$")).any():
                if (numbers := _floats(_kept(texts, ~is_gap))) is None:
                    return None
                self.gap = gap
                values = np.full(len(texts), np.nan)
                values[~is_gap] = numbers
                return values
        return _floats(texts)


def _floats(texts: Any) -> NDArray[np.float64] | None:
    try:
        values = as_numpy(texts.cast("float64"))
    except pyarrow.ArrowInvalid:
        return None
    return values if (np.abs(values) <= LARGEST).all() else None


def _matching(texts: Any, pattern: str) -> Mask:
    return as_numpy(compute.match_substring_regex(texts, pattern))


def _kept(texts: Any, rows: Mask) -> Any:
    bits = pyarrow.py_buffer(np.packbits(rows, bitorder="little"))
    return texts.filter(pyarrow.Array.from_buffers(pyarrow.bool_(), len(rows), [None, bits]))


def _is_data(batch: list[Any], header: list[str] | None) -> Mask:
    """The rows of a batch that are neither blank nor a repeat of the header."""
    is_data = np.ones(len(batch[0]), dtype=bool)
    for cells in filter(None, ([""] * len(batch), header)):
        alike = np.ones(len(is_data), dtype=bool)
        for texts, cell in zip(batch, cells, strict=True):
            alike &= as_numpy(compute.equal(compute.utf8_trim(texts, PADDING), one_text(cell.encode())[0]))
            if not alike.any():
                break
        is_data &= ~alike
    return is_data


def parse_columns(rows: RegularRows, source: str, request: Request) -> list[Column]:
    """Plain numbers become floats at once. A column that turns out to hold anything else is read again, as text."""
    textual = {position for position, name in enumerate(rows.names) if request.holds_labels(name)}
    # A value just past the last name is refused, and is then quoted as it was written.
    textual |= {position for position, (before, name) in enumerate(pairwise(rows.names), 1) if before and not name}
    while True:
        if (columns := _read(rows, source, request, textual)) is not None:
            return columns


def _read(rows: RegularRows, source: str, request: Request, textual: set[int]) -> list[Column] | None:
    """One pass over the rows, or None if another is needed. `textual` holds the positions of the columns of text.

    A column that proves to be text joins them. If its earlier batches were taken as numbers, it must be read again.
    """
    header = rows.names if is_unlike_data(rows.names) else None
    most = len(rows.lines)
    width = len(rows.names)

    def require_memory(kept: int) -> None:
        require_reading_fits(source, len(rows.content) + rows.original_bytes, most, most * width, kept)

    require_memory(0)
    numbers = {position: _PlainNumbers(most, request.decimal) for position in range(width) if position not in textual}
    texts: dict[int, list[Any]] = {position: [] for position in textual}
    masks = [np.empty(0, dtype=bool)]
    count = 0
    kept = 0
    for batch in rows.batches():
        is_data = _is_data(batch, header)
        masks.append(is_data)
        for position, cells in enumerate(batch if is_data.all() else [_kept(cells, is_data) for cells in batch]):
            if position in numbers and not numbers[position].take(cells, count):
                del numbers[position]
                textual.add(position)
                if not count:
                    texts[position] = []
            if position in texts:
                texts[position].append(cells.dictionary_encode())
                kept += texts[position][-1].nbytes
        count += int(is_data.sum())
        require_memory(2 * kept)
    if len(texts) < len(textual):
        return None
    lines = rows.lines  # `place` must not keep the file's bytes alive.
    is_data = np.concatenate(masks)
    pyarrow.default_memory_pool().release_unused()

    def place(row: int) -> str:
        return f"{source}, line {lines[np.flatnonzero(is_data)[row]]}"

    columns = {}
    for position, own in numbers.items():
        mark = own.mark if own.shows_mark else None
        columns[position] = Column(rows.names[position], own.values[:count], place, mark or "", own.gap or "")
    for position in list(texts):
        cells = np.empty(0, dtype=object)
        if count:
            coded = pyarrow.chunked_array(texts.pop(position)).combine_chunks()
            kept += bytes_as_cells(coded.dictionary)
            require_memory(kept)
            cells = np.array(coded.dictionary.to_pylist(), dtype=object)[as_numpy(coded.indices)]
        columns[position] = Column(rows.names[position], cells, place)
    pyarrow.default_memory_pool().release_unused()
    # Between commas, 1.234 has a decimal point unless another column says otherwise.
    doubtful = {position for position, own in numbers.items() if own.may_be_grouped}
    if doubtful and (
        rows.own_delimiter != ","
        or any(numbers[position].mark == "," for position in doubtful)
        or "," in decimal_marks(columns.values())
    ):
        textual |= doubtful
        return None
    return [columns[position] for position in range(width)]
