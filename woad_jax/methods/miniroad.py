"""MiniROAD's training (An et al., 2023): windows from a zero state, of which the last step counts.

A model that is tested with a long memory is thus never trained on steps that have a short one.
"""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from video_jax.errors import InputError, format_truncated_list
from video_jax.features.table import StepSpan
from video_jax.training.devices import round_up
from video_jax.training.optimizers import Optimizer, wrap_optax
from video_jax.training.trainer import LabelSource
from woad_jax.datasets.features import Features
from woad_jax.labeling import pseudo_labels
from woad_jax.labeling.pseudo_labels import StepLabels
from woad_jax.methods.woad import WoadMethod
from woad_jax.models import losses
from woad_jax.models.woad import Weights
from woad_jax.training.batches import Batch, BatchPlan, FixedLabels, Sampler
from woad_jax.training.branches import Branch, Losses

_STRIDE = 4  # an epoch has a window for every this many steps


class WindowSampler(Sampler):
    """Draws windows that end at random steps, with zeros before a video's first step.

    Each row also holds the `model.anticipation` steps after its window, for their labels.
    """

    def __init__(self, videos: Sequence[Features], config: Any, device_count: int) -> None:
        self.videos, self.seed = videos, config.seed
        self._window, self._row_count = config.train.window, config.train.batch_videos
        width = self._window + config.model.anticipation
        self._shape = round_up(self._row_count, device_count), width
        self._offsets = np.cumsum([0, *(video.num_steps for video in videos)])
        self.batches_per_epoch = self._offsets[-1] / _STRIDE / self._row_count

    def sample_plan(self, iteration: int) -> BatchPlan:
        """Draw the windows of `iteration`."""
        spans, width = [], self._shape[1]
        for row in range(self._row_count):
            index = np.random.default_rng([self.seed, iteration, row]).integers(self._offsets[-1])
            video = int(np.searchsorted(self._offsets, index, side="right")) - 1
            origin = int(index - self._offsets[video]) + 1 - self._window
            start, stop = max(origin, 0), min(origin + width, self.videos[video].num_steps)
            spans.append(StepSpan(video, start, stop - start, row * width + start - origin))
        return BatchPlan(iteration, spans, self._shape)


class MiniroadMethod(WoadMethod):
    """Trains the OAR on true segments. The TPG learns them too, only as a baseline."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.videos = pseudo_labels.apply_supervision(self.videos, self.config)
        prefix = "config.train.method: miniroad needs"
        if names := [video.name for video in self.videos if video.segments is None]:
            raise InputError(f"{prefix} the segments of {format_truncated_list(names)}")
        if len(self.branches) > 1:
            raise InputError(f"{prefix} config.motion.branch=False")
        self._labels = list(map(pseudo_labels.get_true_labels, self.videos))

    def compute_losses(self, branch: Branch, weights: Weights, batch: Batch, key: Array) -> Losses:
        """Run `branch` with `weights` and dropout by `key`, and score the last steps of `batch`."""
        model, window, params = branch.model, self.config.train.window, weights["params"]
        labels = batch.targets.action[:, window - 1 :]
        norms = jnp.linalg.norm(labels, axis=-1)
        labels, mask = labels / norms.clip(1)[..., None], norms > 0
        features, targets = jax.tree.map(lambda x: x[:, :window], (batch.features, batch.targets))
        unpadded = jnp.ones(features.shape[:2], bool)
        outputs: Any = model.apply(
            weights, features, unpadded, True, method="padded", rngs={"dropout": key}
        )
        frozen = weights | {"params": params | {"trunk": jax.lax.stop_gradient(params["trunk"])}}
        no_neighbours = jnp.full((len(features), 2), -1)
        tpg_logits: Any = model.apply(frozen, features[:, -1], no_neighbours, method="propose")
        terms: Losses = {
            "frame": losses.frame_loss(outputs.oar.action[:, -1], labels[:, 0], mask[:, 0]),
            "self": losses.frame_loss(tpg_logits, labels[:, 0], mask[:, 0]),
        }
        if model.anticipation:
            terms["future"] = losses.frame_loss(
                outputs.oar.future[:, -1], labels[:, 1:], mask[:, 1:]
            )
        batch = batch._replace(features=features, targets=targets)
        terms = {"loss": sum(terms.values()), **terms}
        return self.extensions.add_losses(terms, outputs, batch)

    def get_label_source(self) -> LabelSource:
        """Return the true labels."""
        return FixedLabels(self._labels)

    def get_final_labels(self, weights: Weights, indices: Sequence[int]) -> list[StepLabels]:
        """Return the true labels of the videos at `indices`, whatever the `weights`."""
        return [self._labels[index] for index in indices]

    @functools.cached_property
    def sampler(self) -> Sampler:
        """`train.batch_videos` windows."""
        return WindowSampler([video.stored for video in self.videos], self.config, self.mesh.size)

    def create_optimizer(self) -> Optimizer:
        """Return AdamW."""
        train = self.config.train
        return wrap_optax(optax.adamw(train.learning_rate, weight_decay=train.weight_decay))

    def prepare_run(self, workdir: Path) -> None:
        """Do nothing, since every label is used."""
