"""A small network that distinguishes cuts, gradual transitions and flashes from motion.

Its inputs are not pixels but features of how each frame differs from previous ones. These are
similar in rendered and real video, so it can be trained on rendered video alone.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

SIZE = 48, 32  # the width and height of its frames
RATE = 15.0  # frames per second
BEHIND = 16  # previous frames that a frame's features depend on
WINDOW, AHEAD = 25, 8  # the receptive field in frames, and its lookahead
FEATURE_COUNT = 65  # features per frame
_LAGS = 1, 2, 4, 8, BEHIND
_SEARCH_RADIUS, _BLOCK_SIZE = 3, 4  # of block matching, in pixels

Images = Float[Array, "time channels height width"]


class Transition(NamedTuple):
    """The probability of each transition type at a frame."""

    cut: float  # it is the first of a new shot
    gradual: float  # it is part of a fade, dissolve or wipe
    flash: float


def _average_pixels(values: Float[Array, "time *pixels"]) -> Float[Array, " time"]:
    return values.reshape(len(values), -1).mean(axis=1)


def _downsample_images(images: Images, factor: int) -> Float[Array, "time channels rows columns"]:
    time, channels, height, width = images.shape
    return images.reshape(time, channels, height // factor, factor, width // factor, factor).mean(
        axis=(3, 5)
    )


def _standardize_images(images: Images) -> Images:
    """Remove brightness and contrast."""
    centred = images - images.mean(axis=(2, 3), keepdims=True)
    return centred * jax.lax.rsqrt(_average_pixels(centred**2) + 2e-4)[:, None, None, None]


def _compute_gradients(grey: Images) -> Float[Array, "time 2 rows columns"]:
    corner = grey[..., 1:, 1:]
    return jnp.concatenate([corner - grey[..., 1:, :-1], corner - grey[..., :-1, 1:]], axis=1)


def _compute_histograms(colour: Images) -> Float[Array, "time 4 5 5 5"]:
    """Return a soft histogram of the colours in each of four bands."""
    bands = 4 * jnp.sqrt(colour).reshape(len(colour), 3, 4, 1, -1)
    red, green, blue = jnp.maximum(1 - jnp.abs(bands - jnp.arange(5)[:, None]), 0).swapaxes(0, 1)
    return jnp.einsum("tqrp,tqgp,tqbp->tqrgb", red, green, blue) / bands.shape[-1]


def _average_blocks(images: Images) -> Float[Array, "time channels blocks"]:
    """Average each block. As one matmul, this is several times faster on a CPU."""
    factors = (
        np.eye(length // _BLOCK_SIZE).repeat(_BLOCK_SIZE, axis=0) for length in images.shape[2:]
    )
    return images.reshape(*images.shape[:2], -1) @ (np.kron(*factors) / _BLOCK_SIZE**2)


def _compute_match_residuals(current: Images, previous: Images) -> list[Float[Array, " time"]]:
    """Return the residual differences after per-block and global motion compensation."""
    height, width = current.shape[2:]
    padded = jnp.pad(
        previous,
        ((0, 0), (0, 0), (_SEARCH_RADIUS, _SEARCH_RADIUS), (_SEARCH_RADIUS, _SEARCH_RADIUS)),
        "edge",
    )
    shifts = range(2 * _SEARCH_RADIUS + 1)
    rows = jnp.concatenate([padded[:, :, y : y + height] for y in shifts], axis=1)
    shifted = jnp.concatenate([rows[..., x : x + width] for x in shifts], axis=1)
    costs = _average_blocks(jnp.abs(shifted - current))
    min_costs = costs.min(axis=1)
    return [
        _average_pixels(min_costs),
        _average_pixels(jnp.sqrt(min_costs)) ** 2,
        costs.mean(axis=2).min(axis=1),
    ]


def _compute_flow_residuals(current: Images, previous: Images) -> list[Float[Array, " time"]]:
    """Return the difference, and its residual after per-block Lucas-Kanade compensation."""
    padded = jnp.pad((current + previous) / 2, ((0, 0), (0, 0), (1, 1), (1, 1)), "edge")
    x = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    y = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    t = current - previous
    products = jnp.concatenate([x * x, y * y, x * y, x * t, y * t, t * t], axis=1)
    xx, yy, xy, xt, yt, tt = _average_blocks(products).swapaxes(0, 1)
    xx, yy = 1.01 * xx + 1e-5, 1.01 * yy + 1e-5
    explained = (yy * xt**2 - 2 * xy * xt * yt + xx * yt**2) / (xx * yy - xy**2)
    return [
        _average_pixels(jnp.sqrt(tt)),
        _average_pixels(jnp.sqrt(jnp.maximum(tt - explained, 0))),
    ]


def compute_features(frames: UInt8[Array, "time height width 3"]) -> Float[Array, "later clues"]:
    """Describe each frame after the first `BEHIND` by how it differs from those before it."""
    fine = frames.transpose(0, 3, 1, 2).astype(jnp.float32) / 255
    colour = _downsample_images(fine, 2)
    grey = colour.mean(axis=1, keepdims=True)
    detail = _compute_gradients(fine.mean(axis=1, keepdims=True))
    standardized, edges, histograms = (
        _standardize_images(colour),
        _standardize_images(detail),
        _compute_histograms(colour),
    )

    directions = detail * jax.lax.rsqrt(jnp.square(detail).sum(axis=1, keepdims=True) + 2e-4)
    directions -= directions.mean(axis=(2, 3), keepdims=True)

    def get_lagged(values: Array, lag: int = 0) -> Array:
        return values[BEHIND - lag : len(values) - lag]

    brightness = _average_pixels(get_lagged(grey))
    features = [
        brightness,
        1 - brightness,
        get_lagged(grey).std(axis=(1, 2, 3)),
        _average_pixels(get_lagged(detail) ** 2) ** 0.5,
    ]
    for lag in _LAGS:
        change = jnp.abs(get_lagged(colour) - get_lagged(colour, lag))
        features += [_average_pixels(change), _average_pixels(jnp.sqrt(change)) ** 2]
        features += [jnp.abs(brightness - _average_pixels(get_lagged(grey, lag)))]
        features += [
            _average_pixels(jnp.abs(get_lagged(values) - get_lagged(values, lag)))
            for values in (standardized, edges, 30 * histograms)
        ]
        # Edge persistence distinguishes a passing object from a wipe.
        agreement = get_lagged(directions) * get_lagged(directions, lag)
        features += [
            1
            - _average_pixels(agreement)
            / (
                _average_pixels(get_lagged(directions) ** 2 + get_lagged(directions, lag) ** 2) / 2
                + 1e-3
            )
        ]
        if 2 * lag <= BEHIND:
            # In a transition each pixel lies between its end values; in a dissolve, halfway.
            older_step, newer_step = (
                get_lagged(colour, lag) - get_lagged(colour, 2 * lag),
                get_lagged(colour) - get_lagged(colour, lag),
            )
            overshoot = jnp.abs(older_step) + jnp.abs(newer_step) - jnp.abs(older_step + newer_step)
            features += [
                _average_pixels(overshoot),
                _average_pixels(jnp.abs(older_step - newer_step)),
            ]
    for lag in (1, 4):
        features += _compute_match_residuals(get_lagged(grey), get_lagged(grey, lag))
    coarse = _downsample_images(grey, 2)
    for lag in (2, 8):
        features += _compute_match_residuals(get_lagged(coarse), get_lagged(coarse, lag))
    for lag in (1, 2, 4):
        features += _compute_flow_residuals(get_lagged(grey), get_lagged(grey, lag))
    return jnp.log(jnp.stack(features, axis=1) + 3e-3) / 2 + 1.5


class TransitionNetwork(nn.Module):
    """Predicts the `Transition` logits from each window of `WINDOW` frames' features."""

    @nn.compact
    def __call__(
        self, features: Float[Array, "*batch time clues"]
    ) -> Float[Array, "*batch later 3"]:
        """Return the logits of the frame that is `AHEAD` before the end of each window."""
        hidden = nn.gelu(nn.Dense(40)(nn.gelu(nn.Dense(64)(features))))
        hidden = nn.gelu(nn.Conv(40, (5,), padding="VALID")(hidden))
        hidden = nn.gelu(nn.Conv(48, (5,), kernel_dilation=5, padding="VALID")(hidden))
        return nn.Dense(len(Transition._fields))(nn.gelu(nn.Dense(48)(hidden)))
