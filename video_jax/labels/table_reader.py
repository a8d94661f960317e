"""Reading labels from a table whose columns are matched by heading and unit."""

import contextlib
import itertools
import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from video_jax.errors import InputError, format_truncated_list
from video_jax.labels import columns, frame_table
from video_jax.labels.annotations import Annotation, Collection
from video_jax.labels.columns import Column
from video_jax.labels.frame_table import parse_flag
from video_jax.labels.tables import Row, Table
from video_jax.labels.text import casefold_text
from video_jax.labels.timed_table import (
    TIME_COLUMNS,
    ParsedRow,
    TimedTable,
    check_order,
    wrap_row_errors,
)
from video_jax.labels.times import UNKNOWN_UNIT, parse_seconds

log = logging.getLogger(__name__)

_COLUMN_NAMES = ("video", "label", *TIME_COLUMNS, "fps", "split", "group", "annotator")
_REQUIRED_COLUMNS = "video and label, with start and end for segments, or time for points"
_RENAME_ADVICE = " Rename the columns, or name that of the labels with --config.data.label_columns."
_ROUNDING = 0.051  # seconds by which a segment's stated length may differ from its end and start
_MAX_TIER_VALUES = 30  # distinct values in a tier
_CLOCK_OR_SECONDS = re.compile(r"[0-9:.,]*[0-9]:[0-9][0-9:.,]*|[0-9.,]+ ?m?s")
_SIZES = {"width", "height", "w", "h", "x", "y"}


def reject_free_text(source: object, tiers: Mapping[str, Sequence[str]]) -> None:
    """Raise InputError if one of ELAN's `tiers` has many values, most of them used once."""
    for name, values in tiers.items():
        if len(set(values)) > max(_MAX_TIER_VALUES, len(values) / 2):
            raise InputError(
                f"{source}: the tier {name!r} holds free text, not classes. Name the tiers to read"
                " with --config.data.label_columns. It has"
                f" {format_truncated_list(list(tiers), 30)}."
            )


def is_header(cells: list[str], label_columns: Sequence[str]) -> bool:
    """Return whether a line has the headings of a table of labels."""
    labelled = bool(_find_headings(cells, label_columns)) or columns.has_columns(cells, ["label"])
    return columns.has_columns(cells, ["start", "end"]) or (
        labelled and any(columns.has_columns(cells, [name]) for name in ("video", "start", "time"))
    )


def read_table(
    table: Table, path: Path, videos: Collection, video_name: str = ""
) -> list[Annotation]:
    """Return the annotations in `table`, which is from the file `path`, matched to `videos`.

    With no video column, all rows belong to `video_name`, or else to the video named like `path`.
    """
    requested = _find_headings(table.headings, videos.settings.label_columns)
    matched = _match_columns(table, requested)
    if "video" not in matched:
        video_name = video_name or videos.find_by_file_name(path) or ""
    label_columns = requested or ([] if "label" in matched else _find_tier_columns(table, matched))
    flag_columns = []
    if "label" not in matched and label_columns == requested and (video_name or "video" in matched):
        flag_columns = frame_table.find_flag_columns(table, matched, requested)
    matched |= {f"label {index}": Column(index) for index in flag_columns or label_columns}
    has_times = bool(matched.keys() & {"start", "time"})
    index_column = frame_table.find_index_column(table, matched) if flag_columns else None
    if index_column is not None:
        matched["index" if has_times else "frame"] = Column(index_column, "frames")
    label_keys = [key for key in matched if key.startswith("label")]
    if not label_keys or not (video_name or "video" in matched):
        raise table.make_columns_error(_REQUIRED_COLUMNS, _RENAME_ADVICE)
    report_unused_columns(table, matched)
    timed_table = TimedTable(table, matched, _COLUMN_NAMES, videos)
    if not timed_table.rows and not video_name:
        raise InputError(f"{table.source}: no rows below the header")

    def get_labels(row: Row) -> list[str]:
        if not flag_columns:
            return [row.cells[key] for key in label_keys if row.cells[key]]
        headings = {key: table.headings[matched[key].position] for key in label_keys}
        return [name for key, name in headings.items() if parse_flag(row.cells[key], name)]

    parsed_rows = []
    for row in timed_table.rows:
        if "video" in matched:
            video_name = videos.match_video(row.cells["video"], row.origin)
        with wrap_row_errors(row.origin):
            annotation = _parse_annotation(timed_table, row, video_name)
            parsed_rows.append(ParsedRow(row, annotation, get_labels(row)))
    annotations = [Annotation(table.source, video_name)] if "video" not in matched else []
    if frame_table.is_per_frame(timed_table, parsed_rows, len(flag_columns)):
        return annotations + list(frame_table.join_frames(timed_table, parsed_rows, videos))
    annotations += _expand_labels(parsed_rows, may_lack_labels=bool(flag_columns or requested))
    if "total" not in matched and _has_segment_durations(annotations, videos):
        return [annotation._replace(duration=None) for annotation in annotations]
    return annotations


def _match_columns(table: Table, requested: Sequence[int]) -> dict[str, Column]:
    """Return the columns by meaning, other than the `requested` ones, which hold labels."""
    headings = ["" if index in requested else text for index, text in enumerate(table.headings)]
    meanings = [name for name in _COLUMN_NAMES if not (requested and name == "label")]
    matched = table._replace(header=(table.header[0], headings)).match_columns(meanings)
    if "start" not in matched:
        matched.pop("end", None)  # an `offset` alone
    if "end" in matched or "start" not in matched:
        matched.pop("length", None)
    optional = ("duration", "total", "time") if "end" in matched else ("total",)
    return {k: v for k, v in matched.items() if not (k in optional and v.unit == UNKNOWN_UNIT)}


def _expand_labels(rows: Sequence[ParsedRow], may_lack_labels: bool) -> Iterator[Annotation]:
    """Yield an annotation for each label of each row, and log the unused times."""
    unlabelled, with_two_times = [], []
    for row, annotation, labels in rows:
        if annotation.start != annotation.end and row.cells["time"]:
            with_two_times.append(row.origin)
        if may_lack_labels and not labels and annotation.start is not None:
            unlabelled.append(row.origin)
            annotation = annotation._replace(start=None, end=None, duration=None)
        yield from (annotation._replace(label=label) for label in labels or [""])
    for origins, message in (
        (unlabelled, "%s: has times but no label in the chosen columns, as %d rows do in all."),
        (with_two_times, "%s: ignoring the time beside a start and an end, in %d rows in all."),
    ):
        if origins:
            log.warning(message, origins[0], len(origins))


def report_unused_columns(table: Table, matched: Mapping[str, Column]) -> None:
    """Log the unread lines and columns. Raise InputError if the only time columns are unread."""
    table.report_lines_above()
    used = {column.position for column in matched.values()}
    unused = [i for i, heading in enumerate(table.headings) if heading and i not in used]
    if not matched.keys() & {"start", "time", "frame"} and (times := _find_times(table, unused)):
        headings = format_truncated_list([repr(table.headings[i]) for i in times])
        raise table.make_columns_error(
            f"to know what the times under {headings} are. Head them start and end, or time, with"
            " any unit as in `start (ms)`; or remove them"
        )
    # The same time in another unit is not worth a warning.
    if names := [table.headings[i] for i in unused if not _is_elan_time(table.headings[i])]:
        log.warning("%s: ignoring the columns %s.", table.source, format_truncated_list(names))


def _parse_annotation(table: TimedTable, row: Row, video: str) -> Annotation:
    names = "start", "end", "duration", "length", "total"
    start, end, duration, length, total = (table.get_seconds(row, name, video) for name in names)
    if "start" in table.columns and "end" not in table.columns:
        length, duration = duration if length is None else length, None
        end = None if start is None or length is None else round(start + length, 9)
    if start is not None and end is not None:
        check_order(start, end)
    elif start is not None or end is not None:
        raise ValueError("a segment needs both a start and an end; one moment goes under time")
    else:
        start = end = table.get_seconds(row, "time", video)
    video_duration = total if "total" in table.columns else duration
    split, group, annotator = (row.cells[name] for name in ("split", "group", "annotator"))
    return Annotation(row.origin, video, "", start, end, video_duration, split, group, annotator)


def _has_segment_durations(annotations: Sequence[Annotation], videos: Collection) -> bool:
    """Return whether the column `duration` has each segment's length, and not its video's.

    A segment from 0 may fill its video, so it is inconclusive unless the video's length is known.
    """
    matches: list[Annotation] = []
    mismatches = []
    for row in annotations:
        if row.start is not None and row.end is not None and row.duration is not None:
            if not math.isclose(row.end - row.start, row.duration, abs_tol=_ROUNDING):
                mismatches.append(row)
            elif row.start > _ROUNDING or (not matches and videos.get_length(row.video)):
                matches.append(row)
    late_matches = [row for row in matches if (row.start or 0) > _ROUNDING]
    if mismatches and len(late_matches) > len(mismatches):
        raise InputError(
            f"{mismatches[0].origin}: the duration is not the end less the start, as it is in most"
            " rows. Correct it, or remove that column"
        )
    return bool(matches) and not mismatches


def _find_headings(headings: Sequence[str], names: Sequence[str]) -> list[int]:
    keys = set(map(casefold_text, names))
    return [index for index, heading in enumerate(headings) if casefold_text(heading) in keys]


def _is_elan_time(heading: str) -> bool:
    return bool(re.match(r"(begin time|end time|duration) - ", casefold_text(heading)))


def _find_tier_columns(table: Table, matched: Mapping[str, Column]) -> list[int]:
    """Return the columns in which ELAN's export has a tier each, or none for another table."""
    if not any(map(_is_elan_time, table.headings)):
        return []
    # The tier columns are between the time columns and the file column.
    last = max(index for index, heading in enumerate(table.headings) if _is_elan_time(heading))
    file_column = matched.get("video")
    stop = file_column.position if file_column and file_column.position > last else None
    used = {column.position for column in matched.values()}
    indices = [i for i in range(len(table.headings))[last + 1 : stop] if i not in used]
    tiers = {table.headings[i]: [c[i] for _, c in table.below if any(c[i:][:1])] for i in indices}
    reject_free_text(table.source, tiers)
    return [index for index in indices if table.headings[index]]


def _find_times(table: Table, indices: Sequence[int]) -> list[int]:
    """Return the `indices` that hold times, by heading, clock format or increasing pairs."""
    lines = [cells for _, cells in table.below[:1000]]

    def parse_column(index: int) -> list[float | None]:
        return [_parse_first_time(cells[index]) if index < len(cells) else None for cells in lines]

    def is_time(index: int) -> bool:
        cells = (cells[index] for cells in lines if index < len(cells))
        is_clock = any(map(_CLOCK_OR_SECONDS.fullmatch, cells))
        has_numbers = any(value is not None for value in parse_column(index))
        return is_clock or (has_numbers and columns.is_time_heading(table.headings[index]))

    def is_increasing(left: int, right: int) -> bool:
        pairs = zip(parse_column(left), parse_column(right), strict=True)
        increases = [b > a for a, b in pairs if a is not None and b is not None]
        is_size = casefold_text(table.headings[left]) in _SIZES
        return bool(increases) and all(increases) and not is_size

    pairs = ((a, b) for a, b in itertools.pairwise(indices) if b == a + 1 and is_increasing(a, b))
    return list(filter(is_time, indices)) or list(next(pairs, ()))


def _parse_first_time(cell: str) -> float | None:
    """Return the time in a cell, or the first of a range such as `1-3`, or else None."""
    with contextlib.suppress(ValueError):
        match = re.fullmatch(r"[\[(]*([^-–;\s]+?)(?:(?:[-–;\s]|, )+[0-9:.,]+[\])]*)?", cell)
        return parse_seconds(match[1], {"."}) if match else None
    return None
