"""WOAD's training as the paper gives it (Sec. 3.4).

The TPG learns from video tags by the MIL and CAS losses. Every N iterations its proposals become
the pseudo labels from which the OAR learns. One loss, Eq. 6, trains both and their shared trunk.
"""

import dataclasses
import functools
import logging
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh
from jaxtyping import Array
from ml_collections import ConfigDict

from video_jax.training import devices
from video_jax.training.optimizers import (
    Optimizer,
    make_conditional,
    partition_optimizer,
    wrap_optax,
)
from video_jax.training.trainer import LabelSource, Trainer, TrainState
from woad_jax.datasets.checks import FeatureStats
from woad_jax.datasets.records import Dataset, Video
from woad_jax.extensions import NONE, Extensions
from woad_jax.labeling import pseudo_labels
from woad_jax.labeling.pseudo_labels import Labels, StepLabels
from woad_jax.models import losses
from woad_jax.models.woad import TrainingOutput, Weights
from woad_jax.run import build_model
from woad_jax.training import branches
from woad_jax.training.batches import Batch, BatchPlan, BatchReader, Sampler
from woad_jax.training.branches import Branch, Losses
from woad_jax.training.sampling import PackingSampler, count_iterations

log = logging.getLogger(__name__)


class WoadMethod(LabelSource):
    """The paper's objective, labels and schedule. It has one branch, unless a subclass has two."""

    def __init__(
        self,
        config: ConfigDict,
        dataset: Dataset,
        stats: FeatureStats,
        mesh: Mesh,
        extensions: Extensions = NONE,
    ) -> None:
        """Build the model of `config` for `dataset`, whose features have `stats`, on `mesh`."""
        self.config, self.dataset, self.stats = config, dataset, stats
        self.mesh, self.extensions = mesh, extensions
        self.videos: Sequence[Video] = dataset.train
        features = dataset.get_feature_spec()
        self.model = build_model(config, features, len(dataset.classes), extensions.core)
        self.branches = branches.list_branches(config, features, self.model)

    # The objective.

    def compute_objective(self, branch: Branch, outputs: TrainingOutput, batch: Batch) -> Losses:
        """Return L_total = L_OAR + λ L_TPG (Eq. 6) of `branch` as `loss`, and each term."""
        oar = self.compute_oar_losses(outputs, batch)
        tpg = self.compute_tpg_losses(branch, outputs, batch)
        total = sum(oar.values()) + self.config.train.proposal_weight * sum(tpg.values())
        return {"loss": total, **oar, **tpg}

    def compute_oar_losses(self, outputs: TrainingOutput, batch: Batch) -> Losses:
        """Return the terms of L_OAR (Eq. 5): cross entropy for actions, focal loss for starts."""
        targets = batch.targets
        return {
            "frame": losses.frame_loss(outputs.oar.action, targets.action, targets.is_labelled),
            "start": losses.start_loss(outputs.oar.start, targets.start, targets.start_mask),
        }

    def compute_tpg_losses(self, branch: Branch, outputs: TrainingOutput, batch: Batch) -> Losses:
        """Return the terms of L_TPG of `branch`: the MIL loss, and the CAS loss of Eq. 1."""
        scores, indices = outputs.tpg.logits[:, 1:], batch.layout.indices
        # A softmax over one class has no gradient.
        has_background = self.config.train.background or self.model.num_classes == 1
        terms = {"mil": losses.mil_loss(scores[indices], indices >= 0, batch.tags, has_background)}
        if len(batch.pairs):
            video = batch.layout.video.ravel()
            terms["cas"] = losses.cas_loss(outputs.embedded, scores, video, batch.pairs)
        return terms

    def compute_losses(self, branch: Branch, weights: Weights, batch: Batch, key: Array) -> Losses:
        """Return the losses of `branch` with its `weights` on `batch`, with dropout by `key`."""
        video, reset, neighbours, indices = batch.layout
        inputs = batch.features, reset, neighbours, video, len(indices)
        outputs: Any = branch.model.apply(weights, *inputs, train=True, rngs={"dropout": key})
        terms = self.compute_objective(branch, outputs, batch)
        return self.extensions.add_losses(terms, outputs, batch)

    # The labels.

    def get_label_source(self) -> LabelSource:
        """Return this object, whose methods below mine the labels round by round."""
        return self

    def get_round(self, iteration: int) -> range:
        """Return the iterations before the first mining, or the N between two minings."""
        warm_up, period = self.config.mining.first, self.config.mining.every
        start = iteration - (iteration - warm_up) % period
        return range(warm_up) if iteration < warm_up else range(start, start + period)

    def select_miner(self, weights: Weights) -> Weights | None:
        """Copy the weights of the trunk and the TPG, since each iteration overwrites the state."""
        params = {k: v for k, v in flatten_dict(weights["params"]).items() if "recognizer" not in k}
        return jax.tree.map(jnp.copy, weights | {"params": unflatten_dict(params)})

    def begin_round(self, state: TrainState, iteration: int) -> TrainState:
        """Freeze the TPG that generates this round's proposals."""
        return state._replace(miner=self._copy_miner(state.final_weights))

    def generate_labels(self, miner: Weights, iteration: int, plans: Iterable[BatchPlan]) -> Labels:
        """Label the videos in `plans` for the round of `iteration`, by segments or by `miner`."""
        indices = {span.video for plan in plans for span in plan.spans}
        segmented = self.draw_segmented(iteration)
        if iteration < self.config.mining.first:
            indices &= segmented
        return self.label_videos(sorted(indices), segmented, miner)

    def draw_segmented(self, iteration: int) -> set[int]:
        """Draw the videos that use their segments in the round of `iteration`."""
        config = self.config
        round_index = max((iteration - config.mining.first) // config.mining.every + 1, 0)
        fraction = config.supervision.truth_share
        return pseudo_labels.draw_round_subset(
            self.strong_indices, fraction, config.seed, round_index
        )

    def label_videos(
        self, indices: Sequence[int], segmented: Collection[int], miner: Weights
    ) -> Labels:
        """Label the videos at `indices`: those in `segmented` by segments, the rest by `miner`."""
        weak = [index for index in indices if index not in segmented]
        rule = self.extensions.mine or self.config.mining.rule
        mined = pseudo_labels.mine_labels(
            self.model, miner, [self.videos[i] for i in weak], rule, self.mesh
        )
        true = {i: pseudo_labels.get_true_labels(self.videos[i]) for i in indices if i in segmented}
        return true | dict(zip(weak, mined, strict=True))

    def get_final_labels(self, weights: Weights, indices: Sequence[int]) -> list[StepLabels]:
        """Return the labels that the trained `weights` give the videos at `indices`."""
        labels = self.label_videos(indices, (), weights)
        return [labels[index] for index in indices]

    @functools.cached_property
    def strong_indices(self) -> list[int]:
        """The videos whose segments may be used. With none, supervision is weak."""
        indices = [index for index, video in enumerate(self.videos) if video.segments]
        fraction = self.config.supervision.segment_share
        return pseudo_labels.draw_strong_subset(indices, fraction, self.config.seed)

    @functools.cached_property
    def _copy_miner(self) -> Any:
        return jax.jit(self.select_miner, out_shardings=devices.get_replicated_sharding(self.mesh))

    # The schedule.

    @functools.cached_property
    def sampler(self) -> Sampler:
        """Batches of whole videos, of which `train.pairs` pairs share a class."""
        return PackingSampler(self.videos, self.config, self.model.num_classes, self.mesh.size)

    def count_iterations(self) -> int:
        """Return `train.steps`, or if that is 0 a number that grows with the data."""
        return count_iterations(self.config, self.sampler.batches_per_epoch)

    def create_optimizer(self) -> Optimizer:
        """Return Adam. The OAR is not updated without labels, or weight decay would shrink it."""
        rate, decay = self.config.train.learning_rate, self.config.train.weight_decay
        adam = wrap_optax(optax.chain(optax.add_decayed_weights(decay), optax.adam(rate)))
        if self.config.train.decoupled_decay:
            adam = wrap_optax(optax.adamw(rate, weight_decay=decay))
        recognizer = make_conditional(adam, lambda batch: batch.targets.start_mask.any())
        optimizer = partition_optimizer(
            {"trunk": adam, "generator": adam, "recognizer": recognizer}
        )
        return branches.repeat_optimizer(self.branches, optimizer)

    def compute_constants(self) -> Weights:
        """Return the weights that gradients do not change."""
        return branches.compute_statistics(self.branches, self.stats, self.config.train.standardize)

    def create_trainer(self) -> Trainer:
        """Combine the labels, the sampler and the loss."""
        class_count = self.model.num_classes
        return Trainer(
            mesh=self.mesh,
            seed=self.config.seed,
            initialize=lambda key, constants: self.model.initial_weights(key) | constants,
            constants=self.compute_constants(),
            label_source=self.get_label_source(),
            sample_plan=self.sampler.sample_plan,
            create_gather=lambda: BatchReader(self.sampler, class_count, self.mesh).gather_batch,
            compute_loss=functools.partial(branches.sum_losses, self.branches, self.compute_losses),
            optimizer=self.create_optimizer(),
            average_decay=branches.get_average_decays(self.branches),
        )

    def prepare_run(self, workdir: Path) -> None:
        """Warn of labels that will go unused. A subclass may read or write files in `workdir`."""
        if any(video.marks for video in self.videos):
            log.warning("Joint training takes points, and incomplete segments, as tags.")
        if self.count_iterations() <= self.config.mining.first:
            log.warning(
                "Training ends before the first mining (mining.first), so tags will not yet teach"
                " the online recognizer (OAR)."
            )

    def with_subset(self, videos: Sequence[Video], indices: Sequence[int] | None) -> Self:
        """Return the method for the training videos at `indices`, or else for excerpt `videos`."""
        subset = videos if indices is None else [self.dataset.train[index] for index in indices]
        dataset = dataclasses.replace(self.dataset, train=tuple(subset))
        return type(self)(self.config, dataset, self.stats, self.mesh, self.extensions)
