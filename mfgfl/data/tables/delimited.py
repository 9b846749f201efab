"""CSV and TSV."""

import csv
import io
from collections import Counter
from collections.abc import Sequence

from mfgfl.data.size_limits import require_cells_fit
from mfgfl.data.tables.cells import as_cell, quoted
from mfgfl.data.tables.header import ROWS_SEARCHED, columns_below, header_score, refuse_data_above, texts_of
from mfgfl.data.tables.table import Table
from mfgfl.errors import InputError

_DELIMITERS = ",;\t|"
_LINES_IN_A_HEADER = 20
_Row = tuple[str, ...]


def read_delimited(text: str, source: str, wanted: Sequence[str]) -> Table:
    # Not `splitlines`, which also breaks at form feeds and Unicode separators.
    lines = io.StringIO(text, newline="").readlines()
    start, delimiter = _find_header(lines, wanted)
    require_cells_fit(source, text.count(delimiter) + len(lines))
    where = f"{source}, line"
    rows, numbers = _records(lines, start, delimiter, where)
    if not rows:
        raise InputError(f"{source} is empty.")
    header = rows.pop(0)
    del numbers[0]
    refuse_data_above(header, [_first_record([line], delimiter) for line in lines[:start]], where)
    if wanted and not header_score(header, wanted)[0]:
        # This may be no header at all, so the missing column is the thing to report.
        rows = []
    _refuse_ragged(header, rows, numbers, where)
    return Table(source, columns_below(header, rows, numbers, where), delimiter)


def _first_record(lines: list[str], delimiter: str) -> list[str]:
    try:
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _find_header(lines: list[str], wanted: Sequence[str]) -> tuple[int, str]:
    """The index of the header's line, and the delimiter that splits it into the game's columns."""
    declared = lines[0].strip('"\r\n') if lines else ""
    is_declared = declared[:4].lower() == "sep=" and len(declared) > 4
    scores = {
        (start, delimiter): header_score(_first_record(lines[start : start + _LINES_IN_A_HEADER], delimiter), wanted)
        for start in range(is_declared, min(len(lines), ROWS_SEARCHED))
        for delimiter in (declared[4] if is_declared else _DELIMITERS)
    }
    return max(scores, key=scores.__getitem__, default=(len(lines), ","))


def _records(lines: list[str], start: int, delimiter: str, where: str) -> tuple[list[_Row], list[int]]:
    """The rows that are not blank, from the header on, and the line on which each begins."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: list[_Row] = []
    numbers = []
    line = start + 1
    try:
        for row in reader:
            following = start + reader.line_num + 1
            if following > line + 1 and rows and _swallows_rows(row, delimiter, len(rows[0])):
                raise csv.Error
            # Files that were joined end to end repeat their header.
            if as_cell("".join(row)) and not (rows and row[-1] == rows[0][-1] and texts_of(row) == texts_of(rows[0])):
                rows.append(tuple(row))  # The garbage collector stops tracking tuples of text.
                numbers.append(line)
            line = following
    except csv.Error:
        raise InputError(
            f'{where} {line}: a quotation mark is not closed where its field ends. Inside quotes, write " as "".'
        ) from None
    return rows, numbers


def _swallows_rows(row: list[str], delimiter: str, width: int) -> bool:
    """Two stray quotes in one column make a single well-formed row out of all the rows between them."""
    for field in row:
        breaks = len(field.splitlines()) - 1
        if breaks > 0 and field.count(delimiter) == breaks * (width - 1):
            return True
    return False


def _refuse_ragged(header: _Row, rows: list[_Row], numbers: list[int], where: str) -> None:
    """All rows must be equally long, or a field may have slipped. Only empty ones may reach past the header."""
    named = max(position for position, name in enumerate(texts_of(header), 1) if name)
    lengths = Counter(map(len, rows))
    if lengths.keys() <= {len(header)}:
        return
    usual = lengths.most_common(1)[0][0]
    is_padded = usual >= named and not any("".join(row[named:]).strip() for row in rows if len(row) == usual)
    expected = usual if is_padded and lengths[usual] > lengths[len(header)] else len(header)
    for row, line in zip(rows, numbers, strict=True):
        if len(row) != expected:
            detail = (
                f"It ends before column '{texts_of(header)[len(row)]}'. Complete it, or delete it if it is a note"
                if len(row) < named
                else f"It ends with {quoted(row[-1])}. Put quotes around a value that holds the delimiter"
            )
            model = "the header has" if expected == len(header) else "the other rows have"
            raise InputError(f"{where} {line}: this row has {len(row)} fields, and {model} {expected}. {detail}.")
