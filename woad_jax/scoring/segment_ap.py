"""The mean average precision of segments at temporal IoU, as in ActivityNet's evaluation."""

import collections
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from woad_jax.datasets.records import Segment, Video

IOU_THRESHOLDS = np.arange(1, 8) / 10

ScoredSegment = tuple[Segment, float]


def compute_segment_map(
    videos: Sequence[Video], predicted: Sequence[Sequence[ScoredSegment]]
) -> dict[str, float]:
    """Return the mAP in per cent at each IoU threshold, over the classes present in `videos`."""
    true_counts = collections.Counter(s.label for video in videos for s in video.segments or ())
    scores, hits = collections.defaultdict(list), collections.defaultdict(list)
    for video, scored_segments in zip(videos, predicted, strict=True):
        by_class = collections.defaultdict(list)
        for segment, score in sorted(scored_segments, key=lambda pair: -pair[1]):
            by_class[segment.label].append(segment[1:])
            scores[segment.label].append(score)
        for label, spans in by_class.items():
            true_spans = np.reshape(video.list_intervals(label), (-1, 2))
            hits[label].append(_match_spans(np.array(spans), true_spans))
    precisions = np.zeros(len(IOU_THRESHOLDS))
    for label in true_counts.keys() & hits.keys():
        ranked = np.concatenate(hits[label])[np.argsort(-np.array(scores[label]), kind="stable")]
        precision = ranked.cumsum(axis=0) / np.arange(1, len(ranked) + 1)[:, None]
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        precisions += (envelope * ranked).sum(axis=0) / true_counts[label]
    means = 100 * precisions / max(len(true_counts), 1)
    return dict(zip(map(str, IOU_THRESHOLDS.tolist()), means.tolist(), strict=True))


def _match_spans(
    spans: Float[np.ndarray, "predicted 2"], true_spans: Float[np.ndarray, "true 2"]
) -> Float[np.ndarray, "predicted overlaps"]:
    """Greedily match each of `spans` to the unmatched true span with the highest IoU."""
    hits = np.zeros((len(spans), len(IOU_THRESHOLDS)))
    unmatched = np.ones((len(IOU_THRESHOLDS), len(true_spans)), bool)
    true_starts, true_ends = true_spans.T
    for hit, (start, end) in zip(hits, spans if len(true_spans) else (), strict=False):
        intersection = (np.minimum(end, true_ends) - np.maximum(start, true_starts)).clip(0)
        union = end - start + true_ends - true_starts - intersection
        overlaps = unmatched * intersection / union.clip(1e-12)
        best, rows = overlaps.argmax(axis=1), np.arange(len(IOU_THRESHOLDS))
        hit[:] = overlaps[rows, best] >= IOU_THRESHOLDS - 1e-9
        unmatched[rows, best] &= hit == 0
    return hits
