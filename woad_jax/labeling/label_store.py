"""A run's file of mined labels, so that resuming does not depend on the mining code."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from video_jax.errors import wrap_read_errors
from video_jax.files import write_atomically
from woad_jax.datasets.records import Video
from woad_jax.labeling.mining import MinedLabels
from woad_jax.labeling.pseudo_labels import create_labels, get_true_labels


def write_mined_labels(path: Path, videos: Sequence[Video], mined: MinedLabels) -> None:
    """Write to `path` the `mined` labels of the `videos` that lack segments."""
    values = [mined.labels[i].values.ravel() for i, video in enumerate(videos) if _is_mined(video)]
    minimums = [mined.minimums.get(index, np.nan) for index in range(len(videos))]
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(
            file, values=np.concatenate([np.zeros(0, "f4"), *values]), minimums=minimums
        )


def read_mined_labels(path: Path, videos: Sequence[Video]) -> MinedLabels:
    """Return the labels of `videos`: from `path`, or from their segments."""
    sizes = [video.num_steps * len(video.tags) * _is_mined(video) for video in videos]
    with wrap_read_errors(path, "the mined labels of these videos"), np.load(path) as arrays:
        chunks = np.split(arrays["values"].reshape(sum(sizes)), np.cumsum(sizes)[:-1])
        minimums = arrays["minimums"].reshape(len(videos)).tolist()
    labels = [
        create_labels(video.tags, chunk.reshape(video.num_steps, -1))
        if _is_mined(video)
        else get_true_labels(video)
        for video, chunk in zip(videos, chunks, strict=True)
    ]
    return MinedLabels(
        labels, {i: value for i, value in enumerate(minimums) if not np.isnan(value)}
    )


def _is_mined(video: Video) -> bool:
    return bool(video.tags) and video.segments is None
