"""How large a table may be."""

from mfgfl.errors import InputError
from mfgfl.limits import require_feasible

MAX_FILE_BYTES = 10**9
MAX_NUMBERS = 5 * 10**8
MAX_CLASSES = 10_000

# The columns, the encoded matrix and its training and test parts are alive at once.
_BYTES_A_NUMBER = 24


def require_file_fits(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{name} holds {size / 1e9:.3g} GB, and the limit is {MAX_FILE_BYTES / 1e9:g} GB. "
            "Keep fewer rows or columns, or pass arrays from Python."
        )


def require_cells_fit(name: str, cells: int) -> None:
    """For cells that are read as Python objects."""
    require_feasible(f"Reading {name}", memory=80.0 * cells, seconds=0, remedy="Save it as Parquet, or cut it down.")


def require_numbers_fit(what: str, rows: int, columns: int, remedy: str) -> None:
    if rows * columns > MAX_NUMBERS:
        raise InputError(
            f"{what} would be {rows:,} rows of {columns:,} numbers, and the limit is {MAX_NUMBERS:,} in all. {remedy}"
        )
    require_feasible(what, memory=_BYTES_A_NUMBER * rows * columns, seconds=0, remedy=remedy)
