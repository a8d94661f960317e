"""Videos with annotators' summaries, and the ground-truth keyframes derived from them."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float

from okfem_jax.datasets.examples import UNKNOWN, Example
from okfem_jax.datasets.frames import SampledVideo
from okfem_jax.summary import keyshots, shots
from okfem_jax.summary.scoring import Annotations
from video_jax.errors import InputError

PICK_REACH = 0.5  # seconds on each side of a selected frame that count as keyframes
_LENGTH_TOLERANCE = 0.02  # decoders and labels can differ by a few frames

AnnotatorScores = Float[np.ndarray, "users frames"]
Labelled = tuple[SampledVideo, Bool[np.ndarray, " time"]]  # a video, and its true keyframes


@dataclasses.dataclass(frozen=True)
class SummaryVideo:
    """A video, with its annotators' scores for each frame."""

    name: str
    path: Path | None  # None: the video file is missing
    annotation_type: Literal["ranges", "ratings", "picks"]
    scores: Callable[[Float[np.ndarray, " frames"]], AnnotatorScores]  # given each frame's time
    boundaries: Sequence[int] | None = None  # the benchmark's own segments
    rule: str = "mean"


def mask_near_times(
    selected_times: Sequence[float], times: Float[np.ndarray, " frames"]
) -> Bool[np.ndarray, " frames"]:
    """Return a mask of the `times` that lie within `PICK_REACH` of any of `selected_times`."""
    mask = np.zeros(len(times), bool)
    for time in selected_times:
        mask[slice(*np.searchsorted(times, [time - PICK_REACH, time + PICK_REACH + 1e-9]))] = True
    return mask


def load_annotations(video: SummaryVideo, sampled: SampledVideo) -> Annotations:
    """Return the annotators' scores, with segments from the benchmark or else from KTS."""
    scores = video.scores(sampled.compute_frame_times())
    count = scores.shape[1]
    if abs(count - sampled.num_frames) > 3 + _LENGTH_TOLERANCE * count:
        raise InputError(
            f"{video.path}: has {sampled.num_frames} frames, but its labels have {count}"
        )
    boundaries = video.boundaries
    if boundaries is None:
        sample_times = np.arange(0, sampled.times[-1] + 1e-9, 1 / shots.RATE)
        rows = np.unique(np.searchsorted(sampled.times, sample_times))
        rows = rows[rows < len(sampled.times)]
        frames = sampled.load_frames()
        descriptors = np.array([shots.describe_frame(frames[row]) for row in rows])
        # A segment longer than the budget could never be selected.
        cuts = shots.find_boundaries(descriptors, max_seconds=keyshots.BUDGET * sampled.duration)
        starts = sampled.frame_indices[rows[cuts[:-1]]].clip(0, count)
        boundaries = np.unique([*starts, count]).tolist()
    elif boundaries[-1] != count:
        raise InputError(
            f"{video.name}: its segments cover {boundaries[-1]} frames, but its labels {count}"
        )
    return Annotations(scores, video.annotation_type == "ranges", boundaries, video.rule)


def compute_true_keyframes(
    video: SummaryVideo, annotations: Annotations, sampled: SampledVideo
) -> Bool[np.ndarray, " time"]:
    """Return the keyframe mask Y of Eq. 6 for the `sampled` frames of `video`.

    A keyframe is near any selected frame in `annotations`, or in the annotators' joint summary.
    """
    mean = annotations.scores.mean(axis=0)
    if video.annotation_type == "picks" or (
        video.annotation_type == "ranges" and len(annotations.scores) == 1
    ):
        mask = mean > 0
    else:
        mask = keyshots.compute_keyshot_mask(mean, annotations.boundaries)
    return mask[sampled.frame_indices.clip(0, len(mask) - 1)]


def make_example_sampler(
    videos: Sequence[Labelled], length: int
) -> Callable[[np.random.Generator], Example]:
    """Return a function that samples `length` consecutive frames, uniformly over all frames."""
    counts = np.array([len(mask) for _, mask in videos])

    def sample_example(rng: np.random.Generator) -> Example:
        sampled, mask = videos[rng.choice(len(videos), p=counts / counts.sum())]
        start = rng.integers(max(len(mask) - length, 0) + 1)
        rows = np.arange(start, start + length).clip(0, len(mask) - 1)
        labels = np.full((length - 1, 3), UNKNOWN, np.int32)
        labels[:, 0] = np.where(np.diff(rows) > 0, mask[rows[1:]], UNKNOWN)
        return Example(sampled.load_frames()[rows], labels)

    return sample_example
