"""One cell's value, whichever program typed it."""

import datetime
import decimal
import math
import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

Cell = str | int | float
"""Text, or a number that its source stored as one. An empty cell is ""."""

UNCALCULATED = "<a formula with no saved value>"
COMPOUND = "<a list or other compound value>"
ABSENT = "<a column that this file lacks>"
"""Stand-ins for cells that hold no usable value. They are refused only in a column that is used."""

PADDING = "\0 \t\r\n\u00a0\u202f\u2009\u3000\u200b\ufeff"
# "1,000" and "1.000" may be a thousand, so they are left as they are.
_WHOLE = re.compile(r"(?![+-]?[1-9][0-9]{0,2}[.,]000$)([+-]?(?:0|[1-9][0-9]*))(?:[.,]0+)?")
_SCIENTIFIC = re.compile(r"[+-]?[0-9]\.[0-9]+[eE][+-][0-9]{2}")


def as_cell(value: Any) -> Cell:
    """A value of any Python, NumPy or pandas type as text or a number. A missing value becomes ""."""
    if isinstance(value, str):
        # HDF5 cannot store a name that holds a NUL.
        return value.strip(PADDING).replace("\0", "\ufffd")
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
        return int(value)
    if isinstance(value, float | np.floating | decimal.Decimal):
        if isinstance(value, decimal.Decimal) and 2**53 <= abs(float(value)) < math.inf and value == int(value):
            return int(value)  # An id that a float would round.
        return "" if math.isnan(value) else float(value)
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, bytes):
        # The zeros of a binary id are no padding.
        return value.hex() if b"\0" in value.rstrip(b"\0") else as_cell(value.decode(errors="backslashreplace"))
    if isinstance(value, Collection | complex):
        return COMPOUND
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return str(value)


def as_text(value: Any) -> str:
    """Text as it was written. A stored 7.0 is "7"."""
    cell = as_cell(value)
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16 else str(cell)


def texts_of(row: Iterable[Any]) -> list[str]:
    return list(map(as_text, row))


def as_label(cell: Cell) -> str:
    """The name of a class or a level: 4, "4.0" and "+4" are all "4", and "007" stays as it is."""
    text = as_text(cell)
    if _SCIENTIFIC.fullmatch(text):
        return as_text(float(text))
    if whole := _WHOLE.fullmatch(text):
        return whole[1].removeprefix("+").replace("-0", "0")
    return text.lower() if text.lower() in ("true", "false") else text


def folded(text: str) -> str:
    """The text without the differences that people overlook: case, spacing and how accents are composed."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def quoted(cell: Cell) -> str:
    text = as_text(cell)
    return repr(text if len(text) <= 60 else text[:60] + "…")
