"""Writing files so that no failure damages one that is already there."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from mfgfl.errors import InputError

_OTHER_ENDINGS = {".csv", ".tsv", ".txt", ".json", ".toml", ".xlsx", ".parquet", ".png", ".pdf", ".svg", ".py"}


def require_result_path(path: Path) -> None:
    """Refuse a name that ends like a table or an export, so that a slip cannot replace one with a result."""
    if path.suffix.lower() in _OTHER_ENDINGS:
        raise InputError(
            f"Cannot write {path}: a result is HDF5, so end its name in .h5. `export` writes rates as CSV or JSON, "
            "--json prints a summary, and --plot draws a figure."
        )
    require_writable(path)


def require_writable(path: Path) -> None:
    """Find out now, and not after the work, that `path` cannot be written."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"Cannot write {path}: it is {'a folder' if path.is_dir() else 'not a plain file'}.")
        if not path.parent.is_dir():
            raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream to a file beside `path`, which takes its place once it is whole and on disk."""
    require_writable(path)
    target = path.resolve()
    partial = target.with_name(f".mfgfl-{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Any earlier file there is unchanged.") from None
    finally:
        partial.unlink(missing_ok=True)
