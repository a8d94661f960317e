"""Instantaneous accuracy (Baptista Ríos et al., 2020): cumulative accuracy, averaged over time."""

import math
from collections.abc import Iterable

import numpy as np
from jaxtyping import Int

SLOT_SECONDS = 0.5


def label_slots(
    segments: Iterable[tuple[int, float, float]], duration: float
) -> Int[np.ndarray, " slots"]:
    """Label each slot from (class, start, end), or -1 for background. Later segments overwrite."""
    slots = np.full(math.ceil(duration / SLOT_SECONDS), -1)
    for label, start, end in segments:
        slots[int(start / SLOT_SECONDS) : int(end / SLOT_SECONDS)] = label
    return slots


def compute_average_accuracy(
    predicted: Int[np.ndarray, " slots"], ground_truth: Int[np.ndarray, " slots"]
) -> tuple[float, float]:
    """Return a video's aIA: unweighted, and weighted by the cumulative background/action ratio."""
    slot_counts = np.arange(1, len(ground_truth) + 1)
    is_correct, is_action = predicted == ground_truth, ground_truth >= 0
    action_hits = np.cumsum(is_correct & is_action)
    background_hits = np.cumsum(is_correct & ~is_action)
    action_counts = np.cumsum(is_action)
    weight = np.where(
        (action_counts > 0) & (action_counts < slot_counts),
        (slot_counts - action_counts) / action_counts.clip(1),
        1,
    )
    unweighted = (action_hits + background_hits) / slot_counts
    weighted = (weight * action_hits + background_hits / weight) / slot_counts
    return float(unweighted.mean()), float(weighted.mean())
