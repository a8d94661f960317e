"""A linear probe, which scores each training video by a fit to the other videos.

A network soon memorises its own pseudo labels, errors included. Ridge regression can be solved
for every fold at once, so its scores for a video hardly depend on that video's labels.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int

from woad_jax.datasets.records import Video

Steps = Float[np.ndarray, "_time _size"]


def assign_probe_folds(videos: Sequence[Video], count: int) -> Int[np.ndarray, " videos"]:
    """Assign `videos` to `count` folds round-robin, in order of tags, which spreads each class.

    A group stays in one fold, unless it is the only group.
    """
    groups: Sequence[object] = [video.unit or index for index, video in enumerate(videos)]
    groups = groups if len(set(groups)) > 1 else range(len(videos))
    ranks: dict[object, int] = {}
    for index in sorted(range(len(videos)), key=lambda index: videos[index].tags):
        ranks.setdefault(groups[index], len(ranks))
    return np.array([ranks[group] % count for group in groups])


class RidgeProbe:
    """Ridge regression with an intercept, for all cross-validation folds at once.

    Args:
        read_inputs: Maps a video's index to its inputs, in consecutive chunks of steps.
        folds: The fold of each video.
        self_weight: The weight that a fold has in its own fit.
    """

    def __init__(
        self,
        read_inputs: Callable[[int], Iterable[Steps]],
        folds: Int[np.ndarray, " videos"],
        self_weight: float = 0.0,
    ) -> None:
        self._read_inputs, self._folds, self._self_weight = read_inputs, folds, self_weight
        size = next(iter(self._read_chunks(0)))[1].shape[1]
        grams = np.zeros((folds.max() + 1, size, size))
        for video, fold in enumerate(folds):
            for _, inputs in self._read_chunks(video):
                grams[fold] += inputs.T @ inputs
        self._grams = self._sum_other_folds(grams)
        self._inverses: dict[float, np.ndarray] = {}
        self._weights = np.zeros((len(grams), size, 0), np.float32)

    def fit(
        self, targets: Mapping[int, tuple[Sequence[int], Steps]], class_count: int, ridge: float
    ) -> None:
        """Solve for every fold.

        Args:
            targets: By video, some classes and their values. All other targets are 0.
            class_count: The number of outputs.
            ridge: The penalty for each step, on inputs of about unit variance.
        """
        if ridge not in self._inverses:
            penalty = ridge * np.diag([1] * (self._grams.shape[1] - 1) + [0])
            step_counts = self._grams[:, -1:, -1:]
            self._inverses = {
                ridge: np.linalg.inv(self._grams + step_counts * penalty).astype("f4")
            }
        moments = np.zeros((*self._grams.shape[:2], class_count), np.float32)
        for video, (classes, values) in targets.items():
            for steps, inputs in self._read_chunks(video):
                moments[self._folds[video]][:, list(classes)] += inputs.T @ values[steps]
        self._weights = self._inverses[ridge] @ self._sum_other_folds(moments)

    def predict(self, video: int, classes: Sequence[int] | None = None) -> Steps:
        """Return the out-of-fold scores of `video`, for `classes` or for all."""
        weights = self._weights[self._folds[video]]
        weights = weights if classes is None else weights[:, list(classes)]
        return np.concatenate([inputs @ weights for _, inputs in self._read_chunks(video)])

    def _read_chunks(self, video: int) -> Iterable[tuple[slice, Steps]]:
        start = 0
        for chunk in self._read_inputs(video):
            yield (
                slice(start, start := start + len(chunk)),
                np.hstack([chunk, np.ones_like(chunk[:, :1])]),
            )

    def _sum_other_folds(
        self, sums: Float[np.ndarray, "folds ..."]
    ) -> Float[np.ndarray, "folds ..."]:
        return sums.sum(axis=0) - (1 - self._self_weight) * sums
