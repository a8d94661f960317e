"""The compact preset's last stage, which has no weights and is not used in training.

The OAR learns from pseudo labels and the TPG from tags, so they make different errors. The action
score is their weighted geometric mean, with the TPG's smoothed over time. The start head learns
poorly from mined boundaries, so any rise in an action's probability is added to its logit.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from woad_jax.models.oar import OarLogits

_TPG_DECAY, _BLENDED_DECAY = 0.45, 0.65  # of the two moving averages, at each step
_OAR_WEIGHT = 0.6
_HEAD_WEIGHT, _RISE_WEIGHT, _RISE_THRESHOLD = 0.5, 8.0, 0.05


class BlendState(NamedTuple):
    """Exponential moving averages of class probabilities.

    Each is stored minus the one-hot background vector, so that the initial state is zero.
    """

    tpg: Float[Array, "batch outcomes"]
    blended: Float[Array, "batch outcomes"]

    @classmethod
    def create_initial(cls, batch: int, num_classes: int) -> "BlendState":
        """Return the state that corresponds to a history of only background."""
        return cls(*jnp.zeros((2, batch, num_classes + 1)))


def blend_logits(
    state: BlendState,
    logits: OarLogits,
    tpg_logits: Float[Array, "batch time outcomes"],
    reset: Bool[Array, "batch time"],
) -> tuple[BlendState, OarLogits]:
    """Combine the OAR's `logits` with `tpg_logits`, zeroing `state` where `reset` is set."""
    background = jnp.eye(1, tpg_logits.shape[-1])

    def update_average(average: Array, logits: Array, decay: float) -> Array:
        return decay * average + (1 - decay) * (jax.nn.softmax(logits) - background)

    def run_step(state: BlendState, inputs: tuple[Array, ...]) -> tuple[BlendState, OarLogits]:
        action, start, tpg_logits, reset = inputs
        tpg, blended = (jnp.where(reset[:, None], 0, average) for average in state)
        tpg = update_average(tpg, tpg_logits, _TPG_DECAY)
        smoothed = jnp.log(jnp.maximum(tpg + background, 1e-12))
        action = _OAR_WEIGHT * action + (1 - _OAR_WEIGHT) * smoothed
        rise = (jax.nn.softmax(action) - blended)[:, 1:].max(axis=-1, keepdims=True)
        boost = jnp.pad(_RISE_WEIGHT * (rise - _RISE_THRESHOLD), ((0, 0), (1, 0)))
        state = BlendState(tpg, update_average(blended, action, _BLENDED_DECAY))
        return state, OarLogits(action, _HEAD_WEIGHT * start + boost)

    time_major = tuple(array.swapaxes(0, 1) for array in (*logits[:2], tpg_logits, reset))
    state, outputs = jax.lax.scan(run_step, state, time_major)
    action, start = (array.swapaxes(0, 1) for array in outputs[:2])
    return state, OarLogits(action, start, logits.future)
