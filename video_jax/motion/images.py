"""Filtering, resizing and warping batches of grey images, for both flow methods."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_MIN_SIDE_LENGTH = 12  # pixels; the shortest side in the pyramid

Images = Float[Array, "*batch height width"]
Flow = Float[Array, "2 batch height width"]  # rightwards and downwards


def blur_images(
    images: Images, sigma: float, shape: tuple[int, ...] | None = None
) -> Float[Array, "*batch _new_height _new_width"]:
    """Blur `images` by a Gaussian of `sigma` input pixels; resample to `shape` (height, width)."""

    def build_matrix(input_size: int, output_size: int) -> np.ndarray:
        weights = np.exp(-0.5 * np.square(_compute_offsets(input_size, output_size) / sigma))
        return np.where(weights > 1e-4, weights, 0)  # smaller numbers are slow to multiply

    matrices = map(build_matrix, images.shape[-2:], shape or images.shape[-2:])
    return _apply_separable(images, *matrices)


def resize_bilinear(
    images: Images, shape: tuple[int, ...]
) -> Float[Array, "*batch _new_height _new_width"]:
    """Resample bilinearly to `shape` (height, width)."""
    offsets = map(_compute_offsets, images.shape[-2:], shape)
    return _apply_separable(images, *((1 - np.abs(offset)).clip(0) for offset in offsets))


def build_pyramid(images: Images) -> list[Array]:
    """Return `images` at sizes that double, from the coarsest to the original."""
    levels = [images]
    while min(shape := levels[-1].shape[-2:]) >= 2 * _MIN_SIDE_LENGTH:
        levels.append(blur_images(levels[-1], 1.0, (shape[0] // 2, shape[1] // 2)))
    return levels[::-1]


def compute_gradients(images: Float[Array, "batch height width"]) -> Flow:
    """Return the horizontal and vertical central differences."""
    padded = jnp.pad(images, ((0, 0), (1, 1), (1, 1)), mode="edge")
    dx = padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2]
    return jnp.stack([dx, padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]]) / 2


def warp_images(
    images: Float[Array, "batch height width"], flow: Flow
) -> tuple[Float[Array, "batch height width"], Array]:
    """Sample `images` bilinearly at the offsets in `flow`, and return an in-bounds mask too."""
    batch, height, width = images.shape
    x, y = flow[0] + jnp.arange(width), flow[1] + jnp.arange(height)[:, None]
    inside = (x > -0.5) & (x < width - 0.5) & (y > -0.5) & (y < height - 0.5)
    x, y = x.clip(0, width - 1.001), y.clip(0, height - 1.001)
    column, row = x.astype(jnp.int32), y.astype(jnp.int32)
    top_left = (jnp.arange(batch)[:, None, None] * height + row) * width + column
    flat = images.ravel()

    def interpolate_row(index: Array) -> Array:
        left, right = (
            flat.at[flat_index].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for flat_index in (index, index + 1)
        )
        return left + (x - column) * (right - left)

    upper, lower = interpolate_row(top_left), interpolate_row(top_left + width)
    return upper + (y - row) * (lower - upper), inside


def _compute_offsets(input_size: int, output_size: int) -> Float[np.ndarray, "new old"]:
    """Return each input pixel's offset from each output pixel's centre, in input pixels."""
    centres = (np.arange(output_size)[:, None] + 0.5) * input_size / output_size - 0.5
    return np.arange(input_size) - centres


def _apply_separable(images: Images, vertical: np.ndarray, horizontal: np.ndarray) -> Array:
    # On small images two matrix products are several times faster than a convolution.
    vertical, horizontal = (
        (m / m.sum(axis=1, keepdims=True)).astype(np.float32) for m in (vertical, horizontal)
    )
    with jax.default_matmul_precision("highest"):
        if len(horizontal) <= horizontal.shape[1]:
            return ((images @ horizontal.T).swapaxes(-1, -2) @ vertical.T).swapaxes(-1, -2)
        return (images.swapaxes(-1, -2) @ vertical.T).swapaxes(-1, -2) @ horizontal.T
