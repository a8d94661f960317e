"""Inter-annotator agreement: each annotator is scored against the majority of the others."""

from collections.abc import Iterator, Sequence

import numpy as np

from video_jax.report.metric_tables import Metrics
from woad_jax.datasets.records import Video
from woad_jax.scoring import results
from woad_jax.scoring.event_matching import EventMatch, StepTimes, VideoMatches, match_class_events
from woad_jax.scoring.event_metrics import compute_event_metrics
from woad_jax.scoring.results import Prediction

_STEP_METRICS = ("f_ap", "p_ap", "cap", "auc", "maia", "weighted_maia")


def score_annotators(predictions: Sequence[Prediction], classes: Sequence[str]) -> Metrics:
    """Return the annotators' metrics on the videos that have several, or {} if none has."""
    video_matches, annotator_predictions = [], []
    for video, action, *_ in predictions:
        step_times = StepTimes.from_video(video, len(action), None)
        for annotated, reference in video.annotator_pairs:
            matches = list(_match_actions(annotated, reference))
            video_matches.append(
                VideoMatches(reference, step_times, np.zeros((len(action), 0)), [], matches)
            )
            if annotated.segments is not None and reference.segments is not None:
                scores = np.zeros((len(action), len(classes) + 1), np.float32)
                for label in annotated.tags:
                    scores[:, label + 1] = annotated.create_mask(
                        annotated.list_intervals(label), len(action)
                    )
                scores[:, 0] = ~scores.any(axis=1)
                annotator_predictions.append(Prediction(reference, scores))
    if not video_matches:
        return {}
    events = compute_event_metrics(video_matches, classes, [0.5] * len(classes))
    for row in events["per_class"].values():
        del row["threshold"]
    metrics = results.compute_metrics(annotator_predictions, classes)
    return {
        "events": events,
        "test_videos": sum(bool(prediction.video.annotator_pairs) for prediction in predictions),
        **{name: metrics[name] for name in _STEP_METRICS if name in metrics},
    }


def _match_actions(annotated: Video, reference: Video) -> Iterator[EventMatch]:
    """Treat one annotator's actions as detections, and match them to the `reference`."""
    for label in sorted({*annotated.tags, *reference.tags}):
        actions = annotated.segments or annotated.marks
        spans = sorted((action.start, action.end) for action in actions if action.label == label)
        if label in annotated.tags and not spans:  # a tag can match only a tag
            yield EventMatch("found" if label in reference.tags else "wrong tag", label)
        else:
            yield from match_class_events(reference, label, spans)
