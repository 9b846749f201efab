"""From docstrings to Markdown."""

import ast
import inspect
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Empty if there are no rows."""
    lines = [
        "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) + " |" for row in [header, *rows]
    ]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if lines[1:] else ""


def prose(docstring: str | None) -> str:
    """A docstring, with its examples in code blocks."""
    paragraphs = inspect.cleandoc(docstring or "").strip().split("\n\n")
    return "\n\n".join(f"```pycon\n{text}\n```" if text.startswith(">>>") else _escaped(text) for text in paragraphs)


def _escaped(text: str) -> str:
    """The star of L* is no emphasis."""
    return re.sub(r"`[^`]*`|\*", lambda found: "\\*" if found[0] == "*" else found[0], text)


def field_docstrings(cls: type) -> dict[str, str]:
    """The string under each field that the class itself declares. Python does not keep these."""
    body = ast.parse(inspect.getsource(cls)).body[0].body
    return {
        field.target.id: prose(below.value.value) if isinstance(below, ast.Expr) else ""
        for field, below in itertools.pairwise([*body, None])
        if isinstance(field, ast.AnnAssign)
    }


def call(name: str, function: Any) -> str:
    """A signature without its annotations, which are long, and which the docstrings put in words."""
    parameters = inspect.signature(function).parameters.values()
    plain = [own.replace(annotation=own.empty) for own in parameters if own.name != "self"]
    return f"{name}{inspect.Signature(plain)}"


def members(cls: type) -> list[tuple[str, str]]:
    """The class's own public methods and properties that have a docstring."""
    return [
        (f"`{call(name, member) if inspect.isfunction(member) else name}`", prose(member.__doc__))
        for name, member in vars(cls).items()
        if not name.startswith(("_", "read", "write"))
        and (inspect.isfunction(member) or isinstance(member, property))
        and member.__doc__
    ]
