"""A setting that is a Python callable."""

from collections.abc import Callable
from typing import Any, Literal

from mfgfl.game.section import Section


class UserFunction(Section):
    """A file stores it as { kind = "python" }, without the callable."""

    kind: Literal["python"] = "python"
    function: Callable[..., Any] | None = None
    """The callable. Give it directly as the key's value."""

    @classmethod
    def in_memory_keys(cls) -> tuple[str, ...]:
        return ("function",)


def as_user_function(value: Any) -> Any:
    return UserFunction(function=value) if callable(value) else value
