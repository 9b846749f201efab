"""Reading users' files."""

from pathlib import Path

import charset_normalizer

from mfgfl.errors import InputError


def read_text(path: Path) -> str:
    """The text of a file in whichever encoding it was saved."""
    try:
        return str(charset_normalizer.from_bytes(path.read_bytes()).best())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
