"""Converting per-step probabilities to start and end events, with smoothing and hysteresis.

A class's smoothed score is an exponential moving average of its probability. An action starts when
that reaches the threshold, and ends when it falls below `END_RATIO` times the threshold.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

RISE_SECONDS = 0.1  # the smoothing's time constant while the score rises
FALL_SECONDS = 0.3  # and while it falls
END_RATIO = 0.5


@dataclasses.dataclass(frozen=True)
class Event:
    """The start or the end of an action in a source."""

    source: str
    event: str  # "start" or "end"
    time: float  # seconds: the end of the step at which it was emitted
    label: str
    score: float  # a start's smoothed score; for an end, the action's maximum
    start: float | None = None  # of an end: the time of its start
    wall_time: str | None = None  # from a live source: when the step arrived, in ISO 8601
    picture: str | None = None  # of a start, if clips are saved: the paths of the two files
    clip: str | None = None

    def as_dict(self) -> dict[str, Any]:
        """Return the fields that are not None, as the command prints them."""
        return {name: value for name, value in vars(self).items() if value is not None}


class Detection(NamedTuple):
    """A detected action, from its start event to its end event."""

    label: str
    start: float
    end: float
    peak: float  # its maximum smoothed score


def list_detections(events: Iterable[Event]) -> list[Detection]:
    """Return the actions that one source's events end, in the order of their starts."""
    actions = (Detection(e.label, e.start, e.time, e.score) for e in events if e.start is not None)
    return sorted(actions, key=lambda detection: detection.start)


def compute_smoothing_factors(steps_per_second: float) -> tuple[float, float]:
    """Return the moving average's weight of a new step, for a rising and a falling score."""
    rise, fall = 1 - np.exp(-1 / (steps_per_second * np.array([RISE_SECONDS, FALL_SECONDS])))
    return float(rise), float(fall)


def update_activity(
    smoothed: Float[np.ndarray, "*streams classes"],
    active: Bool[np.ndarray, "*streams classes"],
    probability: Float[np.ndarray, "*streams classes"],
    threshold: float | np.ndarray,
    rise: float | np.ndarray,
    fall: float | np.ndarray,
) -> tuple[Float[np.ndarray, "*streams classes"], Bool[np.ndarray, "*streams classes"]]:
    """Return `smoothed` and `active` after one step.

    Args:
        smoothed: The smoothed scores so far.
        active: Which actions have started and not ended.
        probability: The step's scores.
        threshold: The smoothed score that starts an action.
        rise: The first value of `compute_smoothing_factors`.
        fall: Its second value.
    """
    difference = probability - smoothed
    smoothed = smoothed + np.maximum(
        rise * difference, fall * difference
    )  # this works because rise > fall
    return smoothed, smoothed >= np.where(active, END_RATIO * threshold, threshold)


def compute_activity(
    probabilities: Float[np.ndarray, "time classes"],
    threshold: Float[np.ndarray, "*thresholds #classes"],
    steps_per_second: float,
) -> tuple[Float[np.ndarray, "time classes"], Bool[np.ndarray, "time *thresholds classes"]]:
    """Return the smoothed scores and the active mask after each step of `probabilities`.

    The leading axes of `threshold` are evaluated together. `steps_per_second` sets the smoothing.
    """
    factors = compute_smoothing_factors(steps_per_second)
    smoothed_scores = np.empty(probabilities.shape, np.float32)
    smoothed = np.zeros(probabilities.shape[1], np.float32)
    is_active = smoothed >= threshold
    active = np.empty((len(smoothed_scores), *is_active.shape), bool)
    for step, row in enumerate(probabilities.astype(np.float32, copy=False)):
        smoothed, is_active = update_activity(smoothed, is_active, row, threshold, *factors)
        smoothed_scores[step], active[step] = smoothed, is_active
    return smoothed_scores, active
