"""Reading the time columns of a table as seconds, each in the unit that its heading states."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from video_jax.errors import InputError
from video_jax.labels import columns
from video_jax.labels.annotations import Annotation, Collection
from video_jax.labels.columns import Column
from video_jax.labels.tables import Row, Table
from video_jax.labels.times import (
    SECONDS_PER_UNIT,
    UNKNOWN_UNIT,
    find_decimal_marks,
    parse_frame,
    parse_seconds,
    parse_time,
)

TIME_COLUMNS = ("start", "end", "time", "duration", "length", "total")


class ParsedRow(NamedTuple):
    """A row of a table, with its labels apart from its other values."""

    row: Row
    annotation: Annotation  # with no label
    labels: list[str]


class TimedTable:
    """A table's rows by the column `names`, with their times in seconds."""

    def __init__(
        self, table: Table, matched: Mapping[str, Column], names: Iterable[str], videos: Collection
    ) -> None:
        self.columns, self._videos = matched, videos
        indices = dict.fromkeys(names) | {name: column.position for name, column in matched.items()}
        self.rows = table.list_rows(indices, verbatim=("video", "label"))
        times = [row.cells.get(name, "") for row in self.rows for name in (*TIME_COLUMNS, "fps")]
        self._decimals = find_decimal_marks([cell for cell in times if cell], table.separator)
        for name in matched.keys() & {*TIME_COLUMNS, "frame"}:
            self._check_unit(table, name)

    def get_seconds(self, row: Row, name: str, video: str) -> float | None:
        """Return the time in the column `name` of a `row` of `video`. May raise ValueError.

        An empty cell gives None.
        """
        if not (cell := row.cells[name]):
            return None
        if (unit := self.columns[name].unit) != "frames":
            return parse_time(cell, self._decimals, unit)
        return self._videos.get_frame_time(video, parse_frame(cell), self.get_frame_rate(row))

    def get_frame_rate(self, row: Row) -> float | None:
        """Return the frame rate that a row states, if any. May raise ValueError."""
        return parse_seconds(row.cells["fps"], self._decimals) if row.cells.get("fps") else None

    def _check_unit(self, table: Table, name: str) -> None:
        """Raise InputError if a column's unit is unknown, or is contradicted by the cells."""
        index, unit = self.columns[name]
        column = f"{table.source}, line {table.header[0]}: the column {table.headings[index]!r}"
        cells = table.sample_column(index)
        if unit == UNKNOWN_UNIT and cells:
            raise InputError(
                f"{column} has an unknown unit. Use s, ms, min, h, frames, mm:ss, hh:mm:ss, hh:mm"
                f" or min.sec, as in `{name} (s)`."
            )
        if unit == "min:s" and cells and all(re.fullmatch(r"\d+:\d+:00", cell) for cell in cells):
            raise InputError(
                f"{column} holds times such as {cells[-1]}, so a spreadsheet may have taken its"
                " minutes for hours. Enter them as text, or if they are right, head it hh:mm:ss."
            )
        for other_index, heading in enumerate(table.headings):
            if other_index != index and columns.has_columns([heading], [name]):
                self._reject_split_time(table, name, Column(other_index, columns.get_unit(heading)))

    def _reject_split_time(self, table: Table, name: str, other: Column) -> None:
        """Raise InputError if one time is split over two columns, such as minutes and seconds."""
        pair = self.columns[name], other
        if len({column.unit or "s" for column in pair} & SECONDS_PER_UNIT.keys()) < 2:
            return
        tolerance = max(SECONDS_PER_UNIT[column.unit] for column in pair)
        for line_number, cells in table.below:
            with contextlib.suppress(ValueError, IndexError):
                used, unused = (parse_time(cells[i], self._decimals, unit) for i, unit in pair)
                if abs(used - unused) >= tolerance:
                    raise InputError(
                        f"{table.source}, line {line_number}: the columns"
                        f" {' and '.join(repr(table.headings[i]) for i, _ in pair)} give different"
                        " times. Put the whole time in one column."
                    )


@contextlib.contextmanager
def wrap_row_errors(origin: str) -> Iterator[None]:
    """Convert a ValueError in the block to an InputError prefixed with `origin`."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{origin}: {error}") from None


def check_order(start: float, end: float) -> None:
    """Raise ValueError unless a segment ends after it starts."""
    if end <= start:
        raise ValueError(f"the end ({end:g} s) is not after the start ({start:g} s)")
