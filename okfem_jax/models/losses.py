"""The keyframe module's losses."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from video_jax.training.losses import compute_masked_mean


def compute_gate_loss(
    scores: Float[Array, "*frames"], labels: Int[Array, "*frames"], alpha: float, beta: float
) -> Float[Array, ""]:
    """Compute the loss of Eq. 6 on `scores`, in a form that has a gradient and a lower bound.

    `labels` are 1, 0, or -1 for unknown. A larger `alpha` gives fewer false keyframes, and a larger
    `beta` more keyframes.
    """
    false_positive_loss = compute_masked_mean(jax.nn.softplus(scores), labels == 0)
    return alpha * false_positive_loss + beta * compute_masked_mean(
        jax.nn.softplus(-scores), labels == 1
    )


def compute_motion_loss(
    predicted: Float[Array, "*cells 2"],
    flow: Float[Array, "*cells 2"],
    is_valid: Bool[Array, "*cells"],
) -> Float[Array, ""]:
    """Compare the norms of `predicted`, or D(t) - D(t-1), and of `flow` where `is_valid`.

    The direction is not supervised: docs/departures.md explains why.
    """

    def compute_norm(vectors: Array) -> Array:
        return jnp.sqrt(jnp.square(vectors).sum(axis=-1) + 1e-6)

    return compute_masked_mean(jnp.square(compute_norm(predicted) - compute_norm(flow)), is_valid)
