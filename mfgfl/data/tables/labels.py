"""Reading a column as categories."""

import re

import numpy as np

from mfgfl.data.tables.cells import as_label, folded, quoted
from mfgfl.data.tables.table import Column
from mfgfl_solvers.runtime.arrays import Integers

_NUMBER = re.compile(r"-?[0-9]+(?:[.,][0-9]+)?")


def read_labels(column: Column) -> tuple[list[str], Integers]:
    """The labels, numbers by value and then text alphabetically, and each row's index among them."""
    cells, codes = column.distinct
    names = [as_label(cell) for cell in cells]
    index = {name: position for position, name in enumerate(sorted(set(names), key=_order))}
    return list(index), np.array([index[name] for name in names], dtype=np.int64)[codes]


def second_spelling(column: Column, labels: list[str], codes: Integers) -> str | None:
    """A sentence that points at the rarer of two labels that are probably meant to be one."""
    seen: dict[str, int] = {}
    for code in np.argsort(-np.bincount(codes, minlength=len(labels)), kind="stable").tolist():
        if (usual := seen.setdefault(folded(labels[code]).rstrip(".,;"), code)) != code:
            return (
                f"{column.at(int(np.argmax(codes == code)))}: {quoted(labels[code])} differs from "
                f"{quoted(labels[usual])} only in case, spacing, a final stop or Unicode form."
            )
    return None


def _order(label: str) -> tuple[bool, float, str, str]:
    is_number = _NUMBER.fullmatch(label)
    return not is_number, float(label.replace(",", ".")) if is_number else 0.0, folded(label), label
