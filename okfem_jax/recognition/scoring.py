"""A recognizer's accuracy, with chance and shuffled-prediction baselines."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from okfem_jax import results
from okfem_jax.recognition.classifier import Classifier
from okfem_jax.recognition.datasets import Clip
from video_jax.prefetch import prefetch
from video_jax.report.metric_tables import Metrics
from video_jax.report.page import Page
from video_jax.training import devices

_SHUFFLE_COUNT = 20
_MAX_MATRIX_SIZE = 60


def score_classifier(classifier: Classifier, clips: Sequence[Clip], page: Page | None) -> Metrics:
    """Compute the metrics of `classifier` on `clips`, and add a confusion matrix to `page`."""
    metrics: Metrics = {"format_version": results.FORMAT_VERSION, "test_videos": len(clips)}
    if not clips:
        return metrics
    probabilities, fractions = _predict_clips(classifier, clips)
    labels = np.array([clip.label for clip in clips])
    ranked = np.argsort(-probabilities, axis=1, kind="stable")
    counts = np.zeros((len(classifier.classes),) * 2, int)
    np.add.at(counts, (labels, ranked[:, 0]), 1)
    rng = np.random.default_rng(0)
    shuffled = np.mean([rng.permutation(ranked[:, 0]) == labels for _ in range(_SHUFFLE_COUNT)])
    if page:
        _add_matrix(page, classifier.classes, counts)
    return metrics | {
        "protocol": {"frames": classifier.config.frames.choice},
        "accuracy": 100 * float(np.mean(ranked[:, 0] == labels)),
        "top_5": 100 * float((ranked[:, :5] == labels[:, None]).any(axis=1).mean()),
        "keyframe_ratio": 100 * float(fractions.mean()),
        "per_class": {
            name: {"accuracy": 100 * float(row[label] / row.sum())}
            for label, (name, row) in enumerate(zip(classifier.classes, counts, strict=True))
            if row.any()
        },
        "baselines": {
            "chance": {"accuracy": 100 / len(classifier.classes)},
            "commonest_class": {"accuracy": 100 * float(counts.sum(axis=1).max() / len(clips))},
            "shuffled_videos": {"accuracy": 100 * float(shuffled)},
        },
    }


def _add_matrix(
    page: Page, classes: Sequence[str], counts: Int[np.ndarray, "true predicted"]
) -> None:
    by_errors = np.argsort(counts.diagonal() - counts.sum(axis=1), kind="stable")
    worst = np.sort(by_errors[:_MAX_MATRIX_SIZE])
    note = f"Rows are true, columns predicted. At most the {_MAX_MATRIX_SIZE} with most errors."
    page.add_heading("Confusion matrix", note)
    page.add_confusion_matrix([classes[label] for label in worst], counts[np.ix_(worst, worst)])


def _predict_clips(
    classifier: Classifier, clips: Sequence[Clip]
) -> tuple[Float[np.ndarray, "clips classes"], Float[np.ndarray, " clips"]]:
    """Return the probabilities and the fractions of frames used. Clips are sharded by process."""
    reader, mesh = classifier.reader, devices.create_mesh()
    samples = (reader.select_frames(clip.path) for clip in clips)
    fractions, starts = zip(
        *((sample.fraction, reader.compute_window_starts(sample)) for sample in samples),
        strict=True,
    )
    windows = [(index, start) for index, clip_starts in enumerate(starts) for start in clip_starts]
    rows = devices.round_up(min(classifier.config.train.batch_size, len(windows)), mesh.size)
    weights = devices.replicate_tree(classifier.weights, mesh)
    predict = jax.jit(classifier.predict, out_shardings=devices.get_replicated_sharding(mesh))
    read_cached = functools.lru_cache(1)(reader.read_clip)

    def make_batch(chunk: Sequence[tuple[int, int]]) -> Any:
        def load_row(row: int) -> Any:
            index, start = chunk[min(row, len(chunk) - 1)]  # the last also fills the padding
            return read_cached(clips[index].path).load_window(start)

        return devices.stack_rows(lambda local_rows: map(load_row, local_rows), rows, mesh)

    batches = prefetch(map(make_batch, itertools.batched(windows, rows)))
    predicted = np.concatenate([jax.device_get(predict(weights, inputs)) for inputs in batches])
    by_clip = np.split(predicted, np.cumsum(list(map(len, starts))))[:-1]
    return np.array([scores.mean(axis=0) for scores in by_clip]), np.array(fractions)
