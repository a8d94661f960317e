"""The one trainer. A method gives it a label source, a sampler and a loss."""

import contextlib
import dataclasses
import functools
import itertools
import sys
import time
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Int

from video_jax.networks.matmul import jit_matmul_function
from video_jax.prefetch import prefetch
from video_jax.training import devices
from video_jax.training.optimizers import Optimizer, Params

Weights = dict[str, Any]  # "params", and any other Flax collection
TrainingMetrics = dict[str, Any]  # scalars, with the total as "loss"

_MAX_PLANS = 2000  # batches that are sampled in advance


class TrainState(NamedTuple):
    """All that training resumes from. Checkpoints store the field names."""

    step: Int[Array, ""]
    key: Int[Array, " 2"]
    weights: Weights
    optimizer: optax.OptState
    average: Params | None = None  # the moving average of `weights["params"]`
    miner: Weights | None = None  # the weights that generate this round's labels

    @property
    def final_weights(self) -> Weights:
        """The weights that a run keeps: their moving average, if there is one."""
        return self.weights if self.average is None else self.weights | {"params": self.average}


class LabelSource:
    """The labels of each round of iterations. This base class has one round, and no labels."""

    def get_round(self, iteration: int) -> range:
        """Return the iterations that share their labels with `iteration`."""
        return range(sys.maxsize)

    def select_miner(self, weights: Weights) -> Weights | None:
        """Return a copy of the `weights` on which the labels depend, if any."""
        return None

    def begin_round(self, state: TrainState, iteration: int) -> TrainState:
        """Return the state for the round that begins at `iteration`."""
        return state

    def generate_labels(self, miner: Any, iteration: int, plans: Iterable[Any]) -> Any:
        """Return the labels that `plans` need, from `miner`, in the round of `iteration`."""
        return None


@dataclasses.dataclass(kw_only=True)
class Trainer:
    """Trains by gradient descent. A batch depends only on the seed, the iteration and the labels.

    Attributes:
        mesh: The devices. The state is replicated, and batches are split by rows.
        seed: The seed of the initial weights and of the keys that `compute_loss` gets.
        initialize: Maps a key and `constants` to the initial weights. It must be traceable.
        constants: Pretrained weights or statistics. As jit arguments, they cause no recompilation.
        label_source: The labels.
        sample_plan: Maps an iteration to its plan: the indices of its data.
        create_gather: Returns the function that maps a plan and the labels to a batch. That may
            hold the data in memory, and is released when `iterate` ends.
        compute_loss: Maps weights, a batch and a key to metrics and any changed Flax collections.
        optimizer: The update rule.
        average_decay: The decay of the params' moving average, as a prefix of their tree, or None.
    """

    mesh: Mesh
    seed: int
    initialize: Callable[[Array, Any], Weights]
    constants: Any = None
    label_source: LabelSource = dataclasses.field(default_factory=LabelSource)
    sample_plan: Callable[[int], Any]
    create_gather: Callable[[], Callable[[Any, Any], Any]]
    compute_loss: Callable[[Weights, Any, Array], tuple[TrainingMetrics, Weights]]
    optimizer: Optimizer
    average_decay: Any = None

    def create_state(self) -> TrainState:
        """Return the state before the first iteration, on the devices."""
        initialize = jax.jit(
            self.initialize_state, out_shardings=devices.get_replicated_sharding(self.mesh)
        )
        return initialize(self.seed, self.constants)

    def get_state_shapes(self) -> TrainState:
        """Return the shapes of the state, without computing it."""
        return jax.eval_shape(self.initialize_state, self.seed, self.constants)

    def initialize_state(self, seed: Int[Array, ""] | int, constants: Any) -> TrainState:
        """Compute the state before the first iteration, as a traceable function."""
        weights_key, step_key = jax.random.split(jax.random.PRNGKey(seed))
        weights = self.initialize(weights_key, constants)
        return TrainState(
            step=jnp.zeros((), jnp.int32),
            key=step_key,
            weights=weights,
            optimizer=self.optimizer.init(weights["params"]),
            average=None if self.average_decay is None else weights["params"],
            miner=self.label_source.select_miner(weights),
        )

    def iterate(
        self, state: TrainState, iteration: int
    ) -> Generator[tuple[TrainState, TrainingMetrics]]:
        """Train without end from `iteration`, and yield each new state and its metrics."""
        source, gather, step = self.label_source, self.create_gather(), self.compile_step()
        while True:
            start_time, label_round = time.perf_counter(), source.get_round(iteration)
            if iteration == label_round.start:  # otherwise the state holds this round's miner
                state = source.begin_round(state, iteration)
            # Chunks are aligned with the round, so a resumed run mines the same videos together.
            start = iteration - (iteration - label_round.start) % _MAX_PLANS
            chunk = range(start, min(start + _MAX_PLANS, label_round.stop))
            sample = functools.cache(self.sample_plan)
            labels = source.generate_labels(state.miner, iteration, map(sample, chunk))
            plans = map(sample, range(iteration, chunk.stop))
            timing = {"mining_seconds": time.perf_counter() - start_time} if state.miner else {}
            with contextlib.closing(
                prefetch(map(gather, plans, itertools.repeat(labels)))
            ) as batches:
                for batch in batches:
                    state, metrics = step(state, batch)
                    yield state, metrics | timing
                    timing = dict.fromkeys(timing, 0.0)
            iteration = chunk.stop

    def compile_step(self) -> Callable[[TrainState, Any], tuple[TrainState, TrainingMetrics]]:
        """Return `apply_step`, jitted. It donates the state."""
        sharding = devices.get_replicated_sharding(self.mesh)
        return jit_matmul_function(self.apply_step, donate_argnums=0, out_shardings=sharding)

    def apply_step(self, state: TrainState, batch: Any) -> tuple[TrainState, TrainingMetrics]:
        """Apply one update, and return the new state and the metrics."""
        key = jax.random.fold_in(state.key, state.step)

        def compute_total(params: Params) -> tuple[Array, tuple[TrainingMetrics, Weights]]:
            metrics, changed = self.compute_loss(state.weights | {"params": params}, batch, key)
            return metrics["loss"], (metrics, changed)

        def update_average(decay: float, new: Params, old: Params) -> Params:
            warmed_decay = jnp.minimum(decay, (state.step + 1) / (state.step + 10))
            return optax.incremental_update(new, old, 1 - warmed_decay)

        params, average = state.weights["params"], None
        gradients, (metrics, changed) = jax.grad(compute_total, has_aux=True)(params)
        params, optimizer = self.optimizer.apply(params, state.optimizer, gradients, batch)
        if state.average is not None:
            average = jax.tree.map(update_average, self.average_decay, params, state.average)
        weights = state.weights | changed | {"params": params}
        return TrainState(
            state.step + 1, state.key, weights, optimizer, average, state.miner
        ), metrics
