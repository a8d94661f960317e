"""Summarizing a data directory's labels, and checking them against its videos and features."""

import collections
import contextlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from video_jax.errors import InputError
from video_jax.features.folder import FolderFiles
from video_jax.features.store import StoredArray
from video_jax.labels.label_file import VideoLabels
from video_jax.labels.splits import DatasetSplit
from video_jax.media.decode import VideoReader
from video_jax.report.text import Cell, format_table
from woad_jax.datasets.features import open_npy_stream

_MAX_LISTED_CLASSES = 30
_DURATION_TOLERANCE = 0.05  # relative, between a video's duration and that of its steps


def format_label_summary(split: DatasetSplit, classes: Sequence[str]) -> str:
    """Format the number of videos of each class in each split."""
    entries = {"train": split.train, "validation": split.validation, "test": split.test}
    counts = {
        name: collections.Counter(
            tag for entry in split_entries for tag in entry.tags or ["(background)"]
        )
        for name, split_entries in entries.items()
        if split_entries
    }
    rows: list[list[Cell]] = [["Videos of class", *counts]]
    for label in (*classes[:_MAX_LISTED_CLASSES], "(background)"):
        rows.append([label, *(column[label] for column in counts.values())])
    rows.append(["(all)", *(len(entries[name]) for name in counts)])
    omitted_count = len(classes) - _MAX_LISTED_CLASSES
    return format_table(rows) + f"\n{omitted_count} more classes are not listed." * (
        omitted_count > 0
    )


def check_span_times(entry: VideoLabels, duration: float | None) -> None:
    """Reject a segment or a point that starts after the `duration` of its video."""
    for span in entry.spans:
        if duration and (span.start > duration if span.is_point else span.start >= duration):
            subject = "the point is" if span.is_point else "the segment starts"
            raise InputError(
                f"{span.origin}: {subject} at {span.start:g} s, but {entry.name} ends at"
                f" {duration:g} s"
            )


def get_picture_rate_error(entry: VideoLabels) -> InputError:
    """Return the error for times in a directory of images with no frame rate."""
    return InputError(
        f"{entry.origin}: {entry.name} has times in seconds, but is an image directory. Set its"
        " rate with --config.encoder.picture_rate."
    )


def check_video_times(
    entries: Sequence[VideoLabels], files: FolderFiles, picture_rate: float
) -> None:
    """Check the times in `entries` against the unextracted videos in `files`, without decoding.

    `picture_rate` is the frame rate of image directories.
    """
    for entry in () if files.arrays else entries:
        path = files.videos.get(entry.name)
        if not (entry.spans and path):
            continue
        if path.is_dir() and not picture_rate:
            raise get_picture_rate_error(entry)
        latest_start = max(span.start for span in entry.spans)
        check_span_times(entry, _read_duration(path, picture_rate, verify_below=latest_start))


def check_feature_axes(
    entries: Sequence[VideoLabels],
    arrays: Mapping[str, StoredArray],
    files: FolderFiles,
    rate: float,
) -> None:
    """Reject the user's `arrays` if their second axis, and not the first, matches the durations.

    The durations come from `entries` or the videos in `files`, at `rate` steps per second.
    """
    mismatches = []
    for entry in (entry for entry in entries if rate and not arrays[entry.name].recipe):
        video_path = files.videos.get(entry.name)
        if duration := entry.duration or (video_path and _read_duration(video_path, 0.0)):
            stream = open_npy_stream(arrays[entry.name].path, arrays[entry.name].source)
            fits = [
                math.isclose(length, duration * rate, rel_tol=_DURATION_TOLERANCE, abs_tol=1)
                for length in stream.shape
            ]
            if fits != [False, True]:
                return
            mismatches.append((stream, duration))
    if mismatches:
        stream, duration = mismatches[0]
        raise InputError(
            f"{stream.source}: has shape {stream.shape}, but {duration:g} s at {rate:g} steps a"
            f" second is {duration * rate:.0f} steps. Its axes are [features, steps], and must be"
            " [steps, features]: transpose the arrays."
        )


def _read_duration(path: Path, picture_rate: float, verify_below: float = 0.0) -> float | None:
    """Return a video's stated duration, or that of its packets if it is at most `verify_below`."""
    with contextlib.suppress(InputError), VideoReader(path, picture_rate) as reader:
        if path.is_dir():
            return reader.expected_duration if picture_rate else None
        if (duration := reader.expected_duration) and duration <= verify_below:
            return float(reader.read_frame_edges()[-1])
        return duration
    return None  # extraction reports an invalid video, after processing the others
