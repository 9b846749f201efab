"""Reading users' text files."""

from pathlib import Path

import chardet

from mfgfl.errors import InputError

# Given more candidates, a detector misreads short files: one accent is too little to tell code pages apart.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def read_text(path: Path) -> str:
    """The text of a file in whichever encoding it was saved."""
    try:
        return decode(path.read_bytes(), str(path), "Save it as UTF-8.")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def decode(content: bytes, name: str, remedy: str) -> str:
    encoding = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1)["encoding"]
    try:
        return content.decode(encoding or "")
    except (LookupError, UnicodeError):
        raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. {remedy}") from None
