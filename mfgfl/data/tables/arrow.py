"""Passing values to and from pyarrow, whose own conversions import pandas wherever it is installed."""

from typing import Any

import numpy as np
import pyarrow
from numpy.typing import NDArray

from mfgfl.data.size_limits import BYTES_A_TEXT


def one_text(content: bytes | memoryview) -> Any:
    """An Arrow array of one string, which shares the memory of `content`."""
    ends = pyarrow.py_buffer(np.array([0, len(content)], dtype=np.int64))
    return pyarrow.Array.from_buffers(pyarrow.large_string(), 1, [None, ends, pyarrow.py_buffer(content)])


def is_utf8(content: bytes) -> bool:
    try:
        one_text(content).validate(full=True)
    except pyarrow.ArrowInvalid:
        return False
    return True


def as_numpy(array: Any) -> NDArray[Any]:
    """The array must hold numbers or truth values, and no nulls."""
    if pyarrow.types.is_boolean(array.type):
        return as_numpy(array.cast("uint8")).view(bool)
    return np.from_dlpack(array)


def bytes_as_cells(texts: Any) -> int:
    """The memory that an Arrow array of distinct texts would take as Python objects."""
    return int(BYTES_A_TEXT * len(texts) + 3 * texts.nbytes)
