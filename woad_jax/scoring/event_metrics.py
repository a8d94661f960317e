"""The `events` metrics of `results.json`, and their text summary."""

import collections
import statistics
from collections.abc import Sequence

from video_jax.report.metric_tables import Columns, Metrics
from woad_jax.scoring.event_matching import EventMatch, VideoMatches

EVENT_COLUMNS = Columns(
    {
        "found": "found",
        "missed": "missed",
        "false_alarms": "false alarms",
        "false_alarms_per_hour": "an hour",
        "wrong_tags": "wrong tags",
        "precision": "precision",
        "recall": "recall",
        "f1": "F1",
        "delay": "delay, s",
        "threshold": "threshold",
    }
)


def compute_event_metrics(
    video_matches: Sequence[VideoMatches], classes: Sequence[str], thresholds: Sequence[float]
) -> Metrics:
    """Aggregate `video_matches` overall and for each of `classes`, with its entry of `thresholds`.

    A tag counts as one action. False alarms are counted only in timestamped and background videos.
    """
    monitored = [matches for matches in video_matches if not matches.has_tags_alone]
    tagged = [matches for matches in video_matches if matches.has_tags_alone]
    has_rates = all(matches.video.find_rate(len(matches.step_times.ends)) for matches in monitored)
    seconds = sum(float(matches.step_times.ends[-1]) for matches in monitored)
    hours = seconds / 3600 if has_rates else 0.0
    by_class = collections.defaultdict(list)
    all_matches = [match for matches in video_matches for match in matches.event_matches]
    for match in all_matches:
        by_class[match.label].append(match)

    def summarize_subset(event_matches: Sequence[EventMatch]) -> Metrics:
        return _summarize_matches(event_matches, bool(monitored), bool(tagged), hours)

    overall = summarize_subset(all_matches)
    if hours:
        overall["hours"] = hours
    if tagged:
        detected_count = sum(
            any(match.outcome == "found" for match in matches.event_matches) for matches in tagged
        )
        overall["tagged_videos"] = {
            "announced": detected_count,
            "not_announced": len(tagged) - detected_count,
        }
    per_class = {
        name: {**summarize_subset(by_class[label]), "threshold": thresholds[label]}
        for label, name in enumerate(classes)
    }
    return {**overall, "per_class": per_class}


def _summarize_matches(
    event_matches: Sequence[EventMatch], has_monitored: bool, has_tag_only: bool, hours: float
) -> Metrics:
    counts = collections.Counter(match.outcome for match in event_matches)
    true_positives, false_negatives = counts["found"], counts["missed"]
    false_positives, action_count = counts["false alarm"], true_positives + false_negatives
    metrics: Metrics = {"found": true_positives, "missed": false_negatives}
    if has_monitored:
        metrics["false_alarms"] = false_positives
    if hours:
        metrics["false_alarms_per_hour"] = false_positives / hours
    if has_tag_only:
        metrics["wrong_tags"] = counts["wrong tag"]
    elif true_positives + false_positives:
        metrics["precision"] = 100 * true_positives / (true_positives + false_positives)
    if action_count:
        metrics["recall"] = 100 * true_positives / action_count
    if action_count and not has_tag_only:
        metrics["f1"] = 200 * true_positives / (action_count + true_positives + false_positives)
    delays = [
        match.detection[0] - match.action[0]
        for match in event_matches
        if match.detection and match.action and match.action[0] < match.action[1]
    ]
    if delays:
        metrics["delay"] = statistics.median(delays)
    return metrics


def format_event_summary(events: Metrics) -> str:
    """Format the true-positive count, false-positive rate and median latency in `events`."""
    total = events["found"] + events["missed"]
    noun = "tag" if "tagged_videos" in events else "action"
    summary = (
        f"Found {events['found']} of {format_count(total, noun)}" if total else "Nothing to find"
    )
    if "false_alarms" in events:
        summary += f", with {format_count(events['false_alarms'], 'false alarm')}"
    if "hours" in events:
        summary += f" in {format_duration(events['hours'])}"
        summary += " of video" if noun == "action" else " of video with times or with no action"
        summary += f" ({format_rate(events['false_alarms_per_hour'])} an hour)"
    sentences = [f"{summary}."]
    if "delay" in events:
        relation = "after" if events["delay"] >= 0 else "before"
        sentences.append(
            f"Half were announced by {abs(events['delay']):.1f} s {relation} their start."
        )
    if videos := events.get("tagged_videos"):
        video_count_text = format_count(sum(videos.values()), "video")
        sentences.append(
            f"Of {video_count_text} with tags alone, {videos['announced']} had a tag announced."
        )
    if wrong_tag_count := events.get("wrong_tags"):
        sentences.append(
            f"A class that was not tagged was announced {format_count(wrong_tag_count, 'time')}."
        )
    if "false_alarms" not in events:
        sentences.append("To count false alarms, add test videos in which nothing happens.")
    return " ".join(sentences)


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun, such as `1 action` or `3 actions`."""
    return f"{count} {noun}{'s' * (count != 1)}"


def format_rate(value: float) -> str:
    """Format a rate with a decimal only if it is small."""
    return f"{value:.0f}" if value >= 10 or not value else f"{value:.2g}"


def format_duration(hours: float) -> str:
    """Format `hours` in seconds, minutes or hours, according to its magnitude."""
    if hours < 1 / 30:
        return f"{hours * 3600:.0f} s"
    return f"{hours * 60:.0f} min" if hours < 2 else f"{hours:.1f} h"
