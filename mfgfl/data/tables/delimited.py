"""CSV and TSV: finding the header and the delimiter, and handing regular rows to pyarrow."""

import codecs
import csv
import io
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from statistics import mode

from mfgfl.data.size_limits import MAX_FILE_BYTES, require_reading_fits
from mfgfl.data.tables.cells import as_cell, as_text, quoted, texts_of
from mfgfl.data.tables.header import ROWS_SEARCHED, header_score, is_title, is_unlike_data, refuse_false_header
from mfgfl.data.tables.regular_rows import Irregular, RegularRows, parse_columns
from mfgfl.data.tables.table import Request, Table, without_empty
from mfgfl.errors import InputError

_DELIMITERS = ",;\t| "
# NumPy's savetxt writes its header as a comment. But "# of visits" is a name.
_COMMENT_MARK = re.compile(r'^# *(?!of )(?=[\w"])')
_LINES_IN_A_HEADER = 20


@dataclass(frozen=True)
class _Layout:
    names: list[str]
    delimiter: str
    lines_above: int
    """How many lines come before the first row of data."""
    named_by: str = "the header"


def read_delimited(content: bytes, source: str, request: Request) -> Table:
    """`content` is UTF-8."""
    where = f"{source}, line"
    usual_limit = csv.field_size_limit(MAX_FILE_BYTES)
    try:
        top = list(islice(_lines(content), ROWS_SEARCHED + _LINES_IN_A_HEADER))
        if not any(name.startswith("#") for name in (*request.wanted, *request.columns)):
            top = [_COMMENT_MARK.sub("", line) for line in top]
        if not any(as_text(line).strip(_DELIMITERS + '"') for line in top[_delimiters(top)[0] :]):
            raise InputError(f"{source} is empty.")
        layout = _given_layout(top, request.columns) if request.columns else _found_layout(top, request, where)
        above = "".join(islice(_lines(content), layout.lines_above))
        start = len(above.encode()) + len(codecs.BOM_UTF8) * content.startswith(codecs.BOM_UTF8)
        if request.wanted and not any(map(request.wants, layout.names)):
            # This may be no header at all, so the missing column is the thing to report.
            content = b""
            start = 0
        try:
            rows = RegularRows.of(content, start, layout.delimiter, layout.names, layout.lines_above + 1)
            columns = parse_columns(rows, source, request)
        except Irregular:
            columns = parse_columns(_rewritten(content, layout, source), source, request)
    finally:
        csv.field_size_limit(usual_limit)
    return Table(source, without_empty(columns), layout.delimiter)


def _lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")


def _record_at(lines: Sequence[str], start: int, delimiter: str) -> list[str]:
    return next(csv.reader(lines[start : start + _LINES_IN_A_HEADER], delimiter=delimiter, skipinitialspace=True), [])


def _delimiters(top: list[str]) -> tuple[int, str]:
    """The index of the first line after Excel's optional `sep=` line, and the delimiters to try."""
    declared = re.match(r'"?sep=([^"\r\n])', top[0], re.IGNORECASE) if top else None
    return (1, declared[1]) if declared else (0, _DELIMITERS)


def _found_layout(top: list[str], request: Request, where: str) -> _Layout:
    """Choose the line and the delimiter that together make the likeliest header."""
    first, delimiters = _delimiters(top)
    spaced_width = mode(header_score(_record_at([line], 0, " "), ())[1] for line in reversed(top) if as_text(line))

    def rank(candidate: tuple[int, str]) -> tuple[int, ...]:
        found, filled = header_score(_record_at(top, *candidate), request.wanted)
        is_spaced = candidate[1] == " "
        # Any title has spaces, so they count for less, and most in a line as wide as the rows.
        return found, not is_spaced or 1 < filled == spaced_width, not is_spaced and filled > 1, filled

    start, delimiter = max(product(range(first, min(len(top), ROWS_SEARCHED)), delimiters), key=rank)
    _, last_line, header = next(_records(iter(top[start:]), start, delimiter, 0, where))
    rows = [header if line == start else _record_at([text], 0, delimiter) for line, text in enumerate(top)]
    refuse_false_header(rows, start, request, where)
    return _Layout(texts_of(header), delimiter, last_line)


def _given_layout(top: list[str], columns: Sequence[str]) -> _Layout:
    """For a file with no header. The delimiter is the one that most often gives one field for each name."""
    first, delimiters = _delimiters(top)

    def fit(delimiter: str) -> tuple[int, int]:
        rows = [_record_at([line.rstrip(f"\r\n{delimiter}")], 0, delimiter) for line in top[first:]]
        return sum(len(row) == len(columns) for row in rows), sum(map(len, rows)) * (delimiter != " ")

    delimiter = max(delimiters, key=fit) if len(columns) > 1 else delimiters[0]
    rows = (line for line in range(first, len(top)) if not is_title(_record_at(top, line, delimiter), columns))
    return _Layout(texts_of(columns), delimiter, next(rows, first), "data.columns")


def _records(
    lines: Iterator[str], above: int, delimiter: str, width: int, where: str
) -> Iterator[tuple[int, int, list[str]]]:
    """Each row that is not blank, as (its first line, its last line, its fields)."""
    lines = map(str.rstrip, lines) if delimiter == " " else lines
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for row in reader:
            last = above + reader.line_num
            if last > line and width and _swallows_rows(row, delimiter, width):
                raise csv.Error
            if as_cell("".join(row)):
                yield line, last, row
            line = last + 1
    except csv.Error:
        raise InputError(
            f'{where} {line}: a quotation mark is not closed where its field ends. Inside quotes, write " as "".'
        ) from None


def _swallows_rows(row: list[str], delimiter: str, width: int) -> bool:
    """Whether two stray quotes in one column have made a single well-formed row of all the rows between them."""
    breaks = {field: len(field.splitlines()) - 1 for field in row}
    return any(count > 0 and field.count(delimiter) == count * (width - 1) for field, count in breaks.items())


def _rewritten(content: bytes, layout: _Layout, source: str) -> RegularRows:
    """Rows that pyarrow would refuse or misread, checked one by one and written out as it expects them."""
    require_reading_fits(source, 2.5 * len(content))
    where = f"{source}, line"
    width = len(layout.names)
    above = layout.lines_above
    header = layout.names if is_unlike_data(layout.names) else None
    text = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")
    writer = csv.writer(text, delimiter="\t")
    lengths = _RowLengths(layout)
    line_numbers = array("q")
    longest = 0
    for line, _, row in _records(islice(_lines(content), above, None), above, layout.delimiter, width, where):
        if header and as_cell(row[-1]) == header[-1] and texts_of(row) == header:
            continue
        lengths.add(line, row)
        longest = max(longest, writer.writerow(row if len(row) == width else (row + [""] * width)[:width]))
        line_numbers.append(line)
    lengths.require_equal(where)
    regular = text.detach().getbuffer()
    return RegularRows(regular, "\t", layout.names, line_numbers, layout.delimiter, 4 * longest, len(content))


class _RowLengths:
    """All rows must be equally long, or a field may have slipped. Only empty fields may reach past the header."""

    def __init__(self, layout: _Layout) -> None:
        self._layout = layout
        self._named = max(position for position, name in enumerate(layout.names, 1) if name)
        self._counts: Counter[int] = Counter()
        self._examples: dict[int, tuple[int, str]] = {}
        self._with_values_past_header: set[int] = set()

    def add(self, line: int, row: list[str]) -> None:
        self._counts[len(row)] += 1
        self._examples.setdefault(len(row), (line, row[-1]))
        if len(row) > self._named and "".join(row[self._named :]).strip():
            self._with_values_past_header.add(len(row))

    def require_equal(self, where: str) -> None:
        names = self._layout.names
        usual = max(self._counts, key=self._counts.__getitem__, default=len(names))
        is_harmless = usual >= self._named and usual not in self._with_values_past_header
        expected = usual if is_harmless and self._counts[usual] > self._counts[len(names)] else len(names)
        for length, (line, last_field) in self._examples.items():
            if length != expected:
                detail = (
                    f"It ends before column '{names[length]}'. Complete it, or delete it if it is a note"
                    if length < self._named
                    else f"It ends with {quoted(last_field)}. Put quotes around a value that holds the delimiter"
                )
                model = f"{self._layout.named_by} has" if expected == len(names) else "the other rows have"
                raise InputError(f"{where} {line}: this row has {length} fields, and {model} {expected}. {detail}.")
