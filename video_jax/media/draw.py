"""Captioning frames, and encoding them as JPEG."""

import collections
import functools
import io
from collections.abc import Sequence

import numpy as np
from anyascii import anyascii
from PIL import Image, ImageDraw, ImageFont

from video_jax.media.frame_converter import RGBFrame
from video_jax.report.text import replace_control_characters

_load_font = functools.cache(ImageFont.load_default)


def encode_jpeg(image: Image.Image) -> bytes:
    """Encode an image in memory, since Pillow does not report a full disk when it writes a file."""
    image.save(buffer := io.BytesIO(), "JPEG", quality=92)
    return buffer.getvalue()


def make_distinct_captions(names: Sequence[str]) -> list[str]:
    """Transliterate `names`, and number from 1 those that are then empty or equal to another."""
    captions = [anyascii(replace_control_characters(name)).strip() for name in names]
    counts = collections.Counter(captions)
    return [
        caption if caption and counts[caption] == 1 else f"{caption} #{index}".strip()
        for index, caption in enumerate(captions, 1)
    ]


def captioned(frame: RGBFrame, lines: Sequence[str], size: int = 0) -> RGBFrame:
    """Draw `lines` in white on dark boxes at the top left of `frame`, at font `size` (0: auto).

    The text is transliterated to ASCII, since Pillow's font has no other characters.
    """
    if not lines:
        return frame
    image = Image.fromarray(frame)
    canvas = ImageDraw.Draw(image)
    size = size or max(12, image.height // 16)
    for index, line in enumerate(map(anyascii, lines)):
        corner = size // 2, size // 2 + index * size * 3 // 2
        left, top, right, bottom = canvas.textbbox(corner, line, font=_load_font(size))
        margin = size // 5
        box = left - margin, top - margin, right + margin, bottom + margin
        canvas.rectangle(box, fill=(20, 24, 32))
        canvas.text(corner, line, font=_load_font(size), fill="white")
    return np.asarray(image)
