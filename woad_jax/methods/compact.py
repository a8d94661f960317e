"""Joint training with the compact preset's additions to the paper, and WOAD+'s BaS-Net.

A config field disables each addition. With the paper's preset, this equals `WoadMethod`.
"""

import functools
import logging
from collections.abc import Sequence
from typing import Any

from video_jax.training import devices
from video_jax.training.trainer import TrainState
from woad_jax.labeling import fusion
from woad_jax.labeling.pseudo_labels import Labels, StepLabels
from woad_jax.methods.woad import WoadMethod
from woad_jax.models import losses
from woad_jax.models.two_stream import replace_motion_weight
from woad_jax.models.woad import TrainingOutput, Weights
from woad_jax.training.batches import Batch, Sampler
from woad_jax.training.branches import Branch, Losses
from woad_jax.training.sampling import PackingSampler, select_sample

log = logging.getLogger(__name__)

_BASNET_SPARSITY = 1e-4 * 750  # its authors sum the filter over 750 resampled steps
# Regularisation is scaled down for more videos than this, or for fewer features a step.
_REGULARISED_VIDEOS, _REGULARISED_FEATURES = 200, 128
_SCALING_POWERS = {"video_shift": 0.5, "input_dropout": 0.5, "head_dropout": 1.5}


class CompactMethod(WoadMethod):
    """Adds class balancing, self-training, anticipation, weight averaging and a motion branch."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.branches = list(map(self.configure_branch, self.branches))
        self.has_motion = any(branch.is_motion for branch in self.branches)
        self.chooses_motion_weight = len(self.branches) > 1 and self.config.motion.choose_weight
        self.window = self.config.motion.window if self.has_motion else self.config.train.window

    def configure_branch(self, branch: Branch) -> Branch:
        """Set the regularisation that `branch` trains with: see `train.scale_to_data`."""
        train, model, scale = self.config.train, branch.model, 1.0
        if train.scale_to_data:
            by_videos = _REGULARISED_VIDEOS / len(self.videos)
            scale = min(1, by_videos, model.num_features / _REGULARISED_FEATURES)
        values = {
            name: scale**power * getattr(model, name) for name, power in _SCALING_POWERS.items()
        }
        balance = scale * train.balance
        if scale < 1:
            text = ", ".join(f"{k} {v:.3g}" for k, v in (values | {"balance": balance}).items())
            log.info("For data of this size, train.scale_to_data gives %s.", text)
        decay = self.config.motion.average if branch.is_motion and train.average else train.average
        return branch._replace(model=model.clone(**values), balance=balance, average_decay=decay)

    def compute_objective(self, branch: Branch, outputs: TrainingOutput, batch: Batch) -> Losses:
        """Return Eq. 6 of `outputs`, with the labels of `batch` balanced as `branch` says."""
        if branch.balance:
            action = losses.balance_labels(batch.targets.action, branch.balance)
            batch = batch._replace(targets=batch.targets._replace(action=action))
        return super().compute_objective(branch, outputs, batch)

    def compute_oar_losses(self, outputs: TrainingOutput, batch: Batch) -> Losses:
        """Add the loss of any anticipation head."""
        terms, labels = super().compute_oar_losses(outputs, batch), batch.targets.action
        if (future := outputs.oar.future) is not None:
            terms["future"] = losses.compute_anticipation_loss(future, labels, batch.layout.reset)
        return terms

    def compute_tpg_losses(self, branch: Branch, outputs: TrainingOutput, batch: Batch) -> Losses:
        """Add self-training on `batch` to the W-TALC or BaS-Net losses of `branch`'s `outputs`."""
        tpg, indices, targets = outputs.tpg, batch.layout.indices, batch.targets
        if tpg.unsuppressed is None or tpg.foreground is None:
            terms = super().compute_tpg_losses(branch, outputs, batch)
        else:
            loss, mask = losses.compute_suppression_loss, indices >= 0
            sparsity = losses.compute_masked_mean(tpg.foreground, batch.layout.video.ravel() >= 0)
            terms = {
                "base": loss(tpg.unsuppressed[indices], mask, batch.tags, True),
                "suppression": loss(tpg.logits[indices], mask, batch.tags, False),
                "sparsity": _BASNET_SPARSITY * sparsity,
            }
        # A movement has no sharp boundaries, so self-training would widen its proposals.
        if (weight := self.config.train.self_training) and not branch.is_motion:
            logits = tpg.logits.reshape(targets.action.shape)
            terms["self"] = weight * losses.frame_loss(logits, targets.action, targets.is_labelled)
        return terms

    def begin_round(self, state: TrainState, iteration: int) -> TrainState:
        """At the first mining, also choose the motion weight, on the labels that the TPGs give."""
        if self.chooses_motion_weight and iteration == self.config.mining.first:
            indices = select_sample(self.videos)
            segmented = self.draw_segmented(iteration)
            labels = self.label_videos(indices, segmented, state.final_weights)
            weights = replace_motion_weight({}, self.choose_motion_weight(labels))
            replicated = devices.replicate_tree(weights, self.mesh)
            state = state._replace(weights=state.weights | replicated)
        return super().begin_round(state, iteration)

    def choose_motion_weight(self, labels: Labels, minimum: float = 0.0) -> float:
        """Cross-validate motion's weight on the videos in `labels`. It is at least `minimum`."""
        videos, columns = [self.videos[i] for i in labels], [b.columns for b in self.branches]
        weight = fusion.choose_motion_weight(
            videos, [*labels.values()], columns, self.model.num_classes
        )
        weight = max(weight, minimum)
        log.info("Cross-validation gives motion a weight of %g, and appearance the rest.", weight)
        return weight

    def get_final_labels(self, weights: Weights, indices: Sequence[int]) -> list[StepLabels]:
        """Keep the segments where there is a motion branch, whose TPG learns from tags alone."""
        labels = self.label_videos(indices, self.strong_indices if self.has_motion else (), weights)
        return [labels[index] for index in indices]

    @functools.cached_property
    def sampler(self) -> Sampler:
        """With a motion branch, windows are longer, and a video with segments gives only one."""
        excerpted = self.strong_indices if self.has_motion else ()
        sizes = self.model.num_classes, self.mesh.size
        return PackingSampler(self.videos, self.config, *sizes, self.window, excerpted)

    def compute_constants(self) -> Weights:
        """Add the initial motion weight, if there are two branches."""
        constants = super().compute_constants()
        if len(self.branches) == 1:
            return constants
        return replace_motion_weight(constants, self.config.motion.weight)
