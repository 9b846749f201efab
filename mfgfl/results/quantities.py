"""Stacking the summaries of a sweep's runs into arrays with named dimensions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfgfl.results.tables import value_text
from mfgfl_solvers.runtime.arrays import Floats

# A summary's lists of numbers, by their last name. Its single numbers need no entry.
_DIMENSIONS = {
    "cost": ("type",),
    "cost_error": ("type",),
    "final_mean": ("type", "parameter"),
    "final_std": ("type", "parameter"),
    "final_server": ("parameter",),
    "final_server_std": ("parameter",),
    "risk": ("round",),
    "risk_std": ("round",),
    "client_risk": ("client",),
    "coefficients": ("coefficient",),
}
_NAMED_BY = {"type": "types", "parameter": "parameters", "client": "clients", "coefficient": "coefficients"}
_NOT_QUANTITIES = ("converged", "diverged", "grid", "separable", "error_sources")


@dataclass(frozen=True)
class Quantity:
    dimensions: tuple[str, ...]
    """Those after the swept keys."""
    values: Floats


def stacked(
    summaries: Sequence[Mapping[str, Any]], shape: tuple[int, ...]
) -> tuple[dict[str, Quantity], dict[str, NDArray[Any]]]:
    """The quantities, and the coordinates of their own dimensions. Entries go by name, and one a run lacks is NaN."""
    places: dict[str, dict[Any, int]] = {}
    entries: dict[tuple[str, tuple[str, ...]], list[tuple[Any, Any]]] = {}
    for run, summary in enumerate(summaries):
        for name, dimensions, values in _numbers(summary):
            indexes = []
            for dimension in dimensions:
                labels = range(len(values)) if dimension == "round" else summary[_NAMED_BY[dimension]]
                place = places.setdefault(dimension, {})
                indexes.append([place.setdefault(label, len(place)) for label in labels])
            entries.setdefault((name, dimensions), []).append(((run, *np.ix_(*indexes)), values))
    quantities = {}
    for (name, dimensions), parts in entries.items():
        inner = [len(places[dimension]) for dimension in dimensions]
        array = np.full((len(summaries), *inner), np.nan)
        for index, values in parts:
            array[index] = values
        quantities[name] = Quantity(dimensions, array.reshape(*shape, *inner))
    return quantities, {name: coordinate_of(list(place)) for name, place in places.items()}


def _numbers(summary: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, tuple[str, ...], Any]]:
    for key, value in summary.items():
        if key in _NOT_QUANTITIES:
            continue
        if isinstance(value, int | float):
            yield prefix + key, (), value
        elif key in _DIMENSIONS and value:
            yield prefix + key, _DIMENSIONS[key], list(value.values()) if isinstance(value, dict) else value
        elif isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{key}_")


def coordinate_of(values: Sequence[Any]) -> NDArray[Any]:
    """Numbers if all the values are, and otherwise text."""
    if all(type(value) in (int, float) for value in values) and (array := np.array(values)).dtype.kind in "if":
        return array
    return np.array([value_text(value) for value in values], dtype=object)
