"""Matching a detector's events in one video against the video's labels."""

import collections
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from video_jax.arrays import find_intervals
from woad_jax.datasets.records import Video
from woad_jax.scoring import events

_TOLERANCE = 1 + 1e-6  # seconds before an action's start, and after its end

Span = tuple[float, float]  # seconds
# In a video with only tags, the first start of a tagged class is a match and later ones are
# repeats, which may be correct. A start of another class is a wrong tag.
Outcome = Literal["found", "missed", "false alarm", "repeat", "wrong tag"]


class EventMatch(NamedTuple):
    """The outcome of one detection, or of an action that was not detected."""

    outcome: Outcome
    label: int
    detection: Span | None = None  # the times of its start and end events
    action: Span | None = None  # the ground-truth span, if it has timestamps


class StepTimes(NamedTuple):
    """The times that `detect` gives a video's steps. With no known rate, a step is a second."""

    rate: float
    ends: Float[np.ndarray, " time"]

    @classmethod
    def from_video(cls, video: Video, num_steps: int, default_rate: float | None) -> "StepTimes":
        """Return the times of the `num_steps` steps of `video`.

        As in `detect`, the rate is the run's `default_rate`, unless that is off by over a step.
        """
        rate = video.find_rate(num_steps) or default_rate or 1.0
        if default_rate and abs(num_steps * default_rate / rate - num_steps) <= 1:
            rate = default_rate
        duration = video.duration if video.steps_per_second else None  # a last step may be short
        ends = np.minimum(np.arange(1, num_steps + 1) / rate, duration or np.inf)
        return cls(rate, ends.round(6))

    def find_spans(self, active: np.ndarray) -> list[Span]:
        """Return the times of the start and end events of a class, from its `active` mask."""
        steps = np.array(find_intervals(active), int).reshape(-1, 2).clip(max=len(self.ends) - 1)
        return list(map(tuple, self.ends[steps].tolist()))


class VideoMatches(NamedTuple):
    """A video with the outcomes of all its detections and missed actions, in time order."""

    video: Video
    step_times: StepTimes
    smoothed_scores: Float[np.ndarray, "time classes"]  # of the `classes`
    classes: list[int]  # the labelled and detected ones, and the one closest to its threshold
    event_matches: list[EventMatch]

    @property
    def has_tags_alone(self) -> bool:
        """Whether the video has tags, but no segments or partial annotations."""
        return _has_tags_alone(self.video)

    def find_peak(self, match: EventMatch) -> tuple[float, float]:
        """Return the maximum smoothed score of the class of `match` around it, and its time."""
        ends = self.step_times.ends
        start, end = match.detection or match.action or (0, ends[-1])
        tolerance = 0 if match.detection else _TOLERANCE
        bounds = np.searchsorted(ends, [start - tolerance, end + tolerance])
        start_index, end_index = bounds.clip(max=len(ends) - 1)
        scores = self.smoothed_scores[start_index : end_index + 1, self.classes.index(match.label)]
        return float(scores.max()), float(ends[start_index + scores.argmax()])


def match_events(
    video: Video,
    probabilities: Float[np.ndarray, "time classes"],
    thresholds: Sequence[float],
    default_rate: float | None,
) -> VideoMatches:
    """Detect events in `probabilities` at `thresholds`, and match them to the labels of `video`.

    `default_rate` is the run's steps per second, if known.
    """
    step_times = StepTimes.from_video(video, len(probabilities), default_rate)
    threshold_array = np.array(thresholds)
    # A smoothed score never exceeds the maximum probability, so the other classes emit no event.
    peak_ratios = probabilities.max(axis=0) / threshold_array
    classes = sorted(
        {*video.tags, *np.flatnonzero(peak_ratios > 0.999).tolist(), peak_ratios.argmax()}
    )
    smoothed_scores, active = events.compute_activity(
        probabilities[:, classes], threshold_array[classes], step_times.rate
    )
    matches = [
        match
        for label, class_active in zip(classes, active.T, strict=True)
        for match in match_class_events(video, int(label), step_times.find_spans(class_active))
    ]
    matches.sort(key=lambda match: match.detection or match.action or (0, 0))
    return VideoMatches(video, step_times, smoothed_scores, list(map(int, classes)), matches)


def match_class_events(
    video: Video, label: int, detections: Sequence[Span]
) -> Iterator[EventMatch]:
    """Match `detections` of the class `label`, in time order, to the actions of `video`.

    A start matches an action if it is from 1 s before its start to 1 s after its end. Each action
    matches once, the earliest first, and any other start is a false alarm. A point has no known
    start, so it matches a detection that is active within 1 s of it.
    """
    actions = sorted((a.start, a.end) for a in video.segments or video.marks if a.label == label)
    if not actions and label in video.tags:
        yield (
            EventMatch("found", label, detections[0]) if detections else EventMatch("missed", label)
        )
        yield from (EventMatch("repeat", label, span) for span in detections[1:])
        return
    pending = collections.deque(actions)
    for span in detections:
        while pending and pending[0][1] + _TOLERANCE < span[0]:
            yield EventMatch("missed", label, action=pending.popleft())
        if pending and pending[0][0] - _TOLERANCE <= span[pending[0][0] == pending[0][1]]:
            yield EventMatch("found", label, span, pending.popleft())
        else:
            yield EventMatch("wrong tag" if _has_tags_alone(video) else "false alarm", label, span)
    yield from (EventMatch("missed", label, action=action) for action in pending)


def _has_tags_alone(video: Video) -> bool:
    return bool(video.tags) and not (video.segments or video.marks)
