"""One stream of I3D (Carreira and Zisserman, 2017), named as in piergiaj/pytorch-i3d."""

import functools
from collections.abc import Mapping

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from video_jax.networks.convolution import Maps
from video_jax.networks.resnet import Mask, apply_batch_norm

FRAMES = 16
STEM = "Conv3d_1a_7x7.conv3d.weight"  # the key of its first tensor
PIXELS = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)  # mean and standard deviation: inputs run from -1 to 1

_BLOCKS = {  # channels of b0, b1a, b1b, b2a, b2b and b3b
    "Mixed_3b": (64, 96, 128, 16, 32, 32),
    "Mixed_3c": (128, 128, 192, 32, 96, 64),
    "Mixed_4b": (192, 96, 208, 16, 48, 64),
    "Mixed_4c": (160, 112, 224, 24, 64, 64),
    "Mixed_4d": (128, 128, 256, 24, 64, 64),
    "Mixed_4e": (112, 144, 288, 32, 64, 64),
    "Mixed_4f": (256, 160, 320, 32, 128, 128),
    "Mixed_5b": (256, 160, 320, 32, 128, 128),
    "Mixed_5c": (384, 192, 384, 48, 128, 128),
}
_POOL_BEFORE = {"Mixed_4b": 3, "Mixed_5b": 2}

_Conv = functools.partial(nn.Conv, use_bias=False, kernel_init=nn.initializers.he_normal())


def is_i3d(tensors: Mapping[str, np.ndarray]) -> bool:
    """Return whether `tensors` are I3D's weights."""
    return STEM in tensors


class I3d(nn.Module):
    """Maps a clip to 1024 features, averaged over time and space."""

    @nn.compact
    def __call__(
        self, clips: Float[Array, "batch time height width channels"], mask: Mask = None
    ) -> Float[Array, "batch 1024"]:
        """Return each clip's features. A `mask` of the valid rows selects batch statistics."""

        def apply_unit(values: Maps, name: str, channels: int, size: int, stride: int = 1) -> Maps:
            layer = _Conv(channels, (size,) * 3, stride, name=f"{name}.conv3d")
            return nn.relu(apply_batch_norm(layer(values), f"{name}.bn", mask, epsilon=1e-3))

        values = apply_unit(clips, "Conv3d_1a_7x7", 64, 7, 2)
        values = nn.max_pool(values, (1, 3, 3), (1, 2, 2), "SAME")
        values = apply_unit(apply_unit(values, "Conv3d_2b_1x1", 64, 1), "Conv3d_2c_3x3", 192, 3)
        values = nn.max_pool(values, (1, 3, 3), (1, 2, 2), "SAME")
        for name, widths in _BLOCKS.items():
            if size := _POOL_BEFORE.get(name):
                values = nn.max_pool(values, (size,) * 3, (2, 2, 2), "SAME")
            b0 = apply_unit(values, f"{name}.b0", widths[0], 1)
            b1 = apply_unit(values, f"{name}.b1a", widths[1], 1)
            b1 = apply_unit(b1, f"{name}.b1b", widths[2], 3)
            b2 = apply_unit(values, f"{name}.b2a", widths[3], 1)
            b2 = apply_unit(b2, f"{name}.b2b", widths[4], 3)
            b3 = nn.max_pool(values, (3, 3, 3), padding="SAME")
            b3 = apply_unit(b3, f"{name}.b3b", widths[5], 1)
            values = jnp.concatenate([b0, b1, b2, b3], axis=-1)
        return values.mean(axis=(1, 2, 3))
