"""The single source of each frame's index and time."""

import datetime
import heapq
from fractions import Fraction

_MAX_GAP = 3600.0  # seconds between a recording's frames; more is a discontinuity
_MAX_LIVE_GAP = 10.0  # the same for a live source, in addition to the wait for the frame
_MAX_BACKWARD_GAP = 1.0  # seconds
_DURATION_RESOLUTION = 1e-3  # seconds; FLV and Matroska truncate durations to this

Seconds = Fraction | float


def is_jump(gap: Seconds, max_gap: float = _MAX_GAP) -> bool:
    """Return whether timestamps `gap` seconds apart belong to different recordings."""
    return not -_MAX_BACKWARD_GAP < gap < max_gap


class Clock:
    """Converts a stream's timestamps to non-decreasing seconds since its first frame.

    It counts every frame, including those that are not decoded, so skipping changes no time.
    """

    def __init__(self, rate: float, live: bool = False) -> None:
        self.rate = rate  # frames per second, for frames with no duration
        self.count, self.time, self.end = 0, 0.0, 0.0
        # The timestamp of time 0 in each of a file's concatenated recordings. One if live.
        self.origins: list[Seconds] = []
        self._live = live
        self._skippable: list[tuple[Seconds, float]] = []  # a heap of frames that may be skipped

    def get_duration(self, stated: float) -> float:
        """Return `stated`, or 1 / `rate` if it is missing, includes a jump, or only rounds that."""
        max_gap = _MAX_LIVE_GAP if self._live else _MAX_GAP
        is_nominal = abs(stated - 1 / self.rate) < _DURATION_RESOLUTION
        return stated if 0 < stated < max_gap and not is_nominal else 1 / self.rate

    def predict_time(self, timestamp: Seconds) -> float | None:
        """Return the time that `timestamp` will map to, or None if the clock starts or jumps."""
        if not self.origins or is_jump((time := float(timestamp - self.origins[-1])) - self.time):
            return None
        return time

    def mark_skippable(self, timestamp: Seconds, length: float) -> None:
        """Register a frame that the decoder may skip. It is counted in order either way."""
        heapq.heappush(self._skippable, (timestamp, length))

    def count_skipped(self, until: Seconds = float("inf")) -> None:
        """Count the frames that were skipped before the timestamp `until`."""
        while self._skippable and self._skippable[0][0] <= until:
            timestamp, length = heapq.heappop(self._skippable)
            if timestamp < until:
                self._advance(timestamp, length, 0.0)

    def add_frame(
        self, timestamp: Seconds | None, length: float = 0.0, wait_time: float = 0.0
    ) -> float:
        """Count the next frame in display order, of `length` seconds, and return its time.

        With no `timestamp` it follows the last. `wait_time` is the seconds waited for a live frame.
        """
        if timestamp is not None:
            self.count_skipped(timestamp)
        return self._advance(timestamp, length, wait_time)

    def _advance(self, timestamp: Seconds | None, length: float, wait_time: float) -> float:
        if timestamp is None:  # a sum of lengths would drift
            is_constant = abs(self.end - self.count / self.rate) < 1e-9
            self.time = self.count / self.rate if is_constant else self.end
        else:
            max_gap = wait_time + _MAX_LIVE_GAP if self._live else _MAX_GAP
            if not self.origins or is_jump(timestamp - self.origins[-1] - self.time, max_gap):
                previous = [] if self._live else self.origins
                self.origins = [*previous, timestamp - Fraction(self.end)]
            self.time = max(self.time, float(timestamp - self.origins[-1]))
        self.count += 1
        self.end = max(self.end, self.time + self.get_duration(length))
        return self.time


def format_wall_time(since_epoch: float) -> str:
    """Format `since_epoch` seconds in ISO 8601, in the local time zone and with its offset."""
    local_time = datetime.datetime.fromtimestamp(since_epoch, datetime.UTC).astimezone()
    return local_time.isoformat(timespec="milliseconds")
