"""Ids that lost digits before the table was saved, so that different ones may have become one."""

import re

import numpy as np

from mfgfl.data.roles import Roles
from mfgfl.data.tables.cells import Cell
from mfgfl.data.tables.table import Column, Mask

_SCIENTIFIC = re.compile(r"[+-]?[0-9](?:[.,](?P<decimals>[0-9]+))?[eE]\+(?P<exponent>[0-9]{2})")
# A spreadsheet shortens whole numbers from here on, and saves them in a CSV as it shows them.
_FIRST_SHORTENED_EXPONENT = 11


def refuse_rounded_ids(roles: Roles) -> None:
    for column in filter(None, (roles.client, *roles.categorical)):
        if (rounded := _rounded_rows(column, is_client=column is roles.client)).any():
            raise column.error(
                rounded,
                "{cell} is an id that was rounded as a floating-point number, so different ids may have become one. "
                "Export the column from its source again, as text.",
            )


def _rounded_rows(column: Column, is_client: bool) -> Mask:
    """A category may well be a round number such as 1E+12, but a client is not."""
    is_single = column.cells.dtype == np.float32
    largest_exact = 2**24 if is_single else 2**53

    def is_rounded(cell: Cell) -> bool:
        if not isinstance(cell, str):
            return isinstance(cell, float) and abs(cell) >= largest_exact
        if not (parts := _SCIENTIFIC.fullmatch(cell)):
            return False
        decimals = len(parts["decimals"] or "")
        exponent = int(parts["exponent"])
        is_shortened = exponent >= _FIRST_SHORTENED_EXPONENT and decimals < exponent
        return (is_shortened or abs(float(cell.replace(",", "."))) >= largest_exact) and (is_client or decimals > 2)

    return column.rows_where(is_rounded)
