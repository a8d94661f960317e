"""Drawing the videos of each joint training batch, and sizing a training by its data."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int
from ml_collections import ConfigDict

from video_jax.features.table import StepSpan
from video_jax.training.devices import round_up
from woad_jax.datasets.records import Video
from woad_jax.labeling.pseudo_labels import Labels
from woad_jax.training import packing
from woad_jax.training.batches import BatchPlan, Sampler

MAX_SHAPES = 6  # each is one compilation
_SLOW_STEP_SHAPES = 16  # where a step is so slow that its padding costs more than compiling
_SLOW_TRUNK_SIZE = 1024  # from this size, a step takes a CPU about a second
_MIN_VIDEOS = 4  # on average, in a batch that is filled by steps
_SAMPLED_BATCHES, _SAMPLED_STEPS = 256, 50_000
_BATCH_STREAM = 0  # separates these random draws from the others of one seed
_EPOCHS, _MIN_ITERATIONS, _MAX_ITERATIONS = 10, 600, 30_000  # when train.steps is 0


class VideoDraw(NamedTuple):
    """The videos of one batch, and the positions of their windows."""

    videos: list[int]  # indices into the training set, one for each slot
    crops: list[int]  # each video's first step
    windows: list[packing.Window]


def count_iterations(config: ConfigDict, batches_per_epoch: float, minimum: int = 0) -> int:
    """Return `train.steps` of `config`, or else 10 × `batches_per_epoch`, from `minimum`."""
    count = round(_EPOCHS * batches_per_epoch, -2)
    return config.train.steps or int(np.clip(count, max(minimum, _MIN_ITERATIONS), _MAX_ITERATIONS))


def get_batch_steps(config: ConfigDict, window: int) -> int:
    """Return `train.batch_steps`, scaled from `train.window` to `window`."""
    return config.train.batch_steps * window // config.train.window


def select_sample(videos: Sequence[Video], step_count: int = _SAMPLED_STEPS) -> list[int]:
    """Return the indices of a fixed random sample of `videos`, with about `step_count` steps."""
    if not videos:
        return []
    order = np.random.default_rng(0).permutation(len(videos))
    offsets = np.cumsum([0, *(videos[i].num_steps for i in order[:-1].tolist())])
    return order[offsets < step_count].tolist()


class PackingSampler(Sampler):
    """Draws `train.batch_videos` videos, or as many as fill `train.batch_steps`, and packs them.

    Args:
        videos: The training set.
        config: It reads `seed`, `train` and the trunk's size.
        class_count: The width of a batch's tags.
        device_count: Row counts are its multiples.
        window: It replaces `train.window`, unless it is 0.
        excerpted: Videos that give one window each, for more variety, tagged by its labels.
    """

    def __init__(
        self,
        videos: Sequence[Video],
        config: ConfigDict,
        class_count: int,
        device_count: int,
        window: int = 0,
        excerpted: Collection[int] = (),
    ) -> None:
        train, window = config.train, window or config.train.window
        self.videos, self.seed = [video.stored for video in videos], config.seed
        self._tags = [video.tags for video in videos]
        self._class_count, self._excerpted = class_count, set(excerpted)
        self._lengths = np.minimum([video.num_steps for video in videos], train.max_steps)
        self._lengths[list(excerpted)] = self._lengths[list(excerpted)].clip(max=window)
        self._max_length = int(self._lengths.max())
        self.window = min(window, self._max_length)
        members: dict[int, list[int]] = {}
        for index, tags in enumerate(self._tags):
            for tag in tags:
                members.setdefault(tag, []).append(index)
        self._pairable = [members[tag] for tag in sorted(members) if len(members[tag]) > 1]
        self._pair_count = train.pairs if self._pairable else 0
        self._max_pair_rows = self._pair_count * max(map(len, self._tags))
        self._slot_count = train.batch_videos
        self._max_rows = train.batch_videos * math.ceil(self._max_length / self.window)
        if batch_steps := get_batch_steps(config, window):
            mean_length = float(self._lengths.mean())
            step_count = max(batch_steps, _MIN_VIDEOS * mean_length, self._max_length)
            self._slot_count = min(train.batch_videos, math.ceil(2 * step_count / mean_length))
            self._max_rows = min(self._max_rows, math.ceil(step_count / self.window))
        # Windows are packed before the rows are rounded up, so any mesh trains on the same batches.
        samples = [self._draw_videos(iteration).windows for iteration in range(_SAMPLED_BATCHES)]
        mean_steps = np.mean([sum(w.length for w in windows) for windows in samples])
        self.batches_per_epoch = float(self._lengths.sum() / mean_steps)
        is_slow = jax.default_backend() == "cpu" and config.model.trunk_size >= _SLOW_TRUNK_SIZE
        shape_count = _SLOW_STEP_SHAPES if is_slow else MAX_SHAPES
        rows = [round_up(packing.count_rows(windows), device_count) for windows in samples]
        counts = [] if batch_steps else packing.choose_row_counts(rows, shape_count - 1)
        self.row_counts = sorted({*counts, round_up(self._max_rows, device_count)})

    def sample_plan(self, iteration: int) -> BatchPlan:
        """Draw the videos of `iteration`, with the rows rounded up to a compiled shape."""
        draw = self._draw_videos(iteration)
        spans = [
            StepSpan(
                draw.videos[slot], draw.crops[slot] + start, length, row * self.window + column
            )
            for slot, start, length, row, column in packing.merge_windows(draw.windows, self.window)
        ]
        min_rows = packing.count_rows(draw.windows)
        row_count = next(count for count in self.row_counts if count >= min_rows)
        return BatchPlan(iteration, spans, (row_count, self.window), draw)

    def describe_batch(self, plan: BatchPlan, labels: Labels) -> dict[str, Any]:
        """Return the `layout`, `tags` and `pairs` of `plan`."""
        draw = plan.details
        tags = np.zeros((self._slot_count, self._class_count), np.float32)
        for slot, (index, crop) in enumerate(zip(draw.videos, draw.crops, strict=True)):
            classes = self._tags[index]
            if index in self._excerpted and index in labels:
                is_active = labels[index].values[crop : crop + self.window].max(axis=0) > 0.5
                classes = tuple(itertools.compress(labels[index].classes, is_active))
            tags[slot, list(classes)] = 1
        layout = packing.build_layout(
            draw.windows, plan.shape, (self._slot_count, self._max_length)
        )
        return {"layout": layout, "tags": tags, "pairs": self._list_pairs(draw.videos)}

    def _draw_videos(self, iteration: int) -> VideoDraw:
        rng = np.random.default_rng([_BATCH_STREAM, self.seed, iteration])
        indices: list[int] = []
        if self._pair_count:
            for group in rng.integers(len(self._pairable), size=self._pair_count):
                indices += rng.choice(self._pairable[group], 2, replace=False).tolist()
        count = max(self._slot_count - len(indices), 0)
        indices += rng.choice(len(self.videos), count, count > len(self.videos)).tolist()
        lengths = self._lengths[indices[: self._slot_count]]
        windows = packing.pack_windows(lengths.tolist(), self.window, self._max_rows)
        indices = indices[: windows[-1].video + 1]
        max_crops = np.array([self.videos[i].num_steps - self._lengths[i] for i in indices])
        return VideoDraw(indices, rng.integers(max_crops + 1).tolist(), windows)

    def _list_pairs(self, indices: list[int]) -> Int[np.ndarray, "pairs 3"]:
        tags = [set(self._tags[index]) for index in indices[: 2 * self._pair_count]]
        rows = [
            (slot, slot + 1, tag)
            for slot in range(0, len(tags) - 1, 2)
            for tag in sorted(tags[slot] & tags[slot + 1])
        ]
        padding = [(-1, -1, -1)] * (self._max_pair_rows - len(rows))
        return np.array(rows + padding, np.int32).reshape(-1, 3)
