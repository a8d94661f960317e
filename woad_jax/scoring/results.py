"""Computing the metrics of `results.json`, in per cent, from scores and annotations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from video_jax.arrays import find_intervals
from video_jax.report.metric_tables import Metrics
from woad_jax.datasets.records import Segment, Video
from woad_jax.models.mining import compute_video_scores
from woad_jax.models.starts import generate_starts
from woad_jax.scoring import instantaneous, ranking, start_ap

FORMAT_VERSION = 1


class Prediction(NamedTuple):
    """A video with a detector's scores for each of its steps."""

    video: Video
    action: Float[np.ndarray, "time outcomes"]  # background first
    start: Float[np.ndarray, " time"] | None = None
    future: Float[np.ndarray, "time ahead outcomes"] | None = None  # of the next steps

    @property
    def rate(self) -> float:
        """The scores' steps per second."""
        return self.video.get_rate(len(self.action))


def make_constant_baseline(prediction: Prediction) -> Prediction:
    """Return the baseline that gives every class the same score, so the argmax is background."""
    shape = prediction.action.shape
    return Prediction(prediction.video, np.broadcast_to(np.float32(1 / shape[1]), shape))


def compute_metrics(
    predictions: Sequence[Prediction],
    classes: Sequence[str],
    ambiguous: str = "background",
    start_protocol: str = "starts_only_reset",
) -> Metrics:
    """Compute every metric of `predictions` over `classes` that the labels support.

    Per-step metrics use the videos with segments, less their ambiguous steps if `ambiguous` is
    "drop". With `start_protocol` "stable", P-AP ranks every step and carries state across videos.
    """
    with_segments = [p for p in predictions if p.video.segments is not None]
    per_class: dict[int, Metrics] = {label: {} for label in range(len(classes))}
    overall: Metrics = {}
    if any(p.video.segments for p in with_segments):
        overall |= _compute_frame_metrics(with_segments, per_class, ambiguous == "drop")
        overall |= _compute_start_metrics(with_segments, per_class, start_protocol)
        overall |= _compute_step_accuracy(with_segments)
        overall |= compute_anticipation_metrics(with_segments, ambiguous)
    overall |= _compute_video_metrics(predictions, per_class)
    by_name = {classes[label]: values for label, values in per_class.items() if values}
    return {**overall, "per_class": by_name} if by_name else overall


def _average_classes(per_class: dict[int, Metrics], *names: str) -> Metrics:
    columns = {name: [row[name] for row in per_class.values() if name in row] for name in names}
    return {name: float(np.mean(values)) for name, values in columns.items() if values}


def _compute_frame_metrics(
    with_segments: Sequence[Prediction],
    per_class: dict[int, Metrics],
    drop_ambiguous: bool,
    skipped_steps: int = 0,
) -> Metrics:
    dropped = [
        p.video.create_mask(p.video.ambiguous * drop_ambiguous, len(p.action))
        for p in with_segments
    ]
    for steps in dropped:
        steps[:skipped_steps] = True
    valid_mask = ~np.concatenate(dropped)

    def gather_scores(index: int) -> Float[np.ndarray, " steps"]:
        return np.concatenate([p.action[:, index] for p in with_segments])[valid_mask]

    def gather_ground_truth(label: int | None) -> Bool[np.ndarray, " steps"]:
        masks = [
            p.video.create_mask(p.video.list_intervals(label), len(p.action)) for p in with_segments
        ]
        return np.concatenate(masks)[valid_mask]

    for label, row in per_class.items():
        if (is_positive := gather_ground_truth(label)).any():
            ranked = ranking.rank_items(gather_scores(label + 1), is_positive)
            row["f_ap"] = 100 * ranking.compute_average_precision(ranked)
            row["cap"] = 100 * ranking.compute_calibrated_ap(ranked)
    result = _average_classes(per_class, "f_ap", "cap")
    if 0 < (is_action := gather_ground_truth(None)).sum() < len(is_action):
        # The negative gives the same order as 1 - p, without rounding small values into ties.
        ranked = ranking.rank_items(-gather_scores(0).astype(np.float64), is_action)
        result["auc"] = 100 * ranking.compute_roc_auc(ranked)
    return result


def compute_anticipation_metrics(predictions: Sequence[Prediction], ambiguous: str) -> Metrics:
    """Compute the F-AP of the future scores at each horizon, if there are any."""
    with_segments = [
        p for p in predictions if p.video.segments is not None and p.future is not None
    ]
    futures: list[Any] = [p.future for p in with_segments]
    by_steps: dict[str, float] = {}
    for horizon in range(1, 1 + futures[0].shape[1] if with_segments else 0):
        # Align each step with the scores predicted for it. The first steps have none.
        shifted = [
            Prediction(p.video, np.roll(future[:, horizon - 1], horizon, axis=0))
            for p, future in zip(with_segments, futures, strict=True)
        ]
        per_class: dict[int, Metrics] = {label: {} for label in range(futures[0].shape[2] - 1)}
        frame_metrics = _compute_frame_metrics(
            shifted, per_class, ambiguous == "drop", skipped_steps=horizon
        )
        if "f_ap" in frame_metrics:
            by_steps[str(horizon)] = frame_metrics["f_ap"]
    if not by_steps:
        return {}
    return {"anticipation_ap": by_steps | {"mean": float(np.mean([*by_steps.values()]))}}


def make_persistence_baseline(prediction: Prediction) -> Prediction:
    """Return the anticipation baseline that repeats each step's scores for the next steps."""
    assert prediction.future is not None
    shape = prediction.future.shape
    return prediction._replace(future=np.broadcast_to(prediction.action[:, None], shape))


def _compute_start_metrics(
    with_segments: Sequence[Prediction], per_class: dict[int, Metrics], protocol: str
) -> Metrics:
    generated, previous = [], 0
    for p in with_segments:
        starts, last_class = generate_starts(p.action, p.start, previous)
        previous = last_class if protocol == "stable" else 0
        generated.append(starts)
    for label, row in per_class.items():
        times, scores, true_times, true_count = [], [], [], 0
        for p, starts in zip(with_segments, generated, strict=True):
            steps = starts.steps[starts.labels == label]
            values = starts.scores[starts.labels == label]
            if protocol == "stable":  # every other step is a candidate too, with score 0
                values = np.bincount(steps, values, minlength=len(p.action))
                steps = np.arange(len(p.action))
            true_starts = [start for start, _ in p.video.list_intervals(label)]
            if len(steps) or true_starts:
                # Untimed videos have no true start, so their candidates' times do not matter.
                rate = p.rate if true_starts else 1.0
                true_count += sum(start <= (len(p.action) - 1) / rate for start in true_starts)
                times.append(steps / rate)
                scores.append(values)
                true_times.append(np.array(true_starts))
        if true_count:
            by_tolerance = 100 * start_ap.compute_start_ap(times, scores, true_times, true_count)
            row["p_ap"] = _index_by_tolerance(by_tolerance)
    rows = [list(row["p_ap"].values()) for row in per_class.values() if "p_ap" in row]
    return {"p_ap": _index_by_tolerance(np.mean(rows, axis=0))} if rows else {}


def _index_by_tolerance(values: Float[np.ndarray, " tolerances"]) -> dict[str, float]:
    return dict(zip(map(str, start_ap.TOLERANCES), values.tolist(), strict=True))


def _compute_step_accuracy(with_segments: Sequence[Prediction]) -> Metrics:
    predicted = []
    for p in with_segments:
        if rate := p.video.find_rate(len(p.action)):
            top_class = p.action.argmax(axis=1)
            segments = [
                Segment(column - 1, start / rate, stop / rate)
                for column in np.unique(top_class[top_class > 0]).tolist()
                for start, stop in find_intervals(top_class == column)
            ]
            predicted.append((p.video, segments, p.video.duration or len(top_class) / rate))
    return compute_instantaneous_metrics(predicted)


def compute_instantaneous_metrics(
    predicted: Sequence[tuple[Video, Sequence[Segment], float]],
) -> Metrics:
    """Compute maIA, unweighted and weighted, over (video, predicted segments, duration)."""
    accuracies = [
        instantaneous.compute_average_accuracy(
            instantaneous.label_slots(segments, duration),
            instantaneous.label_slots(video.segments or (), duration),
        )
        for video, segments, duration in predicted
    ]
    unweighted, weighted = 100 * np.mean(accuracies, axis=0)
    return {"maia": float(unweighted), "weighted_maia": float(weighted)}


def _compute_video_metrics(
    predictions: Sequence[Prediction], per_class: dict[int, Metrics]
) -> Metrics:
    """Compute video classification metrics from the video-level scores of Sec. 3.2."""
    if not (tagged := [i for i, p in enumerate(predictions) if p.video.tags]):
        return {}
    pooled = np.array(
        [compute_video_scores(p.action[:, 1:].astype(np.float32)) for p in predictions]
    )
    for label, row in per_class.items():
        if (is_positive := np.array([label in p.video.tags for p in predictions])).any():
            ranked = ranking.rank_items(pooled[:, label], is_positive)
            row["video_ap"] = 100 * ranking.compute_average_precision(ranked)
    top_labels = pooled.argmax(axis=1)
    if len(tagged) < len(predictions):  # then background is a class too
        present = [(p.action[:, 1:].max(axis=1) > p.action[:, 0]).any() for p in predictions]
        top_labels = np.where(present, top_labels, -1)
    elif len(per_class) == 1:  # any prediction would be correct
        return {}
    is_correct = [
        label in (p.video.tags or [-1]) for label, p in zip(top_labels, predictions, strict=True)
    ]
    return {
        **_average_classes(per_class, "video_ap"),
        "video_accuracy": 100 * float(np.mean(is_correct)),
    }
