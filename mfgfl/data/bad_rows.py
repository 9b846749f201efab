"""Rows that cannot be used as they stand: those with missing values, totals, or ids that lost digits."""

import re

import numpy as np

from mfgfl.data.roles import Roles
from mfgfl.data.tables.cells import ABSENT, COMPOUND, UNCALCULATED, Cell, as_text, folded
from mfgfl.data.tables.numbers import has_numbers
from mfgfl.data.tables.table import Column, Mask, Table
from mfgfl.errors import InputError
from mfgfl.text import composed
from mfgfl.warnings import Code

_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
_MISSING = {"", "na", "n/a", "n.a.", "nan", "<na>", "nat", "null", "\\n", "?"} | _SPREADSHEET_ERRORS
# These can be levels of a text column, but not numbers.
_MISSING_NUMBERS = _MISSING | {"none", "missing", "-", "--", "–", "—", ".", ".."}
_TOTALS = re.compile(r"(grand |sub-? ?)?total(s|e)?|sum(me)?|average|mean|gesamt(summe)?|totaal|итого|всего|合計|合计")
_UNUSABLE = {
    ABSENT: "this file lacks the column, which others in the folder have. Add it, or list the data.features.",
    UNCALCULATED: "this formula has no saved value. Recalculate the workbook in a spreadsheet program, and save it.",
    COMPOUND: "the cell holds a list or other compound value. Give each number a column of its own.",
}
_WITH_EXPONENT = re.compile(r"[+-]?[0-9](?:[.,](?P<decimals>[0-9]+))?[eE]\+(?P<exponent>[0-9]{2})")
# A spreadsheet shortens whole numbers from here on, and saves them in a CSV as it shows them.
_FIRST_SHORTENED_EXPONENT = 11


def complete_rows(table: Table, roles: Roles, drop: bool, warnings: list[str]) -> Mask:
    """The rows with a value in every column that is used. Unless `drop` is set, any other row is refused."""
    gaps = {column: empty_cells(column) for column in (roles.client, roles.markers.get("test")) if column}
    # Adding `validation` must not change which rows are dropped, or it would change the test rows too.
    displaced = [roles.displaced] if drop and roles.displaced else []
    for column in (roles.target, *roles.features.values(), *displaced):
        if column not in gaps:
            words = {""} if column in roles.categorical else _MISSING
            gaps[column] = _gaps(column, _MISSING_NUMBERS if has_numbers(column) else words)
    incomplete = np.logical_or.reduce(list(gaps.values()))
    _refuse_totals(table, roles, [row for row in table.last_rows if not (drop and incomplete[row])])
    row = int(incomplete.argmax())
    count = int(incomplete.sum())
    if count:
        column = next(column for column, rows in gaps.items() if rows[row])
        if not drop or count == table.row_count:
            raise _missing_value(column, gaps[column], count, roles)
        warnings.append(
            Code.DROPPED_ROWS(
                f"Dropped {count} of {table.row_count} rows for missing values, the first at {column.at(row)}."
            )
        )
    if roles.client:
        _warn_of_subtotals(roles.client, ~incomplete, warnings)
    return ~incomplete


def empty_cells(column: Column) -> Mask:
    return _gaps(column, {""})


def _gaps(column: Column, words: set[str]) -> Mask:
    if column.is_typed:
        return column.rows_with(np.isnan(column.cells))
    cells, codes = column.distinct
    for stand_in, problem in _UNUSABLE.items():
        if stand_in in cells:
            raise column.error(codes == cells.index(stand_in), problem)
    return column.rows_where(lambda cell: isinstance(cell, str) and cell.lower() in words)


def _missing_value(column: Column, rows: Mask, count: int, roles: Roles) -> InputError:
    is_empty = column.cell(int(rows.argmax())) == ""
    problem = "the value is missing." if is_empty else "{cell} is a missing value."
    if column is roles.client:
        problem = "the row has no client. If it holds totals, units or a note, delete it."
    if rows.all():
        return column.error(rows, f"{problem} So is every other in the column: fill it in, or do not use it.")
    if count == len(rows):
        return column.error(rows, f"{problem} No row is complete: fill in the gaps, or use fewer data.features.")
    remedy = f'Fill the gap, or set data.missing = "drop" to leave out {count} incomplete row{"s" * (count > 1)}.'
    if not is_empty and not has_numbers(column):
        remedy += f" If it is a category, add '{column.name}' to data.categorical."
    return column.error(rows, f"{problem} {remedy}")


def _refuse_totals(table: Table, roles: Roles, last_rows: list[int]) -> None:
    for column in (table.columns[0], roles.client or table.columns[0]):
        for row in last_rows:
            if _says_total(as_text(column.cell(row))):
                codes = column.distinct[1]
                if (alike := codes == codes[row]).sum() == alike[last_rows].sum():
                    raise column.error(
                        alike, "{cell} looks like a totals row. Delete it or, if it is data, move it up."
                    )


def _warn_of_subtotals(client: Column, kept: Mask, warnings: list[str]) -> None:
    cells, codes = client.distinct
    names = {composed(as_text(cell)) for cell in cells}
    for code in np.unique(codes[kept]).tolist():
        cell = cells[code]
        group, _, last_word = as_text(cell).rpartition(" ")
        if _says_total(as_text(cell)) or (composed(group) in names and _says_total(last_word)):
            place = client.at(int(np.argmax(codes == code)))
            warnings.append(Code.TOTAL_AS_CLIENT(f"{place}: '{cell}' is taken as a client, not a total."))
            return


def _says_total(text: str) -> bool:
    return bool(_TOTALS.fullmatch(folded(text).rstrip(":")))


def refuse_rounded_ids(roles: Roles) -> None:
    """Ids that lost digits before the table was saved may have merged different clients or categories."""
    for column in filter(None, (roles.client, *roles.categorical)):
        if (rounded := _rounded_rows(column, is_client=column is roles.client)).any():
            raise column.error(
                rounded,
                "{cell} is an id that was rounded as a floating-point number, so different ids may have become one. "
                "Export the column from its source again, as text.",
            )


def _rounded_rows(column: Column, is_client: bool) -> Mask:
    """The rows whose id looks rounded. A round number such as 1E+12 passes as a category, but not as a client."""
    is_single = column.cells.dtype == np.float32
    largest_exact = 2**24 if is_single else 2**53

    def is_rounded(cell: Cell) -> bool:
        if not isinstance(cell, str):
            return isinstance(cell, float) and abs(cell) >= largest_exact
        if not (parts := _WITH_EXPONENT.fullmatch(cell)):
            return False
        decimals = len(parts["decimals"] or "")
        exponent = int(parts["exponent"])
        is_shortened = exponent >= _FIRST_SHORTENED_EXPONENT and decimals < exponent
        return (is_shortened or abs(float(cell.replace(",", "."))) >= largest_exact) and (is_client or decimals > 2)

    return column.rows_where(is_rounded)
