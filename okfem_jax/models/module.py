"""A keyframe module of either architecture, with its input size and frame rate."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, UInt8

from okfem_jax.models.compact import CompactModule
from okfem_jax.models.gate import Encoding, KeyframeLogits
from okfem_jax.models.lcdc import PaperModule

Weights = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class KeyframeModule:
    """The fields of `config.module`, documented there. The defaults are the bundled module's."""

    network: str = "compact"
    pixelwise: bool = True
    width: int = 96
    height: int = 64
    frames_per_second: float = 15.0
    min_gap: float = 1.0
    delay: float = 2.5

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of the input frames."""
        return self.width, self.height

    @property
    def layers(self) -> CompactModule | PaperModule:
        """The Flax module that `network` names."""
        return (CompactModule if self.network == "compact" else PaperModule)(self.pixelwise)

    def encode(self, weights: Weights, frames: UInt8[Array, "batch height width 3"]) -> Encoding:
        """Compute the per-frame features of `frames`, which include D(t)."""
        encoding: Any = self.layers.apply(weights, frames, method="encode")
        return encoding

    def score(
        self, weights: Weights, current: Encoding, previous: Encoding, keyframe: Encoding
    ) -> KeyframeLogits:
        """Score `current` against the encodings `previous` and `keyframe`, using `weights`."""
        scores: Any = self.layers.apply(weights, current, previous, keyframe, method="score")
        return scores

    def initialize_weights(self, key: Array) -> Weights:
        """Return random weights."""

        def encode_and_score(layers: CompactModule | PaperModule) -> KeyframeLogits:
            current = layers.encode(jnp.zeros((1, self.height, self.width, 3), jnp.uint8))
            return layers.score(current, current, current)

        return dict(self.layers.init(key, method=encode_and_score))
