"""The paper's keyframe module: a ResNet-50 with a locally consistent deformable last stage."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from okfem_jax.models.deformable import convolve_locally_consistent
from okfem_jax.models.gate import NEVER, Encoding, KeyframeLogits, ThresholdGate, compute_motion
from video_jax.networks import resnet
from video_jax.networks.convolution import Maps

_DILATION = 2


class LocalConv(nn.Module):
    """A dilated 3x3 locally consistent deformable convolution."""

    channels: int

    @nn.compact
    def __call__(
        self,
        values: Float[Array, "batch height width inputs"],
        offsets: Float[Array, "batch height width 2"],
    ) -> Float[Array, "batch height width outputs"]:
        """Convolve `values` as `offsets` deform them."""
        shape = 3, 3, values.shape[-1], self.channels
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        return convolve_locally_consistent(values, offsets, kernel, _DILATION)


class LcdcResNet(resnet.ResNet):
    """A ResNet whose last stage is deformable, and passes its offset fields to `collect`."""

    collect: Callable[[Array], None] = lambda offsets: None

    def get_stride(self, stage: int) -> int:
        """Return a stage's stride. The last stage keeps its resolution."""
        return 1 if stage == 3 else super().get_stride(stage)

    def apply_convolution(
        self,
        values: Maps,
        name: str,
        channels: int,
        size: int,
        stride: int | tuple[int, ...],
    ) -> Maps:
        """Convolve `values` to `channels` with the layer `name`, of kernel `size` and `stride`.

        The 3x3 layers of the last stage are deformable.
        """
        if not (name.startswith("layer4.") and size == 3):
            return super().apply_convolution(values, name, channels, size, stride)
        # LCDC starts offsets at zero, but then r(t) would be 0 everywhere and have no gradient.
        initializer = nn.initializers.normal(1e-3)
        offsets = nn.Conv(
            2, (3, 3), kernel_dilation=_DILATION, kernel_init=initializer, name=f"{name}.offsets"
        )(values)
        self.collect(offsets)
        return LocalConv(channels, name=name)(values, offsets)


class PaperModule(nn.Module):
    """The layers of the paper's module (Sec. 3.1)."""

    pixelwise: bool

    def setup(self) -> None:
        """Create the threshold kernel."""
        self.gate = ThresholdGate(self.pixelwise)

    @nn.compact
    def encode(self, frames: UInt8[Array, "batch height width 3"]) -> Encoding:
        """Return D(t), the mean of the three offset fields. Batch statistics stay frozen."""
        fields: list[Array] = []
        LcdcResNet(50, collect=fields.append, name="backbone")(resnet.normalize_pixels(frames))
        return Encoding(jnp.mean(jnp.stack(fields), axis=0))

    def score(self, current: Encoding, previous: Encoding, keyframe: Encoding) -> KeyframeLogits:
        """Return S(t) from `current` and `previous`. It ignores `keyframe` and detects no cuts."""
        score = self.gate(compute_motion(current, previous)[..., None])[:, 0]
        return KeyframeLogits(score, jnp.full_like(score, NEVER), score)
