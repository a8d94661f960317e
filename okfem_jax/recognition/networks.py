"""The recognizer's network: from a clip's keyframes, or their cached features, to its class."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, UInt8

from okfem_jax.models.deformable import warp_values
from okfem_jax.recognition import itts
from video_jax.networks import i3d, resnet
from video_jax.networks.dropout import Dropout
from video_jax.networks.resnet import Mask


class Keyframes(NamedTuple):
    """Keyframes, each paired with the frame before it. Without offsets, raw frames are used."""

    frames: UInt8[Array, "*batch time pair height width 3"]
    offsets: Float[Array, "*batch time pair rows columns 2"] | None


def _initialize_half_identity(key: Array, shape: tuple[int, ...], dtype: jnp.dtype) -> Array:
    """Initialise W so that K_fa starts as an image, to which pretrained classifiers apply."""
    return jnp.zeros(shape, dtype).at[1, 1].set(jnp.eye(3) / 2)


class KeyFeatures(nn.Module):
    """Computes the key motion K_fm (Eq. 4) and key appearance K_fa (Eq. 5) of keyframes."""

    offset_pixels: float = 0.0  # how far an offset of 1 moves a pixel; 0 for one cell of D

    @nn.compact
    def __call__(
        self,
        frames: Float[Array, "batch time pair height width 3"],
        offsets: Float[Array, "batch time pair rows columns 2"],
    ) -> tuple[
        Float[Array, "batch time height width 3"], Float[Array, "batch time height width 2"]
    ]:
        """Return K_fa = y(t) + y(t-1) and K_fm = r(t), both at the frame's size."""
        cell = self.offset_pixels or jnp.array(frames.shape[3:5]) / jnp.array(offsets.shape[3:5])
        fields = jax.image.resize(offsets.astype(jnp.float32), (*frames.shape[:5], 2), "bilinear")
        flat = (array.reshape(-1, *array.shape[3:]) for array in (frames, fields * cell))
        warped = warp_values(*flat).reshape(frames.shape).sum(axis=2)  # W is linear, so add first
        kernel = nn.Conv(3, (3, 3), use_bias=False, kernel_init=_initialize_half_identity, name="W")
        return kernel(warped), fields[:, :, 1] - fields[:, :, 0]


class ClipNetwork(nn.Module):
    """The action recognition model of Sec. 3.3, with or without the word-vector plugin."""

    backbone: str  # frozen, i3d, resnet18 or resnet152
    num_classes: int
    dropout: float
    word_size: int = 0  # 0: no plugin
    pixels: tuple[tuple[float, ...], tuple[float, ...]] = (
        resnet.IMAGENET_MEAN,
        resnet.IMAGENET_STD,
    )
    padded_shortcuts: bool = False
    frozen_norm: bool = False
    offset_pixels: float = 0.0  # see KeyFeatures

    @nn.compact
    def __call__(
        self, inputs: Keyframes | Float[Array, "batch features"], mask: Mask = None
    ) -> tuple[Array, itts.Refine | None]:
        """Return the logits; or with the plugin, the word vectors and the refinement function.

        In training, `mask` marks the rows that are not padding.
        """
        if isinstance(inputs, Keyframes):
            visual = self._apply_backbone(inputs, None if self.frozen_norm else mask)
        else:
            mean = self.variable("constants", "mean", jnp.zeros, inputs.shape[-1]).value
            scale = self.variable("constants", "scale", jnp.ones, inputs.shape[-1]).value
            visual = (inputs - mean) * scale
        visual = Dropout(self.dropout)(visual, train=mask is not None)
        if not self.word_size:
            head = nn.Dense(self.num_classes, kernel_init=nn.initializers.zeros, name="classes")
            return head(visual), None
        shape = self.num_classes, self.word_size
        vectors = self.variable("constants", "words", jnp.zeros, shape).value
        return vectors, itts.Plugin(self.num_classes, self.word_size, name="plugin")(visual)

    def _apply_backbone(self, inputs: Keyframes, mask: Mask) -> Float[Array, "batch features"]:
        frames = resnet.normalize_pixels(inputs.frames, *self.pixels)
        if inputs.offsets is None:
            streams = [frames[:, :, -1]]
        else:
            streams = list(KeyFeatures(self.offset_pixels, name="key")(frames, inputs.offsets))
        if self.backbone == "i3d":
            named_streams = zip(("rgb", "flow"), streams, strict=False)
            outputs = [i3d.I3d(name=name)(stream, mask) for name, stream in named_streams]
            return jnp.concatenate(outputs, axis=-1)
        depth = int(self.backbone.removeprefix("resnet"))
        network = resnet.ResNet(depth, self.padded_shortcuts, name="rgb")
        return network(jnp.concatenate(streams, axis=-1), mask)[-1].mean(axis=(1, 2, 3))

    def predict_probabilities(self, inputs: Keyframes | Array) -> Float[Array, "batch classes"]:
        """Return the probability of each class. This test path never receives a label."""
        result, refine = self(inputs)
        return (
            nn.softmax(result)
            if refine is None
            else itts.predict_probabilities(refine, result[:, None])
        )

    def compute_losses(
        self, inputs: Keyframes | Array, labels: Int[Array, " batch"], mask: Mask, leak: bool
    ) -> Float[Array, " batch"]:
        """Return the training loss of each clip in `inputs` for `labels`. `mask` excludes padding.

        With `leak`, as Algorithm 1 is printed, the plugin always gets the true class's vector,
        which leaks the label. Otherwise it gets a random class's, as it does in testing.
        """
        result, refine = self(inputs, mask)
        if refine is None:
            return optax.losses.softmax_cross_entropy_with_integer_labels(result, labels)
        random_classes = jax.random.randint(
            self.make_rng("dropout"), labels.shape, 0, self.num_classes
        )
        return itts.compute_training_loss(
            refine, result[labels if leak else random_classes], labels
        )
