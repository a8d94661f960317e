"""A single pass over a video that computes all inputs of excerpt selection."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from okfem_jax.extraction.keyframer import Keyframer, ModuleFrame
from okfem_jax.extraction.pipeline import FileScan
from okfem_jax.extraction.selector import Keyframe
from okfem_jax.extraction.thumbnails import Thumbnail
from okfem_jax.summary import shots
from okfem_jax.summary.activity import ActivityMeter
from video_jax.media.decode import VideoReader
from video_jax.motion.descriptors import FRAME_SIZE

Interval = tuple[float, float]  # seconds


class VideoAnalysis(NamedTuple):
    """The measurements of one video. All times are in seconds."""

    times: Float[np.ndarray, " time"]  # at `shots.RATE`
    descriptors: Float[np.ndarray, "time size"]
    activity_times: Float[np.ndarray, " pairs"]
    activity: Float[np.ndarray, " pairs"]
    keyframe_times: Sequence[float]
    gaps: Sequence[Interval]  # transitions and blank intervals; a cut has zero length
    duration: float


def analyse_video(reader: VideoReader, keyframer: Keyframer) -> VideoAnalysis:
    """Read the video in `reader` to its end, and return its measurements."""
    times: list[float] = []
    blanks: list[Interval] = []
    descriptors, activity = [], ActivityMeter()
    previous: ModuleFrame | None = None

    def record_frame(frame: ModuleFrame) -> None:
        nonlocal previous
        if frame.time >= len(times) / shots.RATE:
            times.append(frame.time)
            descriptors.append(shots.describe_frame(frame.rgb))
        if previous and previous.original and frame.original and activity.is_due(previous.time):
            pair = [reader.to_grey(f, FRAME_SIZE) for f in (previous.original, frame.original)]
            activity.add_pair(previous.time, np.array(pair))
        # The skipped frames between two sampled frames may be blank too.
        is_open = blanks and blanks[-1][1] == np.inf
        if Thumbnail(frame.rgb).is_blank:
            blanks.extend([] if is_open else [((previous or frame).time, np.inf)])
        elif is_open:
            blanks[-1] = blanks[-1][0], frame.time
        previous = frame

    keyframes, gaps = [], []
    for item in FileScan(reader, keyframer).iterate_results(on_frame=record_frame):
        if isinstance(item, Keyframe):
            keyframes.append(item.frame.time)
        else:
            gaps.append(item.gradual or (item.time, item.time))
    activity_series = np.array(activity.times), activity.compute_levels()
    descriptor_series = np.array(times), np.array(descriptors)
    return VideoAnalysis(
        *descriptor_series, *activity_series, keyframes, sorted(gaps + blanks), reader.end_time
    )
