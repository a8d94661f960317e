"""The interface between a streaming model and the detector, and its implementation for a run."""

import contextlib
from collections.abc import Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from woad_jax.models import woad
from woad_jax.run import Run

_MAX_CPU_WEIGHTS = 2**20  # up to this count, a CPU step takes less time than a GPU round trip


class Scorer(Protocol):
    """A causal model that scores one step of each of several independent streams."""

    @property
    def class_names(self) -> Sequence[str]:
        """The action classes, without background."""

    @property
    def num_features(self) -> int:
        """The size of one step's features."""

    @property
    def weights(self) -> Any:
        """The pytree of arrays that `step` receives, so that they are not compiled as constants."""

    def initial_state(self, streams: int, /) -> Any:
        """Return the state of new streams: a pytree of arrays whose first axis is `streams`."""

    def step(
        self, weights: Any, state: Any, features: Float[Array, "streams features"], /
    ) -> tuple[Any, Float[Array, "streams scores"]]:
        """Return the next state and the scores. It is compiled with `jax.jit`, so it must be pure.

        Args:
            weights: The value of `self.weights`, on the device.
            state: The streams' state. The next state must have the same shapes and dtypes.
            features: One step of each stream.

        Returns:
            The next state, and for each stream the probability of background, of each class, and
            of a start.
        """


def select_device(weights: Any) -> Any:
    """Return the device on which a step with `weights` has the lowest latency."""
    if sum(map(jnp.size, jax.tree.leaves(weights))) <= _MAX_CPU_WEIGHTS:
        with contextlib.suppress(RuntimeError):  # JAX_PLATFORMS can exclude the CPU
            return jax.local_devices(backend="cpu")[0]
    return jax.local_devices()[0]


class RunScorer:
    """The `Scorer` of a trained run."""

    def __init__(self, run: Run) -> None:
        self.class_names, self.weights, self._model = run.classes, run.weights, run.model
        self.num_features = self._model.num_features
        self._platform = select_device(run.weights).platform

    def initial_state(self, streams: int) -> Any:
        """Return the model's state for `streams` new streams."""
        return self._model.initial_state(streams)

    def step(
        self, weights: Any, state: Any, features: Float[Array, "streams features"]
    ) -> tuple[Any, Float[Array, "streams scores"]]:
        """Advance the model by one step. See `Scorer.step`."""
        reset = jnp.zeros((len(features), 1), bool)
        state, scores = woad.step(
            self._model, weights, state, features[:, None], reset, self._platform
        )
        return state, scores.to_rows()[:, 0]
