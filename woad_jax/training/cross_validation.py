"""Scoring training videos with models that did not train on them."""

import collections
import dataclasses
import gc
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

import numpy as np

from video_jax.arrays import find_intervals
from video_jax.progress import show_progress
from video_jax.training import loop
from woad_jax.datasets.records import Segment, Video
from woad_jax.labeling.pseudo_labels import StepLabels, apply_supervision, get_true_labels
from woad_jax.methods.woad import WoadMethod
from woad_jax.run import Run
from woad_jax.scoring import score
from woad_jax.scoring.results import Prediction
from woad_jax.training.sampling import select_sample

_MIN_ITERATIONS = 300  # of a fold; with fewer, its model is much less sure than the run's
_MAX_SCORED_STEPS = 100_000  # held out; 5.5 hours at five a second. Later folds are then skipped.


class HeldOut(NamedTuple):
    """A training video's scores, and the video with its mined proposals for segments."""

    prediction: Prediction
    mined_video: Video


def with_mined_segments(video: Video, labels: StepLabels) -> Video:
    """Return a video with its mined proposals for segments, unless it has its own."""
    if video.segments is not None:
        return video
    rate = video.find_rate(video.num_steps) or 1.0
    segments = [
        Segment(label, start / rate, stop / rate)
        for label, values in zip(labels.classes, labels.values.T, strict=True)
        for start, stop in find_intervals(values > 0.5)
    ]
    return dataclasses.replace(
        video,
        tags=tuple(sorted({segment.label for segment in segments})),
        segments=tuple(segments),
        marks=(),
        steps_per_second=rate,
    )


def assign_folds(videos: Sequence[Video], count: int) -> list[int]:
    """Divide `videos` into `count` folds, stratified by their sets of tags.

    A group stays in one fold. So do adjacent names, which tend to share a person or scene.
    """
    groups = collections.defaultdict(list)
    for index, video in enumerate(videos):
        groups[video.unit or video.name].append(index)
    strata = collections.defaultdict(list)
    for group in groups.values():
        strata[frozenset(tag for index in group for tag in videos[index].tags)].append(group)
    folds, steps = [0] * len(videos), [0] * count
    for stratum in sorted(strata.values(), key=len, reverse=True):
        smallest = sorted(range(count), key=steps.__getitem__)
        for rank, group in enumerate(stratum):
            fold = rank * count // len(stratum) if len(stratum) >= count else smallest[rank]
            for index in group:
                folds[index] = fold
                steps[fold] += videos[index].num_steps
    return folds


def cross_validate(run: Run, method: WoadMethod, iterations: int) -> Iterator[HeldOut]:
    """Yield the training videos of `method`, each scored by a model of the other folds.

    The folds share the `iterations` of `run`, unless those are few. A single video is divided in
    time. Nothing is yielded if the videos can't be divided.
    """
    count, videos = run.config.eval.folds, apply_supervision(method.dataset.train, run.config)
    if is_excerpted := len(videos) == 1:
        video = with_mined_segments(videos[0], method.get_final_labels(run.weights, [0])[0])
        edges = sorted({fold * video.num_steps // count for fold in range(count + 1)})
        videos = list(map(video.slice_steps, edges[:-1], edges[1:]))
    if len(set(folds := assign_folds(videos, count))) < 2:  # they are all of one group
        folds = assign_folds([dataclasses.replace(v, unit=None) for v in videos], count)
    fold_iterations, scored_steps = max(iterations // count, min(iterations, _MIN_ITERATIONS)), 0
    with show_progress("Choosing thresholds", total=fold_iterations * len(set(folds))) as progress:
        for fold in sorted(set(folds)):
            training = [index for index in range(len(videos)) if folds[index] != fold]
            trained_tags = {tag for index in training for tag in videos[index].tags}
            if scored_steps >= _MAX_SCORED_STEPS or not trained_tags:
                continue
            gc.collect()  # a reference cycle may still hold the previous feature table
            subset = method.with_subset(
                [videos[i] for i in training], None if is_excerpted else training
            )
            weights = loop.fit_in_memory(subset.create_trainer(), fold_iterations, progress.update)
            indices = [index for index in range(len(videos)) if folds[index] == fold]
            indices = [
                indices[i] for i in select_sample([videos[i] for i in indices], _MAX_SCORED_STEPS)
            ]
            held_out = [videos[index] for index in indices]
            scored_steps += sum(video.num_steps for video in held_out)
            labels = (
                list(map(get_true_labels, held_out)) if is_excerpted
                else method.get_final_labels(run.weights, indices)
            )  # fmt: skip
            scores = score_videos(dataclasses.replace(run, weights=weights), held_out, labels)
            for pair in zip(scores, labels, strict=True):
                yield _mask_untrained_classes(*pair, trained_tags)


def _mask_untrained_classes(
    held_out: HeldOut, labels: StepLabels, trained_tags: Set[int]
) -> HeldOut:
    """Zero the scores during actions of a class that a fold's model never saw.

    That model takes them for other classes, which the run's own model does not.
    """
    untrained = labels.values[:, [label not in trained_tags for label in labels.classes]]
    action = np.where((untrained > 0.5).any(axis=1, keepdims=True), 0, held_out.prediction.action)
    return held_out._replace(prediction=held_out.prediction._replace(action=action))


def score_videos(run: Run, videos: Sequence[Video], labels: Sequence[StepLabels]) -> list[HeldOut]:
    """Score `videos` with `run`, and pair each with the `labels` that training gave it."""
    return list(map(HeldOut, score.predict(run, videos), map(with_mined_segments, videos, labels)))
