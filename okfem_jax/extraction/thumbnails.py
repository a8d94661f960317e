"""Thumbnail measurements: image quality, and per-pixel differences between frames."""

import functools

import numpy as np
from jaxtyping import Bool, Float, UInt8
from PIL import Image

from video_jax.media.frame_converter import RGBFrame

_SIZE = 96, 64
_NOISE, _SATURATION = 6, 40  # the grey-level differences that map to 0 and to 1
INK = 16  # the minimum grey-level difference between foreground and background
_MAX_POINTER_PIXELS = 12  # foreground pixels that may be erased from a page that is extended

Map = Float[np.ndarray, "height width"]


class Thumbnail:
    """A frame downscaled to a fixed size. Each measurement is computed lazily and cached."""

    def __init__(self, rgb: RGBFrame) -> None:
        self._image = Image.fromarray(rgb).resize(_SIZE, Image.Resampling.BOX)

    @functools.cached_property
    def half(self) -> UInt8[np.ndarray, "height width 3"]:
        """The thumbnail at half resolution."""
        return np.asarray(self._image.reduce(2))

    @functools.cached_property
    def planes(self) -> Float[np.ndarray, "3 height width"]:
        """The red, green and blue planes."""
        return np.asarray(self._image).transpose(2, 0, 1).astype(np.float32, order="C")

    @functools.cached_property
    def grey(self) -> Map:
        """The luma plane."""
        return np.asarray(self._image.convert("L"), np.float32)

    @functools.cached_property
    def is_blank(self) -> bool:
        """Whether the thumbnail is uniformly black or white."""
        minimum, maximum = self.grey.min(), self.grey.max()
        return bool(maximum - minimum <= 2 * _NOISE and (maximum < 40 or minimum > 235))

    @functools.cached_property
    def sharpness(self) -> float:
        """The mean absolute Laplacian. Blur, underexposure and glare all lower it."""
        grey = self.grey
        neighbour_sum = grey[:-2, 1:-1] + grey[2:, 1:-1] + grey[1:-1, :-2] + grey[1:-1, 2:]
        return float(np.abs(neighbour_sum - 4 * grey[1:-1, 1:-1]).mean()) + 0.5

    @functools.cached_property
    def ink(self) -> Map | None:
        """Each pixel's distance from the background, or None unless most pixels are background."""
        ink = np.abs(self.grey - np.median(self.grey))
        return ink if (ink <= 2).mean() > 0.5 else None

    def compute_difference(self, other: "Thumbnail") -> Map:
        """Return the exposure-compensated difference from `other` per pixel, in [0, 1]."""
        gains = ((self.grey[2::4, 2::4] + 8) / (other.grey[2::4, 2::4] + 8)).ravel()
        gains.sort()
        gain = min(max(gains[len(gains) // 2], 0.5), 2)
        levels = np.abs(self.planes - gain * other.planes - 8 * (gain - 1)).max(axis=0)
        return np.minimum(np.maximum(levels - _NOISE, 0) / (_SATURATION - _NOISE), 1)

    def extends_page(
        self, page: "Thumbnail", ignored: Bool[np.ndarray, "height width"] | None
    ) -> bool:
        """Return whether this is `page` with only added content, outside the `ignored` mask."""
        if self.ink is None or page.ink is None:
            return False
        is_erased = (np.abs(self.grey - page.grey) > INK) & (page.ink > INK)
        is_erased = is_erased if ignored is None else is_erased & ~ignored
        same_background = abs(np.median(self.grey) - np.median(page.grey)) <= 2
        return bool(same_background and is_erased.sum() <= _MAX_POINTER_PIXELS)


@functools.cache
def compute_centre_weights() -> Map:
    """Return per-pixel weights that are 1 in the centre and decrease towards the edges."""
    horizontal, vertical = ((np.minimum(np.arange(n), np.arange(n)[::-1]) + 1) / n for n in _SIZE)
    return np.minimum(np.minimum.outer(vertical, horizontal) / 0.25, 1).astype(np.float32)
