"""A sweep's runs: how each ended, and the warnings and numbers of all of them together."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfgfl.results.tables import settings_text, value_text
from mfgfl.results.warning_codes import with_codes
from mfgfl.warnings import Code, CodedWarning
from mfgfl_solvers.runtime.arrays import Floats

_MOST_WARNINGS = 5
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
class Outcome:
    """How one run ended. One that did not converge has both a summary and an error."""

    summary: dict[str, Any] = field(default_factory=dict)
    error: str = ""
    data_sha256: str = ""
    identity: str = ""

    @property
    def warnings(self) -> tuple[CodedWarning, ...]:
        return with_codes(self.summary.get("warnings", ()), self.summary.get("warning_codes"))


def combinations(over: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(over, values, strict=True)) for values in itertools.product(*over.values())]


def gathered_warnings(over: dict[str, list[Any]], outcomes: Sequence[Outcome]) -> tuple[str, ...]:
    """Each warning once, with where it arose."""
    places: dict[tuple[Code, str], list[dict[str, Any]]] = {}
    for settings, outcome in zip(combinations(over), outcomes, strict=True):
        for warning in outcome.warnings:
            places.setdefault((warning.code, one_line(warning)), []).append(settings)
    warnings = []
    for (code, text), runs in sorted(places.items(), key=lambda item: -len(item[1]))[:_MOST_WARNINGS]:
        others = f" and in {len(runs) - 1:,} more" * (len(runs) > 1)
        warnings.append(code(text if len(runs) == len(outcomes) else f"At {settings_text(runs[0])}{others}: {text}"))
    if len(places) > _MOST_WARNINGS:
        more = len(places) - _MOST_WARNINGS
        warnings.append(Code.MORE_WARNINGS(f"There are {more:,} more warnings. Each run's summary has its own."))
    if failed := sum(bool(outcome.error) for outcome in outcomes):
        text = f"{failed:,} of {len(outcomes):,} runs failed. Their numbers are NaN in the sweep's arrays."
        warnings.append(Code.FAILED_RUNS(text))
    return tuple(warnings)


def one_line(message: str) -> str:
    return value_text(" ".join(message.splitlines()))


class Quantities(NamedTuple):
    """The numbers of all runs' summaries. Each array has an axis for each swept key, and then axes of its own."""

    arrays: dict[str, Floats]
    dimensions: dict[str, tuple[str, ...]]
    """The names of each array's own axes, such as the rounds."""
    coordinates: dict[str, NDArray[Any]]
    """The values along each of those dimensions."""


def stacked(outcomes: Sequence[Outcome], shape: tuple[int, ...]) -> Quantities:
    """Entries go by name. One that a run lacks is NaN, and so are all those of a run that failed."""
    summaries = [{} if outcome.error else outcome.summary for outcome in outcomes]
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
    quantities = Quantities({}, {}, {name: coordinate_of(list(place)) for name, place in places.items()})
    for (name, dimensions), parts in entries.items():
        inner = [len(places[dimension]) for dimension in dimensions]
        array = np.full((len(summaries), *inner), np.nan)
        for index, values in parts:
            array[index] = values
        quantities.arrays[name] = array.reshape(*shape, *inner)
        quantities.dimensions[name] = dimensions
    return quantities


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
