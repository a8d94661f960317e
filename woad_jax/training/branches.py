"""Training the branches of a model side by side. They share only their batches and labels.

The trees of a model with several branches hold them by name. Those of one branch are not nested.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from video_jax.training.optimizers import Optimizer, partition_optimizer
from video_jax.training.scaling import regularize_std
from woad_jax.datasets.checks import FeatureStats
from woad_jax.datasets.records import FeatureSpec
from woad_jax.models.two_stream import Model
from woad_jax.models.woad import Weights, Woad
from woad_jax.run import get_branch_columns
from woad_jax.training.batches import Batch

Losses = dict[str, Any]  # scalars, with the total as "loss"


class Branch(NamedTuple):
    """One `Woad` of a model, as it trains."""

    name: str  # that of its stream
    model: Woad
    columns: slice  # of a step's features
    balance: float = 0.0  # see train.balance
    average_decay: float = 0.0  # see train.average

    @property
    def is_motion(self) -> bool:
        """Whether its stream is optical flow."""
        return self.name == "motion"


def list_branches(config: ConfigDict, features: FeatureSpec, model: Model) -> list[Branch]:
    """Return the branches of the `model` that `config` builds for `features`."""
    return [
        Branch(name, model if isinstance(model, Woad) else getattr(model, name), columns)
        for name, columns in get_branch_columns(config, features).items()
    ]


def select_tree(branches: Sequence[Branch], branch: Branch, tree: Any) -> Any:
    """Return the subtree of `branch`, one of `branches`, in a model's `tree`."""
    return tree[branch.name] if len(branches) > 1 else tree


def _nest_trees(branches: Sequence[Branch], create_tree: Callable[[Branch], Any]) -> Any:
    trees = {branch.name: create_tree(branch) for branch in branches}
    return trees if len(branches) > 1 else trees[branches[0].name]


def compute_statistics(
    branches: Sequence[Branch], stats: FeatureStats, standardize: bool
) -> Weights:
    """Return the `statistics` of `branches`: from `stats` if `standardize`, else neutral."""

    def create_tree(branch: Branch) -> dict[str, Any]:
        mean, std = stats.mean[branch.columns], stats.std[branch.columns]
        if standardize:
            return {"trunk": {"mean": mean, "scale": 1 / regularize_std(std)}}
        return {"trunk": {"mean": np.zeros_like(mean), "scale": np.ones_like(mean)}}

    return {"statistics": _nest_trees(branches, create_tree)}


def repeat_optimizer(branches: Sequence[Branch], optimizer: Optimizer) -> Optimizer:
    """Return the optimizer that applies `optimizer` to each of `branches`."""
    nested = _nest_trees(branches, lambda branch: optimizer)
    return partition_optimizer(nested) if len(branches) > 1 else nested


def get_average_decays(branches: Sequence[Branch]) -> Any:
    """Return a `Trainer`'s `average_decay`."""
    return _nest_trees(branches, lambda b: b.average_decay) if branches[0].average_decay else None


def sum_losses(
    branches: Sequence[Branch],
    compute_losses: Callable[[Branch, Weights, Batch, Array], Losses],
    weights: Weights,
    batch: Batch,
    key: Array,
) -> tuple[Losses, Weights]:
    """Sum each term over the branches, as a `Trainer`'s `compute_loss`.

    Args:
        branches: Those of the model.
        compute_losses: Gets a branch, with its weights, its columns of the batch and its key.
        weights: The whole model's.
        batch: With every stream.
        key: The iteration's.
    """
    batch = jax.tree.map(jnp.asarray, batch)
    totals: Losses = {}
    for index, branch in enumerate(branches):
        terms = compute_losses(
            branch,
            {
                name: select_tree(branches, branch, weights[name])
                for name in ("params", "statistics")
            },
            batch._replace(features=batch.features[..., branch.columns]),
            jax.random.fold_in(key, index) if index else key,
        )
        totals |= {name: totals.get(name, 0) + value for name, value in terms.items()}
    padding = {} if batch.tags is None else {"padding": jnp.mean(batch.layout.video < 0)}
    return totals | padding, {}
