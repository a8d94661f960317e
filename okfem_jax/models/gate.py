"""Definitions shared by all keyframe modules: outputs, the motion r(t), the threshold kernel."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

NEVER = -1e4  # the logit of an output that a module does not predict


class Encoding(NamedTuple):
    """A module's features of a single frame."""

    offsets: Float[Array, "*batch height width 2"]  # the paper's D(t), in cells of this map
    frame: Float[Array, "*batch _height _width 3"] | None = None


class KeyframeLogits(NamedTuple):
    """A module's three logits for a frame. A logit above 0 is a positive prediction."""

    keyframe: Float[Array, "*batch"]  # S(t) of Eq. 2
    cut: Float[Array, "*batch"]  # a new shot begins here
    change: Float[Array, "*batch"]  # any content differs from the last keyframe


def to_probability(logits: Float[np.ndarray, "*batch"] | float) -> Float[np.ndarray, "*batch"]:
    """Apply the sigmoid, without importing SciPy at start-up."""
    return np.asarray((1 + np.tanh(logits / 2)) / 2)


def compute_motion(current: Encoding, previous: Encoding) -> Float[Array, "*batch height width"]:
    """Return the length of r(t) = D(t) - D(t-1) (Eq. 1) at each position.

    The small constant gives the length a gradient at zero.
    """
    return jnp.sqrt(jnp.square(current.offsets - previous.offsets).sum(axis=-1) + 1e-8)


class ThresholdGate(nn.Module):
    """Compares maps with the learnt threshold kernel TH, which gives the score S(t) (Eq. 2).

    As printed, S is the mean of r - TH, in which TH acts only through its own mean. The `pixelwise`
    form rectifies first, so that a small event is not averaged away. It then takes the logarithm
    and subtracts a bias, which keeps S in a logit's range.
    """

    pixelwise: bool

    @nn.compact
    def __call__(self, maps: Float[Array, "batch height width maps"]) -> Float[Array, "batch maps"]:
        """Return one score for each map."""
        excess = maps - self.param("threshold", nn.initializers.zeros, maps.shape[1:])
        if not self.pixelwise:
            return excess.mean(axis=(1, 2))
        bias = self.param("bias", nn.initializers.zeros, maps.shape[-1:])
        return 2 * (jnp.log(nn.relu(excess).mean(axis=(1, 2)) + 1e-2) - bias)
