"""Activity detection: camera-compensated motion, relative to each cell's baseline.

A waterfall or a crowd always moves, so each cell is normalized by its own moving average.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8
from scipy import ndimage

from video_jax.arrays import iterate_padded_batches
from video_jax.motion.camera import subtract_camera_motion
from video_jax.motion.flow import CUT, compute_dense_flow

RATE = 5.0  # frame pairs per second
_BATCH_SIZE, _BUFFER_SIZE = 16, 608  # frame pairs
_BASELINE_SECONDS = 10.0
_JITTER, _CAMERA_NOISE = 0.05, 0.3  # pixels, and a fraction of the camera shift
_MIN_DIFFERENCE, _MAX_POINTER_PIXELS = 12, 16  # grey levels, and pixels that change by that much
_TOP_CELLS = 4  # only the most active cells are averaged, so that a small actor registers

Pair = UInt8[np.ndarray, "2 height width"]


@jax.jit
def _compute_motion(
    pairs: UInt8[Array, "pairs 2 height width"],
) -> tuple[Float[Array, "pairs rows columns"], Float[Array, "pairs 1 1"]]:
    """Return each cell's camera-compensated speed, and the camera's speed."""
    field = compute_dense_flow(grey := pairs.astype(jnp.float32))
    changed_pixels = (jnp.abs(grey[:, 1] - grey[:, 0]) > _MIN_DIFFERENCE).sum(axis=(1, 2))
    is_valid = (field.mismatch < CUT) & (changed_pixels > _MAX_POINTER_PIXELS)
    residual = subtract_camera_motion(field.flow, field.texture)
    speed = jnp.hypot(*residual) * field.texture * is_valid[:, None, None]
    return speed, jnp.hypot(*(field.flow - residual)).mean(axis=(1, 2), keepdims=True)


def _compute_activity(pairs: list[Pair]) -> Float[np.ndarray, " pairs"]:
    outputs = [_compute_motion(batch) for _, batch in iterate_padded_batches(pairs, (_BATCH_SIZE,))]
    speed, camera = (np.concatenate(column)[: len(pairs)] for column in zip(*outputs, strict=True))
    local_maximum = ndimage.maximum_filter(speed, (1, 3, 3))
    baseline = ndimage.uniform_filter1d(local_maximum, int(_BASELINE_SECONDS * RATE), axis=0)
    ratios = (speed / (baseline + _JITTER + _CAMERA_NOISE * camera)).reshape(len(pairs), -1)
    return np.sort(ratios, axis=1)[:, -_TOP_CELLS:].mean(axis=1)


class ActivityMeter:
    """Measures one video's activity, buffering at most two minutes of frames."""

    def __init__(self) -> None:
        self.times: list[float] = []
        self._pairs: list[Pair] = []
        self._levels: list[float] = []

    def is_due(self, time: float) -> bool:
        """Return whether a pair should start with the frame at `time`."""
        return not self.times or int(time * RATE) > int(self.times[-1] * RATE)

    def add_pair(self, time: float, pair: Pair) -> None:
        """Add `pair`, two consecutive grey frames that start at `time`."""
        self.times.append(time)
        self._pairs.append(pair)
        if len(self._pairs) == _BUFFER_SIZE:
            self._process_buffer()

    def compute_levels(self) -> Float[np.ndarray, " time"]:
        """Return the smoothed activity at each of `times`. The baseline is about 1; static is 0."""
        self._process_buffer()
        filtered = ndimage.median_filter(np.array(self._levels), 3)  # a cut affects only one pair
        return ndimage.uniform_filter1d(filtered, int(RATE))

    def _process_buffer(self) -> None:
        if self._pairs:
            self._levels += _compute_activity(self._pairs).tolist()
            self._pairs = []
