"""The target column as numbers to predict, or as classes."""

from typing import NamedTuple

import numpy as np

from mfgfl.data.size_limits import MAX_CLASSES
from mfgfl.data.tables.cells import as_cell, as_label, folded, quoted
from mfgfl.data.tables.labels import read_labels, second_spelling
from mfgfl.data.tables.numbers import NumberReader, has_numbers, is_number
from mfgfl.data.tables.table import Column
from mfgfl.errors import InputError, suggest
from mfgfl.game.data_settings import Data
from mfgfl.text import composed
from mfgfl.warnings import Code
from mfgfl_solvers.runtime.arrays import Floats, Integers

_NEGATIVE_AND_POSITIVE = {("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y"), ("negative", "positive")}
_MOST_CLASSES_ASSUMED = 100


class Targets(NamedTuple):
    by_row: Floats
    """A number, or an index into the classes and the values."""
    classes: tuple[str, ...] = ()
    values: Floats | None = None
    """What a user's loss gets in place of each index."""


def read_targets(
    column: Column, data: Data, is_categorical: bool, numbers: NumberReader, warnings: list[str]
) -> Targets:
    table = numbers.table
    is_own_target = column.name == table.target
    known = (table.classes or _class_indices(column, data)) if is_own_target else ()
    if data.has_user_model and not (is_categorical or known) and has_numbers(column):
        return _unchanged_numbers(column, data, numbers)
    if not _classifies(column, data, is_categorical or bool(known), warnings):
        if is_categorical:
            raise InputError(f"data.categorical: '{column.name}' is the target of a regression. Change data.model.")
        values = numbers.read(column, 'for classes set data.model = "logistic" or "softmax"')
        if is_own_target and data.model == "linear" and "model" not in data.given() and not np.any(values % 1):
            warnings.append(
                Code.LABELS_AS_NUMBERS(
                    f'The labels of {table.source} are fitted as numbers. For classes, set model = "softmax".'
                )
            )
        return Targets(values)
    labels, codes = read_labels(column)
    if known := known or (_class_indices(column, data) if data.has_user_model else ()):
        labels, codes = list(known), np.array(list(map(int, labels)))[codes]
    elif not is_categorical:
        _refuse_doubtful_classes(column, labels, codes, numbers)
    _require_class_count(column, labels, codes, data)
    if data.model == "logistic" and _first_is_positive(column, labels, data, warnings):
        labels = labels[::-1]
        codes = 1 - codes
    return Targets(codes.astype(float), tuple(labels))


def _unchanged_numbers(column: Column, data: Data, numbers: NumberReader) -> Targets:
    """Targets for a user's loss. It gets the same numbers whether or not they are classes, so no guess warns."""
    values = numbers.read(column, f"if each value is a class, add '{column.name}' to data.categorical")
    distinct, codes = np.unique(values, axis=0, return_inverse=True)
    indices = codes.reshape(-1).astype(float)
    if column.shape:
        return Targets(indices, values=distinct)
    is_fractional = bool(np.any(distinct % 1))
    if not _classifies(column, data, False, []) or (len(distinct) == 1 and (is_fractional or not data.known_task)):
        return Targets(values)
    if len(distinct) > MAX_CLASSES or (len(distinct) > 2 and is_fractional):
        return Targets(indices, values=distinct)
    # A loss of the user's own may count its classes from 1.
    if (data.known_task or distinct[0] == 0) and (classes := _class_indices(column, data)):
        targets = Targets(values, classes)
    else:
        targets = Targets(indices, tuple(map(as_label, distinct.tolist())), distinct)
    _require_class_count(column, list(targets.classes), codes, data)
    return targets


def _class_indices(column: Column, data: Data) -> tuple[str, ...]:
    """The classes "0" to the largest label, if the labels are indices, or else (). So 4 is class 4, even with no 3."""
    if data.model in ("linear", "logistic"):
        return ()
    labels = read_labels(column)[0]
    if not all(label.isdecimal() and len(label) < len(str(MAX_CLASSES)) for label in labels):
        return ()
    return tuple(map(str, range(max(map(int, labels)) + 1)))


def _classifies(column: Column, data: Data, is_categorical: bool, warnings: list[str]) -> bool:
    if data.known_task:
        return data.known_task == "classification"
    if is_categorical or not has_numbers(column):
        return True
    labels = read_labels(column)[0]
    if len(labels) <= 2:
        return True
    if len(labels) > _MOST_CLASSES_ASSUMED or not all(label.isdecimal() for label in labels):
        return False
    counts_up = int(labels[0]) <= 1 and int(labels[-1]) < 2 * len(labels) and 2 * len(labels) <= len(column.cells)
    warnings.append(
        Code.GUESSED_TASK(
            f"The target '{column.name}' has {len(labels)} whole values, "
            f"taken as {'classes' if counts_up else 'numbers'}. "
            'Set data.task to "classification" or "regression".'
        )
    )
    return counts_up


def _refuse_doubtful_classes(column: Column, labels: list[str], codes: Integers, numbers: NumberReader) -> None:
    remedy = f"if each value is a class, add '{column.name}' to data.categorical"
    if has_numbers(column):
        values = numbers.read(column, remedy)
        if len(labels) > 2 and (fractional := values % 1 != 0).any():
            raise column.error(fractional, f'{{cell}} is not a class. Set data.model = "linear" or, {remedy}.')
    elif problem := second_spelling(column, labels, codes):
        raise InputError(f"{problem} Correct it, or {remedy}.")


def _require_class_count(column: Column, labels: list[str], codes: Integers, data: Data) -> None:
    if len(labels) == 1:
        raise InputError(f"data.target: every '{column.name}' is {quoted(labels[0])}, and a classifier needs two.")
    if len(labels) > MAX_CLASSES:
        raise InputError(f"data.target: '{column.name}' has {len(labels):,} classes, and the limit is {MAX_CLASSES:,}.")
    if data.model == "logistic" and len(labels) > 2:
        first, second, *_, rarest = np.argsort(-np.bincount(codes), kind="stable").tolist()
        raise column.error(
            codes == rarest,
            f"{{cell}} is one of {len(labels)} classes, beside {quoted(labels[first])} and {quoted(labels[second])}, "
            'but model = "logistic" takes two. Correct it, or set data.model = "softmax".',
        )


def _first_is_positive(column: Column, labels: list[str], data: Data, warnings: list[str]) -> bool:
    if data.positive is None:
        if not all(map(is_number, labels)) and tuple(map(folded, labels)) not in _NEGATIVE_AND_POSITIVE:
            warnings.append(
                Code.GUESSED_POSITIVE_CLASS(
                    f"The positive class of '{column.name}' is taken to be {quoted(labels[1])}, "
                    f"not {quoted(labels[0])}. Set data.positive to choose."
                )
            )
        return False
    positive = as_label(as_cell(data.positive))
    matches = [label for label in labels if folded(label) == folded(positive)]
    if not matches:
        raise InputError(f"data.positive: '{column.name}' has no class '{positive}'. {suggest(positive, labels)}")
    return min(matches, key=lambda label: composed(label) != composed(positive)) == labels[0]
