"""From frame scores to the segments of a summary, and that summary's F-score."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

BUDGET = 0.15
Values = Float[np.ndarray, " segments"]
Lengths = Int[np.ndarray, " segments"]


def solve_knapsack(values: Values, lengths: Lengths, capacity: int) -> list[int]:
    """Solve the 0/1 knapsack of `values`, `lengths` and `capacity` exactly.

    As in the reference code, a tie excludes a segment.
    """
    best, choice_bits = np.zeros(capacity + 1), []
    for value, length in zip(values, lengths, strict=True):
        with_segment = np.full_like(best, -np.inf)
        with_segment[length:] = best[: max(capacity + 1 - length, 0)] + value
        choice_bits.append(np.packbits(with_segment > best, bitorder="little"))
        best = np.maximum(best, with_segment)
    selected = []
    for index in reversed(range(len(choice_bits))):
        if choice_bits[index][capacity // 8] >> capacity % 8 & 1:
            selected.append(index)
            capacity -= int(lengths[index])
    return selected[::-1]


def select_greedily(values: Values, lengths: Lengths, capacity: int) -> list[int]:
    """Select by descending `values`, skipping `lengths` beyond `capacity`: the paper's "ranked"."""
    selected = []
    for index in np.argsort(-values, kind="stable").tolist():
        if lengths[index] <= capacity:
            selected.append(index)
            capacity -= int(lengths[index])
    return sorted(selected)


SELECTORS: dict[str, Callable[[Values, Lengths, int], list[int]]] = {
    "knapsack": solve_knapsack,
    "greedy": select_greedily,
}


def select_segments(
    scores: Float[np.ndarray, " frames"], boundaries: Sequence[int], selector: str = "knapsack"
) -> list[int]:
    """Run `selector` for a 15% summary, on each segment of `boundaries` and its mean `scores`."""
    lengths = np.diff(boundaries)
    values = np.add.reduceat(scores.astype(np.float64), boundaries[:-1]) / lengths
    return SELECTORS[selector](values, lengths, int(BUDGET * len(scores)))


def compute_keyshot_mask(
    scores: Float[np.ndarray, " frames"], boundaries: Sequence[int], selector: str = "knapsack"
) -> Bool[np.ndarray, " frames"]:
    """Return the frame mask of the segments of `boundaries` that `selector` picks by `scores`."""
    lengths, selected = np.diff(boundaries), select_segments(scores, boundaries, selector)
    return np.isin(np.arange(len(lengths)), selected).repeat(lengths)


def compute_f_scores(
    summary: Bool[np.ndarray, " frames"], users: Bool[np.ndarray, "users frames"]
) -> Float[np.ndarray, " users"]:
    """Return a summary's F-score against each annotator's."""
    return 2 * (summary & users).sum(axis=1) / np.maximum(summary.sum() + users.sum(axis=1), 1)
