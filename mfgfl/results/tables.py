"""The plain text of reports: tables, paragraphs, numbers and names."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from rich.cells import cell_len

_LINE_LENGTH = 100
_MOST_ROWS = 12
_MOST_NUMBERS = 6
_MOST_NAMES = 5


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Names on the left and numbers on the right. A long table is cut short, and says so."""
    lines = [[printable(cell) for cell in line] for line in (header, *rows[:_MOST_ROWS])]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    text = []
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        text.append("  ".join(["", line[0] + gaps[0], *map(str.__add__, gaps[1:], line[1:])]).rstrip())
    if len(rows) > _MOST_ROWS:
        text.append(f"  … and {len(rows) - _MOST_ROWS} more (--json has them all)")
    return "\n".join(text)


def paragraph(*sentences: str) -> str:
    return textwrap.fill(" ".join(sentences), _LINE_LENGTH)


def numbers(values: ArrayLike, digits: int = 5) -> str:
    flat = np.ravel(values)
    shown = ", ".join(f"{value:.{digits}g}" for value in flat[:_MOST_NUMBERS])
    return shown + ", …" * (flat.size > _MOST_NUMBERS)


def rounded_up(value: float) -> str:
    """To three digits, and upwards, so that a printed ε is still a bound."""
    if math.isinf(value):
        return "∞"
    unit = 10.0 ** (math.floor(math.log10(value)) - 2) if value else 1.0
    return f"{math.ceil(value / unit) * unit:.3g}"


def counted(count: int, noun: str) -> str:
    """Such as "1 round" or "2,000 rounds"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str]) -> str:
    return ", ".join(f"'{printable(name)}'" for name in names[:_MOST_NAMES]) + ", …" * (len(names) > _MOST_NAMES)


def small_number(value: float, beside: ArrayLike) -> str:
    """Format a difference between numbers of the size of `beside`. Past their twelfth digit it is only rounding."""
    noise = 10.0 ** np.ceil(np.log10(np.max(np.abs(beside)) + 1e-100) - 12)
    return f"below {noise:.0e}" if abs(value) < noise else f"{value:.1e}"


def names_and_numbers(names: Sequence[str], values: ArrayLike) -> str:
    pairs = zip(names[:_MOST_NUMBERS], np.ravel(values), strict=False)
    return ", ".join(f"{printable(name)} = {value:.5g}" for name, value in pairs) + ", …" * (len(names) > _MOST_NUMBERS)


def value_text(value: Any) -> str:
    """A value much as it is typed after `--over`."""
    if isinstance(value, list):
        return f"[{', '.join(map(value_text, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{value_text(key)} = {value_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, bool | None):
        return str(value).lower()
    return printable(str(value)).encode(errors="backslashreplace").decode()


def short_text(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else value_text(value)


def settings_text(settings: dict[str, Any]) -> str:
    return ", ".join(f"{value_text(key)} = {short_text(value)}" for key, value in settings.items())


def printable(text: str) -> str:
    """A user's text with control characters spelled out, so that it cannot steer a terminal."""
    return "".join(repr(letter)[1:-1] if letter < " " or "\x7f" <= letter <= "\x9f" else letter for letter in text)
