"""A recognizer's initial weights, loss and optimiser."""

import functools
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array
from ml_collections import ConfigDict

from okfem_jax.recognition.networks import ClipNetwork
from okfem_jax.training.step import create_cosine_adam, create_paper_optimizer
from video_jax.networks import torch_layout
from video_jax.training.examples import ExampleBatch, ExampleSampler
from video_jax.training.losses import compute_masked_mean
from video_jax.training.optimizers import wrap_optax
from video_jax.training.trainer import Trainer, TrainingMetrics, Weights


def create_recognition_trainer(
    config: ConfigDict,
    network: ClipNetwork,
    initial_arrays: dict[str, Any],
    sampler: ExampleSampler,
    batches_per_epoch: int,
) -> Trainer:
    """Build `config`'s trainer of `network` on `sampler`, from the pretrained `initial_arrays`.

    `batches_per_epoch` sets the decay period of the paper's optimizer.
    """
    settings = config.train
    example = sampler.create_example(np.random.default_rng(0))[0]
    inputs = jax.tree.map(lambda array: array[None], example)

    def initialize_weights(key: Array, initial_arrays: Any) -> Weights:
        weights = dict(network.init(key, inputs, method="predict_probabilities"))
        for name, pretrained in initial_arrays["streams"].items():
            stream = {c: weights[c][name] for c in ("params", "batch_stats")}
            source = f"the {name} stream's weights file"
            filled = torch_layout.fill_variables(stream, pretrained, source)
            for collection, values in filled.items():
                weights[collection] = {**weights[collection], name: values}
        names = "constants", "keyframer"
        return weights | {name: initial_arrays[name] for name in names if initial_arrays[name]}

    def compute_loss(
        weights: Weights, batch: ExampleBatch, key: Array
    ) -> tuple[TrainingMetrics, Weights]:
        apply = functools.partial(
            network.apply, method="compute_losses", rngs={"dropout": key}, mutable=["batch_stats"]
        )
        losses, updated = apply(weights, *batch.examples, batch.mask, settings.leak)
        return {"loss": compute_masked_mean(losses, batch.mask)}, dict(updated)

    rate = settings.learning_rate
    optimizer = optax.adamw(rate, weight_decay=settings.weight_decay)
    if settings.optimizer == "momentum":
        decay = optax.add_decayed_weights(settings.weight_decay)
        optimizer = optax.chain(decay, create_paper_optimizer(rate, batches_per_epoch))
    elif settings.optimizer == "adam":
        optimizer = create_cosine_adam(rate, settings.decay_steps, ("classes", "plugin"))
    return Trainer(
        mesh=sampler.mesh,
        seed=config.seed,
        initialize=initialize_weights,
        constants=initial_arrays,
        sample_plan=sampler.sample_plan,
        create_gather=lambda: sampler.gather_batch,
        compute_loss=compute_loss,
        optimizer=wrap_optax(optimizer),
    )
