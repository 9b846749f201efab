"""From feature columns to a standardised matrix."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfgfl.data.roles import Roles, given_shape
from mfgfl.data.size_limits import require_numbers_fit
from mfgfl.data.tables.cells import quoted
from mfgfl.data.tables.labels import read_labels, second_spelling
from mfgfl.data.tables.numbers import NumberReader, has_numbers, truth_values
from mfgfl.data.tables.table import Column, Mask
from mfgfl.errors import InputError
from mfgfl.game.data_settings import Data
from mfgfl.text import composed
from mfgfl.warnings import Code
from mfgfl_solvers.runtime.arrays import Floats, Integers

_MOST_LEVELS_ASSUMED = 50
_FEWEST_LEVELS_OF_AN_IDENTIFIER = 6
_DATE_OR_TIME = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}([ T].*)?|\d{1,2}:\d\d.*|\d{1,2}[ .-]+[^\W\d]{3,9}[ .,-]+\d{2,4}"
    r"|[^\W\d]{3,9}\.? \d{1,2}, \d{4}|-?\d+ days?\b.*"
)
_NUMBER_WITH_UNIT = re.compile(r"([^\w\s]*|[A-Z]{3} |[A-Z]{1,2}\$) ?[+-]?[.,]?\d[\d.,' ]*(\D*)")


@dataclass(frozen=True)
class Design:
    """The encoded features, and what `Federation` records about them."""

    matrix: Floats
    names: tuple[str, ...]
    input_shape: tuple[int, ...]
    input_type: str
    mean: Floats
    scale: Floats


@dataclass(frozen=True)
class Feature:
    values: NDArray[Any]
    """Numbers, or each row's index among `labels`."""
    labels: list[str] | None = None


def read_features(roles: Roles, numbers: NumberReader, warnings: list[str]) -> dict[str, Feature]:
    features = {}
    for name, column in roles.features.items():
        is_declared = column in roles.categorical
        if not is_declared and (top := _top_category(column)):
            is_declared = True
            warnings.append(
                Code.TOP_CATEGORY(
                    f"Feature '{name}' counts up to '{top}', which is no number, so its values are taken as "
                    "categories. Add it to data.categorical to confirm that."
                )
            )
        if not is_declared and (has_numbers(column) or truth_values(column) is not None):
            features[name] = Feature(numbers.read(column, _as_category(column)))
            continue
        labels, codes = read_labels(column)
        if not is_declared:
            _refuse_doubtful_levels(column, labels, codes)
        features[name] = Feature(codes, labels)
    return features


def _top_category(column: Column) -> str | None:
    """The open-ended last value of a count, such as "3+" in 0, 1, 2 and 3+, if the column is such a count."""
    if column.is_typed or not 2 < len(cells := [str(cell) for cell in column.distinct[0][:12]]) < 12:
        return None
    *counts, top = sorted(cells, key=lambda cell: not cell.isdecimal())
    is_open_ended = top.endswith("+") and all(cell.isdecimal() for cell in (*counts, top[:-1]))
    return top if is_open_ended and int(top[:-1]) == max(map(int, counts)) + 1 else None


def encode_features(
    features: dict[str, Feature], roles: Roles, data: Data, is_train: Mask, order: Integers, warnings: list[str]
) -> Design:
    """One-hot encode the labels and standardise by the training rows. The matrix has the rows in `order`."""
    count = len(is_train)
    has_intercept = data.has_intercept
    # Once the columns can add up to a constant, each further text column must leave out one level.
    spans_constant = has_intercept
    names = ["intercept"] * has_intercept
    # Each part yields its columns lazily, so that no memory is spent before the size is checked.
    parts = [_columns_of(np.broadcast_to(1.0, count))] if has_intercept else []
    for name, feature in features.items():
        column = roles.features[name]
        if feature.labels is None:
            parts.append(_columns_of(feature.values))
            names += [f"{name}{number + 1}" for number in range(math.prod(column.shape))] if column.shape else [name]
        else:
            levels, indicators = _indicators(column, feature.labels, feature.values, spans_constant, is_train, warnings)
            parts.append(indicators)
            names += [f"{name}={level}" for level in levels]
            spans_constant = not data.has_user_model
    _require_usable(names, count)
    input_shape = _input_shape(roles, data, len(names))
    matrix = np.empty((count, len(names)))
    mean = np.zeros(len(names))
    scale = np.ones(len(names))
    for position, values in enumerate(itertools.chain(*parts)):
        if position >= has_intercept:
            training = values[is_train]
            if _is_constant(training) and (has_intercept or not training[0]) and not data.has_user_model:
                text = f"Feature '{names[position]}' is {training[0]:g} in every training row, so it tells nothing."
                warnings.append(Code.CONSTANT_FEATURE(text))
            if data.standardize:
                mean[position], scale[position] = _mean_and_scale(training, has_intercept or data.has_user_model)
        matrix[:, position] = values[order]
    matrix -= mean
    matrix /= scale
    return Design(matrix, tuple(names), input_shape, _input_type(roles, data), mean, scale)


def _columns_of(numbers: Floats) -> Iterator[Floats]:
    yield from map(np.ascontiguousarray, numbers.reshape(len(numbers), -1).T)


def _input_shape(roles: Roles, data: Data, width: int) -> tuple[int, ...]:
    for name, column in roles.features.items():
        if len(column.shape) > 1:
            if len(roles.features) > 1:
                raise InputError(
                    f"data.features: a row of '{name}' has shape {column.shape}, so the model can take nothing "
                    f'beside it. Set features = ["{name}"].'
                )
            return column.shape
    is_flat = width == 1 and [given_shape(column, data) for column in roles.features.values()] == [()]
    return () if is_flat else (width,)


def _input_type(roles: Roles, data: Data) -> str:
    """NumPy's name for the type of the user's own arrays, if their numbers stay as they are, or else float64."""
    columns = roles.features.values()
    are_plain = all(column.is_typed and column not in roles.categorical for column in columns)
    if data.table is None or data.standardize or not (columns and are_plain):
        return "float64"
    return np.result_type(*(column.cells.dtype for column in columns)).name


def _is_constant(values: Floats) -> bool:
    """Whether the values differ only by rounding, which scaling would blow up to ±1."""
    return bool(np.ptp(values) <= 4 * np.spacing(abs(values[0])))


def _mean_and_scale(values: Floats, is_centred: bool) -> tuple[float, float]:
    """Without an intercept, centring would change the model, so the spread is then taken about zero."""
    if is_centred and _is_constant(values):
        return float(values[0]), 1.0
    mean = float(values.mean()) if is_centred else 0.0
    largest = float(np.abs(values - mean).max())
    if largest < 1e-200:
        return mean, 1.0
    return mean, largest * float(np.sqrt(np.mean(((values - mean) / largest) ** 2)))


def _indicators(
    column: Column, labels: list[str], codes: Integers, drop_one: bool, is_train: Mask, warnings: list[str]
) -> tuple[list[str], Iterator[Floats]]:
    """The levels that get a column of ones and zeros, and those columns."""
    counts = np.bincount(codes[is_train], minlength=len(labels))
    # The commonest level makes the best-conditioned baseline.
    baseline = int(counts.argmax())
    if (unseen := counts[codes] == 0).any():
        row = int(unseen.argmax())
        warnings.append(
            Code.UNSEEN_LEVEL(
                f"{column.at(row)}: {quoted(column.cell(row))} is in no training row. The {unseen.sum()} held-out "
                f"rows with such a level are treated as {quoted(labels[baseline])}."
            )
        )
        codes = np.where(unseen, baseline, codes)
    levels = {code: label for code, label in enumerate(labels) if counts[code] and not (drop_one and code == baseline)}
    if not levels:
        warnings.append(
            Code.CONSTANT_FEATURE(
                f"Feature '{column.name}' is {quoted(labels[baseline])} in every training row, and is not used."
            )
        )
    return list(levels.values()), (1.0 * (codes == code) for code in levels)


def _refuse_doubtful_levels(column: Column, labels: list[str], codes: Integers) -> None:
    remedy = f"leave it out of data.features, or {_as_category(column)}"
    if (dates := column.rows_where(lambda cell: _DATE_OR_TIME.fullmatch(str(cell)))).any():
        raise column.error(dates, f"{{cell}} is a date or a time. Turn the column into numbers, {remedy}.")
    units = {match and match.groups() for match in map(_NUMBER_WITH_UNIT.fullmatch, labels)}
    every_row = np.ones(len(codes), dtype=bool)
    if len(labels) > 1 and None not in units and 2 * len(units) <= len(labels):
        raise column.error(every_row, f"{{cell}} is not a plain number. Remove the column's units, {remedy}.")
    if len(labels) > _MOST_LEVELS_ASSUMED or len(labels) >= max(_FEWEST_LEVELS_OF_AN_IDENTIFIER, 0.8 * len(codes)):
        raise column.error(
            every_row,
            f"{{cell}} is one of {len(labels):,} different texts in {len(codes):,} rows, as in a column of names or "
            f"identifiers. Either {remedy}.",
        )
    if problem := second_spelling(column, labels, codes):
        raise InputError(f"{problem} Correct it, or {_as_category(column)}.")


def _as_category(column: Column) -> str:
    return f"to one-hot encode the column add '{column.name}' to data.categorical"


def _require_usable(names: list[str], count: int) -> None:
    if not names:
        raise InputError("data.features: with no features and no intercept, the model has no weights.")
    require_numbers_fit("The encoded table", count, len(names), "Use fewer data.features or data.categorical.")
    seen = set()
    for name in map(composed, names):
        if name in seen:
            raise InputError(
                f"Two weights would be called '{name}'. Rename that column, or leave it out of data.features."
            )
        seen.add(name)
