"""The online action recognizer (OAR; Sec. 3.3).

One call serves training windows, whole videos and live steps.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from video_jax.networks.dropout import Dropout
from woad_jax.models.cores import Core, delayed


class OarState(NamedTuple):
    """What the OAR carries from one step to the next."""

    core: Any
    recent: Float[Array, "batch pool hidden"]  # the last M hidden vectors, oldest first


class OarLogits(NamedTuple):
    """The outputs of the two heads of Eq. 4, before their softmax."""

    action: Float[Array, "*steps outcomes"]  # background first
    start: Float[Array, "*steps 2"]  # no start, start
    future: Float[Array, "*steps ahead outcomes"] | None = None  # the next steps' actions


class OnlineActionRecognizer(nn.Module):
    """A recurrent core (Eq. 2), temporal pooling (Eq. 3), and action and start heads (Eq. 4)."""

    num_classes: int
    hidden_size: int
    core: Callable[..., Core]  # a core's class, with any fields bound but `hidden_size`
    pool_steps: int  # M in Eq. 3
    shortcut: bool  # whether the action head also reads the core's input
    core_dropout: float  # on the core's input
    head_dropout: float  # on the heads' inputs
    kernel_init: nn.initializers.Initializer
    class_offset: float = 0.0  # added to the logit of each class
    anticipation: int = 0  # how many of the next steps a third head scores

    @nn.nowrap
    def initial_state(self, batch: int) -> OarState:
        """Return the state before a video's first step."""
        core = self.core(self.hidden_size, parent=None).initial_state(batch)
        return OarState(core, jnp.zeros((batch, self.pool_steps, self.hidden_size)))

    @nn.compact
    def __call__(
        self,
        state: OarState,
        embedded: Float[Array, "batch time trunk"],
        reset: Bool[Array, "batch time"],
        train: bool,
    ) -> tuple[OarState, OarLogits]:
        """Advance `state` through the steps. Where `reset` is set, a new video or window begins."""
        dropout = Dropout(self.head_dropout)

        def create_dense(size: int, name: str) -> nn.Dense:
            return nn.Dense(size, kernel_init=self.kernel_init, name=name)

        inputs = Dropout(self.core_dropout)(embedded, train)
        core = self.core(self.hidden_size)
        nn.share_scope(self, core)  # checkpoints hold the core's weights beside the heads'
        core_state, hidden = core(state.core, inputs, reset)
        pooled, recent = _pool(state.recent, hidden, reset)
        action = create_dense(self.num_classes + 1, "action")(dropout(hidden, train))
        if self.shortcut:
            action += create_dense(self.num_classes + 1, "shortcut")(embedded)
        if self.class_offset:
            action = action.at[..., 1:].add(self.class_offset)
        start = create_dense(2, "start")(dropout(pooled, train))
        future = None
        if self.anticipation:
            head = create_dense(self.anticipation * action.shape[-1], "future")
            future = head(dropout(hidden, train)).reshape(*action.shape[:-1], self.anticipation, -1)
        return OarState(core_state, recent), OarLogits(action, start, future)


def _pool(
    recent: Float[Array, "batch pool hidden"],
    hidden: Float[Array, "batch time hidden"],
    reset: Bool[Array, "batch time"],
) -> tuple[Float[Array, "batch time hidden"], Float[Array, "batch pool hidden"]]:
    """Take the maximum over each step and the M before it (Eq. 3), with zeros before a video."""
    previous, recent = delayed(recent, hidden, reset, range(recent.shape[1], 0, -1))
    return functools.reduce(jnp.maximum, previous, hidden), recent
