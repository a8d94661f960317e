"""The identity of a run's inputs: everything besides the config on which its weights depend."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from video_jax import cache
from video_jax.files import compute_digest
from video_jax.media.fingerprints import compute_fingerprint
from woad_jax.datasets.checks import FeatureStats, get_statistics_stride
from woad_jax.datasets.records import Dataset, Video
from woad_jax.run import Run


def compute_data_checksums(dataset: Dataset, stats: FeatureStats) -> dict[str, str]:
    """Hash each kind of input separately, so that a refusal can name the one that changed.

    Test videos are left out, since a finished run is scored on them again.
    """
    videos = *dataset.train, *dataset.validation
    first_of_group: dict[str, int] = {}
    groups = [first_of_group.setdefault(v.unit or v.name, i) for i, v in enumerate(videos)]
    inputs = {
        "training labels": _list_labels(dataset.train),
        "validation labels": _list_labels(dataset.validation),
        "features": [
            _identify_cached_features(video, dataset) or checksum
            for video, checksum in zip(videos, stats.checksums, strict=False)
        ],
        "durations or rates": [(video.duration, video.steps_per_second) for video in videos],
        "groups": groups,
    }
    return {name: compute_digest(values) for name, values in inputs.items()}


def _identify_cached_features(video: Video, dataset: Dataset) -> list[Any] | None:
    """Identify cached features by their video, since each extraction can round differently."""
    if not (dataset.encoder and video.video_path):
        return None
    if not Path(video.stored.source).is_relative_to(cache.get_root()):
        return None
    return [
        dataset.encoder.get_identity(),
        compute_fingerprint(Path(video.video_path)),
        video.num_steps,
    ]


def _list_labels(videos: Sequence[Video]) -> list[Any]:
    return [(v.name, v.tags, v.segments, v.marks, v.ambiguous, v.closed_ends) for v in videos]


def compute_v1_data(run: Run, stored: Run | None, dataset: Dataset) -> dict[str, Any]:
    """Return the `data` that `run` would have in format version 1, to compare with `stored`.

    That version has no checksum of the rates or the groups, so its other fields stand for them.
    """
    stride, checksum = get_statistics_stride(dataset), 0
    for steps in (steps for video in dataset.train for steps in video.stored.chunks()):
        checksum = zlib.crc32(steps[::stride].tobytes(), checksum)
    labels = [(video.name, video.tags, video.segments, video.num_steps) for video in dataset.train]
    fingerprint = compute_digest([labels, checksum])
    if run.config.train.method == "staged":
        fingerprint = compute_digest([fingerprint, [video.marks for video in dataset.train]])
    differences = {}
    if stored and stored.features.steps_per_second != run.features.steps_per_second:
        differences["durations or rates"] = "changed"
    if stored and stored.split and run.split and stored.split.grouped != run.split.grouped:
        differences["groups"] = "changed"
    return {
        "classes": run.classes,
        "fingerprint": fingerprint,
        "checksums": differences,
        **run.extension_names,
    }
