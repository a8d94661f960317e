"""Low-dimensional forms of the training videos' streams, for mining and novelty detection."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.cluster.vq import kmeans
from scipy.ndimage import gaussian_filter1d

from video_jax.motion.descriptors import PEAK_SPEEDS
from video_jax.training.scaling import regularize_std
from woad_jax.datasets.checks import FeatureStats
from woad_jax.datasets.records import Video
from woad_jax.labeling.ridge_probe import Steps
from woad_jax.models import novelty

_SAMPLED_STEPS, _SAMPLED_VALUES = 8192, 2**24
_MIN_AXES, _MAX_AXES = 48, 128  # between these, two for each class, or a sixth of the features
_BLUR, _CONTEXT_BLUR = 1.0, 2.5  # steps
_LAGS, _CONTEXT_WEIGHT = (-12, -6, 6, 12), 0.55
_CHUNK_STEPS = 8192


class ProjectedStream:
    """One stream of each training video, on its principal axes.

    Attributes:
        salience: For each video, how far each step differs from the rest, labels aside.
    """

    def __init__(
        self, steps: Sequence[Steps], salience: Sequence[Float[np.ndarray, " _time"]]
    ) -> None:
        self.salience = salience
        self._current = [_blur_steps(video, _BLUR) for video in steps]
        self._context = [_CONTEXT_WEIGHT * _blur_steps(video, _CONTEXT_BLUR) for video in steps]

    def read_inputs(self, video: int) -> Iterator[Steps]:
        """Yield a probe's inputs for `video`: each step, with earlier and later context.

        The context distinguishes sitting down from standing up, and mining may look ahead.
        """
        for start in range(0, len(self._current[video]), _CHUNK_STEPS):
            current = self._current[video][start : start + _CHUNK_STEPS]
            indices = start + np.arange(len(current))
            context = (self._context[video].take(indices + lag, 0, mode="clip") for lag in _LAGS)
            yield np.hstack([current, *context])


def project_stream(
    videos: Sequence[Video], columns: slice, stats: FeatureStats, class_count: int, is_motion: bool
) -> ProjectedStream:
    """Project one stream on its principal axes.

    Args:
        videos: The training set.
        columns: The stream's features.
        stats: Those of all features.
        class_count: More classes get more axes.
        is_motion: Whether salience is a step's speed. Otherwise it is its distance from the median.
    """
    mean, scale = stats.mean[columns], 1 / regularize_std(stats.std[columns])
    sample = (_sample_steps(videos, columns) - mean) * scale
    axis_count = int(np.clip(max(2 * class_count, len(mean) // 6), _MIN_AXES, _MAX_AXES))
    speed = np.zeros((len(mean), 1), np.float32)
    speed[PEAK_SPEEDS] = is_motion
    projection = scale[:, None] * np.hstack([find_principal_axes(sample, axis_count), speed])
    steps, salience = [], []
    for video in videos:
        chunks = [(chunk[:, columns] - mean) @ projection for chunk in video.stored.chunks()]
        projected, speeds = np.split(np.concatenate(chunks), [-1], axis=1)
        steps.append(projected)
        if is_motion:
            salience.append(_blur_steps(speeds[:, 0], 1.25))
        else:
            deviation = gaussian_filter1d(projected - np.median(projected, axis=0), 2.0, axis=0)
            salience.append(np.linalg.norm(deviation, axis=1))
    return ProjectedStream(steps, salience)


def find_principal_axes(sample: Steps, count: int) -> Float[np.ndarray, "size axes"]:
    """Return a projection of the centred `sample` on `count` principal axes, partly whitened."""
    count = min(count, *sample.shape)
    basis = np.random.default_rng(0).standard_normal((sample.shape[1], count + 16), np.float32)
    for _ in range(3):
        basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
    projected = sample @ basis
    variances, axes = np.linalg.eigh(projected.T @ projected / len(sample))
    variances = variances[-count:].clip(1e-3 * variances[-1] + 1e-12)
    # The fourth root keeps the strongest axes from dominating, without amplifying noise fully.
    return basis @ axes[:, -count:] / variances**0.25 / np.sqrt(np.sqrt(variances).mean())


def find_cluster_centres(
    videos: Sequence[Video], columns: slice, statistics: dict[str, Any]
) -> Float[np.ndarray, "centres size"]:
    """Cluster the steps of `videos` in `columns`, standardised by the stream's `statistics`."""
    sample = novelty.standardize_features(statistics, _sample_steps(videos, columns))
    initial = sample[np.linspace(0, len(sample) - 1, novelty.CENTRE_COUNT - 1).astype(int)]
    centres, _ = kmeans(sample, initial, thresh=1e-2)
    padding = (0, novelty.CENTRE_COUNT - len(centres)), (0, 0)  # zeros are the mean
    return np.pad(centres.astype(np.float32), padding)


def _blur_steps(steps: np.ndarray, std: float) -> np.ndarray:
    return gaussian_filter1d(steps, std, axis=0, mode="nearest")


def _sample_steps(videos: Sequence[Video], columns: slice) -> Steps:
    """Return evenly spaced steps of `videos`."""
    count = min(_SAMPLED_STEPS, _SAMPLED_VALUES // (columns.stop - columns.start))
    stride = 1 + sum(video.num_steps for video in videos) // count
    samples, offset = [], 0
    for chunk in (chunk[:, columns] for video in videos for chunk in video.stored.chunks()):
        samples.append(chunk[-offset % stride :: stride].copy())
        offset += len(chunk)
    return np.concatenate(samples)
