"""Calling a rule so that a user's mistake names its cause, and cannot harm the run."""

from typing import Any

import numpy as np

from mfgfl_solvers.runtime.autodiff import tree_map, untraced


class RuleError(Exception):
    """A user's rule raised, or returned something unusable. The text starts with the rule's name."""


def is_built_in_class(rule_class: type) -> bool:
    return rule_class.__module__.startswith("mfgfl_solvers.")


def is_built_in(rule: object) -> bool:
    return is_built_in_class(type(rule))


def guarded_call(rule: object, method: str, *arguments: Any) -> Any:
    """A user's rule gets copies, which it may write into."""
    if is_built_in(rule):
        return getattr(rule, method)(*arguments)
    copies = tree_map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, arguments)
    try:
        return getattr(rule, method)(*copies)
    except (MemoryError, RuleError):
        raise
    except Exception as error:
        raise RuleError(f"{_name(rule, method)} raised {type(error).__name__}: {error}") from error


def checked_call(rule: object, method: str, shape: tuple[int, ...], *arguments: Any) -> Any:
    """Of a method that returns an array of this shape."""
    return _of_shape(guarded_call(rule, method, *arguments), shape, rule, method)


def call_with_state(rule: object, method: str, shape: tuple[int, ...], context: Any, state: Any) -> tuple[Any, Any]:
    """Of a method that returns an array of this shape, and its new state."""
    returned = guarded_call(rule, method, context, state)
    if not (isinstance(returned, tuple) and len(returned) == 2):
        raise RuleError(f"{_name(rule, method)} should return a pair: an array, and the state even if that is None")
    return _of_shape(returned[0], shape, rule, method), returned[1]


def call_with_seat_states(rule: object, method: str, shape: tuple[int, ...], context: Any, state: Any) -> Any:
    """Likewise, where the state must keep its form, since each client's is put away between its rounds."""
    array, new_state = call_with_state(rule, method, shape, context, state)
    if not is_built_in(rule) and (new := tree_map(np.shape, new_state)) != (old := tree_map(np.shape, state)):
        raise RuleError(
            f"{_name(rule, method)} returned a state of shape {new}, but got one of shape {old}. A client's state "
            "keeps the form that `init` gives it"
        )
    return array, new_state


def _of_shape(array: Any, shape: tuple[int, ...], rule: object, method: str) -> Any:
    if is_built_in(rule):
        return array
    value = untraced(array)
    is_real = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    if not is_real or value.shape != shape:
        kind = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else type(value).__name__
        found = f"an array of shape {value.shape}" if is_real else kind
        axes = "replica, weight" if len(shape) == 2 else "replica, seat, weight"
        raise RuleError(f"{_name(rule, method)} returned {found}, and should return real numbers by ({axes}) = {shape}")
    return array


def _name(rule: object, method: str) -> str:
    return f"{type(rule).__name__}.{method}"
