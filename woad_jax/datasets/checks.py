"""One pass over all the features before training, to validate them and compute statistics."""

import collections
import zlib
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from video_jax.errors import InputError
from video_jax.progress import show_progress
from woad_jax.datasets.records import Dataset

_STEPS_FOR_STATISTICS = 200_000


class FeatureStats(NamedTuple):
    """The mean and standard deviation of the training features, and checksums."""

    mean: Float[np.ndarray, " size"]
    std: Float[np.ndarray, " size"]
    checksums: list[int]  # of each training, validation and test video's features


def check_features(dataset: Dataset) -> FeatureStats:
    """Refuse features that are not finite or differ in size, and return their statistics."""
    videos = *dataset.train, *dataset.validation, *dataset.test
    size = collections.Counter(video.stored.size for video in videos).most_common(1)[0][0]
    for video in videos:
        if video.stored.size != size:
            raise InputError(
                f"{video.stored.source}: has {video.stored.size} features a step, but the other"
                f" videos have {size}. Arrays are [steps, features]."
            )
        if not all(0 <= tag < len(dataset.classes) for tag in video.tags):
            raise InputError(f"{video.name}: has the tags {video.tags}, of {len(dataset.classes)}")
        if video.segments or video.has_points:
            video.get_rate(video.num_steps)
    stride, count = get_statistics_stride(dataset), 0
    total, squares = np.zeros((2, size))
    checksums = [0] * len(videos)
    for index, video in enumerate(show_progress("Checking features", videos, delay=2)):
        for steps in video.stored.chunks():
            checksums[index] = zlib.crc32(steps.data, checksums[index])
            if index < len(dataset.train):
                sample = steps[::stride].astype(np.float64)
                count += len(sample)
                total += sample.sum(axis=0)
                squares += np.einsum("td,td->d", sample, sample)
    mean = total / max(count, 1)
    std = np.sqrt(np.maximum(squares / max(count, 1) - mean**2, 0))
    return FeatureStats(mean.astype(np.float32), std.astype(np.float32), checksums)


def get_statistics_stride(dataset: Dataset) -> int:
    """Return the interval between the training steps from which statistics are taken."""
    return 1 + sum(video.num_steps for video in dataset.train) // _STEPS_FOR_STATISTICS
