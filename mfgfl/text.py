"""Reading users' text, and telling when two texts are the same."""

import unicodedata
from pathlib import Path

import chardet

from mfgfl.errors import InputError

# Given more candidates, a detector misreads short files: one accent is too little to tell code pages apart.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_NO_CONTROL_CHARACTERS = b"\t\n\r" + bytes(range(32, 256))


def read_text(path: Path) -> str:
    """The text of a file in whichever encoding it was saved."""
    try:
        content = path.read_bytes()
        return content.decode(detect_encoding(content) or "")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (LookupError, UnicodeError):
        raise not_text(content, str(path), "Save it as UTF-8.") from None


def detect_encoding(content: bytes) -> str | None:
    # The one accent of a long file may stand in its last line.
    examined = 2**16 if content.isascii() else len(content) + 1
    return chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=examined)["encoding"]


def not_text(content: bytes, name: str, remedy: str) -> InputError:
    """The refusal of bytes that could not be decoded. It points at a stray control character, if that is the cause."""
    controls = content.translate(None, _NO_CONTROL_CHARACTERS)
    # A binary file has many control characters, of many kinds.
    if 0 < len(controls) < len(content) / 4 and len(set(controls)) <= 3:
        line = content.count(b"\n", 0, content.index(controls[0])) + 1
        called = " (escape)" * (controls[0] == 0x1B)
        return InputError(f"{name}, line {line}: remove the invisible control character U+{controls[0]:04X}{called}.")
    return InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. {remedy}")


def composed(text: str) -> str:
    """One form for texts that look exactly alike: an ü of one code point or two, a space that breaks or not."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")
