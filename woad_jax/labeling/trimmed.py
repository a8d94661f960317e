"""Detecting whether tagged videos are trimmed clips, in which the action fills the clip.

A tag does not indicate this, but mining labels nearly every step of such a clip. If it labels only
most steps, the others are ambiguous, and get the soft label `LOOSELY_TRIMMED`.
"""

import collections
import math
from collections.abc import Mapping, Sequence

import numpy as np

from woad_jax.datasets.records import Video
from woad_jax.models.mining import SoftLabels

TRIMMED, LOOSELY_TRIMMED = 0.9, 0.4  # the minimum label that a step of such a clip gets
_TRIMMED_COVERAGE, _LOOSE_COVERAGE = 0.75, 0.52  # fractions of a clip's steps
_MAX_LOOSE_SECONDS = 20.0
_MIN_SINGLE_TAG_FRACTION = 0.75  # among trimmed videos of similar length


def get_minimum_labels(
    videos: Sequence[Video], mined: Mapping[int, SoftLabels]
) -> dict[int, float]:
    """Return the minimum label for each of the `mined` videos, which is 0 unless it is trimmed.

    One clip is weak evidence, so each is pooled with those from half to twice its length.
    """
    groups = {index: round(2 * math.log2(len(values))) for index, values in mined.items()}
    sums: dict[int, np.ndarray] = collections.defaultdict(lambda: np.zeros(3))
    for index, values in mined.items():
        counts = np.array([(values > 0.5).mean(), values.shape[1] == 1, 1])
        for group in range(groups[index] - 2, groups[index] + 3):
            sums[group] += counts
    means = {group: total[:2] / total[2] for group, total in sums.items()}
    return {index: _get_minimum(videos[index], *means[group]) for index, group in groups.items()}


def _get_minimum(video: Video, labelled_fraction: float, single_tag_fraction: float) -> float:
    if single_tag_fraction < _MIN_SINGLE_TAG_FRACTION or labelled_fraction < _LOOSE_COVERAGE:
        return 0.0
    if labelled_fraction >= _TRIMMED_COVERAGE:
        return TRIMMED
    rate = video.find_rate(video.num_steps)
    return LOOSELY_TRIMMED if rate and video.num_steps <= _MAX_LOOSE_SECONDS * rate else 0.0
