"""What all tables of a game have in common: strict values, known keys, and errors in the file's own terms."""

import math
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    model_validator,
)

from mfgfl.errors import InputError, suggest

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass
else:
    ModelMetaclass = type(BaseModel)

# Far past any real game, and small enough that squares and products of settings stay finite.
_LARGEST = 1e50
MOST_DEPTH = 20
TOO_DEEP = f"Lists and tables may be nested at most {MOST_DEPTH} deep."


def per_weight(value: Any, lowest: float = -math.inf) -> float | tuple[float, ...]:
    """Validate one number, or a list with a number for each weight."""
    numbers = value if isinstance(value, list | tuple) else [value]
    if not numbers or not all(type(number) in (int, float) for number in numbers):
        raise ValueError(f"should be a number, or a list of one number a weight, not {value!r}")
    if not all(abs(number) <= _LARGEST for number in numbers):
        raise ValueError(f"should be a finite number of size at most {_LARGEST:g}, not {value!r}")
    if min(numbers) < lowest:
        raise ValueError(f"should be at least {lowest:g}, not {value!r}")
    return tuple(map(float, numbers)) if numbers is value else float(value)


AS_IS = PlainSerializer(lambda value: value)
"""Makes pydantic's dumps leave a value alone that a validator of ours has checked."""
Vector = Annotated[Any, PlainValidator(per_weight), AS_IS]
"""One number a weight, or a single number for all."""
Widths = Annotated[Any, PlainValidator(lambda value: per_weight(value, lowest=0.0)), AS_IS]
"""A `Vector` that is not negative."""
Number = Annotated[float, Field(strict=True, allow_inf_nan=False, ge=-_LARGEST, le=_LARGEST)]
NonNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Count = Annotated[int, Field(strict=True, ge=1, le=10**12)]
Seed = Annotated[int, Field(strict=True, ge=0, lt=2**63)]
Flag = Annotated[bool, Field(strict=True)]
Name = Annotated[str, Field(strict=True, min_length=1, pattern=r"^[^\x00]*$")]


class _RaisesInputError(ModelMetaclass):
    """Turns pydantic's errors into one InputError, in the words of the game file."""

    def __call__(cls, /, *positional: Any, **keys: Any) -> Any:
        if positional:
            raise InputError(f"{cls.__name__} takes its arguments by name, as in {cls.__name__}(key=…).")
        try:
            return super().__call__(**keys)
        except ValidationError as error:
            raise InputError("\n".join(_describe(problem, keys) for problem in error.errors())) from None


class Section(BaseModel, metaclass=_RaisesInputError):
    """An immutable table of settings. Wherever one is expected, a dict of its keys will do."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, keys: Any) -> Any:
        if not isinstance(keys, Mapping):
            return keys
        for key in keys:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest(str(key), cls.model_fields)}")
        return {key: value if key in cls.in_memory_keys() else _plain(value) for key, value in keys.items()}

    @classmethod
    def in_memory_keys(cls) -> tuple[str, ...]:
        """Keys that hold Python objects, which no file can store."""
        return ()

    def inapplicable(self) -> dict[str, str]:
        """The keys that have no effect beside the other settings, each with the reason."""
        return {}

    def given(self) -> dict[str, Any]:
        """The keys that were set explicitly."""
        return {key: value for key, value in self if key in self.model_fields_set}

    def resolved(self) -> dict[str, Any]:
        """Every key that applies, defaults included, as TOML values."""
        skipped = {*self.inapplicable(), *self.in_memory_keys()}
        return {key: _storable(value) for key, value in self if key not in skipped and value not in (None, ())}

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is type(self)
            and self.resolved() == other.resolved()
            and all(getattr(self, key) is getattr(other, key) for key in self.in_memory_keys())
        )

    def __repr_args__(self) -> Any:
        return self.given().items()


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


def _plain(value: Any, depth: int = 0) -> Any:
    """The value with Python's lists and numbers in place of NumPy's arrays and of tuples."""
    if depth > MOST_DEPTH:
        raise ValueError(TOO_DEEP)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {key: item if key == "table" else _plain(item, depth + 1) for key, item in value.items()}
    return [_plain(item, depth + 1) for item in value] if isinstance(value, list | tuple) else value


def _storable(value: Any) -> Any:
    if isinstance(value, Section):
        return value.resolved()
    if isinstance(value, tuple):
        return [_storable(item) for item in value]
    return str(value) if isinstance(value, PurePath) else value


def _describe(problem: Mapping[str, Any], keys: Any) -> str:
    path = _key_path(problem, keys)
    context = problem.get("ctx", {})
    kind = problem["type"]
    if kind == "value_error":
        text = str(context["error"])
        if text.startswith("unknown key '") and path:
            return text.replace("unknown key '", f"Unknown key '{path}.", 1)
    elif kind == "missing":
        text = "is missing"
    elif kind == "union_tag_not_found":
        text = "needs a `kind`"
    elif kind == "union_tag_invalid":
        text = f"unknown kind '{context['tag']}'. The kinds are {context['expected_tags']}"
    elif kind in ("model_type", "model_attributes_type"):
        text = f"should be a table of keys, as in {{ key = value }}, not {problem['input']!r}"
    elif kind == "tuple_type":
        text = f"should be a list, not {problem['input']!r}"
        if isinstance(problem["input"], str):
            text += '. Write it as ["a", "b"], and in a shell put single quotes around the whole setting'
        elif isinstance(problem["input"], Mapping):
            text = f"should be a list of tables: head each with [[{path}]], in double brackets"
    else:
        text = f"{problem['msg'].removeprefix('Input ')}, not {problem['input']!r}"
    text = text if text.endswith((".", "?")) else text + "."
    return f"{path}: {text}" if path else text.replace("unknown key", "Unknown key", 1)


def _key_path(problem: Mapping[str, Any], keys: Any) -> str:
    """Follow the error's location through the input, leaving out the names of a union's branches."""
    parts = []
    for step in problem["loc"]:
        if isinstance(keys, list | tuple) and isinstance(step, int) and step < len(keys):
            keys = keys[step]
            name = keys.get("name") if isinstance(keys, Mapping) else None
            parts.append(f".{name}" if isinstance(name, str) and name else f"[{step + 1}]")
        elif isinstance(keys, Mapping) and step in keys:
            keys = keys[step]
            parts.append(f".{step}")
    if problem["type"] == "missing":
        parts.append(f".{problem['loc'][-1]}")
    return "".join(parts).removeprefix(".")
