"""Fast dense optical flow: Lucas-Kanade on a grid of cells, from coarse to fine.

Each cell gets the displacement that best fits its window, regularised towards its neighbours where
the window has little texture (Bruhn, Weickert and Schnörr, 2005).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from video_jax.motion.images import (
    Flow,
    Images,
    blur_images,
    build_pyramid,
    compute_gradients,
    resize_bilinear,
    warp_images,
)

CELL = 4  # side length in pixels
CUT = 0.45  # a frame pair with a larger mismatch is a shot cut, and not motion
_WARPS, _FINEST_WARPS = 3, 1
_WINDOW = 2.0  # pixels; the standard deviation of a cell's window
_SMOOTHNESS = 0.02
_NOISE = 3.0  # grey levels; weaker texture is not amplified

Frames = Float[Array, "streams time height width"]


class FlowField(NamedTuple):
    """The flow of each cell, and its confidence. `pairs` is streams times pairs per stream."""

    flow: Float[Array, "2 pairs rows columns"]  # pixels, rightwards and downwards
    texture: Float[Array, "pairs rows columns"]  # from 0, where motion is unobservable, to 1
    mismatch: Float[Array, " pairs"]  # 0 if the flow explains the change; over 0.5 across a cut


def compute_dense_flow(frames: Frames) -> FlowField:
    """Estimate each cell's flow between consecutive `frames`, with grey levels in [0, 255]."""
    field = None
    for level in build_pyramid(frames):
        detail, (height, width) = _normalize_contrast(level), level.shape[-2:]
        source, target = (
            sequence.reshape(-1, height, width) for sequence in (detail[:, :-1], detail[:, 1:])
        )
        cell, warp_count = (CELL, _FINEST_WARPS) if level is frames else (CELL // 2, _WARPS)
        cells = height // cell, width // cell
        if field is None:
            flow = jnp.zeros((2, source.shape[0], *cells))
        else:
            flow = 2 * resize_bilinear(field.flow, cells)
        field = _refine_flow(source, target, flow, warp_count)
    assert field is not None
    return field


def _normalize_contrast(frames: Frames) -> Frames:
    """Subtract the local mean and normalise the contrast, for invariance to lighting."""
    shape = frames.shape[-2:]
    coarse = shape[0] // CELL, shape[1] // CELL
    detail = frames - resize_bilinear(blur_images(frames, 3.0, coarse), shape)
    energy = blur_images(jnp.square(detail), 5.0, coarse)
    return detail * resize_bilinear(jax.lax.rsqrt(energy + _NOISE**2), shape)


def _refine_flow(source: Images, target: Images, flow: Flow, warp_count: int) -> FlowField:
    cells = flow.shape[-2:]
    dx, dy = compute_gradients(source)
    xx, xy, yy = blur_images(jnp.stack([dx * dx, dx * dy, dy * dy]), _WINDOW, cells)
    a, d = xx + _SMOOTHNESS, yy + _SMOOTHNESS
    determinant = a * d - xy * xy

    def update_flow(_: int, carry: tuple[Flow, Array]) -> tuple[Flow, Array]:
        flow = carry[0]
        u, v = dense = resize_bilinear(flow, source.shape[-2:])
        aligned, inside = warp_images(target, dense)
        error = jnp.where(inside, aligned - source, 0)
        # The flow along the gradient that would cancel the error, with outliers capped.
        projected = dx * u + dy * v - error.clip(-1, 1)
        evidence = blur_images(jnp.stack([dx * projected, dy * projected]), _WINDOW, cells)
        for _ in range(2):
            p, q = evidence + _SMOOTHNESS * blur_images(flow, 1.0)
            flow = jnp.stack([d * p - xy * q, a * q - xy * p]) / determinant
        return flow, jnp.square(error).mean(axis=(1, 2))

    flow, error = jax.lax.fori_loop(0, warp_count, update_flow, (flow, jnp.zeros(source.shape[0])))
    energy = (jnp.square(source) + jnp.square(target)).mean(axis=(1, 2))
    return FlowField(flow, (xx + yy) / (a + d), error / (energy + 0.1))
