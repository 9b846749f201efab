"""Reading users' text files."""

from pathlib import Path

import charset_normalizer

from mfgfl.errors import InputError


def read_text(path: Path) -> str:
    """The text of a file in whichever encoding it was saved."""
    try:
        return decode(path.read_bytes(), str(path), "Save it as UTF-8.")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def decode(content: bytes, name: str, remedy: str) -> str:
    text = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise InputError(f"{name} is not text in a known encoding. {remedy}")
    return str(text)
