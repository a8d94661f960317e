"""The point-level average precision (P-AP) of action starts."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

TOLERANCES = tuple(range(1, 11))  # seconds

# Computed as i * 0.1 and not i / 10, as in the authors' code. Three levels then lie just above
# their tenth, which changes P-AP.
_RECALL_LEVELS = np.arange(11) * 0.1


def compute_start_ap(
    times: Sequence[Float[np.ndarray, " _candidates"]],
    scores: Sequence[Float[np.ndarray, " _candidates"]],
    true_times: Sequence[Float[np.ndarray, " _starts"]],
    num_true: int,
) -> Float[np.ndarray, " tolerances"]:
    """Return one class's P-AP at each of `TOLERANCES`, with recall relative to `num_true`.

    `times`, `scores` and `true_times` have an entry for each video. A candidate can match only its
    nearest true start, and each true start matches its highest-scoring candidate.
    """
    nearest, distance, offset = [], [], 0
    for candidates, true_starts in zip(times, true_times, strict=True):
        distances = np.abs(candidates[:, None] - (true_starts if len(true_starts) else np.inf))
        nearest.append(offset + distances.argmin(axis=1))
        distance.append(distances.min(axis=1))
        offset += len(true_starts)
    order = np.argsort(-np.concatenate(scores), kind="stable")
    matched = np.concatenate(nearest)[order]
    sorted_distances = np.concatenate(distance)[order]
    masks = (sorted_distances <= tolerance for tolerance in TOLERANCES)
    return np.array([_compute_interpolated_ap(matched, mask, num_true) for mask in masks])


def _compute_interpolated_ap(
    matched: Int[np.ndarray, " candidates"],
    is_close: Bool[np.ndarray, " candidates"],
    num_true: int,
) -> float:
    ranks = np.flatnonzero(is_close)
    hit_ranks = np.sort(ranks[np.unique(matched[ranks], return_index=True)[1]])
    hits = np.arange(1, len(hit_ranks) + 1)
    precision, recall = hits / (hit_ranks + 1), hits / num_true
    return float(np.mean([precision[recall >= level].max(initial=0) for level in _RECALL_LEVELS]))
