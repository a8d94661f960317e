"""The keyframe module's training examples."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

UNKNOWN = -1

Labels = tuple[int, int, int]  # keyframe, cut, change


class Example(NamedTuple):
    """Consecutive frames, of which the last `scored` have labels.

    The first frame serves as the last keyframe, so that a marked interval is one event.
    """

    frames: UInt8[np.ndarray, "time height width 3"]
    labels: Int[np.ndarray, "scored 3"]  # keyframe, cut, change: 1, 0 or UNKNOWN
    flow: Float[np.ndarray, "rows columns 2"] | None = None  # into the last frame, in cells
    flow_known: Bool[np.ndarray, "rows columns"] | None = None
