"""How large a table may be, and the memory that reading it takes."""

from mfgfl.errors import InputError
from mfgfl.limits import require_feasible

MAX_FILE_BYTES = 10**9
MAX_NUMBERS = 5 * 10**8
MAX_CLASSES = 10_000

# Peaks of the whole process, rounded up. The benchmark `reading.estimates` checks them.
_BYTES_OF_THE_LIBRARIES = 3e8
_BYTES_A_NUMBER = 18
_BYTES_A_ROW = 100
BYTES_A_TEXT = 320
"""The memory of each distinct cell that becomes a Python object, not counting its letters."""


def require_file_fits(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{name} is too large: the limit is {MAX_FILE_BYTES / 1e9:g} GB. "
            "Keep fewer rows or columns, or pass arrays from Python."
        )


def require_reading_fits(name: str, held: float, rows: float = 0, numbers: float = 0, kept: float = 0) -> None:
    """`held` bytes are needed only while the file is read, and `kept` bytes until its rows are encoded."""
    memory = _BYTES_OF_THE_LIBRARIES + kept + max(held + 9 * (rows + numbers), _encoding_bytes(rows, numbers))
    require_feasible(f"Reading {name}", memory=memory, seconds=0, remedy="Keep fewer rows or columns.")


def require_numbers_fit(what: str, rows: int, columns: int, remedy: str) -> None:
    if rows * columns > MAX_NUMBERS:
        raise InputError(
            f"{what} would be {rows:,} rows of {columns:,} numbers, and the limit is {MAX_NUMBERS:,} in all. {remedy}"
        )
    memory = _BYTES_OF_THE_LIBRARIES + _encoding_bytes(rows, rows * columns)
    require_feasible(what, memory=memory, seconds=0, remedy=remedy)


def _encoding_bytes(rows: float, numbers: float) -> float:
    return _BYTES_A_NUMBER * numbers + _BYTES_A_ROW * rows
