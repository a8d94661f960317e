"""Rendered slides, in which new text is labelled as a change and pointer motion is not."""

import functools
import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from okfem_jax.datasets import synthetic_scenes
from okfem_jax.datasets.examples import UNKNOWN, Labels
from okfem_jax.datasets.synthetic_scenes import SIZE

_SUPERSAMPLING = 4  # the rendering resolution relative to a frame
_WIDTH, _HEIGHT = (SIZE * _SUPERSAMPLING).tolist()
_LINE_COUNT = 600


@functools.cache
def _render_line(index: int) -> Image.Image:
    """Return the mask of a slide-wide line of random words. The font size grows with `index`."""
    rng, size = np.random.default_rng([13, index]), 9 + 14 * index // _LINE_COUNT
    words = ("".join(rng.choice(list(string.ascii_lowercase), n)) for n in rng.integers(2, 9, 20))
    mask = Image.new("L", (_WIDTH, size * 5 // 4))
    ImageDraw.Draw(mask).text((0, 0), " ".join(words), 255, ImageFont.load_default(size))
    return mask


def render_lecture(rng: np.random.Generator) -> tuple[list[Image.Image], Labels]:
    """Render a slide at the last keyframe, the previous and the current frame, with labels."""
    is_dark = rng.random() < 0.25
    background, foreground = 255 * abs(is_dark - rng.uniform([0.75, 0], [1, 0.35]))
    template = Image.new("RGB", (_WIDTH, _HEIGHT), (int(background),) * 3)
    if rng.random() < 0.5:  # a border, an image or a speaker's desk
        left, top = (rng.choice([-1, 1], 2) * rng.uniform(0.5, 0.95, 2) * template.size).astype(int)
        scene = synthetic_scenes.sample_scene(rng).resize(template.size)
        template.paste(scene, (left, top * rng.integers(2)))
    first_line, left, pitch = rng.integers([0, 10, 22], [_LINE_COUNT - 40, 90, 40]).tolist()
    rows = range(rng.integers(8, 50), _HEIGHT - 20, pitch)

    def sample_line() -> Image.Image:
        line = _render_line(first_line + int(rng.integers(40)))
        return line.crop((0, 0, int(rng.integers(60, _WIDTH - left)), line.height))

    previous = {row: sample_line() for row in rows[: rng.integers(1, len(rows))]}
    current, variant = dict(previous), rng.choice(["same", "same", "added", "changed", "next"])
    if variant == "added":
        current[rows[len(previous)]] = sample_line()
    elif variant == "changed":
        current[rows[rng.integers(len(previous))]] = sample_line()
    elif variant == "next":
        current = {row: sample_line() for row in rows[: rng.integers(1, len(rows))]}
    frames, pointer = [], rng.uniform(0, 9) * (rng.random() < 0.6)
    for lines in (previous, previous if rng.random() < 0.3 else current, current):
        frame = template.copy()
        for row, mask in lines.items():
            frame.paste((int(foreground),) * 3, (left, row), mask)
        tip = rng.uniform(0, template.size)
        corners = tip + pointer * np.array([[0, 0], [0.7, 0.7], [0, 1]])
        ImageDraw.Draw(frame).polygon(corners.ravel().tolist(), (int(foreground),) * 3)
        frames.append(frame.reduce(_SUPERSAMPLING))
    if variant == "same":
        return frames, (0, 0, UNKNOWN)
    return frames, (1, UNKNOWN if variant == "next" else 0, 1)
