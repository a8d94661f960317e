"""Rendered frame pairs with ground-truth flow, of camera motion and object motion."""

import numpy as np
from scipy.ndimage import map_coordinates

from okfem_jax.datasets import synthetic_scenes

_SUPERSAMPLING = 3  # rendered at this many times the size, and averaged down


def render_frame_pair(seed, size=(128, 96), speed=3.0):
    """Return two noisy grey frames, and their flow [2, height, width] of about `speed` pixels."""
    rng, (width, height) = np.random.default_rng(seed), size
    y, x = (np.mgrid[: height * _SUPERSAMPLING, : width * _SUPERSAMPLING] + 0.5) / _SUPERSAMPLING
    points = x + 1j * y
    frames, flow = np.zeros((2, *x.shape)), np.zeros(x.shape, complex)
    for layer in range(3):  # the background, then two ellipses
        texture = synthetic_scenes.render_scene(10_000 + 3 * seed + layer).convert("L")
        texture = np.asarray(
            texture.resize((2 * _SUPERSAMPLING * width, 2 * _SUPERSAMPLING * height)), float
        )
        centre = complex(*(rng.uniform(0.2, 0.8, 2) * size))
        radii = rng.uniform(0.08, 0.3, 2) * height if layer else (np.inf, np.inf)
        layer_speed = speed * (1 if layer else 0.5 * (seed % 2))  # every other camera is fixed
        shift = complex(*rng.normal(0, layer_speed / 2**0.5, 2))
        transform = np.exp(
            complex(*rng.normal(0, 0.5 * layer_speed / width, 2))
        )  # a zoom and a rotation
        for time, offset in enumerate((points - centre, (points - centre - shift) / transform)):
            covered = np.hypot(offset.real / radii[0], offset.imag / radii[1]) < 1
            coordinates = _SUPERSAMPLING * (offset + complex(width, height))
            sampled = map_coordinates(
                texture, [coordinates.imag, coordinates.real], order=1, mode="mirror"
            )
            frames[time][covered] = sampled[covered]
            if time == 0:
                flow[covered] = (offset * (transform - 1) + shift)[covered]

    def downsample_values(values):
        return values.reshape(-1, height, _SUPERSAMPLING, width, _SUPERSAMPLING).mean(axis=(2, 4))

    source, target = (downsample_values(frames) + rng.normal(0, 2, (2, height, width))).clip(0, 255)
    flow = downsample_values(np.stack([flow.real, flow.imag]))
    return source.round().astype(np.uint8), target.round().astype(np.uint8), flow
