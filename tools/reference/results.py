"""The results' attributes, which are also the layout of their HDF5 groups."""

import dataclasses
from abc import ABC
from collections.abc import Iterator

import mfgfl.api  # noqa: F401  It defines every kind of result.
from mfgfl.results.evaluation import Evaluation
from mfgfl.results.record import Record
from mfgfl.results.result import Result
from tools.reference.markdown import field_docstrings, members, prose, table

_INTRODUCTION = """\
These are the attributes of each result in Python. In its [HDF5 file](../results.md), one that has dimensions is a
dataset, and a single value is an attribute of the group. A result holds only those that apply to it."""


def results_page() -> Iterator[str]:
    yield from ("# Result classes", _INTRODUCTION)
    parts = [own for own in _descendants(Record) if not issubclass(own, Result)]
    for cls in [Result, *dict.fromkeys(_descendants(Result)), *parts, Evaluation]:
        yield f"## {cls.__name__}"
        yield prose(cls.__doc__)
        if bases := [base.__name__ for base in cls.__bases__ if base not in (Result, Record, object, ABC)]:
            yield f"It also has all the attributes of {' and '.join(f'[{name}](#{name.lower()})' for name in bases)}."
        if "group_name" in vars(cls):
            yield f"Its HDF5 group is `{cls.group_name}`. {prose(cls.write_groups.__doc__)}".strip()
        meanings = field_docstrings(cls)
        fields = [field for field in dataclasses.fields(cls) if field.name in meanings.keys() - {"origin"}]
        yield table(
            ["Attribute", "Dimensions", "Meaning"],
            [[_names(field), _dimensions(field), meanings[field.name]] for field in fields]
            + [[name, "", f"Python only. {meaning}"] for name, meaning in members(cls)],
        )


def _descendants(cls: type) -> list[type]:
    children = sorted(cls.__subclasses__(), key=lambda child: child.__name__)
    return [own for child in children if child.__module__.startswith("mfgfl.") for own in (child, *_descendants(child))]


def _names(field: dataclasses.Field) -> str:
    in_file = field.metadata.get("name")
    return f"`{field.name}`" + (f" (in the file `{in_file}`)" if in_file else "")


def _dimensions(field: dataclasses.Field) -> str:
    return ", ".join(name.replace("*", "1, …") for name in field.metadata.get("dimensions", ()))
