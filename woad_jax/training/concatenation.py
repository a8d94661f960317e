"""Batches whose rows are concatenated clips of different videos.

The recognizer keeps its state across half of the boundaries. So it learns to find an action after
any context, and not that actions begin with a video, which trimmed clips would teach it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from video_jax.arrays import find_intervals
from video_jax.features.table import StepSpan
from video_jax.training.devices import round_up
from woad_jax.datasets.features import Features
from woad_jax.labeling.pseudo_labels import Labels, StepLabels
from woad_jax.training.batches import BatchPlan, Sampler
from woad_jax.training.packing import Layout

_CONCATENATION_STREAM = 4  # separates these random draws from the others of one seed
_MIN_CLIP_STEPS = 4
_RARE_FRACTION = 0.05  # if actions fill less of the videos, up to half of the clips target them
_GENERATED_FRACTION = 0.05  # of the steps, which are generated background
_MIN_BACKGROUND_FRACTION = 0.15  # generated background also makes up any deficit from this
_RESET_PROBABILITY = 0.5  # at a boundary between clips


class ConcatenatingSampler(Sampler):
    """Fills each batch with random clips.

    Args:
        videos: The training set.
        labels: One for each video.
        background: Generated background, which spans index after `videos`.
        class_count: The number of action classes.
        shape: The rows and the window.
        seed: The run's.
        device_count: Empty rows pad a batch to its multiple.
    """

    def __init__(
        self,
        videos: Sequence[Features],
        labels: Sequence[StepLabels],
        background: Features,
        *,
        class_count: int,
        shape: tuple[int, int],
        seed: int,
        device_count: int,
    ) -> None:
        self.videos, self.seed = [*videos, background], seed
        self._row_count, self._window = shape
        self._padded_shape = round_up(self._row_count, device_count), self._window
        self._class_steps = np.zeros(class_count, np.float32)
        self._action_starts = []
        action_steps = 0.0
        for index, (classes, values, _) in enumerate(labels):
            self._class_steps[list(classes)] += values.sum(axis=0)
            maxima = values.max(axis=1, initial=0)
            self._action_starts += [(index, start) for start, _ in find_intervals(maxima > 0.5)]
            action_steps += float(maxima.sum())
        step_counts = np.array([video.num_steps for video in videos], float)
        self.batches_per_epoch = float(step_counts.sum()) / (self._row_count * self._window)
        action_fraction = action_steps / step_counts.sum()
        rarity = max(1 - action_fraction / _RARE_FRACTION, 0)
        self._targeted_fraction = rarity / 2 if self._action_starts else 0
        generated = max(_GENERATED_FRACTION, _MIN_BACKGROUND_FRACTION - (1 - action_fraction))
        step_counts = np.append(step_counts, step_counts.sum() * generated)
        # Background clips have any length, so that a boundary does not imply an action.
        self._max_lengths = np.minimum([video.num_steps for video in self.videos], self._window)
        has_action = [*(bool(video_labels.classes) for video_labels in labels), False]
        self._min_lengths = np.where(
            has_action, self._max_lengths, self._max_lengths.clip(max=_MIN_CLIP_STEPS)
        )
        self._cumulative_weights = np.cumsum(step_counts / (self._min_lengths + self._max_lengths))

    def sample_plan(self, iteration: int) -> BatchPlan:
        """Draw the clips of `iteration`, where the state resets, and each row's augmentation."""
        rng = np.random.default_rng([_CONCATENATION_STREAM, self.seed, iteration])
        spans, position, step_count = [], 0, self._row_count * self._window
        while position < step_count:
            video, start, length = self._draw_clip(rng)
            spans.append(StepSpan(video, start, min(length, step_count - position), position))
            position += length
        resets = [span.position for span in spans if rng.random() < _RESET_PROBABILITY]
        details = resets, rng.random((2, self._row_count), np.float32)
        return BatchPlan(iteration, spans, self._padded_shape, details)

    def describe_batch(self, plan: BatchPlan, labels: Labels) -> dict[str, Any]:
        """Return the `layout` of `plan`, with a video a row, `mixup` and `class_steps`."""
        resets, amounts = plan.details
        row, column = np.indices(plan.shape, np.int32)
        reset = column == 0
        reset.ravel()[resets] = True
        no_neighbours = np.full((row.size, 2), -1, np.int32)
        partner = (np.arange(len(row)) + 1) % self._row_count
        return {
            "layout": Layout(row, reset, no_neighbours, row * self._window + column),
            "mixup": (partner, *np.pad(amounts, ((0, 0), (0, len(row) - self._row_count)))),
            "class_steps": self._class_steps,
        }

    def _draw_clip(self, rng: np.random.Generator) -> tuple[int, int, int]:
        """Return a clip's video, first step and length."""
        for_targeting, for_video, for_length, for_offset = rng.random(4)
        if for_targeting < self._targeted_fraction:
            video, step = self._action_starts[int(for_video * len(self._action_starts))]
        else:
            weights = self._cumulative_weights
            video = int(np.searchsorted(weights, for_video * weights[-1]))
            step = int(rng.integers(self.videos[video].num_steps))
        min_length, max_length = self._min_lengths[video], self._max_lengths[video]
        length = int(min_length + for_length * (max_length - min_length + 1))
        start = min(max(step - int(for_offset * length), 0), self.videos[video].num_steps - length)
        return video, start, length
