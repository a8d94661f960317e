"""A thumbnail grid of a video's keyframes, built in bounded memory."""

import math

import numpy as np
from PIL import Image

from video_jax.media.draw import captioned
from video_jax.media.frame_converter import RGBFrame

_TILE_WIDTH, _MARGIN, _CAPTION_HEIGHT = 256, 2, 22  # pixels
_COLUMNS, _MAX_TILES = 6, 120


class ContactSheet:
    """A grid of keyframes. At `_MAX_TILES` tiles, every second tile is dropped."""

    def __init__(self, width: int, height: int) -> None:
        self._size = _TILE_WIDTH, min(max(_TILE_WIDTH * height // width, 16), 2 * _TILE_WIDTH)
        self._tiles: list[RGBFrame] = []
        self._keyframe_count, self._stride = 0, 1

    def add_keyframe(self, image: Image.Image, seconds: float) -> None:
        """Add the keyframe `image`, captioned with its timestamp `seconds`."""
        if self._keyframe_count == _MAX_TILES * self._stride:
            self._tiles = self._tiles[::2]
            self._stride *= 2
        if self._keyframe_count % self._stride == 0:
            image.draft("RGB", self._size)  # a JPEG is then decoded at a fraction of its size
            tile = Image.new("RGB", (_TILE_WIDTH, self._size[1] + _CAPTION_HEIGHT))
            tile.paste(image.resize(self._size, Image.Resampling.BILINEAR), (0, _CAPTION_HEIGHT))
            minutes, remainder = divmod(round(seconds, 1), 60)
            caption = f"{minutes:.0f}:{remainder:04.1f}"
            self._tiles.append(captioned(np.asarray(tile), [caption], 12))
        self._keyframe_count += 1

    def render_image(self) -> Image.Image:
        """Render the tiles as one image."""
        width, height = (length + 2 * _MARGIN for length in self._tiles[0].shape[1::-1])
        columns = min(_COLUMNS, len(self._tiles))
        sheet = Image.new("RGB", (columns * width, math.ceil(len(self._tiles) / columns) * height))
        for index, tile in enumerate(self._tiles):
            row, column = divmod(index, columns)
            sheet.paste(Image.fromarray(tile), (column * width + _MARGIN, row * height + _MARGIN))
        return sheet
