"""The game file's keys."""

from collections.abc import Callable, Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import tomli_w
from pydantic.fields import FieldInfo

from mfgfl.game.data_settings import CellValue
from mfgfl.game.game import Game
from mfgfl.game.section import Section, Vector, Widths
from mfgfl.game.user_model import UserModel
from tools.reference.markdown import field_docstrings, prose, table

_INTRODUCTION = """\
[The game file](../game-file.md) shows how these keys fit together, and [the model](../model.md) defines the symbols.
A *number per weight* is a list with one number for each weight, or a single number for all."""
_NAMED_TYPES = [
    (Vector, "number per weight"),
    (Widths, "number per weight, ≥ 0"),
    (CellValue, "a cell's value"),
    (float, "number"),
    (int, "integer"),
    (bool, "boolean"),
    (str, "text"),
    (Path, "path"),
    (UserModel, "Python object"),
    (Any, "Python object"),
]
_SIGNS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
# Bounds as large as this only guard against overflow.
_NO_REAL_BOUND = 1e12


def keys_page() -> Iterator[str]:
    yield from ("# Keys", _INTRODUCTION)
    for section, paths in sections().items():
        kind, hints, meanings = _kind(section), get_type_hints(section, include_extras=True), field_docstrings(section)
        yield f"## {section.__name__}"
        if paths:
            yield (
                f"In a file: {', '.join(f'`{path}`' for path in paths)}"
                + f', with `kind = "{kind}"`' * bool(kind)
                + "."
            )
        yield prose(section.__doc__)
        yield table(
            ["Key", "Type", "Default", "Meaning"],
            [
                [f"`{key}`", _describe(hints[key]), _default(field), meanings[key]]
                for key, field in section.model_fields.items()
                if key != "kind"
            ],
        )


def sections() -> dict[type[Section], list[str]]:
    """Every table that a game can hold, with the keys under which a file writes it."""
    found: dict[type[Section], list[str]] = {Game: []}

    def visit(section: type[Section], prefix: str) -> None:
        for key, field in section.model_fields.items():
            for inner in _sections_in(field.annotation):
                header = f"[[{key}]]" if get_origin(field.annotation) is tuple else f"[{key}]"
                found.setdefault(inner, []).extend([prefix + key if prefix else header] * (_kind(inner) != "python"))
                visit(inner, f"{prefix}{key}.")

    visit(Game, "")
    return found


def _sections_in(hint: Any) -> list[type[Section]]:
    if get_origin(hint) is None and isinstance(hint, type) and issubclass(hint, Section):
        return [hint]
    return [section for part in get_args(hint) for section in _sections_in(part)]


def _kind(section: type[Section]) -> str:
    return section.model_fields["kind"].default if "kind" in section.model_fields else ""


def _describe(hint: Any) -> str:
    origin, parts = get_origin(hint), get_args(hint)
    for known, name in _NAMED_TYPES:
        if hint == known:
            return name
    if origin is Annotated:
        return ", ".join(filter(None, [_describe(parts[0]), _bounds(parts[1:])]))
    if origin in (Union, UnionType):
        return " or ".join(_describe(part) for part in parts if part is not NoneType)
    if origin is Literal:
        return ", ".join(f"`{_toml(value)}`" for value in parts)
    if origin is tuple:
        return f"list ({_describe(parts[0])})"
    if origin in (dict, Callable):
        return "table" if origin is dict else "callable"
    return f"[{hint.__name__}](#{hint.__name__.lower()})"


def _bounds(annotations: tuple[Any, ...]) -> str:
    rules = [rule for field in annotations if isinstance(field, FieldInfo) for rule in field.metadata]
    bounds = {sign: getattr(rule, name) for name, sign in _SIGNS.items() for rule in rules if hasattr(rule, name)}
    if ">" in bounds and bounds.get("≥", 0) > bounds[">"]:
        del bounds[">"]
    return " and ".join(f"{sign} {bound:,.10g}" for sign, bound in bounds.items() if abs(bound) < _NO_REAL_BOUND)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return "" if field.default_factory or field.default in (None, ()) else f"`{_toml(field.default)}`"


def _toml(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return tomli_w.dumps({"key": value}).removeprefix("key = ").strip()
