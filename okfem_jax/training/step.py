"""The keyframe module's initial weights, loss and optimiser."""

import functools
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from okfem_jax.datasets.examples import UNKNOWN, Example
from okfem_jax.extraction.bundled_weights import load_bundled_weights
from okfem_jax.models import losses
from okfem_jax.models.gate import Encoding, KeyframeLogits
from okfem_jax.models.module import KeyframeModule, Weights
from video_jax.networks import hub, resnet, torch_layout
from video_jax.networks.weights import read_tensors
from video_jax.training.examples import ExampleBatch, ExampleSampler
from video_jax.training.optimizers import wrap_optax
from video_jax.training.trainer import Trainer

_MOTION_WEIGHT = 10.0
_DECAY_EPOCHS, _DECAY = 10, 0.96
_WARMUP_STEPS = 30
_NEW_LAYER_SCALE = 30.0


def score_examples(
    module: KeyframeModule, weights: Weights, batch: Example
) -> tuple[KeyframeLogits, Float[Array, "batch rows columns 2"]]:
    """Apply `module` with `weights` to `batch`. Return its logits, and the last D(t) - D(t-1)."""
    (runs, time), label_count = batch.frames.shape[:2], batch.labels.shape[1]
    frames = jnp.reshape(batch.frames, (runs * time, *batch.frames.shape[2:]))
    encodings = module.encode(weights, frames)
    encodings = jax.tree.map(lambda leaf: leaf.reshape(runs, time, *leaf.shape[1:]), encodings)

    def select_frames(select: Callable[[Array], Array]) -> Encoding:
        return jax.tree.map(lambda leaf: select(leaf).reshape(-1, *leaf.shape[2:]), encodings)

    scores = module.score(
        weights,
        select_frames(lambda leaf: leaf[:, time - label_count :]),
        select_frames(lambda leaf: leaf[:, time - label_count - 1 : -1]),
        select_frames(lambda leaf: leaf[:, :1].repeat(label_count, axis=1)),
    )
    by_run = KeyframeLogits(*(score.reshape(runs, label_count) for score in scores))
    return by_run, encodings.offsets[:, -1] - encodings.offsets[:, -2]


def _compute_loss(
    module: KeyframeModule,
    alpha: float,
    beta: float,
    weights: Weights,
    padded_batch: ExampleBatch,
    key: Array,
) -> tuple[dict[str, Array], Weights]:
    batch, mask = padded_batch
    scores, displacement = score_examples(module, weights, batch)
    labels = jnp.where(mask[:, None, None], batch.labels, UNKNOWN)
    terms = {
        name: losses.compute_gate_loss(score, labels[..., column], alpha, beta)
        for column, (name, score) in enumerate(scores._asdict().items())
    }
    flow = batch.flow
    if flow is not None and batch.flow_known is not None and displacement.shape == flow.shape:
        valid_mask = mask[:, None, None] & batch.flow_known
        motion_loss = losses.compute_motion_loss(displacement, jnp.asarray(flow), valid_mask)
        terms["motion"] = _MOTION_WEIGHT * motion_loss
    return {"loss": jnp.stack(list(terms.values())).sum(), **terms}, {}


def create_paper_optimizer(
    learning_rate: float, batches_per_epoch: int
) -> optax.GradientTransformation:
    """Return the paper's optimiser: momentum 0.9, with the rate times 0.96 every ten epochs."""
    rate = optax.exponential_decay(
        learning_rate, _DECAY_EPOCHS * batches_per_epoch, _DECAY, staircase=True
    )
    return optax.sgd(rate, momentum=0.9)


def create_cosine_adam(
    learning_rate: float, decay_steps: int, new_layers: Collection[str] = ()
) -> optax.GradientTransformation:
    """Return Adam with a cosine decay from `learning_rate` over `decay_steps`.

    If `new_layers` is not empty, the other layers are pretrained. A warmup then protects those, and
    the new layers get a higher learning rate.
    """
    rate = optax.cosine_decay_schedule(learning_rate, decay_steps, alpha=0.02)
    adam = optax.chain(optax.clip_by_global_norm(2.0), optax.adam(rate))

    def compute_updates(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        updates: Any
        updates, state = adam.update(gradients, state, params)
        warmup = jnp.minimum(optax.tree.get_all_with_path(state, "count")[0][1] / _WARMUP_STEPS, 1)
        scales = {
            name: warmup * (_NEW_LAYER_SCALE if name in new_layers else 1) for name in updates
        }
        return {name: optax.tree.scale(scales[name], updates[name]) for name in updates}, state

    return optax.GradientTransformation(adam.init, compute_updates) if new_layers else adam


def create_module_trainer(
    config: ConfigDict,
    create_example: Callable[[np.random.Generator], Example],
    batches_per_epoch: int,
) -> Trainer:
    """Build `config`'s trainer on `create_example`. `batches_per_epoch` sets the decay period."""
    module, train = KeyframeModule(**config.module), config.train
    if train.optimizer == "momentum":
        optimizer = create_paper_optimizer(train.learning_rate, batches_per_epoch)
    else:
        new_layers = ["gate"] if module.network == "lcdc" else []
        optimizer = create_cosine_adam(train.learning_rate, train.decay_steps, new_layers)

    def initialize_weights(key: Array, pretrained: Any) -> Weights:
        weights = module.initialize_weights(key)
        if pretrained is None or module.network == "compact":
            return pretrained or weights
        template = {name: layers["backbone"] for name, layers in weights.items()}
        backbone = torch_layout.fill_variables(
            template, pretrained, train.start_from, optional=("offsets",)
        )
        return {name: {**layers, "backbone": backbone[name]} for name, layers in weights.items()}

    pretrained = None
    if train.start_from == "shipped":
        pretrained = load_bundled_weights()
    elif train.start_from:
        tensors = read_tensors(hub.find_weights(train.start_from))
        resnet.infer_depth(tensors, train.start_from)  # raises for other networks
        pretrained = torch_layout.convert_state_dict(tensors)
    sampler = ExampleSampler(create_example, train.batch_size, config.seed)
    return Trainer(
        mesh=sampler.mesh,
        seed=config.seed,
        initialize=initialize_weights,
        constants=pretrained,
        sample_plan=sampler.sample_plan,
        create_gather=lambda: sampler.gather_batch,
        compute_loss=functools.partial(_compute_loss, module, train.alpha, train.beta),
        optimizer=wrap_optax(optimizer),
    )
