"""A keyframe module that is small enough to bundle, and faster than the video decoder.

Like the paper's, it predicts an offset field for each frame and gates on a learnt threshold. It
also compares the frame with the last keyframe, so that slow drift is detected and steady motion
does not give a run of near-duplicates.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from okfem_jax.models import alignment
from okfem_jax.models.gate import Encoding, KeyframeLogits, ThresholdGate, compute_motion

CELL = 4  # the side of a cell, in pixels
_WIDTH = 32


def _space_to_depth(
    pixels: Float[Array, "batch height width channels"],
) -> Float[Array, "batch rows columns size"]:
    """Rearrange each cell's pixels as channels, so that a strided convolution is one matmul."""
    batch, height, width, _ = pixels.shape
    split = pixels.reshape(batch, height // CELL, CELL, width // CELL, -1).swapaxes(2, 3)
    return split.reshape(batch, height // CELL, width // CELL, -1)


def _compress_range(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Compress values by about their square root, so that small and large ones stay in range."""
    return 2 * values * jax.lax.rsqrt(jnp.abs(values) + 0.02)


class CompactModule(nn.Module):
    """The layers of the compact module."""

    pixelwise: bool

    def setup(self) -> None:
        """Create the layers."""
        self.stem, self.context = nn.Dense(24), nn.Conv(24, (3, 3))
        self.offsets = nn.Dense(2)
        self.compare = nn.Dense(_WIDTH)
        self.around = nn.Conv(_WIDTH, (3, 3))
        self.overall = nn.Dense(_WIDTH)
        self.maps = nn.Dense(len(KeyframeLogits._fields))
        self.gate = ThresholdGate(self.pixelwise)

    def encode(self, frames: UInt8[Array, "batch height width 3"]) -> Encoding:
        """Predict each frame's offset field D(t), and keep its pixels for comparison."""
        frame = frames.astype(jnp.float32) / 255
        dy, dx = alignment.compute_gradients(frame.mean(axis=-1))
        scale = jax.lax.rsqrt(dy**2 + dx**2 + 2e-3)
        cells = _space_to_depth(jnp.stack([dy * scale, dx * scale], axis=-1))
        # Not ReLU: early training pushes the field towards zero, which would kill every unit.
        hidden = jnp.tanh(self.context(jnp.tanh(self.stem(cells))))
        return Encoding(self.offsets(hidden) / CELL, frame)

    def score(self, current: Encoding, previous: Encoding, keyframe: Encoding) -> KeyframeLogits:
        """Score `current` by r(t), and by its differences from `previous` and `keyframe`."""
        assert not (current.frame is None or previous.frame is None or keyframe.frame is None)
        targets = jnp.concatenate([current.frame] * 2)
        references = jnp.concatenate([keyframe.frame, previous.frame])
        relit = alignment.match_lighting(references, targets)
        aligned = alignment.align_frames(relit, targets)
        difference = targets - aligned
        # Edge strength lets the network discount misalignment. Its change separates an object that
        # enters from one that leaves.
        new_edges, old_edges = (
            jnp.hypot(*alignment.compute_gradients(p.mean(axis=-1))) for p in (targets, aligned)
        )
        colour = jnp.abs(difference - difference.mean(axis=-1, keepdims=True)).sum(axis=-1)
        features = [
            difference.mean(axis=-1),
            colour,
            jnp.abs(targets - relit).mean(axis=-1),
            new_edges - old_edges,
            old_edges,
        ]
        features.insert(0, jnp.abs(features[0]))
        pair = _space_to_depth(_compress_range(jnp.stack(features, axis=-1)))
        motion_norm = CELL * compute_motion(current, previous)[..., None]
        hidden = nn.relu(self.compare(jnp.concatenate([*jnp.split(pair, 2), motion_norm], axis=-1)))
        overall = self.overall(hidden.mean(axis=(1, 2), keepdims=True))
        maps = self.maps(nn.relu(self.around(hidden) + overall))
        if self.pixelwise:
            maps = jnp.exp(8 * jnp.tanh(maps / 8))  # a few cells can then outweigh the rest
        return KeyframeLogits(*self.gate(maps).T)
