"""Choosing each class's threshold, on videos that the model has not trained on."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.ndimage import gaussian_filter1d

from video_jax.arrays import find_intervals
from woad_jax.datasets.records import Video
from woad_jax.labeling.pseudo_labels import apply_supervision
from woad_jax.methods.woad import WoadMethod
from woad_jax.models.operating_curve import OperatingCurve
from woad_jax.run import Run
from woad_jax.scoring import events, score
from woad_jax.scoring.event_matching import StepTimes, match_class_events
from woad_jax.scoring.results import Prediction
from woad_jax.training.cross_validation import cross_validate, score_videos
from woad_jax.training.sampling import select_sample

# Evenly spaced in log odds from 0.03 to 0.9975, then more widely up to 1, for small budgets.
THRESHOLDS = np.append(
    (1 / (1 + np.exp(-np.arange(-35, 61) / 10))).round(4),
    [0.998, 0.9985, 0.999, 0.9993, 0.9995, 0.9997, 0.9998, 0.9999, 0.99995, 0.99999, 1],
)
_PRIOR_ACTIONS = 100  # each class is taken to have this many more actions, like the average one
_BLUR = 3  # indices of THRESHOLDS; a narrower peak is chance
_PENALTY = 0.05  # actions that each index away from 0.5 must gain; it matters if they are few
_TRUSTED_F1 = 0.6  # below this, mined proposals say less of a threshold than the tags do
_MAX_VALUES = 2**27  # in one replay


class Counts(NamedTuple):
    """What a detector does at each of `THRESHOLDS`."""

    found: Int[np.ndarray, "thresholds classes"]
    false_alarms: Int[np.ndarray, "thresholds classes"]  # wrong tags too
    actions: Int[np.ndarray, " classes"]

    @property
    def f1(self) -> Float[np.ndarray, " thresholds"]:
        """The event F1 when all classes share a threshold, from 0 to 1."""
        hits = self.found.sum(axis=1)
        return 2 * hits / np.maximum(hits + self.false_alarms.sum(axis=1) + self.actions.sum(), 1)


def measure_operating_curve(run: Run, method: WoadMethod, iterations: int) -> OperatingCurve:
    """Choose the thresholds of `run`, which `method` trained for `iterations`.

    They are chosen on the validation videos, if those hold every class, or else by
    cross-validation. With `eval.folds` 0, or if the training videos can't be divided, those are
    used as they are.
    """
    dataset, rate = method.dataset, run.features.steps_per_second
    validation_tags = {tag for video in dataset.validation for tag in video.tags}
    if all(validation_tags.issuperset(video.tags) for video in dataset.train):
        predictions = score.predict(run, dataset.validation)
        counts, source = count_events(predictions, rate), "the validation videos"
    else:
        held_out = list(cross_validate(run, method, iterations)) if run.config.eval.folds else []
        source = "the held-out folds of the training videos"
        if not any(item.mined_video.tags for item in held_out):
            videos = apply_supervision(dataset.train, run.config)
            indices = select_sample(videos)
            labels = method.get_final_labels(run.weights, indices)
            held_out = score_videos(run, [videos[index] for index in indices], labels)
            source = "the training videos themselves"
        predictions = [item.prediction._replace(video=item.mined_video) for item in held_out]
        counts = count_events(predictions, rate)
        if counts.f1.max() < _TRUSTED_F1:
            predictions = [
                mined if item.prediction.video.marks else item.prediction
                for item, mined in zip(held_out, predictions, strict=True)
            ]
            counts = count_events(predictions, rate)
    seconds = sum(StepTimes.from_video(p.video, len(p.action), rate).ends[-1] for p in predictions)
    best, size = choose_threshold_indices(counts), len(THRESHOLDS)
    indices_by_shift = (best + np.arange(1 - size, size)[:, None]).clip(0, size - 1)
    return OperatingCurve(
        THRESHOLDS.tolist(),
        best.tolist(),
        found=np.take_along_axis(counts.found, indices_by_shift, 0).sum(axis=1).tolist(),
        false_alarms=np.take_along_axis(counts.false_alarms, indices_by_shift, 0)
        .sum(axis=1)
        .tolist(),
        actions=int(counts.actions.sum()),
        hours=float(seconds) / 3600 if rate else 0.0,
        measured_on=source,
        iteration=iterations,
    )


def count_events(predictions: Sequence[Prediction], default_rate: float | None) -> Counts:
    """Count what the detector's rule finds and falsely announces, at every threshold."""
    shape = len(THRESHOLDS), predictions[0].action.shape[1] - 1
    counts = Counts(np.zeros(shape, int), np.zeros(shape, int), np.zeros(shape[1], int))
    for video, action, *_ in predictions:
        step_times, probabilities = (
            StepTimes.from_video(video, len(action), default_rate),
            action[:, 1:],
        )
        for label in video.tags:
            counts.actions[label] += len(list(match_class_events(video, label, ())))
        candidates = np.flatnonzero(probabilities.max(axis=0) >= THRESHOLDS[0])
        batch_size = max(_MAX_VALUES // (len(action) * len(THRESHOLDS)), 1)
        for labels in np.split(candidates, range(batch_size, len(candidates), batch_size)):
            _, active = events.compute_activity(
                probabilities[:, labels], THRESHOLDS[:, None], step_times.rate
            )
            for column, label in enumerate(labels.tolist()):
                _add_class(counts, video, label, step_times, active[:, :, column].T)
    return counts


def _add_class(
    counts: Counts, video: Video, label: int, step_times: StepTimes, active: np.ndarray
) -> None:
    outcomes: collections.Counter[str] = collections.Counter()
    has_changed = np.diff(active, axis=0, prepend=False).max(axis=1)
    for index in np.flatnonzero(active.any(axis=1)):
        if has_changed[index]:
            spans = step_times.find_spans(active[index])
            outcomes = collections.Counter(
                match.outcome for match in match_class_events(video, label, spans)
            )
        counts.found[index, label] += outcomes["found"]
        counts.false_alarms[index, label] += outcomes["false alarm"] + outcomes["wrong tag"]


def choose_threshold_indices(counts: Counts) -> Int[np.ndarray, " classes"]:
    """Return each class's index in `THRESHOLDS`, for the best event F1 over all classes.

    Near an F1 of f, a found action adds 2 - f to it and a false alarm takes f away, in equal
    units. So the classes can be chosen one by one. Rare classes are shrunk towards the others.
    """
    half = np.searchsorted(THRESHOLDS, 0.5)
    if not (f1 := counts.f1.max()):
        return np.full(len(counts.actions), half)
    gains = (2 - f1) * counts.found - f1 * counts.false_alarms
    shared = _PRIOR_ACTIONS / counts.actions.sum()
    gains += shared * gains.sum(axis=1, keepdims=True)
    penalty = shared * _PENALTY * np.abs(np.arange(len(THRESHOLDS)) - half)
    peaks = (gaussian_filter1d(gains, _BLUR, axis=0, mode="nearest") - penalty[:, None]).argmax(
        axis=0
    )
    return np.array(
        [
            _find_tie_midpoint(class_gains, peak)
            for class_gains, peak in zip(gains.T, peaks, strict=True)
        ]
    )


def _find_tie_midpoint(gains: Float[np.ndarray, " thresholds"], index: int) -> int:
    """Return the threshold halfway along the interval around `index` that has its gain."""
    tied = find_intervals(np.isclose(gains, gains[index], rtol=0, atol=1e-6))
    start, stop = next((start, stop) for start, stop in tied if start <= index < stop)
    return int(np.abs(THRESHOLDS - (THRESHOLDS[start] + THRESHOLDS[stop - 1]) / 2).argmin())
