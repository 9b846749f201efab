"""Gradients of plain NumPy code, by the library `autograd`.

Its traced arrays follow NumPy's operators and ufuncs. Here they also follow NumPy's other functions, so that a rule
needs no special import. Most of what they cannot follow raises. But the library gets some options of some functions
wrong in silence, so the gradient of a user's rule is checked by differences.

A tree is arrays and numbers, nested in tuples, lists and dicts. A rule's state is one, and so is its gradient.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import autograd.numpy as traced_numpy
import numpy as np
from autograd.core import make_vjp
from autograd.extend import defvjp, primitive
from autograd.numpy.numpy_boxes import ArrayBox
from autograd.tracer import getval, isbox

from mfgfl_solvers.runtime.arrays import Floats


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


def value_and_gradient(function: Callable[[Any], Any], inputs: Any) -> tuple[float, Any]:
    """`function` maps a tree of inputs to a number. Its gradient is a like tree, with None where a leaf is no float."""

    def of_floats(floats: Any) -> Any:
        remaining = iter(floats)
        value = function(tree_map(lambda leaf: next(remaining) if _is_float(leaf) else leaf, inputs))
        return value if isbox(value) else value + 0 * np.sum(floats[0])  # Else autograd warns of a constant.

    with _following_numpy():
        pull_back, value = make_vjp(of_floats, tuple(filter(_is_float, leaves(inputs))))
        gradients = iter(pull_back(1.0))
    return float(value), tree_map(lambda leaf: next(gradients) if _is_float(leaf) else None, inputs)


def inner_product(adjoint: Any, tree: Any) -> Any:
    """Σ adjoint · tree, over the leaves. Differentiating this carries the adjoint one step further back."""
    return sum(leaves(tree_map(lambda factor, leaf: np.sum(factor * leaf), adjoint, tree)))


def untraced(tree: Any) -> Any:
    """The same values, as constants."""
    return tree_map(getval, tree)


@primitive
def with_gradients(points: Floats, values: Floats, gradients: Floats) -> Floats:
    """The `values` (…) of a function at the `points` (…, weight), where its `gradients` are known."""
    return values


defvjp(with_gradients, lambda _, points, values, gradients: lambda adjoint: adjoint[..., None] * gradients)


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float | np.floating | np.ndarray) and np.result_type(leaf).kind == "f"


@contextmanager
def _following_numpy() -> Iterator[None]:
    """Let traced arrays follow NumPy's functions. It is undone afterwards, since the user may use autograd too."""
    hooks = {"__array_function__": _traced_function, "__array__": _refuse_conversion, "copy": lambda array: array}
    added = {name: hook for name, hook in hooks.items() if not hasattr(ArrayBox, name)}
    for name, hook in added.items():
        setattr(ArrayBox, name, hook)
    try:
        yield
    finally:
        for name in added:
            delattr(ArrayBox, name)


def _traced_function(array: Any, function: Any, types: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    library = traced_numpy.linalg if function.__module__ == "numpy.linalg" else traced_numpy
    traced = _REWRITTEN.get(function) or getattr(library, function.__name__, None)
    if traced is None or (any(map(isbox, leaves(keywords))) and function not in _REWRITTEN):
        raise TypeError(f"numpy.{function.__name__} has no derivative here")
    return traced(*arguments, **keywords)


def _refuse_conversion(array: Any, *arguments: Any, **keywords: Any) -> NoReturn:
    raise TypeError("it converts an array, or writes into one")


def _broadcast_to(array: Any, shape: Any) -> Any:
    return array if np.shape(array) == shape else array + np.zeros(shape)


def _where(condition: Any, if_true: Any, if_false: Any) -> Any:
    shape = np.broadcast_shapes(*map(np.shape, (condition, if_true, if_false)))
    return traced_numpy.where(getval(condition), _broadcast_to(if_true, shape), _broadcast_to(if_false, shape))


def _clip(array: Any, a_min: Any, a_max: Any) -> Any:
    array = array if a_min is None else np.where(array < a_min, a_min, array)
    return array if a_max is None else np.where(array > a_max, a_max, array)


def _take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Any:
    places = np.arange(arr.size).reshape(arr.shape)
    return arr.ravel()[np.take_along_axis(places, indices, axis)]


def _sort(a: Any, axis: int = -1) -> Any:
    return _take_along_axis(a, np.argsort(getval(a), axis), axis)


def _median(a: Any, axis: int, keepdims: bool = False) -> Any:
    count = a.shape[axis]
    middle = (slice(None),) * (axis % a.ndim) + (slice((count - 1) // 2, count // 2 + 1),)
    return _sort(a, axis)[middle].mean(axis=axis, keepdims=keepdims)


def _average(a: Any, axis: int | None = None, weights: Any = 1.0, keepdims: bool = False) -> Any:
    if np.ndim(weights) not in (0, np.ndim(a)):
        raise TypeError("numpy.average has a derivative only where the weights have as many axes as the array")
    weights = np.broadcast_to(weights, np.shape(a))
    return np.sum(weights * a, axis=axis, keepdims=keepdims) / np.sum(weights, axis=axis, keepdims=keepdims)


def _norm(x: Any, ord: int | None = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord not in (None, 2) or (ord and not isinstance(axis, int)):
        raise TypeError("only the Euclidean norm has a derivative here")
    square = np.sum(x * x, axis=axis, keepdims=keepdims)
    return np.sqrt(np.where(square == 0, 1.0, square)) * (square != 0)  # The root has no slope at 0.


# What autograd lacks, or has only for some shapes.
_REWRITTEN: dict[Any, Callable[..., Any]] = {
    np.average: _average,
    np.broadcast_to: _broadcast_to,
    np.clip: _clip,
    np.linalg.norm: _norm,
    np.median: _median,
    np.partition: lambda a, kth, axis=-1: _sort(a, axis),
    np.sort: _sort,
    np.stack: lambda arrays, axis=0: np.moveaxis(traced_numpy.array(list(arrays)), 0, axis),
    np.take_along_axis: _take_along_axis,
    np.where: _where,
}
