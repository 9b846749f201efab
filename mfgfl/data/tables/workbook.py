"""Excel workbooks."""

import io
import re
import warnings
import zipfile
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from mfgfl.data.size_limits import BYTES_A_TEXT, require_file_fits, require_reading_fits
from mfgfl.data.tables.cells import UNCALCULATED, Cell, as_cell, texts_of
from mfgfl.data.tables.header import ROWS_SEARCHED, header_score, is_title, is_unlike_data, refuse_false_header
from mfgfl.data.tables.table import Column, Request, Table, name_key, without_empty
from mfgfl.errors import InputError, suggest

_FOR_OPENPYXL = {
    # Strict Open XML differs from the usual kind in its namespaces.
    b"purl.oclc.org/ooxml/spreadsheetml/main": b"schemas.openxmlformats.org/spreadsheetml/2006/main",
    b"purl.oclc.org/ooxml/officeDocument/rel": b"schemas.openxmlformats.org/officeDocument/2006/rel",
    # openpyxl deletes "x005F_" from shared text, after which an escaped escape cannot be told from a real one.
    b"_x005F_": b"_x005f_",
}
_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")
_OLD_OR_LOCKED = b"\xd0\xcf\x11\xe0"
# A cell takes at least 20 bytes of XML.
_BYTES_A_BYTE_OF_XML = 8


def read_workbook(content: bytes, source: str, request: Request) -> Table:
    if content.startswith(_OLD_OR_LOCKED):
        raise InputError(f"{source} has a password, or is an old .xls workbook. Save it as xlsx with no password.")
    try:
        content, is_uncalculated = _prepared(content, source)
        with warnings.catch_warnings():
            # openpyxl warns of styles and extensions that it drops, none of which is a value.
            warnings.simplefilter("ignore", UserWarning)
            sheets = _open(content, saved_values=True)
            title = _choose_sheet(sheets, source, request)
            rows = _sheet_rows(sheets[title], content, (None, 0) if is_uncalculated else (None,))
    except (InputError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook fails in zipfile, zlib, the XML parser or openpyxl.
        raise InputError(f"{source} is not a readable xlsx workbook: {error}") from None
    return _table(rows, f"{source}, sheet '{title}'", request)


def _prepared(content: bytes, source: str) -> tuple[bytes, bool]:
    """The workbook as openpyxl can read it, and whether its formulas still have to be calculated."""
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(prepared := io.BytesIO(), "w") as new:
        require_file_fits(f"{source}, unpacked,", sum(member.file_size for member in old.infolist()))
        parts = {member.filename: member for member in old.infolist() if member.filename.endswith((".xml", ".rels"))}
        require_reading_fits(source, _BYTES_A_BYTE_OF_XML * sum(member.file_size for member in parts.values()))
        is_uncalculated = False
        for name in parts:
            part = old.read(name)
            # A program that cannot calculate saves 0 for each formula, and asks Excel to work them out on opening.
            is_uncalculated |= name == "xl/workbook.xml" and b'fullCalcOnLoad="1"' in part
            for written, understood in _FOR_OPENPYXL.items():
                part = part.replace(written, understood)
            new.writestr(name, part)
    return prepared.getvalue(), is_uncalculated


def _table(rows: list[list[Cell]], source: str, request: Request) -> Table:
    if not any(rows):
        raise InputError(f"{source} is empty.")
    header: Sequence[Cell] = request.columns
    if header:
        above = next((index for index, row in enumerate(rows) if not is_title(row, request.columns)), 0)
        margin = min(next(position for position, cell in enumerate(row) if cell != "") for row in rows[above:] if row)
        header = [""] * margin + list(header) if max(map(len, rows[above:])) == margin + len(header) else header
    else:
        start = max(range(min(len(rows), ROWS_SEARCHED)), key=lambda index: header_score(rows[index], request.wanted))
        refuse_false_header(rows[:ROWS_SEARCHED], start, request, f"{source}, row")
        header = rows[start]
        above = start + 1
    numbers = [
        number
        for number, row in enumerate(rows, 1)
        if number > above and row and not (row == header and is_unlike_data(row))
    ]
    width = max(map(len, [header, *rows[above:]]))
    require_reading_fits(source, 0, len(numbers), width * len(numbers), kept=BYTES_A_TEXT / 2 * sum(map(len, rows)))
    grid = np.full((len(numbers), width), "", dtype=object)
    for cells, number in zip(grid, numbers, strict=True):
        cells[: len(rows[number - 1])] = rows[number - 1]
    names = texts_of(header) + [""] * (width - len(header))
    columns = (
        Column(name, cells, lambda row: f"{source}, row {numbers[row]}")
        for name, cells in zip(names, grid.T, strict=True)
    )
    return Table(source, without_empty(columns))


def _unescaped(value: Any) -> Any:
    """Undo the format's escapes. It writes a character that XML cannot hold as its UTF-16 code, as in _x000D_."""
    if not (isinstance(value, str) and "_x" in value):
        return value
    text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), value)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _sheet_rows(sheet: Any, content: bytes, placeholders: tuple[int | None, ...]) -> list[list[Cell]]:
    """The rows, less their trailing empty cells. A formula whose saved value is a placeholder is UNCALCULATED."""
    rows = []
    unsaved = set()
    for cells in sheet.iter_rows():
        rows.append([as_cell(_unescaped(cell.value)) for cell in cells])
        # A mere gap between cells has no row, and a formula that was calculated to be "" has the type "str".
        written = (cell for cell in cells if hasattr(cell, "row") and cell.data_type != "str")
        unsaved |= {(cell.row, cell.column) for cell in written if cell.value in placeholders}
    if unsaved:
        for cells in _open(content, saved_values=False)[_unescaped(sheet.title)].iter_rows():
            for cell in cells:
                if cell.data_type == "f" and (cell.row, cell.column) in unsaved:
                    rows[cell.row - 1][cell.column - 1] = UNCALCULATED
    for row in rows:
        while row and row[-1] == "":
            row.pop()
    return rows


def _open(content: bytes, saved_values: bool) -> dict[str, Any]:
    import openpyxl

    sheets = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=saved_values).worksheets
    for sheet in sheets:
        # Some programs record a wrong extent, which would cut the table short.
        sheet.reset_dimensions()
    return {_unescaped(sheet.title): sheet for sheet in sheets}


def _choose_sheet(sheets: dict[str, Any], source: str, request: Request) -> str:
    wanted = request.wanted
    chosen = request.sheet
    if chosen is not None:
        for title in sorted(sheets, key=lambda title: title != chosen):
            if name_key(title) == name_key(chosen):
                return title
        raise InputError(f"data.sheet: {source} has no sheet '{chosen}'. {suggest(chosen, sheets)}")
    scores = {
        title: max(
            (header_score(list(map(_unescaped, row)), wanted) for row in islice(sheet.values, ROWS_SEARCHED)),
            default=(0, 0),
        )
        for title, sheet in sheets.items()
    }
    complete = [
        title
        for title, (found, filled) in scores.items()
        if (filled >= len(request.columns) if request.columns else found == len(set(map(name_key, wanted))) > 0)
    ]
    if len(complete) > 1:
        titles = " and ".join(f"'{title}'" for title in complete)
        raise InputError(f"{source}: the sheets {titles} each have the game's columns. Choose one with data.sheet.")
    return max(scores, key=scores.__getitem__)
