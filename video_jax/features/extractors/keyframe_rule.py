"""Which steps get their appearance encoded: after a change, and otherwise at a low steady rate.

The rule has no weights, so a run's features depend on none but its backbone's.
"""

import numpy as np
from PIL import Image

from video_jax.media.frame_converter import RGBFrame

_THUMBNAIL_SIZE = 16, 12
# Distances between thumbnails, as root mean squares in grey levels.
_CUT_DISTANCE, _NOISE_DISTANCE = 40.0, 8.0
_REFRESH_SECONDS = 2.0
_MAX_RATE, _MAX_BURST = 1.25, 5  # a token bucket of keyframes, which bounds the cost


class KeyframeRule:
    """The rule for one source."""

    def __init__(self, steps_per_second: float) -> None:
        self._step_seconds = 1 / steps_per_second
        self._tokens, self._age, self._change = float(_MAX_BURST), np.inf, np.inf
        self._previous = self._keyframe = np.full(1, np.inf)

    def accept_frame(self, frame: RGBFrame) -> bool:
        """Take the next step's frame, and return whether it is a keyframe.

        It is one after a cut, and when it differs from the last keyframe by much more than frames
        now differ from each other. That holds as a change begins and once it has settled, but
        seldom during steady motion, which the flow describes.
        """
        resized = Image.fromarray(frame).resize(_THUMBNAIL_SIZE, Image.Resampling.BOX)
        thumbnail = np.asarray(resized, np.float32)
        change, drift = (
            float(np.sqrt(np.square(thumbnail - other).mean()))
            for other in (self._previous, self._keyframe)
        )
        is_cut = change > _CUT_DISTANCE
        changed = is_cut or drift > 2 * min(change, self._change) + _NOISE_DISTANCE
        self._previous, self._change = thumbnail, change
        self._tokens = min(self._tokens + _MAX_RATE * self._step_seconds, _MAX_BURST)
        self._age += self._step_seconds
        if not (self._age > _REFRESH_SECONDS - 1e-6 or (changed and self._tokens >= 1)):
            return False
        self._keyframe, self._age, self._tokens = thumbnail, 0.0, self._tokens - 1
        return True
