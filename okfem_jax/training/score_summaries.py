"""Scoring a keyframe module on videos with annotators' summaries."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from ml_collections import ConfigDict

from okfem_jax.datasets import frames, records
from okfem_jax.datasets.records import SummaryVideo
from okfem_jax.extraction.keyframer import Keyframer, ModuleFrame
from okfem_jax.extraction.selector import Keyframe, Selector
from okfem_jax.models.gate import to_probability
from okfem_jax.summary import scoring
from video_jax.arrays import find_intervals
from video_jax.report.metric_tables import Metrics
from video_jax.report.page import Page
from video_jax.report.preview import PreviewSource
from video_jax.report.timeline import Bar, Lane

_MAX_TIMELINES = 6


class _ModuleOutput(NamedTuple):
    """The outputs for each sampled frame."""

    keep: Bool[np.ndarray, " time"]
    score: Float[np.ndarray, " time"]
    difference: Float[np.ndarray, " time"]  # from the previous frame, for a baseline


def score_videos(
    keyframer: Keyframer, videos: Sequence[SummaryVideo], settings: ConfigDict, page: Page | None
) -> Metrics:
    """Return the metrics of `keyframer` on `videos`, and of baselines with as many keyframes.

    `settings` selects the protocol. Timelines are added to `page`, if provided.
    """
    rows: dict[str, list[scoring.VideoMetrics]] = {}
    rng, rules = np.random.default_rng(0), set()
    for index, video in enumerate(videos):
        assert video.path is not None
        sampled = frames.sample_video(video.path, keyframer.module)
        annotations = dataclasses.replace(
            records.load_annotations(video, sampled), selector=settings.selection
        )
        annotations.rule = annotations.rule if settings.users == "custom" else settings.users
        rules.add(annotations.rule)
        keep, scores, differences = _run_module(keyframer, sampled)
        count, indices = int(keep.sum()), np.arange(len(keep))
        uniform = np.isin(indices, np.linspace(0, len(keep), count, endpoint=False).astype(int))
        largest = np.isin(indices, np.argsort(-differences, kind="stable")[:count])
        metrics = functools.partial(_compute_metrics, annotations, sampled)
        for name, row in {
            "module": metrics(keep, scores),
            "random": annotations.score_random_baseline(settings.random_trials, rng),
            "uniform": metrics(uniform, np.zeros(len(keep))),
            "frame_difference": metrics(largest, differences),
            "human": annotations.score_human_baseline(),
        }.items():
            rows.setdefault(name, []).append(row)
        if page and index < _MAX_TIMELINES:
            _add_timeline(page, video, sampled, annotations, keep, scores)
    means = {
        name: row
        for name, video_rows in rows.items()
        if (row := scoring.average_metrics(video_rows))
    }
    return {
        "protocol": {"users": ", ".join(sorted(rules)), "selection": settings.selection},
        **means.pop("module"),
        "per_video": {video.name: row for video, row in zip(videos, rows["module"], strict=True)},
        "baselines": means,
    }


def _run_module(keyframer: Keyframer, sampled: frames.SampledVideo) -> _ModuleOutput:
    """Select keyframes as the `keyframes` command does, and score every frame."""
    pixels = sampled.load_frames()
    module_inputs = list(map(ModuleFrame, sampled.times.tolist(), pixels, itertools.count()))
    results = Selector(keyframer).select(module_inputs)
    keyframe_indices = [item.frame.number for item in results if isinstance(item, Keyframe)]
    decisions = keyframer.begin(keyframer.policy).decide_frames(module_inputs)
    pairs = itertools.pairwise(pixels)
    differences = [
        0.0,
        *(np.abs(current.astype(np.int16) - previous).mean() for previous, current in pairs),
    ]
    return _ModuleOutput(
        keep=np.isin(range(len(module_inputs)), keyframe_indices),
        score=np.array([decision.score for decision in decisions], np.float32),
        difference=np.array(differences),
    )


def _compute_metrics(
    annotations: scoring.Annotations,
    sampled: frames.SampledVideo,
    keep: Bool[np.ndarray, " time"],
    scores: Float[np.ndarray, " time"],
) -> scoring.VideoMetrics:
    """Score the mask `keep`. Each sampled frame's score applies until the next sampled frame."""
    frame_indices = np.arange(annotations.scores.shape[1])
    frame_scores = scores[np.searchsorted(sampled.frame_indices, frame_indices, side="right") - 1]
    return annotations.compute_metrics(
        np.isin(frame_indices, sampled.frame_indices[keep]), frame_scores
    )


def _add_timeline(
    page: Page,
    video: SummaryVideo,
    sampled: frames.SampledVideo,
    annotations: scoring.Annotations,
    keep: Bool[np.ndarray, " time"],
    scores: Float[np.ndarray, " time"],
) -> None:
    rows = sampled.frame_indices.clip(0, annotations.scores.shape[1] - 1)
    ends = np.append(sampled.times[1:], sampled.duration)
    true_intervals = find_intervals(records.compute_true_keyframes(video, annotations, sampled))
    true_bars = [
        Bar(float(sampled.times[start]), float(ends[stop - 1])) for start, stop in true_intervals
    ]
    keyframe_bars = [Bar(time, time, "keyframe") for time in sampled.times[keep].tolist()]
    lanes = [
        Lane("module", to_probability(scores), detected=keyframe_bars),
        Lane("annotators", annotations.summaries.mean(axis=0)[rows], ground_truth=true_bars),
    ]
    if not page.sections:
        page.add_heading("Videos")
        page.add_legend("true keyframes", "score", "keyframe")
    page.add_timeline(video.name, ends, lanes, PreviewSource(str(video.path)))
