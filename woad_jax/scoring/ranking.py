"""Metrics of one ranked list: average precision, its calibrated form, and ROC area.

Equal scores count as one threshold, so no result depends on the order of the steps.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int


class Ranking(NamedTuple):
    """For each positive, the number of positives and negatives that score at least as high."""

    true_positives: Int[np.ndarray, " positives"]
    false_positives: Int[np.ndarray, " positives"]
    tied_negatives: Int[np.ndarray, " positives"]
    negatives: int


def rank_items(
    scores: Float[np.ndarray, " items"], is_positive: Bool[np.ndarray, " items"]
) -> Ranking:
    """Rank items by score, for the metrics below."""
    positive = np.sort(scores[is_positive])
    negative = np.sort(scores[~is_positive])
    lower_count = np.searchsorted(negative, positive, side="left")
    return Ranking(
        true_positives=len(positive) - np.searchsorted(positive, positive, side="left"),
        false_positives=len(negative) - lower_count,
        tied_negatives=np.searchsorted(negative, positive, side="right") - lower_count,
        negatives=len(negative),
    )


def compute_average_precision(ranking: Ranking) -> float:
    """Return the uninterpolated AP, as scikit-learn does. There must be a positive."""
    true_positives = ranking.true_positives
    return float(np.mean(true_positives / (true_positives + ranking.false_positives)))


def compute_calibrated_ap(ranking: Ranking) -> float:
    """Return the AP as if negatives were as many as positives (De Geest et al., 2016)."""
    true_positives = ranking.true_positives
    false_positives = ranking.false_positives * len(true_positives) / max(ranking.negatives, 1)
    return float(np.mean(true_positives / (true_positives + false_positives)))


def compute_roc_auc(ranking: Ranking) -> float:
    """Return P(a positive outscores a negative), with a tie as 0.5. Both must exist."""
    outranked_by = ranking.false_positives - ranking.tied_negatives / 2
    return float(1 - np.mean(outranked_by) / ranking.negatives)
