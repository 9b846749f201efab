"""Excel workbooks."""

import io
import warnings
import zipfile
from collections.abc import Sequence
from itertools import islice
from typing import Any

from mfgfl.data.size_limits import require_cells_fit, require_file_fits
from mfgfl.data.tables.cells import UNCALCULATED, Cell, as_cell
from mfgfl.data.tables.header import ROWS_SEARCHED, columns_below, header_score, refuse_data_above
from mfgfl.data.tables.table import Table, name_key
from mfgfl.errors import InputError, suggest


def read_workbook(content: bytes, source: str, wanted: Sequence[str], sheet: str | None) -> Table:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            require_file_fits(f"{source}, unpacked,", sum(member.file_size for member in archive.infolist()))
            # A program that cannot calculate saves 0 for each formula, and asks Excel to work them out on opening.
            is_uncalculated = any(
                b'fullCalcOnLoad="1"' in archive.read(name) for name in archive.namelist() if name == "xl/workbook.xml"
            )
        with warnings.catch_warnings():
            # openpyxl warns of styles and extensions that it drops, none of which is a value.
            warnings.simplefilter("ignore", UserWarning)
            sheets = _open(content, saved_values=True)
            title = _choose_sheet(sheets, source, wanted, sheet)
            rows = _sheet_rows(sheets[title], content, (None, 0) if is_uncalculated else (None,))
    except (InputError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook fails in zipfile, zlib, the XML parser or openpyxl.
        raise InputError(f"{source} is not a readable xlsx workbook: {error}") from None
    source = f"{source}, sheet '{title}'"
    if not any(rows):
        raise InputError(f"{source} is empty.")
    start = max(range(min(len(rows), ROWS_SEARCHED)), key=lambda index: header_score(rows[index], wanted))
    header = rows[start]
    refuse_data_above(header, rows[:start], f"{source}, row")
    numbers = [number for number, row in enumerate(rows, 1) if number > start and row and row != header]
    width = max(map(len, rows[start:]))
    require_cells_fit(source, width * len(numbers))
    padded = [rows[number - 1] + [""] * (width - len(rows[number - 1])) for number in numbers]
    return Table(source, columns_below(header, padded, numbers, f"{source}, row"))


def _sheet_rows(sheet: Any, content: bytes, placeholders: tuple[int | None, ...]) -> list[list[Cell]]:
    """The rows without the empty cells at their ends. A formula whose value is a placeholder has none."""
    rows = []
    unsaved = set()
    for cells in sheet.iter_rows():
        rows.append([as_cell(cell.value) for cell in cells])
        unsaved |= {(cell.row, cell.column) for cell in cells if cell.value in placeholders and _may_be_formula(cell)}
    if unsaved:
        for cells in _open(content, saved_values=False)[sheet.title].iter_rows():
            for cell in cells:
                if cell.data_type == "f" and (cell.row, cell.column) in unsaved:
                    rows[cell.row - 1][cell.column - 1] = UNCALCULATED
    for row in rows:
        while row and row[-1] == "":
            row.pop()
    return rows


def _may_be_formula(cell: Any) -> bool:
    """Not a mere gap between cells, nor a formula that was calculated to be "", whose type is "str"."""
    return hasattr(cell, "row") and cell.data_type != "str"


def _open(content: bytes, saved_values: bool) -> dict[str, Any]:
    import openpyxl

    sheets = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=saved_values).worksheets
    for sheet in sheets:
        # Some programs record a wrong extent, which would cut the table short.
        sheet.reset_dimensions()
    return {sheet.title: sheet for sheet in sheets}


def _choose_sheet(sheets: dict[str, Any], source: str, wanted: Sequence[str], chosen: str | None) -> str:
    if chosen is not None:
        for title in sorted(sheets, key=lambda title: title != chosen):
            if name_key(title) == name_key(chosen):
                return title
        raise InputError(f"data.sheet: {source} has no sheet '{chosen}'. {suggest(chosen, sheets)}")
    scores = {
        title: max((header_score(row, wanted) for row in islice(sheet.values, ROWS_SEARCHED)), default=(0, 0))
        for title, sheet in sheets.items()
    }
    complete = [title for title, (found, _) in scores.items() if found == len(set(map(name_key, wanted))) > 0]
    if len(complete) > 1:
        titles = " and ".join(f"'{title}'" for title in complete)
        raise InputError(f"{source}: the sheets {titles} each have the game's columns. Choose one with data.sheet.")
    return max(scores, key=scores.__getitem__)
