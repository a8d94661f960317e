"""Train the transition network on rendered edits: a quarter of an hour on two cores.

python -m okfem_jax.training.transitions okfem_jax/models/transitions.safetensors
"""

import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from okfem_jax.datasets import edits
from okfem_jax.extraction.bundled_weights import write_weights
from okfem_jax.models import transitions
from okfem_jax.models.module import Weights
from okfem_jax.models.transitions import AHEAD, BEHIND, WINDOW, TransitionNetwork
from video_jax.progress import show_progress
from video_jax.training import loop
from video_jax.training.examples import ExampleBatch, ExampleSampler
from video_jax.training.losses import compute_masked_mean
from video_jax.training.optimizers import wrap_optax
from video_jax.training.trainer import Trainer

_EDIT_FRAMES, _BATCH_SIZE = 160, 16
_NOISE_STD = 0.07  # added to the features, so that the network does not rely on exact rendering
_LABEL_WEIGHTS = np.array([3, 1, 2])

Features = Float[np.ndarray, "edits time features"]
Labels = Bool[np.ndarray, "edits decided 3"]


def render_examples(count: int, seed: int) -> tuple[Features, Labels]:
    """Render `count` edits, and return their features and the labels of the frames they decide."""
    compute_features, features, labels = jax.jit(transitions.compute_features), [], []
    for index in show_progress("Rendering", range(count), unit="edit", delay=1):
        frames, frame_labels = edits.render_edit(np.random.default_rng([seed, index]), _EDIT_FRAMES)
        features.append(compute_features(frames))
        labels.append(frame_labels[BEHIND + WINDOW - 1 - AHEAD : -AHEAD])
    return np.array(features), np.array(labels)


def train_network(features: Features, labels: Labels, steps: int, seed: int) -> Weights:
    """Fit the network to `features` and `labels` for `steps` iterations, and return its weights."""
    network = TransitionNetwork()
    rate = optax.warmup_cosine_decay_schedule(0, 5e-3, steps // 20, steps)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(rate, weight_decay=0.05))
    noise = np.random.default_rng(seed).standard_normal((512, *features.shape[1:]), np.float32)

    def create_example(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        index, shift = rng.integers(len(features)), rng.standard_normal(features.shape[2], "f4")
        return features[index] + _NOISE_STD * (shift + noise[rng.integers(len(noise))]), labels[
            index
        ]

    def compute_loss(weights: Weights, batch: ExampleBatch, key: Array) -> tuple[Any, Weights]:
        logits: Any = network.apply(weights, batch.examples[0])
        errors = optax.sigmoid_binary_cross_entropy(logits, batch.examples[1])
        return {"loss": compute_masked_mean(errors.mean(axis=1) @ _LABEL_WEIGHTS, batch.mask)}, {}

    sampler = ExampleSampler(create_example, _BATCH_SIZE, seed)
    trainer = Trainer(
        mesh=sampler.mesh,
        seed=seed,
        initialize=lambda key, _: dict(network.init(key, features[0])),
        sample_plan=sampler.sample_plan,
        create_gather=lambda: sampler.gather_batch,
        compute_loss=compute_loss,
        optimizer=wrap_optax(optimizer),
    )
    with show_progress("Training", total=steps, delay=1) as progress:
        return loop.fit_in_memory(trainer, steps, progress.update)


if __name__ == "__main__":
    weights = train_network(*render_examples(7000, seed=0), steps=16_000, seed=0)
    write_weights(weights, Path(sys.argv[1]))
