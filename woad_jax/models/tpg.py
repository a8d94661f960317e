"""Temporal proposal generators (TPG; Sec. 3.2), which learn from tags to score every step.

Each takes the steps of many videos as one flat array, with the index of each step's predecessor and
successor in its own video, or -1 for none. Its `lookahead` is how many later steps a score depends
on.
"""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from video_jax.networks.dropout import Dropout

_TORCH_DEFAULT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class TpgOutput(NamedTuple):
    """A TPG's scores for each step."""

    logits: Float[Array, "steps outcomes"]  # background first
    unsuppressed: Float[Array, "steps outcomes"] | None = None  # BaS-Net's base branch
    foreground: Float[Array, " steps"] | None = None  # BaS-Net's filter


class WTalc(nn.Module):
    """The paper's TPG, W-TALC (Paul et al., 2018): one dense layer. Background's logit is 0."""

    lookahead: ClassVar[int] = 0
    num_classes: int
    kernel_init: nn.initializers.Initializer

    @nn.compact
    def __call__(
        self, embedded: Float[Array, "steps trunk"], neighbours: Int[Array, "steps 2"], train: bool
    ) -> TpgOutput:
        """Return the per-step scores S of `embedded`. `neighbours` and `train` are unused."""
        scores = nn.Dense(self.num_classes, kernel_init=self.kernel_init, name="dense")(embedded)
        return TpgOutput(jnp.pad(scores, ((0, 0), (1, 0))))


class BasNet(nn.Module):
    """The TPG of WOAD+, BaS-Net (Lee et al., 2020)."""

    lookahead: ClassVar[int] = 2
    num_classes: int
    kernel_init: nn.initializers.Initializer  # not used: BaS-Net keeps PyTorch's default

    @nn.compact
    def __call__(
        self, embedded: Float[Array, "steps trunk"], neighbours: Int[Array, "steps 2"], train: bool
    ) -> TpgOutput:
        """Classify `embedded` twice: with background suppressed by a learnt filter, and without.

        The convolutions read each step's `neighbours`, and `train` enables dropout.
        """

        def create_dense(size: int, name: str, use_bias: bool = True) -> nn.Dense:
            return nn.Dense(size, use_bias, kernel_init=_TORCH_DEFAULT, name=name)

        width = embedded.shape[-1]  # 2048 in the paper, with a filter of 512
        convolutions = [create_dense(width, "convolution_0"), create_dense(width, "convolution_1")]
        classifier = create_dense(self.num_classes + 1, "classifier", False)
        dropout = Dropout(0.7)

        def classify_steps(steps: Float[Array, "steps trunk"]) -> Float[Array, "steps outcomes"]:
            for convolution in convolutions:
                previous, following = (
                    jnp.where(n[:, None] >= 0, steps[n], 0) for n in neighbours.T
                )
                steps = nn.leaky_relu(
                    convolution(jnp.concatenate([previous, steps, following], -1))
                )
            return classifier(dropout(steps, train))

        hidden = nn.leaky_relu(create_dense(max(width // 4, 1), "filter_0")(embedded))
        foreground = nn.sigmoid(create_dense(1, "filter_1")(hidden))
        return TpgOutput(
            classify_steps(embedded * foreground), classify_steps(embedded), foreground[:, 0]
        )


TPGS: dict[str, type[WTalc | BasNet]] = {"wtalc": WTalc, "basnet": BasNet}
