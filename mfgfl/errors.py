"""The two ways to fail: the input is wrong, or the computation did not arrive."""

import difflib
from collections.abc import Iterable
from typing import Any

# How the dynamic loader, Python's and Arrow's threads, and C++ say that memory ran out.
_NO_MEMORY = (
    "failed to map segment",
    "cannot allocate memory",
    "can't start new thread",
    "failed to launch worker thread",
    "bad_alloc",
)


class InputError(ValueError):
    """A game, table, file or argument cannot be used. The message says which, and what to change."""


class NotConverged(RuntimeError):
    """A solve stopped short of its tolerance, or training diverged. `result` holds what was reached."""

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.result)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a search that had found something. `result` holds its best so far."""

    def __init__(self, result: Any) -> None:
        super().__init__()
        self.result = result


class NotFinite(InputError):
    """A loss is NaN or infinite somewhere in a box."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence to follow "unknown word": the nearest choice, or else the first few."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    names = list(by_folded.values())
    return f"The choices are: {', '.join(names[:20])}{', …' if len(names) > 20 else ''}."


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether memory ran out, even if a library has wrapped that in an error of its own."""
    if error is None:
        return False
    says_so = any(words in str(error).lower() for words in _NO_MEMORY)
    return isinstance(error, MemoryError) or says_so or is_out_of_memory(error.__context__)


def missing_extra(module: str, library: str, extra: str) -> ImportError:
    return ImportError(
        f"{module} needs {library}, which is not installed. Install mfgfl with its extra, as in: "
        f'pip install ".[{extra}]"'
    )
