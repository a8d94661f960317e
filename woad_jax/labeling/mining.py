"""The first stage: a label for every training step, from segments, points and tags alike.

Segments are labels already. For the rest, a probe learns from the labels so far and then
assigns each tag or point to steps again, for several rounds.
"""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from woad_jax.datasets.records import Video
from woad_jax.labeling import trimmed
from woad_jax.labeling.pseudo_labels import StepLabels, create_labels, get_true_labels
from woad_jax.labeling.ridge_probe import RidgeProbe, assign_probe_folds
from woad_jax.labeling.streams import ProjectedStream
from woad_jax.models.mining import SoftLabels
from woad_jax.scoring import ranking

Curve = Float[np.ndarray, " _time"]

_ROUNDS, _FOLD_COUNT, _RIDGE = 8, 10, 0.5
_SELF_WEIGHT = 0.03  # of a fold in its own fit, so that a class with one video has a target
# A sigmoid's threshold, as a fraction of the video's highest score, and width. The last round's
# labels are narrower and softer, so that the recognizer ranks an action's core above its edges.
_GROWING, _FINAL = (0.4, 0.05), (0.5, 0.1)
_COMPETITION_MARGIN, _COMPETITION_WIDTH = 0.15, 0.04  # suppress a class below the best one
_SCENE_FRACTION = 0.7  # this fraction of a video's lowest score is attributed to its scene
_SALIENT_STEPS = 75  # a long video's tag is initialized on this many
_POINT_STEPS = 6  # a point is initialized with this many steps on each side
_CHUNK_STEPS = 25  # a recording with points is scored in chunks of this length
# Appearance is mined only if it exceeds motion by this margin in either `_measure_precision`.
# It can infer a video's tags from the scene, which does not locate them in time.
_APPEARANCE_MARGIN = 0.3, 0.13


class MinedLabels(NamedTuple):
    """The labels of each training video, and how its tags were interpreted."""

    labels: list[StepLabels]
    minimums: dict[int, float]  # for each video with tags alone: see `trimmed.py`


class _LabelAssigner:
    """Assigns the tags and points of one video to steps, and keeps its segments."""

    def __init__(self, video: Video, true_labels: StepLabels) -> None:
        self.classes = video.tags
        self._true_labels = true_labels
        self._points = _find_points(video)

    def initialize_labels(self, salience: Curve) -> SoftLabels:
        """Initialize each tag from normalized `salience`, and the steps around each point to 1."""
        low = salience.min()
        if len(salience) > 2 * _SALIENT_STEPS:
            low = np.partition(salience, -_SALIENT_STEPS)[-_SALIENT_STEPS]
        initial = ((salience - low + 1e-6) / (salience.max() - low + 1e-6)).clip(0)
        fractions = [(label not in self._points) / len(self.classes) for label in self.classes]
        return self._insert_annotations(np.outer(initial, fractions), _POINT_STEPS)

    def assign_labels(self, scores: SoftLabels, threshold: float, width: float) -> SoftLabels:
        """Label the steps whose relative `scores` pass `threshold`, by a sigmoid of `width`."""
        low = np.maximum(scores.min(axis=0), np.median(scores, axis=0).clip(max=0))
        low = np.minimum(low, _SCENE_FRACTION * low)
        heights = (scores - low + 1e-6) / (scores.max(axis=0) - low + 1e-6)
        for label, points in self._points.items():
            column = self.classes.index(label)
            heights[:, column] = _normalize_around_points(scores[:, column], points)
        heights = self._insert_annotations(heights.clip(max=1), 1)
        deficits = heights.max(axis=1, keepdims=True) - heights
        values = expit((heights - threshold) / width)
        values *= expit((_COMPETITION_MARGIN - deficits) / _COMPETITION_WIDTH)
        return self._insert_annotations(np.where(values > 0.03, values, 0), 1)

    def _insert_annotations(self, values: SoftLabels, radius: int) -> SoftLabels:
        """Insert the segments, and label `radius` steps on each side of every point."""
        values = values.astype(np.float32)
        true_labels = self._true_labels
        for label, column in zip(true_labels.classes, true_labels.values.T, strict=True):
            mined = values[:, self.classes.index(label)]
            mined[:] = np.maximum(mined, column) if label in self._points else column
        for label, points in self._points.items():
            for point in points:
                values[max(point - radius, 0) : point + radius + 1, self.classes.index(label)] = 1
        return values


def _normalize_around_points(scores: Curve, points: Sequence[int]) -> Curve:
    """Return scores relative to the peak near each point. They decrease monotonically from it."""
    heights = np.zeros_like(scores)
    edges = [0, *points, len(scores) - 1]
    for before, point, after in zip(edges, points, edges[2:], strict=False):
        start = max(point - _POINT_STEPS, before)
        peak = start + int(scores[start : min(point + _POINT_STEPS, after) + 1].argmax())
        left, right = sorted((point, peak))
        top = max(scores[peak], 1e-6)
        leading = np.minimum.accumulate(scores[before:left][::-1])[::-1]
        trailing = np.minimum.accumulate(scores[right + 1 : after + 1])
        relative = np.concatenate([leading / top, np.ones(right + 1 - left), trailing / top])
        heights[before : after + 1] = np.maximum(heights[before : after + 1], relative)
    return heights


def mine_labels(
    videos: Sequence[Video], streams: Sequence[ProjectedStream], class_count: int
) -> MinedLabels:
    """Label every step of `videos`, for `class_count` classes, from the better of `streams`.

    Of two streams, motion's is the first.
    """
    labels = [get_true_labels(video) for video in videos]
    assigners = {
        i: _LabelAssigner(v, labels[i])
        for i, v in enumerate(videos)
        if v.tags and v.segments is None
    }
    if not assigners:
        return MinedLabels(labels, {})
    targets = {i: (classes, values) for i, (classes, values, _) in enumerate(labels) if classes}
    tags, folds = [video.tags for video in videos], assign_probe_folds(videos, _FOLD_COUNT)

    def mine_stream(stream: ProjectedStream) -> tuple[dict[int, SoftLabels], RidgeProbe]:
        probe = RidgeProbe(stream.read_inputs, folds, _SELF_WEIGHT)
        mined = {i: a.initialize_labels(stream.salience[i]) for i, a in assigners.items()}
        for rule in [_GROWING] * (_ROUNDS - 1) + [_FINAL]:
            probe.fit(targets | {i: (tags[i], mined[i]) for i in mined}, class_count, _RIDGE)
            mined = {
                i: a.assign_labels(probe.predict(i, tags[i]), *rule) for i, a in assigners.items()
            }
        return mined, probe

    (mined, probe), *others = map(mine_stream, streams)
    for by_appearance, other in others:
        gains = _measure_precision(other, videos) - _measure_precision(probe, videos)
        if any(gains > _APPEARANCE_MARGIN):
            mined = by_appearance
    tags_only = {i: mined[i] for i in mined if not videos[i].marks}
    minimums = trimmed.get_minimum_labels(videos, tags_only)
    for index, values in mined.items():
        minimum = minimums.get(index, 0.0)
        labels[index] = create_labels(tags[index], minimum + (1 - minimum) * values)
    return MinedLabels(labels, minimums)


def _measure_precision(probe: RidgeProbe, videos: Sequence[Video]) -> Float[np.ndarray, " 2"]:
    """Return the average precision with which a probe predicts the annotated tags.

    It is measured twice: by each video's highest score, and by how far that is above its median.
    """
    peaks, rises, ground_truth = [], [], []
    for index, video in enumerate(videos):
        scores = probe.predict(index)
        medians = np.median(scores, axis=0)
        for steps, tags in _list_tagged_chunks(video):
            peaks.append(scores[steps].max(axis=0))
            rises.append(peaks[-1] - medians)
            ground_truth.append(np.isin(np.arange(len(medians)), tags))
    precisions = [
        ranking.compute_average_precision(ranking.rank_items(column, tagged))
        for values in (peaks, rises)
        for column, tagged in zip(np.transpose(values), np.transpose(ground_truth), strict=True)
        if tagged.any()
    ]
    return np.reshape(precisions, (2, -1)).mean(axis=1)


def _list_tagged_chunks(video: Video) -> list[tuple[slice, Sequence[int]]]:
    """Return the whole video with its tags, or if it has points, short chunks with theirs."""
    if not (points := _find_points(video)):
        return [(slice(None), video.tags)]
    chunks: list[tuple[slice, Sequence[int]]] = []
    tags_by_chunk = collections.defaultdict(list)
    for label, steps in points.items():
        for step in steps:
            tags_by_chunk[step // _CHUNK_STEPS].append(label)
    for chunk_index, start in enumerate(range(0, video.num_steps, _CHUNK_STEPS)):
        chunks.append((slice(start, start + _CHUNK_STEPS), tags_by_chunk[chunk_index]))
    return chunks


def _find_points(video: Video) -> dict[int, list[int]]:
    """Return the steps of each class's points, in order."""
    points: dict[int, list[int]] = {}
    for label, start, end in video.marks:
        if start == end:
            step = video.to_step_slice(start, end, video.num_steps).start
            points.setdefault(label, []).append(min(step, video.num_steps - 1))
    return points
