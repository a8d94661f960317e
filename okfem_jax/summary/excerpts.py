"""Excerpt selection for a watchable summary.

The benchmarks' knapsack prefers the shortest segments regardless of content. This selects complete
actions, and diverse excerpts that are spread over the video and long enough to watch.
"""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from okfem_jax.summary import shots
from okfem_jax.summary.analysis import Interval, VideoAnalysis
from video_jax.arrays import find_intervals

_DEFAULT_SECONDS, _MIN_SECONDS = 2.5, 1.5  # the length of an excerpt
_MAX_ACTION_SECONDS, _LEAD, _TAIL = 8.0, 1.2, 0.6  # the last two pad an action, in seconds
_LOW_THRESHOLD, _PEAK_THRESHOLD = 0.3, 0.8  # hysteresis on activity above the video's median


class _Segment(NamedTuple):
    start: float
    end: float
    shot: int
    action: float = 0.0  # the peak activity if it is an action, or else 0


def select_excerpts(analysis: VideoAnalysis, seconds: float) -> list[Interval]:
    """Return the start and end of each excerpt, in order. They last at most `seconds` in all."""
    shot_intervals = _find_shots(analysis)
    selected = _select_segments(analysis, _split_segments(analysis, shot_intervals), seconds)
    lengths = np.array([segment.end - segment.start for segment in selected])
    is_inactive = np.array([not segment.action for segment in selected])
    durations = lengths.copy()
    inactive_seconds = seconds - durations[~is_inactive].sum()
    durations[is_inactive] = _allocate_seconds(lengths[is_inactive], inactive_seconds)
    keyframes = np.array(analysis.keyframe_times)
    windows = [
        _select_window(segment.start, segment.end, duration, keyframes)
        for segment, duration in zip(selected, durations.tolist(), strict=True)
    ]
    limits = [shot_intervals[segment.shot] for segment in selected]
    return _extend_excerpts(windows, limits, max(seconds - float(durations.sum()), 0))


def _select_segments(
    analysis: VideoAnalysis, segments: list[_Segment], seconds: float
) -> list[_Segment]:
    """Select segments greedily by marginal utility, until they total about `seconds`."""
    starts, ends, shot, action = np.array(segments).T
    lengths, midpoints = ends - starts, (starts + ends) / 2
    rows = np.searchsorted(analysis.times, midpoints).clip(0, len(analysis.times) - 1)
    descriptors = shots.normalize_descriptors(analysis.descriptors)[rows]
    has_keyframe = np.diff(np.searchsorted(analysis.keyframe_times, [starts, ends]), axis=0)[0] > 0
    # Shorter than the default, if every shot then fits.
    target_length = np.clip(seconds / (shot.max() + 1), _MIN_SECONDS, _DEFAULT_SECONDS)
    time_scale = 3 * analysis.duration * target_length / seconds  # three times the mean spacing
    dissimilarity, separation, is_new_shot = np.ones((3, len(segments)))
    is_available, remaining = np.ones(len(segments), bool), seconds
    selected: list[_Segment] = []
    while is_available.any() and (not selected or remaining > target_length / 2):
        # An action that no longer fits has less utility, and is trimmed like any other segment.
        action_fits = (action > 0) & (lengths <= remaining)
        utility = (dissimilarity + 2 * separation + 2 * is_new_shot + has_keyframe) / 3
        utility += np.where(action_fits, 1.5, 0.7) * np.log1p(action)
        utility *= np.minimum(lengths / target_length, 1)
        index = int(np.where(is_available, utility, -1).argmax())
        selected.append(segments[index]._replace(action=action[index] * action_fits[index]))
        remaining -= lengths[index] if action_fits[index] else min(lengths[index], target_length)
        is_available[index] = False
        distances = np.linalg.norm(descriptors - descriptors[index], axis=1)
        dissimilarity = np.minimum(dissimilarity, distances / 2)
        separation = np.minimum(separation, np.abs(midpoints - midpoints[index]) / time_scale)
        is_new_shot[shot == shot[index]] = 0
    return sorted(selected)


def _split_segments(analysis: VideoAnalysis, shot_intervals: list[Interval]) -> list[_Segment]:
    """Split each shot into actions and other segments, and split those at KTS's boundaries."""
    change_times = analysis.times[shots.find_boundaries(analysis.descriptors)[1:-1]]
    times = analysis.activity_times
    activity = analysis.activity - (np.median(analysis.activity) if len(times) else 0)
    segments = []
    for shot, (start, end) in enumerate(shot_intervals):
        rows = slice(*np.searchsorted(times, [start, end]))
        actions = _find_actions(times[rows], activity[rows], _Segment(start, end, shot))
        for action in [*actions, _Segment(end, end, shot)]:
            bounds = [start + _DEFAULT_SECONDS / 2, action.start - _DEFAULT_SECONDS / 2]
            inner_times = change_times[slice(*np.searchsorted(change_times, bounds))]
            edges = itertools.pairwise([start, *inner_times.tolist(), action.start])
            segments += [*(_Segment(*pair, shot) for pair in edges), action]
            start = action.end
    return [segment for segment in segments if segment.end > segment.start]


def _find_shots(analysis: VideoAnalysis) -> list[Interval]:
    """Return the intervals between `analysis.gaps`, or the entire video if there are none."""
    intervals, start = [], 0.0
    for gap_start, gap_end in [*analysis.gaps, (analysis.duration, analysis.duration)]:
        if gap_start > start:
            intervals.append((start, gap_start))
        start = max(start, gap_end)
    return intervals or [(0.0, analysis.duration)]


def _find_actions(
    times: Float[np.ndarray, " pairs"], activity: Float[np.ndarray, " pairs"], shot: _Segment
) -> list[_Segment]:
    """Return the intervals of high `activity` in `shot`, padded by `_LEAD` and `_TAIL`."""
    actions: list[_Segment] = []
    for start_index, stop_index in find_intervals(activity > _LOW_THRESHOLD):
        peak = start_index + int(activity[start_index:stop_index].argmax())
        if activity[peak] < _PEAK_THRESHOLD:
            continue
        start = max(times[start_index] - _LEAD, times[peak] - _MAX_ACTION_SECONDS / 2, shot.start)
        end = min(times[stop_index - 1] + _TAIL, start + _MAX_ACTION_SECONDS, shot.end)
        peak_activity = float(activity[peak])
        if actions and start < actions[-1].end:
            if end - actions[-1].start <= _MAX_ACTION_SECONDS:
                start, _, _, previous_peak = actions.pop()
                peak_activity = max(peak_activity, previous_peak)
            else:
                start = actions[-1].end
        actions.append(_Segment(start, max(start, end), shot.shot, peak_activity))
    return actions


def _allocate_seconds(lengths: Float[np.ndarray, " shots"], seconds: float) -> list[float]:
    """Divide `seconds` equally among shots, capped at `lengths`, and redistribute the excess."""
    durations = [0.0] * len(lengths)
    for allocated_count, index in enumerate(np.argsort(lengths)):
        durations[index] = min(float(lengths[index]), seconds / (len(lengths) - allocated_count))
        seconds -= durations[index]
    return durations


def _extend_excerpts(
    excerpts: list[Interval], limits: list[Interval], remaining: float
) -> list[Interval]:
    """Extend `excerpts` within `limits` by up to `remaining` seconds in total."""
    extended: list[Interval] = []
    next_starts = [*(start for start, _ in excerpts[1:]), np.inf]
    for (start, end), (lower, upper), next_start in zip(excerpts, limits, next_starts, strict=True):
        after = min(remaining, max(min(upper, next_start) - end, 0))
        previous_end = extended[-1][1] if extended else 0
        before = min(remaining - after, max(start - max(lower, previous_end), 0))
        extended.append((start - before, end + after))
        remaining -= before + after
    return extended


def _select_window(
    start: float, end: float, length: float, keyframes: Float[np.ndarray, " keyframes"]
) -> tuple[float, float]:
    """Return the window of `length` with the most `keyframes` after `start`, or the central one."""
    inner_times = keyframes[slice(*np.searchsorted(keyframes, [start + 1e-6, end]))]
    starts = np.array([(start + end - length) / 2, *(inner_times - length / 4)])
    starts = starts.clip(start, max(end - length, start))
    counts = np.searchsorted(inner_times, starts + length) - np.searchsorted(inner_times, starts)
    best_start = float(starts[counts.argmax()])
    return best_start, best_start + length
