"""Reading the visible sheets of a workbook as rows of text."""

import datetime
import io
import logging
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from video_jax.errors import InputError, format_truncated_list
from video_jax.labels.text import normalize_text

log = logging.getLogger(__name__)

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".ods")
_MERGED_RANGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z0-9:]+)""")

Rows = dict[int, list[str]]  # non-empty rows by line number, without trailing empty cells


def read_sheets(path: Path) -> dict[str, Rows]:
    """Return the rows of each visible sheet by sheet name, and log the names of hidden sheets."""
    read_workbook = _read_open_document if path.suffix.lower() == ".ods" else _read_excel
    sheets = dict(read_workbook(path))
    if hidden_names := [name for name, rows in sheets.items() if rows is None]:
        log.warning("%s: ignoring the hidden sheets %s.", path, format_truncated_list(hidden_names))
    return {name: rows for name, rows in sheets.items() if rows is not None}


def _read_excel(path: Path) -> Iterator[tuple[str, Rows | None]]:
    """Stream each sheet, so that the cost depends on its filled cells and not on its extent."""
    import openpyxl

    file = io.BytesIO(path.read_bytes())
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are unused
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            if sheet.sheet_state != "visible":
                yield sheet.title, None
                continue
            sheet.reset_dimensions()
            rows = _collect_rows(sheet.iter_rows(values_only=True))
            with sheet._get_source() as source:  # a read-only sheet has no `merged_cells`
                references = _MERGED_RANGE.findall(source.read())
            for reference in map(bytes.decode, references):
                column, first_line, _, last_line = openpyxl.utils.range_boundaries(reference)
                _fill_merged_column(rows, (column or 1) - 1, first_line or 1, last_line or 1)
            yield sheet.title, rows


def _read_open_document(path: Path) -> Iterator[tuple[str, Rows | None]]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with zipfile.ZipFile(path) as archive:  # calamine does not report this format's merged cells
        if re.search(rb'number-rows-spanned="(?!1")', archive.read("content.xml")):
            raise InputError(
                f"{path}: has cells merged across rows. Unmerge them, or save as .xlsx."
            )
    book = CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
    for metadata in book.sheets_metadata:
        if metadata.visible != SheetVisibleEnum.Visible:
            yield metadata.name, None
            continue
        sheet = book.get_sheet_by_name(metadata.name, load_merged_cells=False)
        yield metadata.name, _collect_rows(sheet.iter_rows(preserve_errors=True))


def _collect_rows(values: Iterable[Sequence[object]]) -> Rows:
    rows = {}
    for line_number, row in enumerate(values, 1):
        if row and row.count(None) + row.count("") < len(row):
            cells = list(map(_format_cell, row))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows[line_number] = cells
    return rows


def _fill_merged_column(rows: Rows, column: int, first_line: int, last_line: int) -> None:
    """Copy the value of a merged range into each non-empty row that the range covers."""
    if not (value := "".join(rows.get(first_line, [])[column : column + 1])):
        return
    for line_number in range(first_line + 1, min(last_line, next(reversed(rows))) + 1):
        if cells := rows.get(line_number):
            cells += [""] * (column + 1 - len(cells))
            cells[column] = value


def _format_cell(cell: object) -> str:
    if cell is None:
        return ""
    if isinstance(cell, datetime.timedelta):
        return f"{cell.total_seconds():.6f} s"
    cell = getattr(cell, "value", cell)  # of an error, such as #REF!
    return normalize_text(str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell))
