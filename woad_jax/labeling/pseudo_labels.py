"""The labels that the OAR learns from: true segments where allowed, and otherwise mined ones."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Bool, Float
from ml_collections import ConfigDict

from video_jax.errors import InputError
from woad_jax.datasets.records import Video
from woad_jax.extensions import Miner
from woad_jax.models.mining import RULES, SoftLabels
from woad_jax.models.two_stream import Model
from woad_jax.models.woad import Weights
from woad_jax.scoring import inference

_STRONG_STREAM, _ROUND_STREAM = 1, 2  # separate these random draws from the others of one seed


class StepLabels(NamedTuple):
    """A video's action and start labels for each step."""

    classes: tuple[int, ...]
    values: SoftLabels  # a column for each of `classes`
    starts: Bool[np.ndarray, " time"]

    def to_dense(self, steps: slice, class_count: int) -> Float[np.ndarray, "time outcomes"]:
        """Return labels for all classes, background first. Overlapping actions each count as 1."""
        values = self.values[steps]
        labels = np.zeros((len(values), class_count + 1), np.float32)
        labels[:, [label + 1 for label in self.classes]] = values
        labels[:, 0] = 1 - values.max(axis=1, initial=0)
        return labels


Labels = Mapping[int, StepLabels]  # by the index of a training video


def create_labels(tags: tuple[int, ...], values: SoftLabels) -> StepLabels:
    """Complete the mined `values` of `tags` with a start wherever a class becomes active."""
    rises = np.diff((values > 0.5).astype(np.int8), axis=0, prepend=0) > 0
    return StepLabels(tags, values, np.any(rises, axis=1))


def create_background_labels(step_count: int) -> StepLabels:
    """Return the labels of a video without actions."""
    return create_labels((), np.zeros((step_count, 0), np.float32))


def get_true_labels(video: Video) -> StepLabels:
    """Return the labels that the segments of `video` give."""
    segments = video.segments or [mark for mark in video.marks if mark.start < mark.end]
    classes = tuple(sorted({segment.label for segment in segments}))
    values = np.zeros((video.num_steps, len(classes)), np.float32)
    starts = np.zeros(video.num_steps, bool)
    for label, start, end in segments:
        steps = video.to_step_slice(start, end, video.num_steps)
        values[steps, classes.index(label)] = 1
        starts[steps][:1] = True
    return StepLabels(classes, values, starts)


def mine_labels(
    model: Model, weights: Weights, videos: Sequence[Video], rule: str | Miner, mesh: Mesh
) -> list[StepLabels]:
    """Return pseudo labels from the TPG's scores and the tags.

    Args:
        model: Its TPG scores the videos.
        weights: They need not hold the OAR's.
        videos: Their times are removed first, so that no rule can read them.
        rule: A name in `RULES`, or a user's function.
        mesh: The devices.
    """
    logits = inference.compute_tpg_logits(
        model, weights, [video for video in videos if video.tags], mesh
    )
    with contextlib.closing(logits):
        return [
            create_labels(video.tags, _apply_rule(rule, _remove_times(video), next(logits)))
            if video.tags
            else create_background_labels(video.num_steps)
            for video in videos
        ]


def _apply_rule(rule: str | Miner, video: Video, logits: Float[np.ndarray, "time _"]) -> SoftLabels:
    if isinstance(rule, str):
        return RULES[rule](logits, video.tags)
    values, shape = np.asarray(rule(video, logits), np.float32), (len(logits), len(video.tags))
    if values.shape != shape or not ((values >= 0) & (values <= 1)).all():
        raise InputError(
            f"{video.name}: mining must return values from 0 to 1 of shape {shape}, [steps, tags];"
            f" it gave shape {values.shape}"
        )
    return values


def _remove_times(video: Video) -> Video:
    return dataclasses.replace(video, segments=None, marks=(), annotator_pairs=())


def apply_supervision(videos: Sequence[Video], config: ConfigDict) -> list[Video]:
    """Remove the times of the `videos` that `supervision.segment_share` leaves with tags alone."""
    indices = [index for index, video in enumerate(videos) if video.segments or video.marks]
    strong = set(draw_strong_subset(indices, config.supervision.segment_share, config.seed))
    return [v if i in strong or not v.tags else _remove_times(v) for i, v in enumerate(videos)]


def draw_strong_subset(indices: Sequence[int], fraction: float, seed: int) -> list[int]:
    """Draw by `seed` the `fraction` of `indices` that keep their times. Fractions are nested."""
    return _draw_subset(indices, fraction, [_STRONG_STREAM, seed])


def draw_round_subset(
    indices: Sequence[int], fraction: float, seed: int, round_index: int
) -> set[int]:
    """Draw by `seed` the `fraction` of `indices` that use their segments in round `round_index`."""
    return set(_draw_subset(indices, fraction, [_ROUND_STREAM, seed, round_index]))


def _draw_subset(indices: Sequence[int], fraction: float, seed: list[int]) -> list[int]:
    order = np.random.default_rng(seed).permutation(len(indices)).tolist()
    return [indices[i] for i in order[: round(fraction * len(indices))]]
