"""The motion stream: descriptors of the optical flow between a step's grey frames."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import UInt8
from PIL import Image

from video_jax.arrays import iterate_padded_batches
from video_jax.features.extractors.base import Extractor, SourceClips
from video_jax.features.recipe import Recipe
from video_jax.features.spec import FeatureArray
from video_jax.media.decode import VideoReader
from video_jax.media.frame_converter import DecodedFrame, RGBFrame, resize_frame
from video_jax.motion.descriptors import FRAME_RATE, FRAME_SIZE, describe_motion

_MAX_STRIDE = 64
# Frame pairs in a batch. A CPU gains nothing from large batches, and computes their padding.
_CPU_PAIRS, _ACCELERATOR_PAIRS = 24, 384

_describe_motion = jax.jit(describe_motion, static_argnums=3)


class GreyFrame(NamedTuple):
    """A frame at the resolution of the optical flow."""

    pixels: UInt8[np.ndarray, "height width"]
    time: float  # seconds; a repeated frame keeps its time, so its pair is ignored
    aspect: float  # the displayed width over the height


class FlowExtractor(Extractor):
    """Applies `describe_motion`, with its `with_map`, to each step and the frame before it."""

    chunk_size, version = 128, 1

    def __init__(self, recipe: Recipe, with_map: bool = False) -> None:
        self._with_map = with_map
        self.stride = int(np.clip(round(FRAME_RATE / recipe.steps_per_second), 1, _MAX_STRIDE))
        self.clip_length = self.stride + 1
        pair_count = _CPU_PAIRS if jax.default_backend() == "cpu" else _ACCELERATOR_PAIRS
        self.batch_sizes = max(pair_count // self.stride, 1), 1

    def convert_frame(self, reader: VideoReader, frame: DecodedFrame) -> GreyFrame:
        """Return the frame's resized luma."""
        width, height = reader.get_display_size(frame)
        return GreyFrame(reader.to_grey(frame, FRAME_SIZE), frame.time, width / height)

    def convert_image(self, image: RGBFrame, time: float) -> GreyFrame:
        """Return the image's resized luma."""
        pixels = np.asarray(Image.fromarray(resize_frame(image, FRAME_SIZE)).convert("L"))
        return GreyFrame(pixels, time, image.shape[1] / image.shape[0])

    def submit_steps(self, sources: SourceClips, live: bool) -> Callable[[], FeatureArray]:
        """Start computing the flow, and return a function that waits for the descriptors."""
        clips = [clip for _, source_clips in sources for clip in source_clips]
        pixels = [[frame.pixels for frame in clip] for clip in clips]
        intervals = np.diff([[frame.time for frame in clip] for clip in clips]).astype(np.float32)
        aspects = np.array([clip[-1].aspect for clip in clips], np.float32)
        sizes = self.batch_sizes if live else self.batch_sizes[:1]
        batches = iterate_padded_batches(np.arange(len(clips)), sizes)
        outputs = [
            _describe_motion(
                np.array([pixels[row] for row in rows]),
                intervals[rows],
                aspects[rows],
                self._with_map,
            )
            for _, rows in batches
        ]
        return lambda: np.concatenate(jax.device_get(outputs))[: len(clips)]
