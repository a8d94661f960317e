"""User-provided videos, with keyframes or ranges in `labels.csv`."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from okfem_jax.datasets.records import AnnotatorScores, SummaryVideo, mask_near_times
from okfem_jax.datasets.splits import Split
from video_jax.errors import InputError
from video_jax.labels import columns, label_file, table_reader
from video_jax.labels.annotations import Collection
from video_jax.labels.settings import LabelSettings
from video_jax.labels.splits import split_entries
from video_jax.labels.tables import Row, read_tables
from video_jax.labels.text import casefold_text
from video_jax.labels.timed_table import TimedTable, check_order, wrap_row_errors
from video_jax.labels.times import parse_frame
from video_jax.media.fingerprints import compute_fingerprints
from video_jax.media.sources import find_videos

_TIME_COLUMNS = ("time", "start", "end")
_ROUNDING = 1e-6  # seconds
_HELP = (
    "The directory holds videos/ and labels.csv, with the columns video and either time, frame, or"
    " start and end; optionally user and split. Set it with --config.data.root=..."
)


class _Annotation(NamedTuple):
    origin: str
    user: str
    start: float | None  # seconds
    end: float | None
    frame: int | None


def read_dataset(root: Path, data: ConfigDict) -> Split:
    """Read the data set in `root`, and return its training and test videos."""
    if (path := label_file.find_labels(root, data.labels)) is None:
        raise InputError(f"missing: {root / 'labels.csv'}\n{_HELP}")
    directory = label_file.find_videos_directory(root)
    files = find_videos(directory)
    videos = Collection(files, files, LabelSettings.from_config(data))
    timed_table = _read_table(path, videos)
    entries: dict[str, label_file.VideoLabels] = {}
    annotations: dict[str, list[_Annotation]] = {}
    for row in timed_table.rows:
        if (name := videos.match_video(row.cells["video"], row.origin)) not in files:
            raise InputError(f"{row.origin}: {directory} has no file for {name!r}")
        entry = entries.setdefault(name, label_file.VideoLabels(name, row.origin))
        with wrap_row_errors(row.origin):
            label_file.set_split_and_group(entry, row.cells["split"], row.cells["group"])
            annotations.setdefault(name, []).append(_parse_annotation(timed_table, row, name))
    if any(entry.split for entry in entries.values()):
        label_file.require_splits(entries.values())

    def make_record(entry: label_file.VideoLabels) -> SummaryVideo:
        name = entry.name
        has_ranges = any(annotation.end is not None for annotation in annotations[name])
        scores = functools.partial(_compute_scores, annotations[name])
        return SummaryVideo(name, files[name], "ranges" if has_ranges else "picks", scores)

    ordered = [entries[name] for name in sorted(entries)]
    split = split_entries(
        ordered, data.test_share, data.split, compute_fingerprints(files), data.split_rule
    )
    return list(map(make_record, split.train)), list(map(make_record, split.test))


def _read_table(path: Path, videos: Collection) -> TimedTable:
    is_header = functools.partial(columns.has_columns, required=["video"])
    table = read_tables(path, is_header, videos.settings.encoding)[0]
    column_names = ("video", *_TIME_COLUMNS, "frame", "fps", "user", "split", "group")
    if "video" not in (matched := table.match_columns(column_names)):
        raise table.make_columns_error("video, and either time, frame, or start and end")
    table_reader.report_unused_columns(table, matched)
    if not (timed_table := TimedTable(table, matched, column_names, videos)).rows:
        raise InputError(f"{path}: no rows below the header")
    return timed_table


def _parse_annotation(timed_table: TimedTable, row: Row, video: str) -> _Annotation:
    time, start, end = (timed_table.get_seconds(row, name, video) for name in _TIME_COLUMNS)
    start = time if start is None else start
    frame = parse_frame(row.cells["frame"]) if row.cells["frame"] else None
    if start is None and (frame is None or end is not None):
        raise ValueError("expected a time, a frame, or a start and an end")
    if start is not None and end is not None:
        check_order(start, end)
    return _Annotation(row.origin, casefold_text(row.cells["user"]), start, end, frame)


def _compute_scores(
    annotations: list[_Annotation], times: Float[np.ndarray, " frames"]
) -> AnnotatorScores:
    user_names = sorted({annotation.user for annotation in annotations})
    users = {user: np.zeros(len(times), bool) for user in user_names}
    duration = times[-1] + np.diff(times).max(initial=0)
    for origin, user, start, end, frame in annotations:
        if start is None:
            start = times[frame] if frame is not None and frame < len(times) else np.inf
        if start > duration:
            raise InputError(
                f"{origin}: lies past the video's end ({duration:.2f} s, {len(times)} frames)"
            )
        if end is None:
            users[user] |= mask_near_times([start], times)
        else:
            users[user] |= (times > start - _ROUNDING) & (times < end - _ROUNDING)
    return np.array(list(users.values()), np.float32)
