"""Reading tables with a 0/1 column for each class, and tables with a row for each frame.

DeepEthogram, SimBA and BORIS's binary export write tables that are both.
"""

import collections
import functools
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from video_jax.arrays import find_intervals
from video_jax.errors import InputError, format_truncated_list
from video_jax.labels.annotations import Annotation, Collection
from video_jax.labels.columns import Column, split_words
from video_jax.labels.tables import Table
from video_jax.labels.text import MISSING
from video_jax.labels.timed_table import ParsedRow, TimedTable, wrap_row_errors
from video_jax.labels.times import is_number, parse_frame

log = logging.getLogger(__name__)

_TRUE = re.compile(r"(?i)1([.,]0*)?(e\+?0+)?|true|yes")
_FALSE = re.compile(r"(?i)0([.,]0*)?(e\+?0+)?|false|no|")
_INDEX_WORDS = {"unnamed", "0", "frame", "frames", "index", "idx", "id", "no", "nr", "number"}
_CLASS_ID_WORDS = {"label", "labels", "class", "id"}
_MIN_FRAME_ROWS = 10  # fewer rows with a label column are points
_MAX_FRAME_INTERVAL = 0.5  # seconds; evenly spaced rows with a label column are then frames
_MAX_UNLABELLED_END = 1.0  # seconds of a video that may follow the last row without a warning


@functools.lru_cache(256)
def _read_flag(cell: str) -> bool | None:
    return True if _TRUE.fullmatch(cell) else False if _FALSE.fullmatch(cell) else None


def parse_flag(cell: str, heading: str) -> bool:
    """Parse a cell of the 0/1 column `heading`, or raise ValueError."""
    if (flag := _read_flag(cell)) is None:
        advice = " Label those frames, or remove the video" * (cell == "-1")
        raise ValueError(f"the column {heading!r} must hold 0 or 1, got {cell!r}.{advice}")
    return flag


def find_index_column(table: Table, columns: Mapping[str, Column]) -> int | None:
    """Return the position of a frame index column that is not in `columns`, if any."""
    claimed = {column.position for column in columns.values()}
    for index, heading in enumerate(table.headings):
        is_index = set(split_words(heading)) <= _INDEX_WORDS and index not in claimed
        if is_index and (cells := table.sample_column(index)) and all(map(is_number, cells)):
            return index
    return None


def find_flag_columns(
    table: Table, columns: Mapping[str, Column], requested: Sequence[int]
) -> list[int]:
    """Return the positions of the 0/1 columns that each stand for a class, if there are any.

    Args:
        table: A table with no column of labels, unless some are `requested`.
        columns: Its columns by meaning.
        requested: The positions of the columns that `data.label_columns` names.
    """
    if requested:
        words = set(split_words(table.headings[requested[0]]))
        holds_class_ids = len(requested) == 1 and words & _CLASS_ID_WORDS
        are_flags = all(_contains_flags(table.sample_column(index)) for index in requested)
        return list(requested) if are_flags and not holds_class_ids else []
    claimed = {find_index_column(table, columns), *(column.position for column in columns.values())}
    samples = {
        index: cells
        for index, heading in enumerate(table.headings)
        if heading and index not in claimed and (cells := table.sample_column(index))
    }
    flags = [index for index, cells in samples.items() if _contains_flags(cells)]
    others = [samples[index] for index in samples if index not in flags]
    if not flags or table.lacks_header or (others and len(table.below) < _MIN_FRAME_ROWS):
        return []
    if any(all(map(is_number, cells)) for cells in others):
        names = format_truncated_list([repr(table.headings[index]) for index in flags], 30)
        raise InputError(
            f"{table.source}, line {table.header[0]}: has other numeric columns beside the 0/1"
            f" columns {names}. Name the classes among those with --config.data.label_columns."
        )
    return flags


def _contains_flags(cells: Sequence[str]) -> bool:
    """Return whether most cells are flags. `parse_flag` later rejects any other, with its line."""
    values = [cell.casefold() for cell in cells if cell.casefold() not in MISSING]
    flag_count = sum(_read_flag(value) is not None or value == "-1" for value in values)
    return 10 * flag_count >= 9 * len(values)


def is_per_frame(table: TimedTable, rows: Sequence[ParsedRow], flag_count: int) -> bool:
    """Return whether the rows are frames, and not segments, points or tags.

    Args:
        table: The parsed table.
        rows: Its rows.
        flag_count: The number of its 0/1 columns, which is 0 if it has a column of labels.
    """
    if "start" in table.columns or not rows:
        return False
    longest = max(_group_rows(rows), key=len)
    if "time" not in table.columns:  # with few rows for each video, the flags are tags
        return 0 < flag_count < len(longest)
    times = np.unique([row.annotation.start for row in longest if row.annotation.start is not None])
    if len(times) < (3 if flag_count else _MIN_FRAME_ROWS):
        return False
    median = np.median(intervals := np.diff(times))
    is_even = np.mean(np.abs(intervals - median) <= median / 2) >= 0.9
    return bool(is_even and (flag_count or median <= _MAX_FRAME_INTERVAL))


def join_frames(
    table: TimedTable, rows: Sequence[ParsedRow], videos: Collection
) -> Iterator[Annotation]:
    """Yield a segment for each run of consecutive frames that have a label.

    Args:
        table: A table with a row for each frame, or for every few.
        rows: Its rows.
        videos: Provides frame times and video durations.
    """
    sequences = _group_rows(rows)
    has_time = "time" in table.columns
    for sequence in sequences:
        frames = [row.annotation._replace(start=None, end=None) for row in sequence]
        yield from {frame[1:]: frame for frame in reversed(frames)}.values()  # the split and group
        positions = np.array([_get_position(table, row, i) for i, row in enumerate(sequence)])
        video = frames[0].video
        with wrap_row_errors(frames[0].origin):
            to_seconds: Callable[[float], float] = functools.partial(round, ndigits=9)
            if not has_time or table.columns["time"].unit == "frames":
                # pandas numbers the rows through all of a table's videos, and R counts from 1.
                if positions.min() == 1 or (not has_time and len(sequences) > 1):
                    positions -= positions.min()
                rate = table.get_frame_rate(sequence[0].row)
                to_seconds = functools.partial(videos.get_frame_time, video, stated_rate=rate)
            runs, last_position = _find_runs(positions, [row.labels for row in sequence])
            for label, row_index, start, end in runs:
                start, end = to_seconds(start), to_seconds(end)
                yield frames[row_index]._replace(label=label, start=start, end=end)
            last_time = to_seconds(last_position)
        duration = frames[0].duration or videos.get_duration(video) or last_time
        if abs(duration - last_time) > _MAX_UNLABELLED_END:
            log.warning(
                "%s: the rows of %s end at %.1f s, but the video lasts %.1f s. Frames with no row"
                " count as background. If there is a row for each, check data.frame_rate.",
                frames[-1].origin, video, last_time, duration,
            )  # fmt: skip


def _group_rows(rows: Sequence[ParsedRow]) -> list[list[ParsedRow]]:
    """Group the rows by video and annotator."""
    sequences = collections.defaultdict(list)
    for row in rows:
        sequences[row.annotation.video, row.annotation.annotator].append(row)
    return list(sequences.values())


def _get_position(table: TimedTable, parsed: ParsedRow, row_index: int) -> float:
    """Return a row's frame number, or its time if the table has that."""
    cells, key = parsed.row.cells, "time" if "time" in table.columns else "frame"
    with wrap_row_errors(parsed.row.origin):
        if key not in table.columns:  # an empty row would shift all later frames
            if any(not cell for name, cell in cells.items() if name.startswith("label ")):
                raise ValueError("with no column of frame numbers, every cell must hold 0 or 1")
            return row_index
        if table.columns[key].unit == "frames":
            return parse_frame(cells[key])
        if parsed.annotation.start is None:
            raise ValueError("the frame has no time")
    return parsed.annotation.start


def _find_runs(
    positions: Float[np.ndarray, " rows"], labels: Sequence[Sequence[str]]
) -> tuple[list[tuple[str, int, float, float]], float]:
    """Return each run as (label, first row, start, end), and the position where the rows end.

    A row lasts until the next one, or before a gap for the median interval between rows.
    """
    starts, first_rows, frame_of_row = np.unique(positions, True, True)
    interval = float(np.median(np.diff(starts))) if len(starts) > 1 else 1.0
    has_gap = np.diff(starts.astype(float), append=np.inf) > 1.5 * interval
    ends = np.where(has_gap, starts + interval, np.roll(starts, -1))
    rows_by_label = collections.defaultdict(list)
    for row_index, row_labels in enumerate(labels):
        for label in row_labels:
            rows_by_label[label].append(row_index)
    runs = []
    for label in (label for label in rows_by_label if label.casefold() != "background"):
        # Each frame has a second slot, which is clear before a gap and so ends the run.
        is_active = np.zeros((len(starts), 2), bool)
        is_active[frame_of_row[rows_by_label[label]]] = True
        is_active[has_gap, 1] = False
        for start_slot, stop in find_intervals(is_active.ravel()):
            start, end = float(starts[start_slot // 2]), float(ends[(stop - 1) // 2])
            runs.append((label, int(first_rows[start_slot // 2]), start, end))
    return runs, float(ends[-1])
