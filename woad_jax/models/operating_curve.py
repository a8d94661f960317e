"""The actions found and the false alarms at other thresholds, as measured when choosing them."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from video_jax.errors import InputError

log = logging.getLogger(__name__)

NEEDS_RATE = (
    "a budget of false alarms needs the features' rate: train with a duration column, or with"
    " --config.data.steps_per_second"
)
_TARGET_FRACTION = 2 / 3  # of a budget, since new people and scenes raise more false alarms


@dataclasses.dataclass(frozen=True)
class OperatingCurve:
    """The actions found and the false alarms raised, as all thresholds move together.

    Attributes:
        grid: The threshold values, in increasing order.
        best: Each class's index in `grid`, for the best event F1.
        found: The true positives, with each of `shifts` added to those indices.
        false_alarms: Likewise.
        actions: The number of true actions.
        hours: The length of the videos, or 0 if it is unknown.
        measured_on: A description of those videos.
        iteration: The iteration of training that the thresholds are for.
    """

    grid: Sequence[float]
    best: Sequence[int]
    found: Sequence[int]
    false_alarms: Sequence[int]
    actions: int
    hours: float
    measured_on: str
    iteration: int

    def __post_init__(self) -> None:
        if not len(self.found) == len(self.false_alarms) == len(self.shifts):
            raise ValueError(f"trade must have {len(self.shifts)} counts")

    @property
    def shifts(self) -> range:
        """Every offset between two indices of `grid`."""
        return range(1 - len(self.grid), len(self.grid))

    def get_thresholds(self, shift: int = 0) -> tuple[float, ...]:
        """Return each class's threshold, `shift` indices from its best."""
        return tuple(np.take(self.grid, np.array(self.best) + shift, mode="clip").tolist())

    def find_shift(self, per_hour: float) -> int | None:
        """Return the shift with the most true positives within `per_hour` false alarms, if any."""
        # A lower threshold may have fewer by chance, or by merging alarms.
        max_above = np.maximum.accumulate(self.false_alarms[::-1])[::-1]
        is_allowed = max_above <= _TARGET_FRACTION * per_hour * self.hours
        # Beyond these, every threshold is at the end of its range.
        shifts = np.array(self.shifts)
        is_allowed &= (shifts >= -max(self.best)) & (shifts < len(self.grid) - min(self.best))
        if not is_allowed.any():
            return None
        true_positives = np.where(is_allowed, self.found, -1)
        tied = shifts[true_positives == true_positives.max()]
        return int(tied[len(tied) // 2])

    def choose_thresholds(self, per_hour: float) -> tuple[float, ...]:
        """Return the thresholds for a budget of `per_hour` false alarms."""
        if not 0 < per_hour < np.inf:
            raise InputError(f"false alarms an hour must be above 0, got {per_hour}")
        if not self.hours:
            raise InputError(NEEDS_RATE)
        if (shift := self.find_shift(per_hour)) is None:
            log.warning(
                "Even the highest thresholds gave %.3g false alarms an hour on %s, so they are"
                " used.", self.false_alarms[-1] / self.hours, self.measured_on,
            )  # fmt: skip
            return self.get_thresholds(self.shifts[-1])
        if _TARGET_FRACTION * per_hour * self.hours < 1:
            log.warning(
                "%.0f minutes of video are too few to measure %g false alarms an hour. The"
                " thresholds gave none in them; check them on more idle footage.",
                60 * self.hours, per_hour,
            )  # fmt: skip
        log.info(
            "At this budget, %d of %d actions were found in %s.",
            self.found[self.shifts.index(shift)], self.actions, self.measured_on,
        )  # fmt: skip
        return self.get_thresholds(shift)
