"""WOAD on two streams: one model for motion and one for appearance, with late fusion.

In a concatenated vector, appearance's many features dominate motion's. So each stream has a branch
that trains independently, and only the logits are fused. This is not in the paper.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from woad_jax.models import novelty
from woad_jax.models.oar import OarLogits
from woad_jax.models.woad import Weights, Woad

# Two branches that agree are more confident than either, so equal weights sum to more than 1.
_AGREEMENT = 0.5
_COLLECTIONS = "params", "statistics"


class TwoStream(nn.Module):
    """Two `Woad` branches, used like one. A step's features are motion's and then appearance's."""

    motion: Woad
    appearance: Woad

    def setup(self) -> None:
        """Declare motion's fusion weight. Appearance's is its complement."""
        self.motion_weight = self.variable("fusion", "motion_weight", jnp.float32, 0.5)

    @property
    def num_features(self) -> int:
        """The size of both streams together."""
        return self.motion.num_features + self.appearance.num_features

    @property
    def num_classes(self) -> int:
        """The number of action classes."""
        return self.motion.num_classes

    @property
    def proposals(self) -> str:
        """The type of both TPGs."""
        return self.motion.proposals

    @property
    def anticipation(self) -> int:
        """How many of the next steps are scored."""
        return self.motion.anticipation

    @property
    def multi_label(self) -> bool:
        """Whether classes are scored independently."""
        return self.motion.multi_label

    def propose(
        self, features: Float[Array, "steps features"], neighbours: Int[Array, "steps 2"]
    ) -> Float[Array, "steps outcomes"]:
        """Return the fused logits of the two TPGs."""
        branches = self.split_streams(features)
        logits = [branch.propose(stream, neighbours) for _, branch, stream in branches]
        return _fuse_logits(logits, self.motion_weight.value)

    def recognize(
        self,
        state: dict[str, Any],
        features: Float[Array, "batch time features"],
        reset: Bool[Array, "batch time"],
    ) -> tuple[dict[str, Any], OarLogits]:
        """Advance `state` through `features`, restarting at `reset`. Return it and fused logits."""
        results = {
            name: branch.recognize(state[name], stream, reset)
            for name, branch, stream in self.split_streams(features)
        }
        pairs = zip(*(logits for _, logits in results.values()), strict=True)
        heads = [pair for pair in pairs if pair[0] is not None]
        states: dict[str, Any] = {name: result[0] for name, result in results.items()}
        weight = self.motion_weight.value
        if self.multi_label:
            statistics = self.variables["statistics"]["appearance"]
            appearance = features[..., self.motion.num_features :]
            appearance = novelty.standardize_features(statistics, appearance)
            scene_distance = novelty.compute_distance(statistics["centres"], appearance)
            weight = novelty.adjust_motion_weight(weight, scene_distance)[..., None]
        return states, OarLogits(*(_fuse_logits(pair, weight) for pair in heads))

    @nn.nowrap
    def split_streams(self, values: Any) -> Iterator[tuple[str, Woad, Any]]:
        """Yield each branch's name and model, with its slice of the last axis of `values`."""
        size = self.motion.num_features
        yield "motion", self.motion, values[..., :size]
        yield "appearance", self.appearance, values[..., size:]

    @nn.nowrap
    def initial_state(self, batch: int) -> dict[str, Any]:
        """Return the state of `batch` videos before their first step."""
        return {
            "motion": self.motion.initial_state(batch),
            "appearance": self.appearance.initial_state(batch),
        }

    @nn.nowrap
    def initial_weights(self, key: Array) -> Weights:
        """Return random weights. Its parameters and statistics hold the branches by name."""
        motion, appearance = jax.random.split(key)
        branches = {
            "motion": self.motion.initial_weights(motion),
            "appearance": self.appearance.initial_weights(appearance),
        }
        weights = {c: {name: branches[name][c] for name in branches} for c in _COLLECTIONS}
        return replace_motion_weight(weights, 0.5)


def _fuse_logits(
    logits: Sequence[Float[Array, "*steps size"]], weight: Float[Array, "..."]
) -> Float[Array, "*steps size"]:
    mean = weight * logits[0] + (1 - weight) * logits[1]
    return mean * (1 + _AGREEMENT * 4 * weight * (1 - weight))


Model = Woad | TwoStream


def replace_motion_weight(weights: Weights, motion_weight: float | Array) -> Weights:
    """Return a copy of `weights` with the fusion weight set to `motion_weight`."""
    return {**weights, "fusion": {"motion_weight": jnp.asarray(motion_weight, jnp.float32)}}
