"""Staged training: labels of any shape are mined once, and then the OAR learns them."""

import copy
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from video_jax.motion.descriptors import get_static_features
from video_jax.training.run_directory import MINED_LABELS
from video_jax.training.trainer import LabelSource
from woad_jax.datasets.features import Features, wrap_array_stream
from woad_jax.datasets.records import Video
from woad_jax.labeling import label_diagnostics, label_store, mining, pseudo_labels, streams
from woad_jax.labeling.mining import MinedLabels
from woad_jax.labeling.pseudo_labels import StepLabels
from woad_jax.methods.compact import CompactMethod
from woad_jax.models import losses
from woad_jax.models.multi_label import compute_multi_label_loss
from woad_jax.models.two_stream import replace_motion_weight
from woad_jax.models.woad import TrainingOutput, Weights
from woad_jax.training import branches
from woad_jax.training.batches import Batch, FixedLabels, Sampler
from woad_jax.training.branches import Branch, Losses
from woad_jax.training.concatenation import ConcatenatingSampler
from woad_jax.training.sampling import count_iterations, get_batch_steps, select_sample

_MIN_TOTAL_STEPS = 900_000  # time steps over all iterations, when train.steps is 0
_DEFAULT_ROWS = 12  # when train.batch_steps is 0
_MAX_MIXUP, _MAX_FADE = 0.5, 0.5
_FULL_NOISE_CLASSES = 50  # with more, noise makes one class resemble another, so it is reduced
_BALANCE_STEPS = 20  # added to each class's step count
_BACKGROUND_SCENES, _BACKGROUND_STEPS = 64, 4  # generated scenes, and the steps of each


class StagedMethod(CompactMethod):
    """Trains sigmoid heads on concatenated videos. The TPG learns too, only as a baseline."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.videos = pseudo_labels.apply_supervision(self.videos, self.config)
        self._batch_steps = max(
            get_batch_steps(self.config, self.window) or _DEFAULT_ROWS * self.window, self.window
        )

    @property
    def _noise_scale(self) -> float:
        return min(1, _FULL_NOISE_CLASSES / self.model.num_classes)

    def configure_branch(self, branch: Branch) -> Branch:
        """Reduce the dropout of `branch` for many classes, and where mixup replaces it."""
        branch = super().configure_branch(branch)
        model = branch.model.clone(
            trunk_dropout=branch.model.trunk_dropout * self._noise_scale**0.5,
            input_dropout=branch.model.input_dropout / (1 if branch.is_motion else 2),
        )
        return branch._replace(model=model)

    def compute_losses(self, branch: Branch, weights: Weights, batch: Batch, key: Array) -> Losses:
        """Augment the appearance in `batch`, and then call the base class.

        New videos show a class less clearly than the training videos. So each row is mixed with
        another (Zhang et al., 2018), and then faded towards the mean. Motion is not, since half
        of a movement is a slower one, and not a less certain one.
        """
        if not branch.is_motion:
            partner, mix, fade = batch.mixup
            identity = jnp.eye(len(partner))
            mixing = identity + _MAX_MIXUP * self._noise_scale * mix[:, None] * (
                identity[partner] - identity
            )
            features, action = (
                jnp.tensordot(mixing, x, 1) for x in (batch.features, batch.targets.action)
            )
            mean = weights["statistics"]["trunk"]["mean"]
            contrast = (1 - _MAX_FADE * self._noise_scale) ** fade[:, None, None]
            targets = batch.targets._replace(action=action)
            batch = batch._replace(features=mean + contrast * (features - mean), targets=targets)
        return super().compute_losses(branch, weights, batch, key)

    def compute_objective(self, branch: Branch, outputs: TrainingOutput, batch: Batch) -> Losses:
        """Return the losses of `outputs` on `batch`, with classes balanced as `branch` says."""
        targets, step_counts = batch.targets, batch.class_steps + _BALANCE_STEPS
        labels, mask = targets.action, targets.is_labelled
        class_weights = (step_counts.mean() / step_counts) ** branch.balance
        terms = {
            "frame": compute_multi_label_loss(outputs.oar.action, labels, mask, class_weights),
            "start": losses.start_loss(outputs.oar.start, targets.start, targets.start_mask),
            "self": losses.frame_loss(outputs.tpg.logits.reshape(labels.shape), labels, mask),
        }
        return {"loss": sum(terms.values()), **terms}

    @functools.cached_property
    def mined(self) -> MinedLabels:
        """The labels of the training videos. Mining draws nothing at random."""
        videos, class_count = self.videos, self.model.num_classes
        projections = [
            streams.project_stream(
                videos, branch.columns, self.stats, class_count, branch.is_motion
            )
            for branch in self.branches
            if any(video.segments is None for video in videos)
        ]
        return mining.mine_labels(videos, projections, class_count)

    def prepare_run(self, workdir: Path) -> None:
        """Read the labels that `workdir` stores, or mine and store them. Then log their kinds."""
        if (path := workdir / MINED_LABELS).exists():
            self.mined = label_store.read_mined_labels(path, self.videos)
        elif jax.process_index() == 0:
            label_store.write_mined_labels(path, self.videos, self.mined)
        label_diagnostics.log_label_types(self.videos, self.dataset.classes, self.mined.minimums)

    def get_label_source(self) -> LabelSource:
        """Return the mined labels, and those of the generated background after them."""
        background = pseudo_labels.create_background_labels(_BACKGROUND_SCENES * _BACKGROUND_STEPS)
        return FixedLabels([*self.mined.labels, background])

    def get_final_labels(self, weights: Weights, indices: Sequence[int]) -> list[StepLabels]:
        """Return the mined labels of the videos at `indices`, whatever the `weights`."""
        return [self.mined.labels[index] for index in indices]

    @functools.cached_property
    def sampler(self) -> Sampler:
        """Rows of concatenated clips."""
        shape = math.ceil(self._batch_steps / self.window), self.window
        return ConcatenatingSampler(
            [video.stored for video in self.videos],
            self.mined.labels,
            self._generate_background(),
            class_count=self.model.num_classes,
            shape=shape,
            seed=self.config.seed,
            device_count=self.mesh.size,
        )

    def count_iterations(self) -> int:
        """Give small data sets more iterations than joint training does."""
        minimum = int(round(_MIN_TOTAL_STEPS / self._batch_steps, -2))
        return count_iterations(self.config, self.sampler.batches_per_epoch, minimum)

    def compute_constants(self) -> Weights:
        """Add each branch's cluster centres, and choose the motion weight."""
        constants = super().compute_constants()
        for branch in self.branches:
            statistics = branches.select_tree(self.branches, branch, constants["statistics"])
            statistics["centres"] = streams.find_cluster_centres(
                self.videos, branch.columns, statistics
            )
        return (
            replace_motion_weight(constants, self._motion_weight)
            if self.chooses_motion_weight
            else constants
        )

    @functools.cached_property
    def _motion_weight(self) -> float:
        labels = {index: self.mined.labels[index] for index in select_sample(self.videos)}
        # Without background videos, only motion recognizes a scene in which nothing happens.
        is_all_trimmed = label_diagnostics.is_all_trimmed(self.videos, self.mined.minimums)
        return self.choose_motion_weight(labels, minimum=0.5 * is_all_trimmed)

    def with_subset(self, videos: Sequence[Video], indices: Sequence[int] | None) -> Self:
        """Return the method for some `videos`. Those at `indices` keep their mined labels."""
        subset = copy.copy(self)  # it keeps the regularisation and the motion weight
        vars(subset).pop("sampler", None)
        labels = (
            [*map(pseudo_labels.get_true_labels, videos)]
            if indices is None
            else self.get_final_labels({}, indices)
        )
        subset.videos, subset.mined = videos, MinedLabels(labels, {})
        return subset

    def _generate_background(self) -> Features:
        """Generate scenes of random appearance, in which nothing moves."""
        mean, std = self.stats.mean, self.stats.std
        noise = np.random.default_rng(0).standard_normal(
            (_BACKGROUND_SCENES, len(mean)), np.float32
        )
        scenes = mean + std * noise
        if columns := self.dataset.get_feature_spec().stream_columns.get("motion"):
            scenes[:, columns] = get_static_features()
        return Features(
            [wrap_array_stream(scenes.repeat(_BACKGROUND_STEPS, axis=0), "generated background")]
        )
