"""Trees: arrays and numbers, nested in tuples, lists and dicts. A rule's state is one."""

from collections.abc import Callable
from typing import Any


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply the function to each leaf, and to the leaves at the same place in the others. None has no leaves."""
    if tree is None:
        return None
    if isinstance(tree, dict):
        return {key: tree_map(function, tree[key], *(other[key] for other in others)) for key in tree}
    if isinstance(tree, tuple | list):
        branches = (tree_map(function, *group) for group in zip(tree, *others, strict=True))
        return getattr(tree, "_make", type(tree))(branches)
    return function(tree, *others)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    tree_map(found.append, tree)
    return found
