"""The report of a run, for error analysis: the events, the worst errors, and their videos."""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from video_jax.errors import format_truncated_list
from video_jax.labels.splits import NO_GROUPS, format_leaks
from video_jax.report.markup import format_clock_time
from video_jax.report.metric_tables import Metrics, format_footnote
from video_jax.report.page import Page, TimestampLink
from video_jax.report.preview import PreviewSource
from video_jax.report.text import Cell
from video_jax.report.timeline import Bar, Lane
from woad_jax.datasets.records import Video
from woad_jax.models.operating_curve import OperatingCurve
from woad_jax.run import Run
from woad_jax.scoring import summary
from woad_jax.scoring.event_matching import EventMatch, VideoMatches
from woad_jax.scoring.event_metrics import format_count, format_duration, format_rate

_VISIBLE_ERROR_COUNT, _MAX_LISTED_ERRORS = 12, 1000  # rows of the two tables
_MAX_VIDEOS, _MAX_LANES = 12, 24
_ERROR_OUTCOMES = ("missed", "false alarm", "wrong tag")
_BUDGETS = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)  # false alarms per hour
_MATCHING_RULE = (
    "An action is found if its class is announced from 1 s before its start to 1 s after its end."
    " Any other announcement is a false alarm, a second one for the same action too. Precision is"
    " the share of the announcements that were right, recall that of the actions that were found,"
    " and F1 their harmonic mean, in per cent. The delay is the median."
)


class _DetectionError(NamedTuple):
    matches: VideoMatches
    match: EventMatch
    peak: float  # the maximum smoothed score of its class
    time: float  # seconds from the start of the video file


def add_results(
    page: Page, run: Run, metrics: Metrics, video_matches: Sequence[VideoMatches]
) -> None:
    """Add the events, errors, videos, thresholds and benchmark metrics of `run` to `page`.

    The totals come from `metrics`, and the errors and timelines from `video_matches`.
    """
    for sentence in summary.format_headlines(metrics):
        page.add_headline(sentence)
    errors = _rank_errors(video_matches, run.thresholds)
    ordered = {
        id(matches): matches for matches in (*(error.matches for error in errors), *video_matches)
    }
    visible = list(ordered.values())[:_MAX_VIDEOS]
    if errors:
        _add_errors(page, run, errors, visible)
    page.add_heading("Events by class", _MATCHING_RULE, _format_split_note(run))
    page.add_table(summary.build_event_table(metrics["events"]))
    page.add_heading("Test videos", _format_omitted_videos(list(ordered.values()), errors))
    page.add_legend("true action", "smoothed probability", "announced", "threshold", "mistake")
    for matches in visible:
        _add_video(page, run, matches, [error.time for error in errors if error.matches is matches])
    add_operating_curve(page, run)
    if definitions := summary.get_metric_definitions(metrics):
        page.add_heading(
            "The papers' figures", f"These need no threshold. {format_footnote(metrics)}"
        )
        page.add_table(summary.COLUMNS.build_baseline_table(metrics, "recognizer"))
        page.add_definitions(definitions)
        page.add_table(summary.COLUMNS.build_rows(metrics["per_class"], "Class"), "By class")


def get_preview_source(
    run: Run, video: Video, event_times: Sequence[float] = ()
) -> PreviewSource | None:
    """Return the preview source of `video` at the image rate of `run`, with `event_times`.

    It is None without a file or a known rate, and on every process but the first.
    """
    if not (video.video_path and video.find_rate(video.num_steps)) or jax.process_index():
        return None
    return PreviewSource(video.video_path, run.config.encoder.picture_rate, event_times)


def _rank_errors(
    video_matches: Sequence[VideoMatches], thresholds: Sequence[float]
) -> list[_DetectionError]:
    """Interleave misses, by ascending peak over threshold, and false alarms, by descending peak."""
    misses: list[_DetectionError] = []
    alarms: list[_DetectionError] = []
    for matches in video_matches:
        for match in (match for match in matches.event_matches if match.outcome in _ERROR_OUTCOMES):
            peak, peak_time = matches.find_peak(match)
            time = matches.video.offset + (match.detection or match.action or (peak_time,))[0]
            (alarms if match.detection else misses).append(
                _DetectionError(matches, match, peak, time)
            )
    misses.sort(key=lambda error: error.peak / thresholds[error.match.label])
    alarms.sort(key=lambda error: -error.peak)
    return [error for pair in itertools.zip_longest(misses, alarms) for error in pair if error]


def _add_errors(
    page: Page, run: Run, errors: Sequence[_DetectionError], visible: Sequence[VideoMatches]
) -> None:
    names = {matches.video.name for matches in visible}

    def build_row(error: _DetectionError) -> list[Cell | TimestampLink]:
        video, match = error.matches.video, error.match
        has_rate = video.find_rate(len(error.matches.step_times.ends))
        time_text = format_clock_time(error.time) if has_rate else f"step {error.time:.0f}"
        time_cell = (
            TimestampLink(time_text, page.get_anchor(video.name), error.time)
            if video.name in names
            else time_text
        )
        return [run.classes[match.label], match.outcome, time_cell, error.peak, video.name]

    page.add_heading(
        "Worst mistakes",
        "The faintest misses and the surest false alarms, in turns. Click one to see it. If the"
        " detector was right, correct the label.",
    )
    header: list[Cell | TimestampLink] = ["Class", "Mistake", "At", "Peak", "Video"]
    page.add_table([header, *map(build_row, errors[:_VISIBLE_ERROR_COUNT])])
    if remaining := errors[_VISIBLE_ERROR_COUNT:]:
        limit_note = f", of which the worst {_MAX_LISTED_ERRORS} are listed" * (
            len(remaining) > _MAX_LISTED_ERRORS
        )
        page.add_table(
            [header, *map(build_row, remaining[:_MAX_LISTED_ERRORS])],
            f"{len(remaining)} more{limit_note}",
        )


def _format_split_note(run: Run) -> str:
    if run.split and run.split.cuts:
        return "The run was tested on the end of its own recordings, which flatters its figures."
    if run.split and run.split.leaks:
        return format_leaks(run.split.leaks)
    return NO_GROUPS if run.split and not run.split.grouped else ""


def _format_omitted_videos(
    ordered: Sequence[VideoMatches], errors: Sequence[_DetectionError]
) -> str:
    if not (omitted := [matches.video.name for matches in ordered[_MAX_VIDEOS:]]):
        return f"All are shown{', those with the worst mistakes first' * bool(errors)}."
    error_names = {error.matches.video.name for error in errors}
    with_errors = [name for name in omitted if name in error_names]
    name_list = f" ({format_truncated_list(with_errors)})" if with_errors else ""
    return (
        f"{_MAX_VIDEOS} of {len(ordered)} are shown, those with the worst mistakes first. Left out"
        f" are {len(with_errors)} with mistakes{name_list} and"
        f" {len(omitted) - len(with_errors)} without."
    )


def _add_video(page: Page, run: Run, matches: VideoMatches, event_times: Sequence[float]) -> None:
    video, offset = matches.video, matches.video.offset
    by_class = collections.defaultdict(list)
    for match in matches.event_matches:
        by_class[match.label].append(match)

    def build_lane(label: int) -> Lane:
        ground_truth, detected = [], []
        for outcome, _, detection, action in by_class[label]:
            if action:
                ground_truth.append(
                    Bar(offset + action[0], offset + action[1], outcome, outcome == "missed")
                )
            if detection:
                start, end = detection
                detected.append(
                    Bar(offset + start, offset + end, outcome, outcome in _ERROR_OUTCOMES)
                )
        remark = ""
        if label in video.tags and not ground_truth:
            remark = "tagged, and announced" if detected else "tagged, but never announced"
        smoothed_scores = matches.smoothed_scores[:, matches.classes.index(label)]
        return Lane(
            run.classes[label],
            smoothed_scores,
            run.thresholds[label],
            ground_truth,
            detected,
            remark,
        )

    def count_errors(label: int) -> int:
        return sum(match.outcome in _ERROR_OUTCOMES for match in by_class[label])

    labels = sorted(sorted(matches.classes, key=count_errors, reverse=True)[:_MAX_LANES])
    counts = collections.Counter(match.outcome for match in matches.event_matches)
    phrases = (
        [f"{counts['found']} found", f"{counts['missed']} missed"] if video.tags else ["No action"]
    )
    phrases.append(format_count(counts["wrong tag"], "wrong tag") if matches.has_tags_alone
                else format_count(counts["false alarm"], "false alarm"))  # fmt: skip
    note = f"{', '.join(phrases)}."
    if omitted_count := len(matches.classes) - len(labels):
        note += f" The lanes of {omitted_count} classes with fewer mistakes are left out."
    elif inactive_count := len(run.classes) - len(labels):
        note += (
            f" No lane for {inactive_count} of the classes, neither labelled nor announced here."
        )
    has_rate = video.find_rate(len(matches.step_times.ends))
    page.add_timeline(
        video.name,
        offset
        + (matches.step_times.ends if has_rate else np.arange(1, len(matches.smoothed_scores) + 1)),
        list(map(build_lane, labels)),
        get_preview_source(run, video, event_times),
        start_time=offset,
        unit="s" if has_rate else "steps",
        note=note,
    )


def add_operating_curve(page: Page, run: Run) -> None:
    """Add the recall and false alarm rate at other thresholds."""
    if (curve := run.trade) is None:
        return
    length = f" ({format_duration(curve.hours)})" if curve.hours else ""
    page.add_heading(
        "Thresholds",
        f"They were chosen on {curve.measured_on}{length}, and these figures are from there. Lower"
        " ones find more, and raise more false alarms.",
        "To set a budget, give --false-alarms-per-hour to detect, evaluate or train. It aims a"
        " third below the budget, since new people and places raise more.",
    )
    if not (curve.hours and curve.actions):
        return
    current_shift = min(
        curve.shifts, key=lambda shift: (curve.get_thresholds(shift) != run.thresholds, abs(shift))
    )
    rates = np.array(curve.false_alarms) / curve.hours
    recalls = 100 * np.array(curve.found) / curve.actions
    current_index = curve.shifts.index(current_shift)
    start_index = min(int(recalls.argmax()), current_index)  # lower thresholds only merge actions
    plotted = [
        i
        for i in range(start_index, len(curve.shifts))
        if rates[i] <= max(4 * rates[current_index], 10 / curve.hours)
    ]
    page.add_chart(
        rates[plotted].tolist(),
        {"actions found, in per cent": recalls[plotted].tolist()},
        "false alarms an hour",
        ("this run", rates[current_index], recalls[current_index]),
    )
    page.add_table(_build_budget_table(curve, current_shift))


def _build_budget_table(
    curve: OperatingCurve, current_shift: int
) -> list[list[Cell | TimestampLink]]:
    shifts = {"this run": current_shift}
    for budget in (budget for budget in _BUDGETS if budget * curve.hours >= 1):
        if (shift := curve.find_shift(budget)) is not None and shift not in [*shifts.values()][1:]:
            shifts[f"{budget:g} an hour"] = shift
    rows: list[list[Cell | TimestampLink]] = [
        ["Budget", "found", "false alarms an hour", "thresholds"]
    ]
    for name, shift in shifts.items():
        index, thresholds = curve.shifts.index(shift), curve.get_thresholds(shift)
        extremes = dict.fromkeys(f"{reduce(thresholds):g}" for reduce in (min, max))
        rate = format_rate(curve.false_alarms[index] / curve.hours)
        rows.append([name, f"{curve.found[index]} of {curve.actions}", rate, " to ".join(extremes)])
    return rows
