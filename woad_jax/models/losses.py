"""WOAD's losses, as pure functions. A `mask` is true on valid steps, and false on padding."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from video_jax.training.losses import compute_masked_mean
from woad_jax.models.mining import KAPPA

CAS_MARGIN = 0.5
FOCAL_GAMMA = 2
_BALANCE_STEPS = 4
_MASKED = -1e30  # finite, so that a video with no steps gives no NaN


def compute_top_k_mean(
    scores: Float[Array, "videos time classes"],
    mask: Bool[Array, "videos time"],
    round_up: bool = True,
) -> Float[Array, "videos classes"]:
    """Return the video-level `scores` of Sec. 3.2: each class's mean over its top T / κ steps.

    T is the length of `mask`. The authors' MIL loss rounds that count up (`round_up`), while their
    mining and BaS-Net round it down. It is at least 1.
    """
    lengths = mask.sum(axis=1)[:, None, None]
    count = jnp.maximum((lengths + round_up * (KAPPA - 1)) // KAPPA, 1)
    max_count = -(-scores.shape[1] // KAPPA)
    top_scores, _ = jax.lax.top_k(
        jnp.where(mask[..., None], scores, _MASKED).swapaxes(1, 2), max_count
    )
    valid_mask = jnp.arange(max_count) < jnp.minimum(count, lengths)
    return jnp.where(valid_mask, top_scores / count, 0).sum(axis=-1)


def mil_loss(
    scores: Float[Array, "videos time classes"],
    mask: Bool[Array, "videos time"],
    tags: Float[Array, "videos classes"],
    background: bool = False,
) -> Float[Array, ""]:
    """Compute the multiple instance learning loss L_MIL of Sec. 3.2, of `scores` under `mask`.

    With `background`, videos without `tags` train an extra class, whose logit is fixed at 0.
    """
    logits = compute_top_k_mean(scores, mask)
    if background:
        logits = jnp.pad(logits, ((0, 0), (1, 0)))
        tags = jnp.concatenate([tags.sum(axis=1, keepdims=True) == 0, tags], axis=1)
    count = tags.sum(axis=1)
    losses = -(tags * jax.nn.log_softmax(logits)).sum(axis=1) / jnp.maximum(count, 1)
    return compute_masked_mean(losses, (count > 0) & mask.any(axis=1))


def cas_loss(
    embedded: Float[Array, "steps trunk"],
    scores: Float[Array, "steps classes"],
    video: Int[Array, " steps"],
    pairs: Int[Array, "pairs 3"],
) -> Float[Array, ""]:
    """Compute the co-activity similarity loss L_CAS (Eq. 1), with d as the cosine distance.

    It pools `embedded` with attention from `scores`. `video` gives each step's video, and a row of
    `pairs` is two videos and a class that both have. In both, -1 marks padding.
    """
    member = (video == pairs[:, :2, None]) & (video >= 0)  # [pairs, 2, steps]
    logits = jnp.where(member, scores.T[pairs[:, 2]][:, None], _MASKED)
    attention = jax.nn.softmax(logits) * member
    # Cosines ignore scale, so the paper's 1 / (T - 1) on the low-attention sum is not needed.
    high, low = _normalize_vectors(jnp.stack([attention, member - attention]) @ embedded)
    positive_similarity = (high[:, 0] * high[:, 1]).sum(axis=-1, keepdims=True)
    negative_similarity = (high * low[:, ::-1]).sum(axis=-1)
    hinges = jax.nn.relu(negative_similarity - positive_similarity + CAS_MARGIN).mean(axis=1)
    return compute_masked_mean(hinges, pairs[:, 2] >= 0)


def _normalize_vectors(vectors: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
    return vectors * jax.lax.rsqrt(jnp.maximum(jnp.square(vectors).sum(-1, keepdims=True), 1e-16))


def compute_suppression_loss(
    logits: Float[Array, "videos time outcomes"],
    mask: Bool[Array, "videos time"],
    tags: Float[Array, "videos classes"],
    background: bool,
) -> Float[Array, ""]:
    """Compute the loss of one BaS-Net branch: binary cross-entropy on the video-level softmax.

    It pools `logits` under `mask`. With `background`, that class is added to every video's `tags`.
    """
    untagged = tags.sum(axis=1, keepdims=True) == 0
    target = jnp.concatenate([untagged | background, tags], axis=1)
    target /= target.sum(axis=1, keepdims=True)
    log_p = jax.nn.log_softmax(compute_top_k_mean(logits, mask, round_up=False))
    log_not_p = jnp.log(jnp.maximum(-jnp.expm1(log_p), 1e-12))
    losses = -(target * log_p + (1 - target) * log_not_p).mean(axis=1)
    return compute_masked_mean(losses, mask.any(axis=1))


def balance_labels(
    labels: Float[Array, "*steps outcomes"], power: float
) -> Float[Array, "*steps outcomes"]:
    """Normalise each step's labels to sum to 1, then reweight the action classes.

    A class's weight is its inverse frequency in the batch, raised to `power`.
    """
    labels = labels / jnp.maximum(labels.sum(axis=-1, keepdims=True), 1)
    mass = labels.reshape(-1, labels.shape[-1])[:, 1:].sum(axis=0)
    # The mean count of the classes that are present, so that absent ones do not change the scale.
    mean_mass = mass.sum() / jnp.maximum(jnp.minimum(mass, 1).sum(), 1)
    weights = ((mean_mass + _BALANCE_STEPS) / (mass + _BALANCE_STEPS)) ** power
    return labels * jnp.pad(weights, (1, 0), constant_values=1)


def frame_loss(
    logits: Float[Array, "*steps outcomes"],
    labels: Float[Array, "*steps outcomes"],
    labelled: Bool[Array, "*steps"],
) -> Float[Array, ""]:
    """Compute the frame loss of Eq. 5: cross-entropy of `logits` and `labels` where `labelled`."""
    return compute_masked_mean(-(labels * jax.nn.log_softmax(logits)).sum(axis=-1), labelled)


def start_loss(
    logits: Float[Array, "*steps 2"], starts: Bool[Array, "*steps"], selected: Bool[Array, "*steps"]
) -> Float[Array, ""]:
    """Compute the start loss of Eq. 5: the focal loss of `logits` and `starts` where `selected`."""
    log_p = jax.nn.log_softmax(logits)
    log_p_true = jnp.where(starts, log_p[..., 1], log_p[..., 0])
    return compute_masked_mean(-((1 - jnp.exp(log_p_true)) ** FOCAL_GAMMA) * log_p_true, selected)


def compute_anticipation_loss(
    logits: Float[Array, "rows window ahead outcomes"],
    labels: Float[Array, "rows window outcomes"],
    reset: Bool[Array, "rows window"],
) -> Float[Array, ""]:
    """Compute the frame loss of each step's future `logits`, up to the window's end or a `reset`.

    All-zero `labels` mark an unlabelled step.
    """
    window, ahead = logits.shape[1:3]
    future_indices = jnp.arange(window)[:, None] + jnp.arange(1, ahead + 1)
    sequence_ids, clipped_indices = jnp.cumsum(reset, axis=1), future_indices.clip(max=window - 1)
    future_labels = labels[:, clipped_indices]
    valid_mask = (
        (future_indices < window)
        & (sequence_ids[:, clipped_indices] == sequence_ids[..., None])
        & (future_labels > 0).any(axis=-1)
    )
    return frame_loss(logits, future_labels, valid_mask)
