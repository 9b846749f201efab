"""An algorithm that a user brings in Python, in place of a built-in one."""

import dataclasses
import inspect
import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from mfgfl.errors import InputError
from mfgfl.game.section import Name, UserFunction
from mfgfl_solvers.federated.rule_calls import RuleError, is_built_in_class
from mfgfl_solvers.federated.rules import Aggregator, Algorithm, ClientRule, Rule, ServerRule, constants_of

_PARTS = {"client": ClientRule, "aggregator": Aggregator, "server": ServerRule}
_METHODS = {"client": ("direction", "send"), "aggregator": ("combine",), "server": ("direction",)}


class UserAlgorithm(UserFunction):
    """A file stores it as { kind = "python", name = "…" }, without its rules."""

    function: Any = None
    """The `Algorithm`. Give it directly as the key's value."""
    name: Name


def as_user_algorithm(value: Any) -> UserAlgorithm:
    """Raises ValueError, whose text completes "training.algorithm: …"."""
    if isinstance(value, UserAlgorithm | Mapping):
        return UserAlgorithm.model_validate(value)
    for key, base in _PARTS.items():
        if isinstance(value, base):
            raise ValueError(f"{type(value).__name__} is one part of an algorithm. Pass Algorithm({key}=…)")
    if not isinstance(value, Algorithm):
        raise ValueError(f"should be an algorithm's name, or an mfgfl.algorithms.Algorithm, not {value!r}")
    _require_kept_attributes(value)
    parts = {key: getattr(value, key) for key in _PARTS}
    for key, part in parts.items():
        _require_rule(key, part)
        _require_kept_attributes(part)
        _require_ranges(part)
    _require_distinct_constants(list(parts.values()))
    own_names = [type(part).__name__ for key, part in parts.items() if type(part) is not _PARTS[key]]
    return UserAlgorithm(function=value, name=value.name or "+".join(own_names) or "Algorithm")


@contextmanager
def explaining_rules(key: str) -> Iterator[None]:
    """A rule that fails as it runs is bad input. `key` names the setting or argument that brought it."""
    try:
        yield
    except RuleError as error:
        raise InputError(f"{key}: {str(error).removesuffix('.')}.") from error.__cause__


def _require_rule(key: str, part: Any) -> None:
    base = _PARTS[key]
    if isinstance(part, type) and issubclass(part, base):
        raise ValueError(f"its {key} is the class {part.__name__}. Pass an instance, as in {part.__name__}()")
    if not isinstance(part, base):
        raise ValueError(f"its {key} should be an instance of a subclass of {base.__name__}, not {part!r}")
    parent = next(filter(is_built_in_class, type(part).__mro__))
    overridden = {name for name, own in _methods_of(type(part)).items() if own is not getattr(parent, name, None)}
    acting = _METHODS[key] if parent is base else [name for name in _methods_of(parent) if name != "aggregate"]
    # With a method's name mistyped, the rule would be its parent's in silence.
    if overridden and not overridden & {*acting, "aggregate"}:
        raise ValueError(
            f"{type(part).__name__} defines {', '.join(sorted(overridden))}, but would act as "
            f"{'FedAvg' if parent is base else parent.__name__} does. It acts through {' or '.join(acting)}. "
            "If that is meant, begin those names with an underscore"
        )


def _methods_of(rule_class: type) -> dict[str, Any]:
    return {name: own for name, own in inspect.getmembers(rule_class, inspect.isfunction) if not name.startswith("_")}


def _require_kept_attributes(instance: Any) -> None:
    """A dataclass's constructor overwrites, in silence, what a subclass sets in its body."""
    own_class = type(instance)
    for field in dataclasses.fields(instance) if dataclasses.is_dataclass(instance) else ():
        in_class: Any = getattr(own_class, field.name, field.default)
        harmless: list[Any] = [field.default, getattr(instance, field.name)]
        if not (any(np.array_equal(in_class, own) for own in harmless) or inspect.isdatadescriptor(in_class)):
            raise ValueError(
                f"{own_class.__name__} sets {field.name} in its class, and its constructor overwrites that. "
                f"Pass it instead, as in {own_class.__name__}({field.name}=…)"
            )


def _require_ranges(part: Rule) -> None:
    for name, bounds in part.ranges.items():
        where = f"{type(part).__name__}.ranges[{name!r}]"
        if name in ("rate", "first", "last", "server_step", "column_power"):
            raise ValueError(f"{where}: tuning has a setting of that name already. Rename the attribute")
        if not isinstance(getattr(part, name, None), int | float):
            raise ValueError(f"{where} should name an attribute that is a number")
        is_pair = isinstance(bounds, tuple | list) and len(bounds) == 2
        if not (is_pair and all(isinstance(end, int | float) for end in bounds) and 0 < bounds[0] < bounds[1] < 1e50):
            raise ValueError(f"{where} should be (lowest, highest), with 0 < lowest < highest, not {bounds!r}")


def _require_distinct_constants(parts: list[Rule]) -> None:
    """Two parts may not share a tuned constant's name, since a plan sets it by name in every part."""
    for part, other in itertools.permutations(parts, 2):
        for name in sorted(part.ranges.keys() & constants_of(other).keys()):
            raise ValueError(
                f"{type(part).__name__} and {type(other).__name__} both have a constant called {name}, so tuning "
                "would give them one value. Rename one"
            )
