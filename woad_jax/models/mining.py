"""Proposal generation (Sec. 3.2), or mining: from a video's TPG scores to its pseudo labels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from video_jax.arrays import find_intervals

KAPPA = 8  # the paper's κ: a video's score is the mean of its top 1 / κ of steps
MIN_STEPS = 2
CLASS_WEIGHT = MIN_CONFIDENCE = 0.7
BASNET_CLASS_SCORE, BASNET_STEP_SCORE = 0.25, 0.225
SOFT_BLUR, SOFT_WIDTH = 1.25, 0.1  # steps, and a fraction of the scores' range
SOFT_ANY_ACTION = 2.0  # the weight of a step's score for any action, beside its score for the tag

TpgLogits = Float[np.ndarray, "time outcomes"]  # background first
SoftLabels = Float[np.ndarray, "time tags"]  # from 0 to 1, one column for each of the video's tags
Rule = Callable[[TpgLogits, Sequence[int]], SoftLabels]


class Proposal(NamedTuple):
    """An interval of steps in which the TPG detects a class."""

    start_index: int
    last_index: int  # inclusive
    confidence: float


def compute_video_scores(
    scores: Float[np.ndarray, "time classes"],
) -> Float[np.ndarray, " classes"]:
    """Return the video-level scores: each class's mean over its top max(T // κ, 1) steps."""
    count = max(len(scores) // KAPPA, 1)
    return np.partition(scores, -count, axis=0)[-count:].mean(axis=0)


def generate_proposals(scores: Float[np.ndarray, " time"]) -> list[Proposal]:
    """Return W-TALC's proposals for one class: the intervals above the middle of its score range.

    That middle is the paper's θ_score, and θ_class is 0.
    """
    if (class_score := float(compute_video_scores(scores[:, None])[0])) <= 0:
        return []
    return [
        Proposal(start, stop - 1, float(scores[start:stop].max()) + CLASS_WEIGHT * class_score)
        for start, stop in find_intervals(scores > (scores.min() + scores.max()) / 2)
        if stop - start >= MIN_STEPS
    ]


def apply_wtalc_rule(logits: TpgLogits, tags: Sequence[int]) -> SoftLabels:
    """Label each tagged class's confident proposals, as in the paper."""
    soft_labels = np.zeros((len(logits), len(tags)), np.float32)
    for column, tag in enumerate(tags):
        for start, last, confidence in generate_proposals(logits[:, tag + 1]):
            soft_labels[start : last + 1, column] = confidence >= MIN_CONFIDENCE
    return soft_labels


def apply_basnet_rule(logits: TpgLogits, tags: Sequence[int]) -> SoftLabels:
    """Label the steps that BaS-Net proposes for each tagged class.

    BaS-Net pools ten nested thresholds. A step needs one label, so this uses the highest.
    """
    columns, pooled = np.add(tags, 1), compute_video_scores(logits)
    odds = np.exp(pooled - pooled.max())
    present = odds[columns] / odds.sum() >= BASNET_CLASS_SCORE
    scores = logits[:, columns]
    low = scores.min(axis=0).clip(0)
    high = scores.max(axis=0).clip(0)
    return (present & (scores - low > BASNET_STEP_SCORE * (high - low))).astype(np.float32)


def apply_soft_rule(logits: TpgLogits, tags: Sequence[int]) -> SoftLabels:
    """Label steps softly, by W-TALC's threshold on smoothed scores. Every tag labels some step."""
    from scipy.ndimage import gaussian_filter1d

    def smooth_scores(values: np.ndarray) -> np.ndarray:
        return gaussian_filter1d(values, SOFT_BLUR, axis=0, mode="constant")

    columns, odds = np.add(tags, 1), logits - logits[:, :1]
    tagged = odds[:, columns]
    untagged = np.delete(odds, [0, *columns], axis=1)
    # A high score for an untagged class probably indicates the tagged one, and not background.
    untagged_score = np.logaddexp.reduce(untagged, axis=1, keepdims=True, initial=-np.inf)
    scores = tagged + SOFT_ANY_ACTION * np.logaddexp(tagged, untagged_score)
    scores = smooth_scores(scores) / smooth_scores(np.ones_like(scores[:, :1]))
    distance_to_max = (scores.max(axis=0) - scores) / np.ptp(scores, axis=0).clip(1e-4)
    return 1 / (1 + np.exp((distance_to_max - 0.5) / SOFT_WIDTH))


RULES: dict[str, Rule] = {
    "wtalc": apply_wtalc_rule,
    "basnet": apply_basnet_rule,
    "soft": apply_soft_rule,
}
