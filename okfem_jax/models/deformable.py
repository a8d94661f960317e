"""Deformable convolution by gather. Offsets are (dy, dx) in cells, and outside the map is zero."""

import itertools

import jax.numpy as jnp
from jaxtyping import Array, Float

from video_jax.networks.convolution import convolve


def sample_bilinear(
    values: Float[Array, "batch height width channels"],
    coordinates: Float[Array, "batch *points 2"],
) -> Float[Array, "batch *points channels"]:
    """Sample `values` bilinearly at `coordinates`, which are (y, x)."""
    batch, height, width, channels = values.shape
    flat, corner = values.reshape(-1, channels), jnp.floor(coordinates)
    row_offset = (jnp.arange(batch) * height * width).reshape(batch, *[1] * (coordinates.ndim - 2))
    fraction = coordinates - corner
    result = jnp.zeros((), values.dtype)
    for dy, dx in itertools.product((0, 1), repeat=2):
        y, x = corner[..., 0] + dy, corner[..., 1] + dx
        weight = fraction[..., 0] if dy else 1 - fraction[..., 0]
        weight *= fraction[..., 1] if dx else 1 - fraction[..., 1]
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        row = row_offset + jnp.where(inside, y * width + x, 0).astype(jnp.int32)
        result += jnp.where(inside, weight, 0)[..., None] * jnp.take(flat, row, axis=0, mode="clip")
    return result


def _make_grid(height: int, width: int) -> Float[Array, "height width 2"]:
    return jnp.stack(jnp.indices((height, width), jnp.float32), axis=-1)


def warp_values(
    values: Float[Array, "batch height width channels"],
    offsets: Float[Array, "batch height width 2"],
) -> Float[Array, "batch height width channels"]:
    """Replace the value at each position by the one that its offset points to."""
    return sample_bilinear(values, _make_grid(*values.shape[1:3]) + offsets)


def convolve_deformable(
    values: Float[Array, "batch height width inputs"],
    offsets: Float[Array, "batch height width taps 2"],
    kernel: Float[Array, "size size inputs outputs"],
    dilation: int = 1,
) -> Float[Array, "batch height width outputs"]:
    """Convolve `values` with `kernel` at `dilation`, with `offsets` per output position and tap.

    The stride is 1 and the size is preserved. This general form is the reference for the local one.
    """
    size = len(kernel)
    taps = dilation * (_make_grid(size, size).reshape(-1, 2) - size // 2)
    samples = sample_bilinear(values, _make_grid(*values.shape[1:3])[:, :, None] + taps + offsets)
    return samples.reshape(*samples.shape[:3], -1) @ kernel.reshape(-1, kernel.shape[-1])


def convolve_locally_consistent(
    values: Float[Array, "batch height width inputs"],
    offsets: Float[Array, "batch height width 2"],
    kernel: Float[Array, "size size inputs outputs"],
    dilation: int = 1,
) -> Float[Array, "batch height width outputs"]:
    """Convolve `values` with `kernel` at `dilation`, with `offsets` per input position (LCDC).

    This is one warp and an ordinary convolution, so it samples once per position, not once per tap.
    """
    return convolve(warp_values(values, offsets), kernel, (1, 1), dilation)
