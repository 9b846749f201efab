"""The swept keys and their values, from the command line or from Python."""

import datetime
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from pathlib import PurePath
from typing import Any

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.losses import Loss
from mfgfl.game.overrides import parse_assignments
from mfgfl.game.section import Section
from mfgfl.game.training_settings import Training
from mfgfl.results.sweep_runs import coordinate_of
from mfgfl_solvers.federated.rules import Algorithm

_MOST_RUNS = 100_000
_MOST_KEYS = 16
# A quote opens a string only where a value or a key starts, so that O'Neil is a bare word.
_TOKEN = re.compile(r"""(?<![^\s,=\[{])(?:"(?:\\.|[^"\\])*"|'[^']*')|.""", re.DOTALL)


def parse_axes(options: Iterable[str]) -> dict[str, list[Any]]:
    """Read each `table.key=A,B,C`, where the values are TOML or bare words."""
    axes: dict[str, list[Any]] = {}
    for option in options:
        key, _, text = (part.strip() for part in option.partition("="))
        pieces = list(_split(text, option))
        if not key or not all(piece.strip() for piece in pieces):
            raise InputError(f"--over takes table.key=A,B,C, not '{option}'.")
        if key in axes:
            raise InputError(f"--over names {key} twice. Give all its values at once.")
        axes[key] = [parse_assignments([f"{key}={piece}"])[key] for piece in pieces]
    return axes


def _split(text: str, option: str) -> Iterator[str]:
    """Cut at the commas that are outside brackets and quotes."""
    depth = start = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if token[0] == "," and not depth:
            yield text[start : token.start()]
            start = token.end()
    if depth:
        raise InputError(f"--over {option}: its brackets do not match.")
    yield text[start:]


def checked_axes(over: Any) -> dict[str, list[Any]]:
    if not isinstance(over, Mapping) or not over or not all(isinstance(key, str) for key in over):
        raise InputError('over should map keys of the game to their values, as in {"cost.effort": [0.1, 0.2]}.')
    axes = {}
    for key, values in over.items():
        if isinstance(values, str | bytes | Mapping | Set | Section) or not np.iterable(values):
            raise InputError(f"{key}: the values to sweep should be in a list, not {values!r}.")
        axes[key] = list(values)
        if not axes[key]:
            raise InputError(f"{key}: there are no values to sweep.")
    if (count := math.prod(map(len, axes.values()))) > _MOST_RUNS:
        raise InputError(f"This sweep has {count:,} runs, and the limit is {_MOST_RUNS:,}. Use fewer values.")
    if len(axes) > _MOST_KEYS:
        raise InputError(f"This sweep has {len(axes)} keys, and the limit is {_MOST_KEYS}.")
    return axes


def described(key: str, values: list[Any]) -> list[Any]:
    """The values as JSON can hold them. A value that holds Python objects is named by its type and position."""
    plain = []
    for position, value in enumerate(values, 1):
        try:
            plain.append(_plain(value))
        except TypeError:
            plain.append(f"{type(value).__name__} {position}")
    labels, counts = np.unique(coordinate_of(plain), return_counts=True)
    if counts.max() > 1:
        naming = " Tell algorithms apart by Algorithm(name=…)." * any(isinstance(own, Algorithm) for own in values)
        raise InputError(f"{key}: the value {labels[counts.argmax()]} is given twice.{naming}")
    return plain


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, Algorithm):
        return Training(algorithm=value).algorithm_name
    if isinstance(value, Section) and not isinstance(value, Loss):
        return _plain({key: item for key, item in value if key == "kind" or key in value.model_fields_set})
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, PurePath | datetime.date | datetime.time):
        return str(value)
    if isinstance(value, str | int | float | None):
        return value
    raise TypeError(value)
