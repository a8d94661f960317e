"""Gathering a batch's features and labels from the indices that a sampler returns."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float

from video_jax.features.table import FeatureTable, StepSpan
from video_jax.training.trainer import LabelSource
from woad_jax.datasets.features import Features
from woad_jax.labeling.pseudo_labels import Labels, StepLabels

NEGATIVES_PER_START, NEGATIVES_WITHOUT_START = 3, 100
_NEGATIVES_STREAM = 3  # separates these random draws from the others of one seed


class BatchPlan(NamedTuple):
    """The indices of one iteration's steps."""

    iteration: int
    spans: list[StepSpan]
    shape: tuple[int, int]  # rows and window
    details: Any = None  # for the sampler's `describe_batch`


class Targets(NamedTuple):
    """The OAR's labels: l and ζ in Eq. 5."""

    action: Float[Any, "rows window outcomes"]  # all zero where a step has no label
    start: Bool[Any, "rows window"]
    start_mask: Bool[Any, "rows window"]  # the steps that the start loss counts

    @property
    def is_labelled(self) -> Bool[Any, "rows window"]:
        """Whether each step has a label."""
        return (self.action > 0).any(axis=-1)


class Batch(NamedTuple):
    """All that one iteration trains on. The sampler sets the optional fields that it has."""

    features: Float[Array, "rows window features"]
    targets: Targets
    layout: Any = None  # a `packing.Layout`
    tags: Float[Any, "videos classes"] = None
    pairs: Any = None  # [pairs, 3]: two slots and their common class, or -1 where unused
    class_steps: Float[Any, " classes"] = None  # in the whole training set
    mixup: Any = None  # for each row: its partner, and from 0 to 1 how far it is mixed and faded


class Sampler:
    """Draws each iteration's plan from the seed and the iteration alone."""

    videos: Sequence[Features]  # what the spans index
    seed: int
    batches_per_epoch: float

    def sample_plan(self, iteration: int) -> BatchPlan:
        """Return the plan of `iteration`."""
        raise NotImplementedError

    def describe_batch(self, plan: BatchPlan, labels: Labels) -> dict[str, Any]:
        """Return the optional fields of the `Batch` of `plan`."""
        return {}


@dataclasses.dataclass
class FixedLabels(LabelSource):
    """Labels that stay the same throughout training."""

    labels: Sequence[StepLabels]

    def generate_labels(self, miner: None, iteration: int, plans: Iterable[BatchPlan]) -> Labels:
        """Return the labels of all videos, whatever the `miner`, `iteration` and `plans`."""
        return dict(enumerate(self.labels))


class BatchReader:
    """Turns the plans of `sampler` into batches on `mesh`."""

    def __init__(self, sampler: Sampler, class_count: int, mesh: Mesh) -> None:
        self.sampler, self.class_count = sampler, class_count
        self._table = FeatureTable(sampler.videos, mesh)

    def gather_batch(self, plan: BatchPlan, labels: Labels) -> Batch:
        """Return the batch of `plan`. Videos that `labels` lacks train only the TPG."""
        step_count = plan.shape[0] * plan.shape[1]
        action = np.zeros((step_count, self.class_count + 1), np.float32)
        is_start, is_labelled = np.zeros((2, step_count), bool)
        for video, start, length, position in plan.spans:
            if video in labels:
                source, target = slice(start, start + length), slice(position, position + length)
                action[target] = labels[video].to_dense(source, self.class_count)
                is_start[target], is_labelled[target] = labels[video].starts[source], True
        rng = np.random.default_rng([_NEGATIVES_STREAM, self.sampler.seed, plan.iteration])
        start_mask = sample_start_mask(is_start, is_labelled, rng)
        targets = Targets(
            action.reshape(*plan.shape, -1),
            is_start.reshape(plan.shape),
            start_mask.reshape(plan.shape),
        )
        features = self._table.gather_batch(plan.spans, plan.shape)
        return Batch(features, targets, **self.sampler.describe_batch(plan, labels))


def sample_start_mask(
    is_start: Bool[np.ndarray, " steps"],
    is_labelled: Bool[np.ndarray, " steps"],
    rng: np.random.Generator,
) -> Bool[np.ndarray, " steps"]:
    """Select the start loss's steps: all with `is_start`, and by `rng` some with `is_labelled`."""
    negatives = np.flatnonzero(is_labelled & ~is_start)
    count = NEGATIVES_PER_START * int(is_start.sum()) or NEGATIVES_WITHOUT_START
    mask = is_start.copy()
    mask[rng.choice(negatives, min(count, len(negatives)), replace=False)] = True
    return mask
