"""The layer that the TPG and the OAR share."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from video_jax.networks.dropout import Dropout
from video_jax.networks.matmul import apply_dense_kernel


class Trunk(nn.Module):
    """Standardises the input features, and embeds them with one dense layer and a ReLU."""

    size: int
    input_dropout: float
    dropout: float
    video_shift: float  # in training, the standard deviation of a per-video Gaussian offset
    kernel_init: nn.initializers.Initializer
    # A step's standardised features are scaled down to this root mean square, so that
    # out-of-distribution input does not give extreme scores. 0: no limit.
    limit: float = 0.0
    layer_norm: bool = False  # before the ReLU

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "*steps features"],
        video: Int[Array, "*steps"] | None = None,
        num_videos: int = 0,
        train: bool = False,
    ) -> Float[Array, "*steps trunk"]:
        """Return the paper's F of `features`. If `train`, `video` indexes `num_videos` offsets."""
        width = features.shape[-1]
        mean = self.variable("statistics", "mean", jnp.zeros, width).value
        scale = self.variable("statistics", "scale", jnp.ones, width).value
        features = (features - mean) * scale
        if self.limit:
            mean_square = jnp.square(features / self.limit).mean(axis=-1, keepdims=True)
            features *= jax.lax.rsqrt(jnp.maximum(mean_square, 1))
        if train and self.video_shift:
            shifts = jax.random.normal(self.make_rng("dropout"), (num_videos, width))
            features += self.video_shift * shifts[video]
        features = Dropout(self.input_dropout)(features, train)
        dense = nn.Dense(
            self.size, kernel_init=self.kernel_init, dot_general=apply_dense_kernel, name="dense"
        )
        embedded = dense(features)
        if self.layer_norm:
            embedded = nn.LayerNorm(epsilon=1e-5, name="norm")(embedded)
        return Dropout(self.dropout)(nn.relu(embedded), train)
