"""Rendered edits with labels: shots joined by cuts and gradual transitions, with flashes."""

import functools

import numpy as np
from jaxtyping import Bool, Float, UInt8
from PIL import Image, ImageChops

from okfem_jax.datasets import slides, synthetic_scenes
from okfem_jax.datasets.synthetic_scenes import Camera, Sprite, sample_log_uniform
from okfem_jax.models.transitions import SIZE, Transition

Rng = np.random.Generator
Clip = Float[np.ndarray, "time height width 3"]
Maps = Float[np.ndarray, "time height width 1"]
Edit = tuple[UInt8[np.ndarray, "time height width 3"], Bool[np.ndarray, "time 3"]]

_NUM_CLIPS, _CLIP_LEN = 900, 48  # distinct clips, and frames per clip
_SHAPE = SIZE[::-1]
_GRID = np.indices(_SHAPE).transpose(1, 2, 0) / _SHAPE  # the (y, x) of each pixel, from 0 to 1
CUT, GRADUAL, FLASH = range(len(Transition._fields))


def _sample_path(rng: Rng, speed: float, bounds: list[float]) -> Float[np.ndarray, "time size"]:
    """Return a smooth random path within `bounds`, with a velocity of scale `speed` per frame."""
    knots = rng.normal(size=(rng.integers(1, 9), len(bounds)))
    knots *= rng.random((len(knots), 1)) > rng.choice([0, 0, 0.5])
    times = np.linspace(0, len(knots) - 1, _CLIP_LEN)
    steps = np.stack([np.interp(times, range(len(knots)), axis) for axis in knots.T], axis=1)
    return bounds * np.sin(rng.uniform(-1, 1, len(bounds)) + speed * steps.cumsum(axis=0) / bounds)


@functools.cache
def _render_clip(index: int) -> UInt8[np.ndarray, "time height width 3"]:
    """Render clip `index`, with a static, slow or fast camera and objects of varied sizes."""
    rng = np.random.default_rng([11, index])
    scene, is_static = _compose_scene(index // 3), rng.random() < 0.4
    path = _sample_path(rng, sample_log_uniform(rng, 0.4, 16) * (not is_static), [60, 45])
    path += rng.normal(0, rng.choice([0, 0, 0.3, 1]), path.shape)
    zoom_and_roll = _sample_path(rng, rng.choice([0, 0.01, 0.04]) * (not is_static), [0.3, 0.3])
    zoom, shutter, sprites = rng.uniform(0.9, 1.6), rng.uniform(0.1, 0.7), []
    backdrop, count = np.asarray(scene).mean(axis=(0, 1)), rng.choice([0, 1, 1, 1, 2, 3, 12])
    for _ in range(count):
        extent = sample_log_uniform(rng, 6, 90 if count < 4 else 20) * rng.uniform(0.6, 1.4, 2)
        bounds = list(extent / 2 + [55, 30])
        positions = _sample_path(rng, sample_log_uniform(rng, 0.3, 10), bounds)
        if rng.random() < 0.1:  # visible only briefly, like a caption
            distances = np.abs(np.arange(_CLIP_LEN) - rng.integers(_CLIP_LEN))
            positions[distances > rng.integers(20)] = -999
            extent = extent.clip(0, 30)
        for limb in range(rng.integers(1, 5)):
            limb_offsets = _sample_path(rng, extent[0] / 25 * bool(limb), list(extent / 2))
            sprite = synthetic_scenes.render_sprite(rng, extent / (1 + bool(limb)), backdrop)
            sprites.append((sprite, positions + limb_offsets + synthetic_scenes.SIZE / 2))
    frames = []
    for t, (log_zoom, roll) in enumerate(zoom_and_roll):
        step = path[t] - path[max(t - 1, 0)]
        blur = np.linspace(0, shutter, 1 + 3 * (np.abs(step).max() > 2))[:, None]
        placed_sprites = [Sprite(image, positions[t]) for image, positions in sprites]
        centres = path[t] - blur * step
        cameras = [Camera(centre, zoom * np.exp(log_zoom), roll) for centre in centres]
        views = [synthetic_scenes.render_view(scene, camera, placed_sprites) for camera in cameras]
        frames.append(np.array([view.reduce(2) for view in views]).mean(axis=0))
    return np.array(frames).astype(np.uint8)


def _compose_scene(index: int) -> Image.Image:
    """Return scene `index`, usually with a second overlaid, since real scenes are cluttered."""
    base, overlay = synthetic_scenes.render_scene(index), synthetic_scenes.render_scene(index // 2)
    return ImageChops.overlay(base, overlay.rotate(180)) if index % 3 else base


def _grade_colours(rng: Rng, clip: Clip) -> Clip:
    """Randomize the colours, contrast and lighting of `clip`."""
    grey = clip.mean(axis=-1, keepdims=True)
    clip = grey + rng.uniform(0, 1.5) * (clip - grey)[..., rng.permutation(3)]
    clip = (clip - clip.mean()) * sample_log_uniform(rng, 0.6, 2.5) + rng.uniform(0.15, 0.7)
    light = np.exp(rng.uniform(0, 0.7) * _sample_noise(rng, 1, 3) + rng.normal(0, 0.2, 3))
    return (clip * (light * rng.choice([1, 1, 1, 0.4])).astype(np.float32)).clip(0, 1)


def _sample_noise(rng: Rng, count: int, cells: int) -> Maps:
    coarse = rng.standard_normal((count, cells, cells), np.float32)
    smooth = [Image.fromarray(grid).resize(SIZE, Image.Resampling.BILINEAR) for grid in coarse]
    return np.array(smooth)[..., None]


def _render_shot(rng: Rng, clip_index: int, length: int, seed: int) -> Clip:
    """Loop a clip forwards and backwards, at a random speed and under varying illumination."""
    repeats = rng.choice([1, 2, 3, 9], p=[0.85, 0.05, 0.05, 0.05])  # low frame rates
    steps = np.arange(length) // repeats * repeats
    phases = (rng.integers(2 * _CLIP_LEN) + rng.choice([0, 1, 1, 1, 1, 1.5, 2]) * steps).astype(int)
    frames = _render_clip(clip_index)[np.abs(phases % (2 * _CLIP_LEN - 2) - _CLIP_LEN + 1)]
    mirrored = frames[:, :, :: rng.choice([1, -1])]
    clip = _grade_colours(np.random.default_rng(seed), mirrored / np.float32(255))
    ramp = ((steps - rng.uniform(0, length)) / sample_log_uniform(rng, 1, 30)).clip(0, 1)
    gain = rng.uniform(-0.7, 0.5) * ramp * (rng.random() < 0.3)
    gain += rng.normal(0, rng.choice([0, 0, 0, 0.02, 0.08]), length)[steps]
    if rng.random() < 0.4:  # automatic exposure
        light = np.log(clip.mean(axis=(1, 2, 3)) + 0.05)
        gain -= rng.uniform(0.5, 3) * (light - light.mean())
    if rng.random() < 0.25:  # water, leaves or a crowd
        dynamic_texture = _sample_noise(rng, length, int(rng.integers(6, 30)))[steps]
        dynamic_texture *= _sample_noise(rng, 1, 3) > 0
        clip += rng.uniform(0, 0.1) * dynamic_texture
    return clip * np.exp(gain).astype(np.float32)[:, None, None, None]


def _sample_blend(rng: Rng, length: int) -> Maps:
    """Return the new shot's blend weight per pixel, for a dissolve, wipe, iris or mosaic."""
    progress = (np.arange(1, length + 1) / (length + 1))[:, None, None]
    progress = progress ** sample_log_uniform(rng, 0.7, 1.4)
    variant, softness = rng.integers(8), sample_log_uniform(rng, 0.02, 1)
    switch_times = np.zeros(_SHAPE)  # when each pixel changes
    if variant == 0:
        switch_times = _GRID @ rng.normal(size=2)
    elif variant == 1:
        offsets = _GRID - rng.uniform(0.3, 0.7, 2)
        switch_times = np.linalg.norm(offsets, rng.choice([2, np.inf]), axis=-1)
    elif variant < 4:
        for _ in range(rng.integers(6, 40)):
            time, centre = rng.random(), rng.random(2)
            switch_times[(np.abs(_GRID - centre) < rng.uniform(0.05, 0.3, 2)).all(-1)] = time
    else:
        softness = 1e3
    switch_times = (switch_times - switch_times.min()) / max(np.ptp(switch_times), 1e-6)
    weights = (progress * (1 + softness) - switch_times) / softness
    return weights.clip(0, 1)[..., None].astype(np.float32)


def _render_transition(rng: Rng, old: Clip, new: Clip) -> Clip:
    """Return a gradual transition from `old` to `new`, which have equal lengths."""
    length, variant = len(old), rng.random()
    if variant < 0.3 and length > 2:  # through black or white
        blank = np.full_like(old, rng.random() < 0.25)
        edges = length * rng.uniform([0.2, 0.5], [0.5, 0.8])
        out_end, in_start = np.sort(edges.clip(1, length - 1).astype(int))
        blank[:out_end] += (old[:out_end] - blank[:out_end]) * (1 - _sample_blend(rng, out_end))
        fade_in = _sample_blend(rng, length - in_start)
        blank[in_start:] += (new[in_start:] - blank[in_start:]) * fade_in
        return blank
    return old + (new - old) * _sample_blend(rng, length)


def _render_lecture(rng: Rng, length: int) -> Edit:
    """Render a slide sequence. A new slide is labelled as a cut, and a changed line is not."""
    frames: list[Image.Image] = []
    labels = np.zeros((length + 100, 3), bool)
    while len(frames) < length:
        (old, _, new), (_, cut, _) = slides.render_lecture(rng)
        labels[len(frames), CUT] = True
        frames += [old.reduce(2)] * rng.integers(8, 45)
        labels[len(frames), CUT] = cut != 0
        frames += [new.reduce(2)] * rng.integers(8, 45)
    return np.array(frames[:length]), labels[:length]


def render_edit(rng: Rng, length: int) -> Edit:
    """Render `length` frames, and return them with a label for each `Transition` field."""
    if rng.random() < 0.06:
        return _render_lecture(rng, length)
    video, labels = np.zeros((0, *_SHAPE, 3), np.float32), np.zeros((length + 250, 3), bool)
    clip_index, seed, overlap = 0, 0, 0
    while len(video) - overlap < length:
        # Often use another view of the same scene, with the same colour grade.
        if len(video) and rng.random() < 0.25:
            clip_index = clip_index // 3 * 3 + (clip_index + int(rng.integers(1, 3))) % 3
        else:
            clip_index, seed = rng.integers([_NUM_CLIPS, 2**31])
        next_overlap = int(sample_log_uniform(rng, 2, 34)) * (rng.random() < 0.5)
        is_short = rng.random() < 0.5
        solo_length = int(sample_log_uniform(rng, 1, 40) if is_short else rng.uniform(20, 150))
        clip = _render_shot(rng, clip_index, overlap + solo_length + next_overlap, seed)
        clip *= rng.random() > 0.04
        start = len(video) - overlap
        if overlap:
            clip[:overlap] = _render_transition(rng, video[start:], clip[:overlap])
        elif start and rng.random() < 0.15:  # frame rate conversion blends across a cut
            clip[0] += rng.uniform(0, 0.4) * (video[-1] - clip[0])
        labels[start, CUT], labels[start : start + overlap, GRADUAL] = not overlap, True
        if solo_length > 6 and rng.random() < 0.25:
            rows = overlap + rng.integers(1, solo_length - 4) + np.arange(rng.choice([1, 1, 2, 3]))
            strength = rng.uniform(0.3, 1) * np.exp(0.4 * _sample_noise(rng, len(rows), 3))
            clip[rows] = clip[rows] * (1 + strength) + rng.uniform(0.1, 0.6) * strength
            labels[start + rows, FLASH] = True
        video, overlap = np.concatenate([video[:start], clip]), next_overlap
    video = video[:length]
    for _ in range(rng.choice([0, 0, 0, 1, 2, 3])):  # logos and captions, independent of the shots
        covered = (np.abs(_GRID - rng.random(2)) < rng.uniform(0.03, [0.12, 0.6])).all(axis=-1)
        captions = _render_shot(rng, clip_index, _CLIP_LEN, seed + 1)[:, covered]
        captions = captions + rng.normal(0, 0.2, 3)
        captions += rng.normal(0, 0.1, (*captions.shape[:2], 1))
        is_replaced = rng.random(length) < rng.choice([0, 0.04])
        video[:, covered] = captions[is_replaced.cumsum() % _CLIP_LEN]
    if rng.random() < 0.2:  # letterbox or pillarbox bars
        axis = _GRID[..., rng.integers(2)]
        video[:, np.abs(axis - 0.49) > rng.uniform(0.2, 0.45)] = 0
    noise = rng.standard_normal(video.shape[:3], np.float32)[..., None]
    noise *= sample_log_uniform(rng, 0.05, 3) * (rng.random() < 0.7)
    return (255 * video + noise + 0.5).clip(0, 255).astype(np.uint8), labels[:length]
