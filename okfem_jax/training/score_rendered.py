"""Scoring a keyframe module on rendered examples with ground-truth labels and flow."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from okfem_jax.datasets import rendered
from okfem_jax.datasets.examples import UNKNOWN, Example
from okfem_jax.extraction.keyframer import Keyframer
from okfem_jax.training.step import score_examples
from video_jax.report.metric_tables import Metrics

_BATCH_COUNT, _BATCH_SIZE = 16, 64
_HELD_OUT_SEED = 2**32 - 1  # a seed that no run can have
_METRIC_NAMES = "accuracy", "cut_accuracy", "change_accuracy"  # in the order of the labels

Labels = Int[np.ndarray, " examples"]
Field = Float[np.ndarray, "examples rows columns 2"]


def score_rendered(keyframer: Keyframer) -> Metrics:
    """Return balanced accuracies with a frame-difference baseline, and r(t)'s flow correlation."""
    score_batch = jax.jit(functools.partial(score_examples, keyframer.module))
    outputs = []
    render_example = rendered.get_example_renderer(keyframer.module.network)
    for batch in (
        _render_batch(render_example, batch_index) for batch_index in range(_BATCH_COUNT)
    ):
        scores, predicted_flow = jax.device_get(score_batch(keyframer.weights, batch))
        frames = batch.frames.astype(np.int16)
        differences = np.abs(frames[:, -1:] - frames[:, [0, -2]]).mean(axis=(2, 3, 4))
        ground_truth = batch.labels[:, 0], batch.flow, batch.flow_known
        outputs.append((np.concatenate(scores, axis=1), predicted_flow, differences, *ground_truth))
    logits, predicted_flow, differences, labels, flow, is_valid = map(
        np.concatenate, zip(*outputs, strict=True)
    )
    from_keyframe, from_previous = differences.T
    metrics: Metrics = {"protocol": {"data": "rendered"}}
    baseline = {}
    for name, column, targets in zip(_METRIC_NAMES, logits.T, labels.T, strict=True):
        if (targets == UNKNOWN).all():
            continue
        metrics[name] = _compute_balanced_accuracy(column > 0, targets)
        difference = from_previous if name == "cut_accuracy" else from_keyframe
        baseline[name] = _compute_best_accuracy(difference, targets)
    # Resized in the same way as K_fm.
    predicted_flow = np.asarray(jax.image.resize(predicted_flow, flow.shape, "bilinear"))
    metrics |= _compute_motion_metrics(predicted_flow, flow, is_valid)
    baselines = {"random": dict.fromkeys(baseline, 50.0), "frame_difference": baseline}
    return {**metrics, "baselines": baselines}


def _render_batch(
    render_example: Callable[[np.random.Generator], Example], batch_index: int
) -> Example:
    generators = (
        np.random.default_rng([_HELD_OUT_SEED, batch_index, row]) for row in range(_BATCH_SIZE)
    )
    return jax.tree.map(lambda *rows: np.stack(rows), *map(render_example, generators))


def _compute_balanced_accuracy(
    predictions: Bool[np.ndarray, " examples"], ground_truth: Labels
) -> float:
    return 50 * float(
        predictions[ground_truth == 1].mean() + (~predictions[ground_truth == 0]).mean()
    )


def _compute_best_accuracy(values: Float[np.ndarray, " examples"], ground_truth: Labels) -> float:
    """Return the accuracy at the best threshold for these examples, which favours the baseline."""
    thresholds = np.percentile(values, range(100))
    return max(
        _compute_balanced_accuracy(values > threshold, ground_truth) for threshold in thresholds
    )


def _compute_motion_metrics(
    predicted_flow: Field, flow: Field, is_valid: Bool[np.ndarray, "examples rows columns"]
) -> Metrics:
    lengths = [np.linalg.norm(field, axis=-1) for field in (predicted_flow, flow)]
    is_mostly_valid = is_valid.mean(axis=(1, 2)) > 0.9
    pairs = {
        "motion_vectors": [field[is_valid].ravel() for field in (predicted_flow, flow)],
        "motion_cells": [length[is_valid] for length in lengths],
        "motion_frames": [length[is_mostly_valid].mean(axis=(1, 2)) for length in lengths],
    }
    return {name: 100 * float(np.corrcoef(pair)[0, 1]) for name, pair in pairs.items()}
