"""Standard output and error that never raise, so that a closed pipe or a full disk cannot cost any work."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from mfgfl.errors import InputError


@contextmanager
def forgiving_streams() -> Iterator[None]:
    """Raises at the end if standard output lost text. A reader that left early, as `head` does, is no error."""
    output = _forgiving(sys.stdout)
    with redirect_stdout(output), redirect_stderr(_forgiving(sys.stderr)):
        yield
    failure = getattr(getattr(output, "buffer", None), "failure", None)
    if failure and not isinstance(failure, BrokenPipeError):
        raise InputError(f"Cannot write to standard output: {failure.strerror}.")


def _forgiving(stream: TextIO | None) -> TextIO:
    if stream is None:  # The process began with it closed.
        return io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace")
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    return io.TextIOWrapper(_ForgivingBytes(stream.buffer), stream.encoding, "backslashreplace", write_through=True)


class _ForgivingBytes(io.BytesIO):
    def __init__(self, target: Any) -> None:
        self._target = target
        self.failure: OSError | None = None

    def isatty(self) -> bool:
        return bool(self._target.isatty())

    def fileno(self) -> int:
        return int(self._target.fileno())

    def write(self, content: Any) -> int:
        try:
            self._target.write(content)
            self._target.flush()
        except OSError as error:
            self.failure = error
            # Python would fail again on its way out, when it flushes what is left.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
        return len(content)
