"""Locating the table in a CSV file or a workbook, in any dialect or layout."""

import collections
import csv
import io
import logging
import math
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from video_jax.errors import InputError, format_truncated_list, wrap_read_errors
from video_jax.files import decode_text
from video_jax.labels import columns
from video_jax.labels.text import MISSING, normalize_text
from video_jax.labels.times import is_number
from video_jax.labels.workbooks import WORKBOOK_SUFFIXES, Rows, read_sheets
from video_jax.limits import MAX_LABEL_BYTES
from video_jax.media.sources import VIDEO_SUFFIXES

log = logging.getLogger(__name__)

_SEPARATORS = ",;\t|"
_MAX_HEADER_LINE = 200  # lines; BORIS lists an observation's files and variables above it
_SAMPLED_ROWS = 1000

Line = tuple[int, list[str]]  # its number, and its cells
IsHeader = Callable[[list[str]], bool]


class Row(NamedTuple):
    """A row's cells by column name, and its file and line for messages."""

    origin: str
    cells: dict[str, str]  # "" where the file has none


class Table(NamedTuple):
    """A header, and the lines above and below it."""

    source: str
    above: list[Line]
    header: Line
    below: list[Line]
    separator: str
    texts: Sequence[str] = ()  # the unsplit lines of a text file

    @property
    def headings(self) -> list[str]:
        """The cells of the header."""
        return self.header[1]

    @property
    def lacks_header(self) -> bool:
        """Whether the presumed header line holds data: a number or a video file."""
        words = [word for heading in self.headings for word in heading.split()[-1:]]
        is_video = (PurePosixPath(word).suffix.lower() in VIDEO_SUFFIXES for word in words)
        cells = self.headings if len(words) > 1 else " ".join(self.headings).split()
        return any(is_video) or any(map(is_number, cells))

    def sample_column(self, index: int) -> list[str]:
        """Return up to about a thousand evenly spaced non-empty cells of a column."""
        cells = [row[index] for _, row in self.below if index < len(row) and row[index]]
        return cells[:: 1 + len(cells) // _SAMPLED_ROWS]

    def reject_stray_row(self, source: str, lines: Sequence[Line], advice: str) -> None:
        """Raise InputError, with `source` and `advice`, if one of `lines` resembles a table row."""
        rows = [cells for _, cells in self.below[:_SAMPLED_ROWS]]
        patterns = {tuple(i for i, cell in enumerate(cells) if cell) for cells in rows}
        values = {(i, cell.casefold()) for cells in rows for i, cell in enumerate(cells) if cell}
        numeric_columns = {i for i, cell in values if is_number(cell)}
        for line_number, cells in lines:
            filled = {i: cell.casefold() for i, cell in enumerate(cells) if cell}
            number_count = sum(i in numeric_columns and is_number(c) for i, c in filled.items())
            has_known_text = any(not is_number(cell) for _, cell in filled.items() & values)
            is_similar = has_known_text and tuple(filled) in patterns
            if len(filled) > 1 and (number_count > 1 or is_similar):
                raise InputError(f"{source}, line {line_number}: is a row of labels {advice}")

    def report_lines_above(self) -> None:
        """Raise InputError for label rows above the header, and log any other lines there."""
        lines = [(n, c) for n, c in self.above if any(c) and not re.match("#|sep=", c[0])]
        self.reject_stray_row(self.source, lines, "above the header. Move the header to the top.")
        if titles := [" ".join(filter(None, cells)) for _, cells in lines]:
            log.info("%s: skipping the title %r.", self.source, " / ".join(titles)[:100])

    def list_rows(
        self, indices: Mapping[str, int | None], verbatim: Sequence[str] = ()
    ) -> list[Row]:
        """Return the non-empty rows, with the cell at each of `indices` under its name.

        A cell such as `NA` becomes empty, except in the `verbatim` columns.
        """
        named_columns = (i for i, text in enumerate(self.headings) if text or i in indices.values())
        width = max(named_columns, default=0) + 1
        header = [heading.casefold() for heading in self.headings]
        rows = []
        for line, cells in self.below:
            origin = f"{self.source}, line {line}"
            if not any(cells) or [cell.casefold() for cell in cells] == header:
                continue
            if any(cells[width:]):
                raise InputError(
                    f"{origin}: more cells than the header has columns. Put quotes around a value"
                    f" that contains {self.separator!r}"
                )
            row = {n: "" if i is None or i >= len(cells) else cells[i] for n, i in indices.items()}
            blank = (n for n in row if n not in verbatim and row[n].casefold() in MISSING)
            rows.append(Row(origin, row | dict.fromkeys(blank, "")))
        return rows

    def match_columns(self, names: Sequence[str]) -> dict[str, columns.Column]:
        """Return the column that matches each of `names`, where there is one."""
        try:
            return columns.match_columns(self.headings, names)
        except ValueError as error:
            raise InputError(f"{self.source}, line {self.header[0]}: {error}") from None

    def make_columns_error(self, required: str, advice: str = "") -> InputError:
        """Return the error for a table without the `required` columns, ending with `advice`."""
        names = format_truncated_list([repr(text[:40]) for text in self.headings if text], 30)
        if not names:
            return InputError(f"{self.source}: is empty. It needs {required}.")
        if self.lacks_header:
            advice = " The header is missing: add a first row with the names of the columns."
        return InputError(
            f"{self.source}, line {self.header[0]}: found the columns {names}, but needs"
            f" {required}." + advice
        )


def read_tables(path: Path, is_header: IsHeader, encoding: str = "") -> list[Table]:
    """Return the table of the CSV file `path`, or that of each workbook sheet that has one.

    If no line passes `is_header`, the best-scoring one is the header. `encoding` is for CSV files.
    """
    check_size(path)
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        return [_read_csv_table(path, is_header, encoding)]
    with wrap_read_errors(path, "a workbook"):
        sheets = read_sheets(path)
    sources = {name: f"{path}, sheet {name}" if len(sheets) > 1 else str(path) for name in sheets}
    contents = {sources[name]: _pad_rows(rows) for name, rows in sheets.items() if rows}
    contents = contents or {str(path): []}
    tables = [_make_table(source, lines, is_header, ",") for source, lines in contents.items()]
    largest = max(tables, key=lambda table: len(table.below))
    headed = [table for table in tables if is_header(table.headings)]
    headed = headed or [table for table in tables if table.headings == largest.headings]
    for table in tables:
        if table not in headed:
            first_rows = [line for line in (*table.above, table.header) if any(line[1][1:])][:1]
            headed[0].reject_stray_row(table.source, first_rows, "with no header. Add the header.")
            log.warning("%s: is ignored, since it has no header of labels.", table.source)
    return headed


def read_required_columns(path: Path, required: Sequence[str]) -> list[Row]:
    """Return the rows of a CSV file that must have the `required` columns."""
    table = read_tables(path, lambda cells: columns.has_columns(cells, required))[0]
    if len(matched := table.match_columns(required)) < len(required):
        raise table.make_columns_error(" and ".join(required))
    return table.list_rows({name: column.position for name, column in matched.items()}, required)


def check_size(path: Path) -> None:
    """Raise InputError if a label file, unpacked if a workbook, exceeds `MAX_LABEL_BYTES`."""
    with wrap_read_errors(path, "a label file"):
        size = path.stat().st_size
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
    if size > MAX_LABEL_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_LABEL_BYTES // 2**20} MB")


def _make_table(source: str, lines: Sequence[Line], is_header: IsHeader, separator: str) -> Table:
    scores = _score_headers(lines, is_header)
    index = scores.index(max(scores)) if lines else 0
    header = lines[index] if lines else (1, [])
    return Table(source, list(lines[:index]), header, list(lines[index + 1 :]), separator)


def _score_headers(lines: Sequence[Line], is_header: IsHeader) -> list[float]:
    """Score the leading lines as headers: by `is_header`, or else by the size of their table."""
    candidates = [cells for _, cells in lines[:_MAX_HEADER_LINE]]
    width_counts = collections.Counter(map(len, candidates))
    return [
        math.inf
        if len(cells) > 1 and is_header(cells)
        else (_count_headings(cells) - 0.9) * width_counts[len(cells)]
        for cells in candidates
    ]


def _count_headings(cells: list[str]) -> int:
    """Count a line's non-empty cells. A header may have one more, above a pandas index."""
    count = sum(map(bool, cells))
    is_title = count == 1 and cells[0]
    return count + (0 < count < len(cells) and not (is_title or any(map(is_number, cells))))


def read_text_lines(path: Path, encoding: str) -> list[str]:
    """Decode a file by its byte-order mark, or as UTF-8, or as `encoding` if that is not empty."""
    with wrap_read_errors(path, "a text file"):
        text, actual = decode_text(path.read_bytes(), encoding)
    if not actual.startswith("utf") and actual != encoding.lower():
        if encoding:
            raise InputError(f"{path}: is not valid in config.data.encoding={encoding}, or UTF-8")
        words = dict.fromkeys(re.findall(r"[a-zA-Z]{0,20}[^\0-~]+\w*", text[: 2**16]))
        log.warning(
            "%s: is not UTF-8, and read as %s it has %s. If that is garbled, set"
            " --config.data.encoding to the file's, such as shift_jis, gbk or cp1251.",
            path, actual, format_truncated_list([*words], 3),
        )  # fmt: skip
    return io.StringIO(text, newline=None).readlines()


def _read_csv_table(path: Path, is_header: IsHeader, encoding: str) -> Table:
    texts = read_text_lines(path, encoding)
    with wrap_read_errors(path, "a CSV file"):
        lines = {option: _split_lines(texts[:_MAX_HEADER_LINE], option) for option in _SEPARATORS}
    best = max(_SEPARATORS, key=lambda s: max(_score_headers(lines[s], is_header), default=0))
    table = _make_table(str(path), lines[best], is_header, best)
    with wrap_read_errors(path, "a CSV file"):
        below = list(_read_records(path, texts, table.header[0], table.separator))
    return table._replace(below=below, texts=texts)


def _split_lines(texts: Sequence[str], separator: str) -> list[Line]:
    """Parse each line alone, since a title may hold a stray quote."""
    rows = (next(csv.reader([text], delimiter=separator, skipinitialspace=True)) for text in texts)
    return [(number, list(map(normalize_text, cells))) for number, cells in enumerate(rows, 1)]


def _read_records(path: Path, texts: list[str], above: int, separator: str) -> Iterator[Line]:
    reader = csv.reader(texts[above:], delimiter=separator, skipinitialspace=True)
    line = above + 1
    for cells in reader:
        # An unclosed quote would silently consume the following rows.
        spanned = texts[line - 1 : above + reader.line_num]
        if len(spanned) > 1 and "".join(spanned).count('"') % 2:
            raise InputError(f"{path}, line {line}: a quote is never closed")
        yield line, list(map(normalize_text, cells))
        line = above + reader.line_num + 1


def _pad_rows(rows: Rows) -> list[Line]:
    """Pad the header candidates to the same width, as in a CSV file."""
    lines = list(rows.items())
    width = max(len(cells) for _, cells in lines[:_MAX_HEADER_LINE])
    for _, cells in lines[:_MAX_HEADER_LINE]:
        cells += [""] * (width - len(cells))
    return lines
