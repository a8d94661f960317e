"""Shot segmentation by colour layout."""

import numpy as np
from jaxtyping import Float
from PIL import Image

from okfem_jax.summary import kts
from video_jax.media.frame_converter import RGBFrame

RATE = 2.0  # descriptors per second, matching the benchmarks' every 15th frame
_MAX_SECONDS = 10.0  # the benchmarks' segments last about five seconds
_MIN_NORM = 0.15  # smaller distances from the video's mean are not scaled up to unit length


def describe_frame(frame: RGBFrame) -> Float[np.ndarray, " size"]:
    """Return a frame's colour layout: its mean colour in each cell of a 6x4 grid."""
    grid = Image.fromarray(frame).resize((6, 4), Image.Resampling.BOX)
    return np.asarray(grid, np.float32).ravel() / 255


def normalize_descriptors(
    descriptors: Float[np.ndarray, "time size"],
) -> Float[np.ndarray, "time size"]:
    """Centre the descriptors on their mean, and scale to unit length those that exceed noise."""
    centred = descriptors - descriptors.mean(axis=0)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), _MIN_NORM)


def find_boundaries(
    descriptors: Float[np.ndarray, "time size"], max_seconds: float = _MAX_SECONDS
) -> list[int]:
    """Run KTS on `descriptors` sampled at `RATE`, with no shot longer than `max_seconds`."""
    max_length = max(int(min(max_seconds, _MAX_SECONDS) * RATE), 1)
    return kts.segment_sequence(normalize_descriptors(descriptors), max_length)
