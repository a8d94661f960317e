"""The W-TALC layout: a directory of parallel annotation arrays, and one pickle of all features."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from video_jax import cache
from video_jax.errors import InputError, wrap_read_errors
from video_jax.files import compute_digest, read_json, write_atomically, write_json
from video_jax.labels.times import validate_seconds
from video_jax.media.fingerprints import compute_fingerprint
from video_jax.pickles import read_npy
from woad_jax.datasets import benchmark
from woad_jax.datasets.features import Features, Stream, map_file_stream, wrap_array_stream
from woad_jax.datasets.records import Dataset, Segment, Video

log = logging.getLogger(__name__)

_COLUMNS = ("videoname", "subset", "duration", "segments", "labels", "labels_all")
_STORE_VERSION = 1


def read_dataset(
    directory: Path,
    features: Path | None,
    train_subsets: Sequence[str],
    test_subsets: Sequence[str],
    steps_per_second: float | None,
) -> Dataset:
    """Read the annotations in `directory`, and any pickle of `features`, at `steps_per_second`.

    `train_subsets` and `test_subsets` are subset names in the annotations.
    """
    paths = [directory / f"{name}.npy" for name in ("classlist", *_COLUMNS)]
    benchmark.require_paths([directory, *([features] if features else [])])
    benchmark.require_paths(paths)
    class_list, *columns = map(read_npy, paths)
    ambiguous = _read_ambiguous(directory / "Ambiguous_test.txt")
    with wrap_read_errors(directory, "annotations in the W-TALC layout"):
        classes = list(map(_decode_text, class_list))
        class_indices = {name: i for i, name in enumerate(classes)}
        subsets, videos = [], []
        for name, subset, duration, spans, labels, tags in zip(*columns, strict=True):
            segments = tuple(
                Segment(class_indices[_decode_text(label)], *map(validate_seconds, span))
                for label, span in zip(labels, spans, strict=True)
            )
            subsets.append(_decode_text(subset))
            videos.append(
                Video(
                    _decode_text(name),
                    tags=tuple(sorted({class_indices[_decode_text(tag)] for tag in tags})),
                    segments=segments,
                    duration=validate_seconds(np.ravel(duration)[0]),
                    steps_per_second=steps_per_second,
                    ambiguous=tuple(ambiguous.get(_decode_text(name), ())),
                    closed_ends=True,
                )
            )
    if features:
        streams = _open_feature_streams(features)
        if len(streams) != len(videos):
            raise InputError(
                f"{features}: holds {len(streams)} videos, but {directory} lists {len(videos)}"
            )
        videos = [
            dataclasses.replace(video, features=Features([stream]))
            for video, stream in zip(videos, streams, strict=True)
        ]
    entries = zip(subsets, videos, strict=True)
    return benchmark.assemble_dataset(classes, entries, train_subsets, test_subsets, directory)


def _decode_text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _read_ambiguous(path: Path) -> dict[str, list[tuple[float, float]]]:
    intervals: dict[str, list[tuple[float, float]]] = {}
    if path.exists():
        with wrap_read_errors(path, "lines of video, start and end"):
            for name, start, end in filter(None, map(str.split, path.read_text().splitlines())):
                intervals.setdefault(name, []).append(
                    (validate_seconds(start), validate_seconds(end))
                )
    return intervals


def _open_feature_streams(path: Path) -> list[Stream]:
    """Return each video's stream from a cached copy, since a pickle can't be memory-mapped."""
    key = compute_digest([_STORE_VERSION, compute_fingerprint(path)])
    values_path = cache.get_entry_path("converted", f"{key}.float32")
    index_path = cache.get_entry_path("converted", f"{key}.json")
    if not (index_path.exists() and values_path.exists()):
        log.info("Converting %s into %s, once.", path, values_path)
        with write_atomically(values_path) as temporary_path, temporary_path.open("wb") as file:

            def append_array(array: np.ndarray) -> dict[str, Any]:
                wrap_array_stream(array, str(path))
                location = {"offset": file.tell(), "shape": array.shape}
                file.write(np.ascontiguousarray(array, "<f4").data)
                return location

            content = read_npy(path, keep=append_array)
            locations = (
                list(map(append_array, content)) if isinstance(content, np.ndarray) else content
            )
            if not isinstance(locations, list) or not all(isinstance(p, dict) for p in locations):
                raise InputError(f"{path}: not a list of [steps, features] arrays, one per video")
        write_json(index_path, locations)
    return [
        map_file_stream(
            values_path, f"{path}, video {i}", p["offset"], tuple(p["shape"]), np.dtype("<f4")
        )
        for i, p in enumerate(read_json(index_path))
    ]
