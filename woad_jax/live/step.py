"""A scorer's compiled step, with its state held by the caller, in a pool, or flat for export."""

import functools
import os
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int

from video_jax.errors import InputError
from video_jax.files import PathLike
from woad_jax.models import woad
from woad_jax.models.scores import OnlineScores
from woad_jax.models.two_stream import Model
from woad_jax.run import Run, load_run
from woad_jax.scoring.scorer import RunScorer, Scorer, select_device

_BATCH_SIZES = (1, 8, 64)  # that a pool compiles; more streams step 64 at a time


class OnlineModel:
    """The compiled step of a run or a `Scorer`: state in, state out.

    The state is a pytree of device arrays, whose first axis is the stream. A row of scores holds
    the probability of background, of each class, and then of a start. With `donate_state`, `step`
    updates its `state` argument in place, which invalidates that argument.
    """

    def __init__(self, run: Run | PathLike | Scorer, *, donate_state: bool = False) -> None:
        run = load_run(run) if isinstance(run, str | os.PathLike) else run
        self.run = run if isinstance(run, Run) else None
        self.scorer = scorer = RunScorer(run) if isinstance(run, Run) else run
        self.num_features = scorer.num_features
        self.device = select_device(scorer.weights)
        # Dispatch is faster with a flat list than with nested dictionaries.
        self._leaves, structure = jax.tree.flatten(jax.device_put(scorer.weights, self.device))

        def step(leaves: list[Array], state: Any, features: Array) -> tuple[Any, Array]:
            if rows := {leaf.shape[:1] for leaf in jax.tree.leaves(state)} - {features.shape[:1]}:
                raise InputError(
                    f"each array of the state must have a row for each of the {len(features)}"
                    f" streams of the features, got a leading shape of {rows.pop()}"
                )
            state, scores = scorer.step(jax.tree.unflatten(structure, leaves), state, features)
            expected = len(features), len(OnlineScores.get_column_names(scorer.class_names))
            if scores.shape != expected:
                raise InputError(
                    f"Scorer.step must return scores of shape {expected}, for background, each"
                    f" class and a start, got {scores.shape}"
                )
            return state, scores

        self._step = jax.jit(step, donate_argnames="state" if donate_state else ())
        self._initial_state = jax.jit(lambda count: scorer.initial_state(count), static_argnums=0)

    def initial_state(self, streams: int = 1) -> Any:
        """Return the state of `streams` new streams."""
        return jax.device_put(self._initial_state(streams), self.device)

    def step(
        self, state: Any, features: Float[np.ndarray, "streams features"]
    ) -> tuple[Any, Float[np.ndarray, "streams scores"]]:
        """Take one step of each stream, and return the next state and the scores."""
        return self.step_unchecked(state, self.validate_features(features, len(features)))

    def step_unchecked(
        self, state: Any, features: Float[np.ndarray, "streams features"]
    ) -> tuple[Any, Float[np.ndarray, "streams scores"]]:
        """Do as `step` does, with `features` that `validate_features` returned."""
        state, scores = self._step(self._leaves, state, features)
        return state, np.asarray(scores)

    def validate_features(
        self, features: Any, streams: int
    ) -> Float[np.ndarray, "streams features"]:
        """Return `features` as float32, if they are one finite step of each of `streams`."""
        values = np.asarray(features, np.float32)
        if not streams or values.shape != (streams, self.num_features):
            raise InputError(
                f"the features have shape {values.shape}, but the model takes"
                f" {(streams or 1, self.num_features)}: [streams, features]"
            )
        if np.count_nonzero(np.isfinite(values)) < values.size:  # `all` is slower
            raise InputError("the features hold NaN or infinity")
        return values


@jax.jit
def _gather_rows(state: Any, indices: Int[Any, " rows"]) -> Any:
    """Return the rows of `state` at `indices`. An index that is out of range gives the last row."""
    return jax.tree.map(lambda leaf: leaf.at[indices].get(mode="clip"), state)


@functools.partial(jax.jit, donate_argnames="state")
def _scatter_rows(state: Any, indices: Int[Any, " rows"], rows: Any) -> Any:
    """Write `rows` at `indices` of `state`, in place. An index that is out of range is skipped."""
    return jax.tree.map(lambda leaf, new: leaf.at[indices].set(new, mode="drop"), state, rows)


def _round_up_batch(count: int) -> int:
    """Return the smallest compiled batch size that holds `count`, or else a power of two."""
    return next((size for size in _BATCH_SIZES if size >= count), 1 << (count - 1).bit_length())


class StatePool:
    """One batched state on the device, whose rows streams acquire and release by index."""

    def __init__(self, run: Run | PathLike | Scorer) -> None:
        self.model = OnlineModel(run, donate_state=True)
        self.capacity = 1  # the state's row count, which only grows
        self._state = self.model.initial_state(1)
        self._acquired: set[int] = set()

    def acquire_row(self) -> int:
        """Return the lowest free index, with its row set to the initial state."""
        self._reserve_rows(len(self._acquired) + 1)
        index = next(index for index in range(self.capacity) if index not in self._acquired)
        self._acquired.add(index)
        self.reset_row(index)
        return index

    def reset_row(self, index: int) -> None:
        """Set the row at `index` to the initial state."""
        self._state = _scatter_rows(self._state, np.array([index]), self.model.initial_state(1))

    def release_row(self, index: int) -> None:
        """Free the row at `index`."""
        self._acquired.remove(index)

    def step(
        self, indices: Sequence[int], features: Float[np.ndarray, "streams features"]
    ) -> Float[np.ndarray, "streams scores"]:
        """Advance the rows at the distinct `indices` by validated `features`. Return the scores."""
        count, limit = len(indices), _BATCH_SIZES[-1]
        if count > limit:
            chunks = (slice(start, start + limit) for start in range(0, count, limit))
            return np.concatenate([self.step(indices[chunk], features[chunk]) for chunk in chunks])
        size = _round_up_batch(count)
        if count < len(self._acquired) or size < self.capacity:
            return self._step_subset(indices, features, size)
        # Every acquired row advances, so no state is copied. A free row is reset when acquired.
        if indices == list(range(size)):
            self._state, scores = self.model.step_unchecked(self._state, features)
            return scores
        rows, padded = np.array(indices), np.zeros((size, self.model.num_features), np.float32)
        padded[rows] = features
        self._state, scores = self.model.step_unchecked(self._state, padded)
        return scores[rows]

    def warm_up(self, streams: int) -> None:
        """Allocate rows and compile the steps for up to `streams` streams. No state changes."""
        self._reserve_rows(streams)
        for size in _BATCH_SIZES:
            if size <= self.capacity:
                self._step_subset([], np.zeros((0, self.model.num_features), np.float32), size)

    def _step_subset(
        self, indices: Sequence[int], features: Float[np.ndarray, "streams features"], size: int
    ) -> Float[np.ndarray, "streams scores"]:
        """Gather the rows at `indices` into a batch of `size`, step it, and scatter it back."""
        count = len(indices)
        rows = np.array([*indices, *[self.capacity] * (size - count)])
        padded = np.zeros((size, self.model.num_features), np.float32)
        padded[:count] = features
        batch, scores = self.model.step_unchecked(_gather_rows(self._state, rows), padded)
        self._state = _scatter_rows(self._state, rows, batch)
        return scores[:count]

    def _reserve_rows(self, count: int) -> None:
        if count > self.capacity:
            self.capacity = _round_up_batch(count)
            self._state = _gather_rows(self._state, np.arange(self.capacity))


def get_flat_state_size(model: Model) -> int:
    """Return the size of one stream's row of state in `flat_step`."""
    shapes = jax.eval_shape(lambda: model.initial_state(1))
    return 1 + sum(leaf.size for leaf in jax.tree.leaves(shapes))


def flat_step(
    model: Model,
    weights: Any,
    state: Float[Array, "streams state"],
    features: Float[Array, "streams features"],
    platform: str | None = None,
) -> tuple[Float[Array, "streams state"], Float[Array, "streams scores"]]:
    """Take one step, with each stream's state flattened into one row, for export.

    Args:
        model: The Flax module.
        weights: Its variables.
        state: A row for each stream. Entry 0 is 1 once the stream has started, so zeros start a
            stream, whatever the initial state of the model's core.
        features: One step of each stream.
        platform: Where the step will run, or None for any platform.
    """

    def unflatten_row(row: Array) -> Any:
        return jax.tree.map(lambda leaf: leaf[0], unravel(row))

    unravel = ravel_pytree(model.initial_state(1))[1]
    started, rows = jnp.split(state, [1], axis=1)
    tree, scores = woad.step(
        model, weights, jax.vmap(unflatten_row)(rows), features[:, None], started == 0, platform
    )
    rows = jax.vmap(lambda leaves: ravel_pytree(leaves)[0])(tree)
    return jnp.concatenate([jnp.ones_like(started), rows], axis=1), scores.to_rows()[:, 0]
