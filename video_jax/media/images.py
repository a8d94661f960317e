"""Reading a directory's numbered images as the frames of a video."""

import functools
from pathlib import Path

import av
import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from video_jax.errors import InputError, wrap_read_errors
from video_jax.media import sources
from video_jax.media.containers import check_size

_SAMPLE_COUNT = 8  # images from which a directory's bit depth is inferred
_DEPTHS = 8, 10, 12, 14, 16  # the bit depths that cameras store in a 16-bit file


class ImageDirectory:
    """The images of a directory, in numeric order."""

    def __init__(self, directory: Path, name: str) -> None:
        self.paths = sources.list_numbered_images(directory)
        if not self.paths:
            raise InputError(f"{name}: a directory with no numbered images")

    def read_image(self, index: int) -> UInt8[np.ndarray, "height width 3"]:
        """Return the image at `index` as RGB."""
        if (pixels := _read_pixels(self.paths[index])).dtype != np.uint8:
            scaled = np.nan_to_num(pixels * (255 / self._max_value))
            pixels = scaled.clip(0, 255).round().astype("u1")
        return pixels if pixels.ndim == 3 else np.stack([pixels] * 3, axis=-1)

    @functools.cached_property
    def _max_value(self) -> float:
        """The white level of high-bit-depth images, shared by all to prevent flicker."""
        indices = np.unique(np.linspace(0, len(self.paths) - 1, _SAMPLE_COUNT).astype(int))
        brightest = max(float(np.nanmax(_read_pixels(self.paths[i]))) for i in indices)
        maxima = (2**bits - 1 for bits in (1, *_DEPTHS))  # floating-point images are in [0, 1]
        return next((maximum for maximum in maxima if brightest <= maximum), brightest)


def _read_pixels(path: Path) -> np.ndarray:
    """Return an image's values at their native bit depth, as grey or RGB."""
    with wrap_read_errors(path, "an image"), Image.open(path) as file:
        check_size(*file.size, path)
        if file.mode.startswith("RGB") and ";16" in str(file.tile):  # Pillow would keep 8 bits
            codec = av.CodecContext.create(str(file.format).lower(), "r")
            (frame,) = codec.decode(av.Packet(path.read_bytes()))
            assert isinstance(frame, av.VideoFrame)
            return frame.to_ndarray(format="rgb48le")
        image = ImageOps.exif_transpose(file)
        return np.asarray(image if image.mode.startswith(("I", "F")) else image.convert("RGB"))
