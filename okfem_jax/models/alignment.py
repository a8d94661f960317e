"""Compensation for camera shake, exposure and white balance, which are not content changes."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

MAX_SHIFT = 4  # pixels; a larger shift is camera motion, not shake

Frames = Float[Array, "batch height width 3"]
Grey = Float[Array, "batch height width"]


def compute_gradients(grey: Grey) -> tuple[Grey, Grey]:
    """Return the vertical and horizontal central differences of `grey`."""
    padded = jnp.pad(grey, ((0, 0), (1, 1), (1, 1)), "edge")
    return padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1], padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2]


def _compute_spectrum(frames: Frames) -> Complex[Array, "batch height width"]:
    """Return the spectrum of edge directions, so that a match depends on area, not contrast."""
    dy, dx = compute_gradients(frames.mean(axis=-1))
    scale = jax.lax.rsqrt(dy**2 + dx**2 + 4e-4)
    return jnp.fft.fft2(jax.lax.complex(dy * scale, dx * scale))


def _make_shift_matrix(
    shift: Float[Array, " batch"], length: int
) -> Float[Array, "batch length length"]:
    source = jnp.clip(jnp.arange(length) - shift[:, None], 0, length - 1)
    return jnp.maximum(1 - jnp.abs(source[..., None] - jnp.arange(length)), 0)


def align_frames(reference: Frames, target: Frames) -> Frames:
    """Shift `reference` onto `target`, by the peak of their correlation."""
    batch, height, width, _ = reference.shape
    lags = jnp.arange(-MAX_SHIFT - 1, MAX_SHIFT + 2)
    correlation = jnp.fft.ifft2(
        _compute_spectrum(target) * _compute_spectrum(reference).conj()
    ).real[:, lags][:, :, lags]
    # The small distance penalty gives a blank frame zero shift.
    penalized = correlation[:, 1:-1, 1:-1] - 1e-3 * (lags[1:-1, None] ** 2 + lags[1:-1] ** 2)
    y, x = (
        i + 1 for i in jnp.divmod(penalized.reshape(batch, -1).argmax(axis=1), 2 * MAX_SHIFT + 1)
    )
    rows = jnp.arange(batch)

    def interpolate_peak(before: Array, after: Array) -> Array:
        curvature = jnp.maximum(2 * correlation[rows, y, x] - before - after, 1e-3)
        return jnp.clip((after - before) / (2 * curvature), -0.5, 0.5)

    dy = lags[y] + interpolate_peak(correlation[rows, y - 1, x], correlation[rows, y + 1, x])
    dx = lags[x] + interpolate_peak(correlation[rows, y, x - 1], correlation[rows, y, x + 1])
    shifted = jnp.einsum("byi,bixc->byxc", _make_shift_matrix(dy, height), reference)
    return jnp.einsum("bxj,byjc->byxc", _make_shift_matrix(dx, width), shifted)


def match_lighting(reference: Frames, target: Frames) -> Frames:
    """Give each channel of `reference` the mean and standard deviation that it has in `target`."""
    (old_mean, old_std), (new_mean, new_std) = (
        (frames.mean(axis=(1, 2), keepdims=True), frames.std(axis=(1, 2), keepdims=True) + 0.02)
        for frames in (reference, target)
    )
    return (reference - old_mean) * (new_std / old_std) + new_mean
