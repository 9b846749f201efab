"""Reading a column as categories."""

import re
from collections import Counter

import numpy as np

from mfgfl.data.tables.cells import as_label, folded, quoted
from mfgfl.data.tables.table import Column, factorize
from mfgfl.text import composed
from mfgfl_solvers.runtime.arrays import Integers

_NUMBER = re.compile(r"-?[0-9]+(?:[.,][0-9]+)?")


def read_labels(column: Column) -> tuple[list[str], Integers]:
    """The labels, numbers by value and then text alphabetically, and each row's index among them."""
    cells, codes = column.distinct
    spellings = [as_label(cell) for cell in cells]
    names, merged = merge_spellings(spellings, np.bincount(codes, minlength=len(cells)))
    order = sorted(range(len(names)), key=lambda position: _order(names[position]))
    return [names[position] for position in order], np.argsort(order)[merged][codes]


def merge_spellings(texts: list[str], uses: Integers) -> tuple[list[str], Integers]:
    """Texts that look exactly alike become one name, in its most used spelling. Also gives each text's index."""
    names, merged = factorize([composed(text) for text in texts])
    if names != texts:
        totals: Counter[str] = Counter()
        for text, count in zip(texts, uses.tolist(), strict=True):
            totals[text] += count
        usual = {composed(text): text for text in sorted(totals, key=lambda text: (totals[text], text))}
        names = [usual[name] for name in names]
    return names, merged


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
    return not is_number, float(label.replace(",", ".")) if is_number else 0.0, folded(label), composed(label)
