"""A small synthetic data set for the demo and tests. Its results don't transfer to real video."""

import dataclasses

import numpy as np

from woad_jax.datasets.features import Features, wrap_array_stream
from woad_jax.datasets.records import Dataset, Segment, Video

CLASSES = ("clap", "jump", "run", "wave")
RATE, SIZE = 5.0, 32


def generate_dataset(seed: int = 0, train: int = 96, test: int = 24) -> Dataset:
    """Generate `train` and `test` videos from `seed`: offset noise, plus a vector per action."""
    rng = np.random.default_rng(seed)
    directions = 0.6 * rng.normal(size=(len(CLASSES), SIZE))

    def generate_video(name: str, index: int) -> Video:
        step_count = int(rng.integers(50, 120))
        features = rng.normal(size=(step_count, SIZE)) + 0.3 * rng.normal(size=SIZE)
        label, segments = index % (len(CLASSES) + 1), []
        for half in range(2 * (label < len(CLASSES))):  # every fifth video has no action
            length = int(rng.integers(6, 14))
            start = half * step_count // 2 + int(rng.integers(3, step_count // 2 - length))
            features[start : start + length] += directions[label]
            segments.append(Segment(label, start / RATE, (start + length) / RATE))
        stored = Features([wrap_array_stream(features.astype(np.float32), name)])
        tags = (label,) if segments else ()
        return Video(name, tags, tuple(segments), step_count / RATE, RATE, features=stored)

    train_videos = (
        dataclasses.replace(generate_video(f"train_{i:03}", i), segments=None) for i in range(train)
    )
    return Dataset(
        CLASSES, tuple(train_videos), tuple(generate_video(f"test_{i:03}", i) for i in range(test))
    )
