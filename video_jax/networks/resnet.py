"""ResNets for images and for clips, with the layer names of timm and torchvision."""

import functools
from collections.abc import Collection

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

from video_jax.errors import InputError
from video_jax.networks.convolution import Maps, convolve
from video_jax.networks.torch_layout import reject_unused_tensors

BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}

_TENSOR_PATTERN = (  # the classifier's are accepted but unused
    r"(layer[1-4]\.\d+\.)?(conv\d\.weight|(bn\d|downsample\.1)\.\w+|downsample\.0\.weight)|fc\..*"
)

Mask = Bool[Array, " batch"] | None  # in training, the rows that are not padding; else None

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def normalize_pixels(
    frames: UInt8[Array, "*batch 3"] | Float[Array, "*batch 3"],
    mean: tuple[float, ...] = IMAGENET_MEAN,
    std: tuple[float, ...] = IMAGENET_STD,
) -> Float[Array, "*batch 3"]:
    """Standardise `frames` in [0, 255] by a network's `mean` and `std`, which are in [0, 1]."""
    return (frames.astype(jnp.float32) / 255 - jnp.array(mean)) / jnp.array(std)


def apply_batch_norm(values: Maps, name: str, mask: Mask, epsilon: float) -> Maps:
    """Apply the batch normalisation layer `name` to `values`, adding `epsilon` to the variance.

    It uses the statistics of the rows in `mask` on all devices, or if that is None the stored ones.
    """
    layer = nn.BatchNorm(mask is None, momentum=0.9, epsilon=epsilon, name=name)
    return layer(values, mask=None if mask is None else mask.reshape(-1, *[1] * (values.ndim - 1)))


def infer_depth(names: Collection[str], source: object) -> int:
    """Return the depth of the ResNet that a state dict with these keys belongs to."""
    layers = {tuple(name.split(".")[:3]) for name in names}
    blocks = tuple(
        sum(k[0] == f"layer{n}" and k[2] == "conv1" for k in layers) for n in (1, 2, 3, 4)
    )
    bottleneck = ("layer1", "0", "conv3") in layers
    for depth, counts in BLOCKS.items():
        if counts == blocks and (depth >= 50) == bottleneck:
            reject_unused_tensors(names, _TENSOR_PATTERN, source)
            return depth
    raise InputError(f"{source}: not the weights of a ResNet-{', -'.join(map(str, BLOCKS))}")


def apply_max_pool(
    values: Float[Array, "batch *space channels"],
) -> Float[Array, "batch ... channels"]:
    """Pool values after a ReLU with size 3 and stride 2. On a CPU, slicing is faster than XLA's."""
    for axis in range(values.ndim - 2, 0, -1):
        padded = jnp.pad(values, [(1, 1) if a == axis else (0, 0) for a in range(values.ndim)])
        length = values.shape[axis]
        taps = (jax.lax.slice_in_dim(padded, i, i + length, 2, axis) for i in range(3))
        values = functools.reduce(jnp.maximum, taps)
    return values


class Conv(nn.Module):
    """A convolution with symmetric padding and no bias, in two or three dimensions."""

    channels: int
    size: int
    stride: int | tuple[int, ...]

    @nn.compact
    def __call__(
        self, values: Float[Array, "batch *space inputs"]
    ) -> Float[Array, "batch ... outputs"]:
        """Convolve over every axis between the batch and the channels."""
        spatial_shape = values.shape[1:-1]
        shape = *[self.size] * len(spatial_shape), values.shape[-1], self.channels
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        strides = tuple(np.broadcast_to(self.stride, len(spatial_shape)).tolist())
        return convolve(values, kernel, strides)


class ResNet(nn.Module):
    """A ResNet without its classifier. It is 3-D if its inputs are clips."""

    depth: int
    padded_shortcuts: bool = False  # "type A": zero channels in place of a projection

    @nn.compact
    def __call__(
        self, inputs: Float[Array, "batch *space channels"], mask: Mask = None
    ) -> list[Float[Array, "batch ... channels"]]:
        """Return each stage's output. A `mask` of the valid rows selects batch statistics."""
        stem_stride = (1, 2, 2)[-(inputs.ndim - 2) :]  # no temporal stride
        values = self.apply_convolution(inputs, "conv1", 64, 7, stem_stride)
        values = apply_max_pool(nn.relu(self.apply_norm(values, "bn1", mask)))
        outputs = []
        for stage in range(4):
            for block in range(BLOCKS[self.depth][stage]):
                stride = self.get_stride(stage) if block == 0 else 1
                name = f"layer{stage + 1}.{block}"
                values = self.apply_block(values, name, 64 << stage, stride, mask)
            outputs.append(values)
        return outputs

    def get_stride(self, stage: int) -> int:
        """Return the stride of a stage's first block."""
        return 2 if stage else 1

    def apply_block(self, inputs: Maps, name: str, width: int, stride: int, mask: Mask) -> Maps:
        """Apply the residual block `name` of `width` and `stride` to `inputs`, with row `mask`."""
        layer_specs = [(width, 3, stride), (width, 3, 1)]
        if self.depth >= 50:
            layer_specs = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        values = inputs
        for layer_number, layer in enumerate(layer_specs, 1):
            values = nn.relu(values) if layer_number > 1 else values
            values = self.apply_convolution(values, f"{name}.conv{layer_number}", *layer)
            values = self.apply_norm(values, f"{name}.bn{layer_number}", mask)
        channels = values.shape[-1]
        if stride > 1 or inputs.shape[-1] != channels:
            inputs = inputs[:, *[slice(None, None, stride)] * (inputs.ndim - 2)]
            if self.padded_shortcuts:
                channel_padding = (0, channels - inputs.shape[-1])
                inputs = jnp.pad(inputs, [*[(0, 0)] * (inputs.ndim - 1), channel_padding])
            else:
                inputs = self.apply_convolution(inputs, f"{name}.downsample.0", channels, 1, 1)
                inputs = self.apply_norm(inputs, f"{name}.downsample.1", mask)
        return nn.relu(inputs + values)

    def apply_convolution(
        self, values: Maps, name: str, channels: int, size: int, stride: int | tuple[int, ...]
    ) -> Maps:
        """Convolve `values` to `channels` with the layer `name`, of kernel `size` and `stride`."""
        return Conv(channels, size, stride, name=name)(values)

    def apply_norm(self, values: Maps, name: str, mask: Mask) -> Maps:
        """Apply the batch normalisation `name` to `values`, with row `mask`."""
        return apply_batch_norm(values, name, mask, epsilon=1e-5)
