"""Shared by the benchmarks' readers: splitting, invalid segments, and finding feature files."""

import collections
import dataclasses
import functools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from video_jax.errors import InputError, format_truncated_list, wrap_read_errors
from video_jax.features import store
from woad_jax.datasets.features import Features, Stream, open_npy_stream
from woad_jax.datasets.records import Dataset, Video

log = logging.getLogger(__name__)


class MissingDataError(InputError):
    """Files that the user must download. The loader appends the download instructions."""


def require_paths(paths: Iterable[Path]) -> None:
    """Raise an error that lists the missing `paths`, if there are any."""
    if missing := [path for path in paths if not path.exists()]:
        raise MissingDataError(f"missing: {format_truncated_list(missing)}")


def assemble_dataset(
    classes: Sequence[str],
    subsets: Iterable[tuple[str, Video]],
    train_subsets: Sequence[str],
    test_subsets: Sequence[str],
    source: Path,
) -> Dataset:
    """Build a data set of `classes` from the (subset, video) pairs in `subsets`.

    `train_subsets` and `test_subsets` select the splits. Zero-length segments are dropped, and
    messages name `source`.
    """
    train_names, test_names = (
        {s.lower() for s in names} for names in (train_subsets, test_subsets)
    )
    entries = [(subset.lower(), video) for subset, video in subsets]
    if unknown := (train_names | test_names) - {subset for subset, _ in entries}:
        raise InputError(
            f"{source}: has no subset {format_truncated_list(sorted(unknown))}, only"
            f" {format_truncated_list(sorted({subset for subset, _ in entries}))}"
        )
    train, test = (
        [video for subset, video in entries if subset in names]
        for names in (train_names, test_names)
    )
    counts = collections.Counter(video.name for video in train + test)
    if duplicates := [name for name, count in counts.items() if count > 1]:
        raise InputError(
            f"{source}: listed twice, or in both splits: {format_truncated_list(duplicates)}"
        )
    _log_invalid_segments(train + test, source)
    return Dataset(
        tuple(classes),
        tuple(map(_drop_empty_segments, train)),
        tuple(map(_drop_empty_segments, test)),
    )


def _drop_empty_segments(video: Video) -> Video:
    retained = tuple(segment for segment in video.segments or () if segment.end > segment.start)
    return dataclasses.replace(video, segments=retained if retained or not video.tags else None)


def _log_invalid_segments(videos: Sequence[Video], source: Path) -> None:
    segments = [(s, video.duration) for video in videos for s in video.segments or ()]
    empty_count = sum(s.end <= s.start for s, _ in segments)
    overrun_count = sum(s.end > max(s.start, duration) for s, duration in segments if duration)
    if empty_count or overrun_count:
        log.info(
            "%s: dropped %d segments that end at or before their start; %d that end after their"
            " video count only as far as its last step.",
            source, empty_count, overrun_count,
        )  # fmt: skip


def attach_features(dataset: Dataset, root: Path, patterns: Sequence[str]) -> Dataset:
    """Give each video of `dataset` one stream for each of `patterns`, relative to `root`.

    A pattern is an HDF5 file, or a `.npy` path in which `{video}` and `{split}` are filled in.
    """

    def attach_to_split(videos: Sequence[Video], split: str) -> tuple[Video, ...]:
        paths = [
            [
                root / pattern.replace("{split}", split).replace("{video}", v.name)
                for pattern in patterns
            ]
            for v in videos
        ]
        require_paths(dict.fromkeys(path for files in paths for path in files))
        return tuple(
            dataclasses.replace(
                video, features=Features([open_stream(p, video.name) for p in files])
            )
            for video, files in zip(videos, paths, strict=True)
        )

    def open_stream(path: Path, name: str) -> Stream:
        return open_npy_stream(path) if path.suffix == ".npy" else archive(path).open_stream(name)

    archive = functools.cache(_C3dArchive)
    return dataclasses.replace(
        dataset,
        train=attach_to_split(dataset.train, "train"),
        test=attach_to_split(dataset.test, "test"),
    )


def attach_store(dataset: Dataset, root: Path) -> Dataset:
    """Give each video its extracted features, from any subdirectory of the store at `root`."""
    paths_by_name = collections.defaultdict(list)
    for path in store.find_arrays(root).values():
        paths_by_name[path.stem].append(path)
    names = [video.name for video in dataset.train + dataset.test]
    require_paths(store.get_array_path(root, name) for name in names if name not in paths_by_name)
    if duplicates := [paths_by_name[name] for name in names if len(paths_by_name[name]) > 1]:
        raise InputError(
            f"two feature files have one video's name: {format_truncated_list(duplicates[0])}"
        )
    stored = store.describe_arrays(root, {name: paths_by_name[name][0] for name in names})
    encoder_config = next((array.recipe for array in stored.values()), None)

    def attach_to_video(video: Video) -> Video:
        features = Features([open_npy_stream(stored[video.name].path)])
        rate = encoder_config.steps_per_second if encoder_config else None
        return dataclasses.replace(video, features=features, steps_per_second=rate)

    train, test = (tuple(map(attach_to_video, videos)) for videos in (dataset.train, dataset.test))
    return Dataset(dataset.classes, train, test, encoder_config)


class _C3dArchive:
    """ActivityNet's HDF5 file: `v_<id>/c3d_features`."""

    def __init__(self, path: Path) -> None:
        import h5py

        self._path = path
        with wrap_read_errors(path, "an HDF5 file"):
            self._file = h5py.File(path, "r")

    def open_stream(self, name: str) -> Stream:
        keys = [f"{group}/c3d_features" for group in (f"v_{name}", name)]
        if (key := next((key for key in keys if key in self._file), None)) is None:
            raise InputError(f"{self._path}: has no c3d_features for the video {name}")
        array = self._file[key]
        return Stream(f"{self._path}, {key}", array.shape, array.dtype, lambda: self._file[key])
