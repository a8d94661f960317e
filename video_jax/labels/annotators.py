"""Combining overlapping labels, and those of several annotators, into one ground truth.

A label applies wherever at least half of a video's annotators assign it.
"""

import collections
import itertools
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from video_jax.labels.annotations import Span

_POINT_TOLERANCE = 2.0  # seconds between two annotators' points of one action


class LabelSet(NamedTuple):
    """The labels of one video, by one annotator or by a majority."""

    tags: set[str]
    spans: list[Span]
    weight: float = 1.0  # of the annotator's vote


def merge_overlaps(spans: Iterable[Span]) -> list[Span]:
    """Merge the segments of one class that overlap, and drop repeated points."""
    merged: list[Span] = []
    for span in sorted(spans, key=lambda s: (s.label, s.is_point, s.start, s.end)):
        previous = merged[-1] if merged else None
        if not (
            previous
            and (previous.label, previous.is_point) == (span.label, span.is_point)
            and (span.start < previous.end or span.start == previous.start)
        ):
            merged.append(span)
        elif span.end > previous.end:
            merged[-1] = previous._replace(end=span.end)
    return merged


def take_majority(votes: Sequence[LabelSet]) -> LabelSet:
    """Return the labels that at least half of the `votes` give, whose spans must not overlap.

    An annotator who gives a class as a tag abstains on its times. One who gives it as points
    abstains on its segments, and the reverse.
    """
    if len(votes) == 1:
        return votes[0]
    total_weight = sum(vote.weight for vote in votes)
    tags, spans = set(), []
    for label in sorted({tag for vote in votes for tag in vote.tags}):
        supporters = [vote for vote in votes if label in vote.tags]
        opposed_weight = total_weight - sum(vote.weight for vote in supporters)
        if 2 * opposed_weight > total_weight:
            continue
        tags.add(label)
        segments = _vote_on_segments(*_collect_ballots(supporters, label, False, opposed_weight))
        points = _vote_on_points(*_collect_ballots(supporters, label, True, opposed_weight))
        spans += segments + [point for point in points if not overlaps_any(point, segments)]
    return LabelSet(tags, spans)


def pair_with_majority(votes: Sequence[LabelSet]) -> list[tuple[LabelSet, LabelSet]]:
    """Pair each annotator's labels with the majority of the other annotators."""
    if len(votes) < 2:
        return []
    return [(vote, take_majority([*votes[:i], *votes[i + 1 :]])) for i, vote in enumerate(votes)]


def find_rejected_spans(votes: Sequence[LabelSet], majority: LabelSet) -> list[Span]:
    """Return the spans in `votes` that overlap no span of their class in `majority`."""
    accepted = collections.defaultdict(list)
    for span in majority.spans:
        accepted[span.label].append(span)
    return [s for vote in votes for s in vote.spans if not overlaps_any(s, accepted[s.label])]


def overlaps_any(span: Span, others: Iterable[Span]) -> bool:
    """Return whether `span` overlaps one of `others`. Points match within `_POINT_TOLERANCE`."""
    return any(
        abs(span.start - other.start) <= _POINT_TOLERANCE
        if span.is_point and other.is_point
        else span.start <= other.end and other.start <= span.end
        for other in others
    )


class _Ballot(NamedTuple):
    span: Span
    voter: int
    weight: float


def _collect_ballots(
    supporters: Sequence[LabelSet], label: str, is_point: bool, opposed_weight: float
) -> tuple[list[_Ballot], float]:
    """Return the point or segment ballots of `label`, and their quorum weight."""
    ballots = [
        _Ballot(span, voter, vote.weight)
        for voter, vote in enumerate(supporters)
        for span in vote.spans
        if (span.label, span.is_point) == (label, is_point)
    ]
    weights: Mapping[int, float] = {ballot.voter: ballot.weight for ballot in ballots}
    return sorted(ballots, key=lambda b: b.span.start), (sum(weights.values()) + opposed_weight) / 2


def _vote_on_segments(ballots: Sequence[_Ballot], quorum: float) -> list[Span]:
    edges = [(b.span.start, b.weight, b.span) for b in ballots]
    edges += [(b.span.end, -b.weight, b.span) for b in ballots]
    segments, support, open_span = [], 0.0, None
    for time, simultaneous in itertools.groupby(sorted(edges), key=lambda edge: edge[0]):
        _, weights, spans = zip(*simultaneous, strict=True)
        support += sum(weights)
        if open_span is None and support >= quorum:
            open_span = spans[-1]
        elif open_span is not None and support < quorum:
            segments.append(open_span._replace(end=time))
            open_span = None
    return segments


def _vote_on_points(ballots: Sequence[_Ballot], quorum: float) -> list[Span]:
    clusters: list[dict[int, _Ballot]] = []  # by voter
    previous_time = -_POINT_TOLERANCE - 1
    for ballot in ballots:
        if ballot.span.start - previous_time > _POINT_TOLERANCE or ballot.voter in clusters[-1]:
            clusters.append({})
        clusters[-1][ballot.voter], previous_time = ballot, ballot.span.start
    points = []
    for cluster in (list(cluster.values()) for cluster in clusters):
        if sum(ballot.weight for ballot in cluster) >= quorum:
            time = statistics.median(ballot.span.start for ballot in cluster)
            points.append(cluster[0].span._replace(start=time, end=time))
    return points
