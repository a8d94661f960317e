"""Scores for concurrent actions, and their loss. This is not in the paper.

The first logit is for background. Each of the others is for its class, conditional on some action.
So classes do not compete, and all of them train the background logit.
"""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from video_jax.training.losses import compute_masked_mean


def compute_probabilities(
    logits: Float[Array, "*steps outcomes"],
) -> Float[Array, "*steps outcomes"]:
    """Return the probability of background, and then of each class."""
    background, classes = logits[..., :1], logits[..., 1:]
    action = jax.nn.sigmoid(-background) * jax.nn.sigmoid(classes)
    return jnp.concatenate([jax.nn.sigmoid(background), action], axis=-1)


def compute_multi_label_loss(
    logits: Float[Array, "*steps outcomes"],
    labels: Float[Array, "*steps outcomes"],
    labelled: Bool[Array, "*steps"],
    class_weights: Float[Array, " outcomes-1"],
) -> Float[Array, ""]:
    """Compute the cross-entropy of `logits` and `labels` over the `labelled` steps.

    Class logits train only on action steps, with the positives weighted by `class_weights`.
    """
    background_loss = optax.sigmoid_binary_cross_entropy(logits[..., 0], labels[..., 0])
    present, absent = labels[..., 1:], 1 - labels[..., :1] - labels[..., 1:]
    absent_loss = jax.nn.softplus(logits[..., 1:])
    class_losses = class_weights * present * (absent_loss - logits[..., 1:]) + absent * absent_loss
    return compute_masked_mean(background_loss + class_losses.sum(axis=-1), labelled)
