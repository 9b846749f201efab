"""Reading a column as numbers, in whichever convention it was written."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mfgfl.data.tables.cells import Cell, quoted
from mfgfl.data.tables.table import Column, Mask, Table
from mfgfl.warnings import Code
from mfgfl_solvers.runtime.arrays import Floats

LARGEST = 1e50

_PLAIN_CHARACTERS = re.compile(r"[0-9.eE+-]*")
_EITHER_MARK = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")
_CURRENCY = "$€£¥₹₩₽₺"
_SIGNED = re.compile(
    rf"(?P<sign>[+-]?) ?(?P<before>[{_CURRENCY}]?) ?(?P<inner_sign>-?)(?P<digits>[0-9.,][0-9.,' eE+-]*?) ?"
    rf"(?P<after>[%{_CURRENCY}]?)"
)
_TYPOGRAPHY = str.maketrans("−–－＋．，％’\u00a0\u202f\u2009", "---+.,%'   ")
_IN_A_FILE = 'Set data.decimal to "." or ",", whichever marks the decimals.'
_IN_A_FOLDER = (
    "Save this file with commas between its fields, decimal points and no thousands separators. "
    "Only if all files have the same decimal mark, set data.decimal instead."
)
_IF_DECLARED = "The files differ in form, so data.decimal cannot settle that. Remove it, or save all files alike."
_TRUTH = {"true": 1.0, "false": 0.0}


def _grammar(mark: str, separator: str) -> re.Pattern[str]:
    thousands = rf"[1-9][0-9]{{0,2}}(?P<gap>[{separator} '])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}})*"
    lakhs = rf"[1-9][0-9]?(?:[{separator}][0-9]{{2}})+[{separator}][0-9]{{3}}" if separator == "," else "(?!)"
    return re.compile(rf"(?:(?:[0-9]+|{thousands}|{lakhs})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?")


_GRAMMAR = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_TO_PLAIN = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


def parse_number(cell: Cell, mark: str) -> tuple[float, str]:
    """The value under this decimal mark, or NaN, and its percent or currency sign."""
    if not isinstance(cell, str):
        return (float(cell) if abs(cell) < 1e300 else math.inf), ""
    if cell.lower().lstrip("+-") in ("inf", "infinity", "∞"):
        return math.inf, ""
    if not cell.isascii():
        cell = "".join(str(unicodedata.decimal(letter, letter)) for letter in cell.translate(_TYPOGRAPHY))
    if cell.startswith("(") and cell.endswith(")"):
        cell = "-" + cell[1:-1]
    elif cell.endswith("-") and not cell.endswith((".-", ",-")):  # "5.-" is a price of five.
        cell = "-" + cell[:-1]
    parts = _SIGNED.fullmatch(cell) if len(cell) < 400 else None
    if not parts or (parts["sign"] and parts["inner_sign"]) or not _GRAMMAR[mark].fullmatch(parts["digits"]):
        return math.nan, ""
    value = float(parts["sign"] + parts["inner_sign"] + parts["digits"].translate(_TO_PLAIN[mark]))
    return value / 100 if parts["after"] == "%" else value, parts["before"] + parts["after"]


def either_value(cell: Cell) -> float:
    """The cell's value with a decimal point, or failing that with a decimal comma, or else NaN."""
    point = parse_number(cell, ".")[0]
    return parse_number(cell, ",")[0] if math.isnan(point) else point


def is_number(cell: Cell) -> bool:
    return not math.isnan(either_value(cell))


def has_numbers(column: Column) -> bool:
    return column.is_typed or any(map(is_number, column.distinct[0]))


def truth_values(column: Column) -> Floats | None:
    """Ones and zeros, if the column holds only true and false."""
    if column.is_typed:
        return None
    cells, codes = column.distinct
    if not all(str(cell).lower() in _TRUTH for cell in cells):
        return None
    return np.array([_TRUTH[str(cell).lower()] for cell in cells])[codes]


@dataclass
class NumberReader:
    """Reads a table's columns. One that could have either decimal mark takes that of the others in its file."""

    table: Table
    decimal: str | None
    warnings: list[str]

    def read(self, column: Column, remedy: str) -> Floats:
        """`remedy` says what to do if the column is not meant to be numbers."""
        if column.is_typed:
            values = column.cells.astype(float, copy=False)
        elif (truths := truth_values(column)) is not None:
            values = truths
        elif self.decimal != "," and (plain := _plain_numbers(column.distinct[0], bool(self.table.files))) is not None:
            values = plain[column.distinct[1]]
        else:
            values = self._read_formatted(column, remedy)
        if max(values.max(), -values.min()) > LARGEST:
            too_large = column.rows_with(np.abs(values) > LARGEST)
            raise column.error(too_large, f"{{cell}} is not a finite number of size at most {LARGEST:g}.")
        return values

    def _read_formatted(self, column: Column, remedy: str) -> Floats:
        cells, codes = column.distinct
        parsed = {mark: [parse_number(cell, mark) for cell in cells] for mark in ".,"}
        point, comma = (np.array([value for value, _ in parsed[mark]])[codes] for mark in ".,")
        if (words := np.isnan(point) & np.isnan(comma)).any():
            raise column.error(words, f"{{cell}} is not a number{_unlike(column, ~words)}. Correct it, or {remedy}.")
        values = point.copy()
        rows_by_file = np.split(np.arange(len(codes)), [row + 1 for row in self.table.last_rows[:-1]])
        for file, rows in zip(self.table.files or [self.table], rows_by_file, strict=True):
            if self._decimal_mark(column.keeping(rows), file, point[rows], comma[rows]) == ",":
                values[rows] = comma[rows]
        if (unfit := np.isnan(values)).any():
            raise column.error(unfit, f'{{cell}} is not a number under data.decimal = "{self.decimal}".')
        units = np.array([unit or other for (_, unit), (_, other) in zip(*parsed.values(), strict=True)])[codes]
        if (other_unit := units != units[0]).any():
            raise column.error(other_unit, f"{{cell}} is not in the same unit{_unlike(column, ~other_unit, 'as')}.")
        if units[0] == "%":
            text = f"{column.at(0)}: percentages are read as fractions, this one as {values[0]:g}."
            self.warnings.append(Code.PERCENTAGES(text))
        grouped = np.abs(values) > np.minimum(abs(point), abs(comma))
        # Beside other files' fractions, even a declared mark may be wrong for one file.
        if grouped.any() and (not self.decimal or (self.table.files and (values % 1).any())):
            row = int(grouped.argmax())
            mark = "." if values[row] == point[row] else ","
            confirm = "" if self.decimal or self.table.files else f' Set data.decimal = "{mark}" to confirm that.'
            text = f"{quoted(column.cell(row))} is read as {values[row]:g}, with a thousands separator.{confirm}"
            self.warnings.append(Code.THOUSANDS_SEPARATOR(f"{column.at(row)}: {text}"))
        return values

    def _decimal_mark(self, column: Column, file: Table, point: Floats, comma: Floats) -> str:
        """`column` has the rows of this one file, and `point` and `comma` are its values under each mark."""
        needs_comma = np.isnan(point)
        needs_point = np.isnan(comma)
        if needs_comma.any() and needs_point.any() and not self.decimal:
            odd, usual = sorted((needs_comma, needs_point), key=np.count_nonzero)
            raise column.error(odd, f"{{cell}} does not have the same decimal mark{_unlike(column, usual, 'as')}.")
        if needs_comma.any() or needs_point.any() or (point == comma).all():
            return self.decimal or ("," if needs_comma.any() else ".")
        written = "," if any("," in str(cell) for cell in column.distinct[0]) else "."
        if mark := self._mark_of_file(file, written):
            return mark
        remedy = _IF_DECLARED if self.decimal else _IN_A_FOLDER if self.table.files else _IN_A_FILE
        raise column.error(point != comma, f"{{cell}} could have a decimal mark or a thousands separator. {remedy}")

    def _mark_of_file(self, file: Table, written: str) -> str | None:
        """The decimal mark for a column whose cells all fit either mark, as 1.234 does. It is None if in doubt.

        `written` is the mark that the cells hold. Evidence from another file never makes it a thousands separator.
        """
        if self.decimal and (self.decimal == written or not self._delimiters_differ):
            return self.decimal
        shown = self._marks_shown[file]
        if self.decimal:
            return self.decimal if shown == {self.decimal} else None
        # A spreadsheet delimits by semicolons where the comma is the decimal mark, and by commas where it is not.
        if len(shown) == 1:
            is_contradictory = shown == {","} and written == "." and file.delimiter == ","
            return None if is_contradictory else min(shown)
        if shown := shown or self._marks_shown[file.delimiter]:
            return written if shown == {written} else None
        is_usual = file.delimiter != ";" if written == "." else file.delimiter == ";" and self._delimiters_differ
        return written if is_usual else None

    @cached_property
    def _delimiters_differ(self) -> bool:
        return len({file.delimiter for file in self.table.files} - {""}) > 1

    @cached_property
    def _marks_shown(self) -> dict[Table | str, set[str]]:
        """The decimal marks that are beyond doubt: in each file, and in all the files of each delimiter."""
        marks: dict[Table | str, set[str]] = {}
        for file in self.table.files or [self.table]:
            marks[file] = decimal_marks(file.columns)
            marks.setdefault(file.delimiter, set()).update(marks[file])
        return marks


def decimal_marks(columns: Iterable[Column]) -> set[str]:
    """The marks of those columns that can be read with only one of the two."""
    marks = set()
    for column in columns:
        texts = [] if column.is_typed else [cell for cell in column.distinct[0] if cell != ""]
        fitting = [mark for mark in ".," if not any(math.isnan(parse_number(cell, mark)[0]) for cell in texts)]
        marks.add(fitting[0] if len(fitting) == 1 else column.decimal_mark)
    return marks - {""}


def _plain_numbers(cells: list[Cell], is_folder: bool) -> Floats | None:
    """The fast path, for a column such as a program writes: nothing but digits and a sure decimal point."""
    texts = list(map(str, cells))
    if not _PLAIN_CHARACTERS.fullmatch(joined := "".join(texts)):
        return None
    written = (cell for cell in cells if isinstance(cell, str) and "." in cell)
    # A sure point in one file says nothing of another.
    if "." in joined and (any if is_folder else all)(map(_EITHER_MARK.fullmatch, written)):
        return None
    try:
        return np.array(list(map(float, texts)))
    except ValueError:
        return None


def _unlike(column: Column, others: Mask, word: str = "") -> str:
    """Words that contrast a bad cell with the first of the `others`, such as ", unlike '5' (line 2)"."""
    if not others.any():
        return ""
    row = int(others.argmax())
    return f"{f' {word}' if word else ', unlike'} {quoted(column.cell(row))} ({column.place(row).rpartition(', ')[2]})"
