"""Generated backgrounds and objects, and a simulated camera with realistic artifacts."""

import functools
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Real
from PIL import Image, ImageDraw, ImageFilter

from video_jax.errors import InputError
from video_jax.files import PathLike
from video_jax.media.frame_converter import RGBFrame
from video_jax.media.write import write_video

SIZE = np.array([96, 64])  # of a rendered frame; all lengths are in its pixels
_SUPERSAMPLING = 2  # the resolution of a scene relative to a frame
_SCENE_SIZE = 512, 384
_SCENE_COUNT = 400

Point = Real[np.ndarray, " 2"]  # x, y
Colour = Float[np.ndarray, " 3"]


class Camera(NamedTuple):
    """A camera pose."""

    centre: Point  # relative to the centre of the scene
    zoom: float = 1.0
    roll: float = 0.0  # radians


class Sprite(NamedTuple):
    """An object in front of the scene."""

    image: Image.Image
    centre: Point  # in frame coordinates


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Sample the log-uniform distribution from `low` to `high`, using `rng`."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _sample_noise(rng: np.random.Generator, cells: int) -> Float[np.ndarray, "height width 1"]:
    coarse = rng.normal(size=(cells, cells * 4 // 3)).astype(np.float32)
    smooth = Image.fromarray(coarse).resize(_SCENE_SIZE, Image.Resampling.BICUBIC)
    return np.asarray(smooth)[..., None]


@functools.cache
def render_scene(index: int) -> Image.Image:
    """Render scene `index`: from none to many shapes of varied sizes, under uneven lighting."""
    rng = np.random.default_rng([7, index])
    base = rng.uniform(30, 220) + rng.normal(0, 20, 3)
    spread = rng.choice([12, 30, 55, 70])
    image = Image.new("RGB", _SCENE_SIZE, _to_rgb(base))
    canvas = ImageDraw.Draw(image)
    for radius in np.sort(150 * rng.uniform(0.14, 1, rng.choice([0, 8, 60, 300, 900])) ** 2)[::-1]:
        centre = rng.uniform(0, _SCENE_SIZE)
        radii = radius * rng.uniform(0.1, 1, 2)
        box = [*(centre - radii), *(centre + radii)]
        fill = base + rng.normal(0, spread) + rng.normal(0, spread / 2.5, 3)
        draw = (canvas.ellipse, canvas.rectangle, canvas.rectangle, canvas.line)[rng.integers(4)]
        draw(box, _to_rgb(fill))
    texture = sum(_sample_noise(rng, cells) * rng.exponential(5) for cells in (3, 12, 48, 150))
    image = Image.fromarray(np.clip(np.asarray(image) + texture, 0, 255).astype(np.uint8))
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.8)))


def sample_scene(rng: np.random.Generator) -> Image.Image:
    """Return one of the scenes that training uses."""
    return render_scene(int(rng.integers(_SCENE_COUNT)))


def _to_rgb(values: Colour) -> tuple[int, ...]:
    return tuple(values.clip(0, 255).astype(int).tolist())


def render_sprite(rng: np.random.Generator, extent: Point, backdrop: Colour) -> Image.Image:
    """Render a random shape of `extent` pixels that contrasts with `backdrop`, using `rng`."""
    width, height = np.maximum(extent * _SUPERSAMPLING, 2).astype(int).tolist()
    left, top = rng.integers(0, np.maximum(np.subtract(_SCENE_SIZE, (width, height)), 1)).tolist()
    patch = sample_scene(rng).crop((left, top, left + width, top + height))
    texture = np.asarray(patch, np.float32)
    is_lighter = rng.random() > backdrop.mean() / 255
    colour = backdrop + (2 * is_lighter - 1) * rng.uniform(35, 150) + rng.normal(0, 30, 3)
    pixels = colour + rng.uniform(0, 1) * (texture - texture.mean(axis=(0, 1)))
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    mask = Image.new("L", (width, height))
    canvas = ImageDraw.Draw(mask)
    (canvas.ellipse, canvas.ellipse, canvas.rectangle)[rng.integers(3)]((0, 0, width, height), 255)
    image.putalpha(mask)
    return image


def render_view(
    background: Image.Image, camera: Camera, sprites: Sequence[Sprite] = ()
) -> Image.Image:
    """Render `background` as seen by `camera`, with `sprites` in front of it."""
    cos = np.cos(camera.roll) / camera.zoom
    sin = np.sin(camera.roll) / camera.zoom
    rotation = np.array([[cos, -sin], [sin, cos]])
    shift = np.divide(_SCENE_SIZE, 2) + _SUPERSAMPLING * (camera.centre - rotation @ SIZE / 2)
    size = int(SIZE[0] * _SUPERSAMPLING), int(SIZE[1] * _SUPERSAMPLING)
    affine = np.column_stack([rotation, shift]).ravel().tolist()
    current = background.transform(size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)
    for image, centre in sprites:
        corner = np.round(centre * _SUPERSAMPLING - np.divide(image.size, 2)).astype(int)
        current.paste(image, tuple(corner), image)
    return current.reduce(_SUPERSAMPLING)


@functools.cache
def _generate_noise() -> Float[np.ndarray, "rows width 3"]:
    return np.random.default_rng(0).standard_normal((4096, SIZE[0], 3), np.float32)


def degrade_frames(frames: Sequence[Image.Image], rng: np.random.Generator) -> list[RGBFrame]:
    """Add flicker, lighting changes, noise and compression to `frames`, each at random."""
    flicker, shading, noise = (rng.uniform(0, top) * (rng.random() < 0.5) for top in (0.35, 0.2, 9))
    exposure = rng.choice([1, 1, 1, 0.7, 0.4])
    is_grey = rng.random() < 0.2
    is_compressed = rng.random() < 0.25
    bar_height = int(rng.integers(4, 10)) * (rng.random() < 0.1)
    x_ramp, y_ramp = (np.linspace(-1, 1, length, dtype=np.float32) for length in SIZE)
    results = []
    for frame in frames:
        gain = exposure * np.exp(flicker * (rng.uniform(-1, 1) + rng.normal(0, 0.15, 3)))
        light = 1 + shading * (rng.normal() * x_ramp + rng.normal() * y_ramp[:, None]) / 2
        lighting = (light[..., None] * gain).astype(np.float32)
        pixels = np.asarray(frame) * lighting + flicker * rng.normal(0, 20)
        pixels += (0.4 + noise) * _generate_noise()[rng.integers(4096 - SIZE[1]) :][: SIZE[1]]
        pixels[:bar_height], pixels[SIZE[1] - bar_height :] = 0, 0
        frame = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        frame = frame.convert("L") if is_grey else frame
        if is_compressed:
            frame.save(buffer := io.BytesIO(), "JPEG", quality=int(rng.integers(40, 95)))
            frame = Image.open(buffer)
        results.append(np.asarray(frame.convert("RGB")))
    return results


def write_example(path: PathLike, shots: int = 6, seconds: int = 4) -> None:
    """Write a demo video to `path`: `shots` scenes of `seconds`, each crossed by an object."""
    if Path(path).exists():
        raise InputError(f"{path}: exists. Choose another name.")

    def render_frames() -> Iterator[RGBFrame]:
        rng = np.random.default_rng(0)
        for shot in range(shots):
            backdrop = render_scene(shot + 3)
            sprite = render_sprite(rng, np.array([30, 45]), np.asarray(backdrop).mean(axis=(0, 1)))
            for frame_index in range(30 * seconds):
                image = backdrop.copy()
                image.paste(sprite, (6 * (frame_index - 15 * seconds) - sprite.width, 150), sprite)
                yield np.asarray(image)

    write_video(Path(path), render_frames(), 30)
