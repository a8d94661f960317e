"""Matching a detector's start events to the true actions, independently of the product's code."""

import numpy as np

TOLERANCE = 1 + 1e-6  # seconds
HEADER = "event F1", "found", "false alarms", "delay, s"


def count_event_metrics(videos, classes, events):
    """Return the values of `HEADER`, given each video's events.

    A start matches an action if it has its label, and comes between 1 s before its start and 1 s
    after its end. Each action matches once, the earliest first. Any other start is a false alarm.
    """
    delays, true_count, detection_count = [], 0, 0
    for video, video_events in zip(videos, events, strict=True):
        unmatched = sorted(video.segments, key=lambda segment: segment.start)
        true_count += len(unmatched)
        for event in (event for event in video_events if event.event == "start"):
            detection_count += 1
            for action in unmatched:
                in_window = action.start - TOLERANCE <= event.time <= action.end + TOLERANCE
                if in_window and classes[action.label] == event.label:
                    delays.append(event.time - action.start)
                    unmatched.remove(action)
                    break
    true_positives = len(delays)
    delay = float(np.median(delays)) if delays else np.nan
    return (
        200 * true_positives / max(true_count + detection_count, 1),
        true_positives,
        detection_count - true_positives,
        delay,
    )
