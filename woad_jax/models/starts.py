"""Generating action starts from the online scores (Sec. 3.4)."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int


class Starts(NamedTuple):
    """The action starts of one video."""

    steps: Int[np.ndarray, " starts"]
    labels: Int[np.ndarray, " starts"]  # classes count from 0; background never starts
    scores: Float[np.ndarray, " starts"]


def generate_starts(
    action: Float[np.ndarray, "time outcomes"],
    start: Float[np.ndarray, " time"] | None,
    previous: int = 0,
) -> tuple[Starts, int]:
    """Return the steps at which an action becomes the argmax, and the last step's argmax.

    With `start`, the scores are the paper's as = a · st. An argmax is a column of `action`, and
    `previous` is the one before the first step: background, unless it is carried over from another
    video.
    """
    scores = action.astype(np.float64)
    if start is not None:
        probability = start.astype(np.float64)
        scores[:, 0] *= 1 - probability
        scores[:, 1:] *= probability[:, None]
    top_class = scores.argmax(axis=1)
    steps = np.flatnonzero((top_class > 0) & (top_class != np.append(previous, top_class[:-1])))
    return Starts(steps, top_class[steps] - 1, scores[steps, top_class[steps]]), int(top_class[-1])
