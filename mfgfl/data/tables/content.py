"""The bytes behind `data.file`, which is one file or a folder of them."""

import gzip
import hashlib
import io
import json
import re
import zlib
from pathlib import Path, PurePath

from mfgfl.data.size_limits import require_file_fits, require_reading_fits
from mfgfl.errors import InputError

Content = bytes | dict[str, bytes | None]
"""A file's bytes. For a folder, each table's bytes by its name, with None for an entry that is no table."""

WORKBOOKS = (".xlsx", ".xlsm")
PARQUET = (".parquet", ".pq")
UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".tar", ".tgz", ".bz2", ".xz", ".pkl", ".npy", ".npz")
# In a folder, the UNREAD formats count as tables and are then refused, since to skip one would lose a client.
_TABLES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".gz", *WORKBOOKS, *PARQUET, *UNREAD)
# Hidden files, Excel's locks, and notes.
_NO_TABLE = re.compile(r"\.|~\$|readme\b|(licen[cs]e|requirements)(-.*)?\.txt$", re.IGNORECASE)
_GZIP = b"\x1f\x8b"
_SAMPLE_BYTES = 2**20


def stem_and_suffix(name: str) -> tuple[str, str]:
    """For "Bern.CSV.gz" these are "Bern" and ".csv"."""
    path = PurePath(name[:-3] if name.lower().endswith(".gz") else name)
    return path.stem, path.suffix.lower()


def is_table(name: str) -> bool:
    """Whether a file of this name in a folder holds a client's rows."""
    return (stem_and_suffix(name)[1] or PurePath(name).suffix.lower()) in _TABLES and not _NO_TABLE.match(name)


def tables_in(folder: Path) -> list[Path]:
    """The folder's tables in the order of their names, with client2 before client10."""

    def order(path: Path) -> tuple[str, str]:
        return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), stem_and_suffix(path.name)[0]), path.name

    return sorted((path for path in folder.iterdir() if is_table(path.name)), key=order)


def read_content(path: Path) -> Content:
    try:
        is_folder = path.is_dir()
        files = tables_in(path) if is_folder else [path]
        if not files:
            raise InputError(f"data.file: the folder {path} holds no CSV, xlsx or Parquet file. Name a file instead.")
        size = sum(file.stat().st_size for file in files)
        require_file_fits(path.name, size)
        for file in files:
            if not file.is_file():
                raise InputError(f"data.file: {file} is not a file.")
        with files[0].open("rb") as first:
            _require_memory(path.name, size, first.read(_SAMPLE_BYTES))
        if not is_folder:
            return path.read_bytes()
        skipped = sorted(entry.name for entry in path.iterdir() if not is_table(entry.name))
        return {file.name: file.read_bytes() for file in files} | dict.fromkeys(skipped)
    except OSError as error:
        raise InputError(f"data.file: cannot read {error.filename or path}: {error.strerror}.") from None


def sha256_of(content: Content) -> str:
    """A folder's checksum covers its files' names too, since they name the clients."""
    if isinstance(content, dict):
        checksums = {name: sha256_of(part) for name, part in content.items() if part is not None}
        content = json.dumps(checksums, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()


def unpacked_size(content: bytes, source: str, before: int = 0) -> int:
    """Counts the bytes without keeping them. `before` bytes of the same folder count towards the limit."""
    if not content.startswith(_GZIP):
        return len(content)
    size = 0
    try:
        with gzip.open(io.BytesIO(content)) as file:
            while block := file.read(_SAMPLE_BYTES):
                size += len(block)
                require_file_fits(f"{source}, unpacked,", before + size)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{source} is a damaged gzip file, or was cut short: {error}.") from None
    return size


def unpacked(content: bytes, source: str) -> bytes:
    """Gzip is recognised by its first bytes and not by the suffix: browsers unpack a download and keep its name."""
    if not content.startswith(_GZIP):
        return content
    size = unpacked_size(content, source)
    with gzip.open(io.BytesIO(content)) as file:
        _require_memory(source, size, file.read(_SAMPLE_BYTES), packed=len(content))
        file.seek(0)
        return file.read(size)


def _require_memory(source: str, size: int, sample: bytes, packed: int = 0) -> None:
    """Refuse a file before it is loaded, by scaling up the rows and numbers of a `sample` of its start."""
    scale = size / max(len(sample), 1)
    rows = scale * max(map(sample.count, (b"\n", b"\r")))
    numbers = rows + scale * max(map(sample.count, (b",", b";", b"\t", b"|")))
    require_reading_fits(source, size + packed, rows, numbers)
