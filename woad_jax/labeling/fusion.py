"""Choosing the weight of motion against appearance, on the training videos.

Either branch fits its training videos, whatever its accuracy on new ones. So a linear probe
substitutes for each, since it is cheap enough to cross-validate.
"""

from collections.abc import Sequence

import numpy as np

from woad_jax.datasets.records import Video
from woad_jax.labeling.pseudo_labels import StepLabels
from woad_jax.labeling.ridge_probe import RidgeProbe, Steps, assign_probe_folds

_FOLD_COUNT = 5
_MAX_STEPS = 20_000  # longer videos are subsampled to about this many steps in all
_RIDGES = (0.1, 1.0, 10.0)  # the best of these counts
_CONTEXT_DECAY = 0.8  # of the moving average that gives the motion probe a memory
_MIN_WEIGHT = 0.15  # the estimate is too coarse to disable a stream


def choose_motion_weight(
    videos: Sequence[Video],
    labels: Sequence[StepLabels],
    columns: Sequence[slice],
    class_count: int,
) -> float:
    """Return motion's fraction of what the two probes explain of held-out labels.

    Args:
        videos: A sample of the training set.
        labels: One for each video.
        columns: Those of motion, and of appearance.
        class_count: The number of action classes.
    """
    from scipy.signal import lfilter

    if len(videos) < 2:
        return 0.5
    max_steps, folds = max(_MAX_STEPS // len(videos), 8), assign_probe_folds(videos, _FOLD_COUNT)
    by_fold: list[list[tuple[Steps, Steps, Steps]]] = [[] for _ in range(folds.max() + 1)]
    for video, video_labels, fold in zip(videos, labels, folds, strict=True):
        steps, features = slice(0, None, -(-video.num_steps // max_steps)), video.stored.read()
        motion, appearance = (features[:, stream] for stream in columns)
        context = lfilter([1], [1, -_CONTEXT_DECAY], motion, axis=0)
        inputs = np.hstack([motion[steps], context[steps]], dtype="f4"), appearance[steps].copy()
        by_fold[fold].append((*inputs, video_labels.to_dense(steps, class_count)[:, 1:]))
    *streams, targets = (
        [np.concatenate([row[i] for row in rows]) for rows in by_fold] for i in range(3)
    )
    squares = np.square([_measure_explained_variance(stream, targets) for stream in streams]) + 1e-6
    return round(float(np.clip(squares[0] / squares.sum(), _MIN_WEIGHT, 1 - _MIN_WEIGHT)), 2)


def _measure_explained_variance(inputs: Sequence[Steps], targets: Sequence[Steps]) -> float:
    """Return the out-of-fold R² of ridge regression, given each fold's `inputs` and `targets`."""
    all_inputs, all_targets = np.concatenate(inputs), np.concatenate(targets)
    mean, std, class_count = (
        all_inputs.mean(axis=0),
        all_inputs.std(axis=0) + 1e-3,
        all_targets.shape[1],
    )
    probe = RidgeProbe(lambda fold: [(inputs[fold] - mean) / std], np.arange(len(inputs)))
    errors = []
    for ridge in _RIDGES:
        probe.fit(
            {i: (range(class_count), values) for i, values in enumerate(targets)},
            class_count,
            ridge,
        )
        errors.append(
            sum(np.square(probe.predict(i) - values).sum() for i, values in enumerate(targets))
        )
    return max(1 - min(errors) / (all_targets.var(axis=0).sum() * len(all_targets) + 1e-9), 0)
