"""WOAD (Fig. 2): a shared trunk, the TPG that mines pseudo labels, and the OAR that runs online."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from video_jax.networks.matmul import use_full_precision
from woad_jax.models import multi_label
from woad_jax.models.blend import BlendState, blend_logits
from woad_jax.models.cores import CausalConvCore, Core, FeedForward, Gru, Lstm
from woad_jax.models.novelty import CENTRE_COUNT
from woad_jax.models.oar import OarLogits, OarState, OnlineActionRecognizer
from woad_jax.models.scores import OnlineScores
from woad_jax.models.tpg import TPGS, TpgOutput
from woad_jax.models.trunk import Trunk

Weights = dict[str, Any]  # Flax variables: "params", and the features' "statistics"


class OnlineState(NamedTuple):
    """The model's recurrent state."""

    oar: OarState
    blend: BlendState | None


class TrainingOutput(NamedTuple):
    """The loss inputs for a packed batch. `steps` is rows times window."""

    embedded: Float[Array, "steps trunk"]  # the paper's F
    tpg: TpgOutput
    oar: OarLogits


class Woad(nn.Module):
    """The whole model. `woad_jax/config_fields.py` describes the fields of `config.model`.

    The TPG's weights are stored under "generator", and the OAR's under "recognizer".
    """

    num_features: int
    num_classes: int
    trunk_size: int
    hidden_size: int
    core: str | Callable[..., Core]  # the name of a built-in core, or a core's class
    head: str
    input_limit: float
    pool_steps: int
    layer_norm: bool
    shortcut: bool
    paper_init: bool
    video_shift: float
    input_dropout: float
    trunk_dropout: float
    lstm_dropout: float
    head_dropout: float
    # Staged training has none of these fields.
    proposals: str = "wtalc"
    blend: bool = False
    anticipation: int = 0

    @property
    def multi_label(self) -> bool:
        """Whether classes have independent sigmoids. Such weights also hold cluster centres."""
        return self.head == "sigmoid"

    def setup(self) -> None:
        """Create the trunk, the TPG and the OAR."""
        if self.blend and TPGS[self.proposals].lookahead:
            raise ValueError("a TPG that looks ahead can't be blended into online scores")
        self.trunk = Trunk(
            size=self.trunk_size,
            input_dropout=self.input_dropout,
            dropout=self.trunk_dropout,
            video_shift=self.video_shift,
            kernel_init=self._get_kernel_init(0.5),
            limit=self.input_limit,
            layer_norm=self.layer_norm,
        )
        if self.multi_label:
            self.variable("statistics", "centres", jnp.zeros, (CENTRE_COUNT, self.num_features))
        self.generator = TPGS[self.proposals](self.num_classes, self._get_kernel_init(0.1))
        self.recognizer = self._create_oar()

    def __call__(
        self,
        features: Float[Array, "rows window features"],
        reset: Bool[Array, "rows window"],
        neighbours: Int[Array, "steps 2"],
        video: Int[Array, "rows window"],
        num_videos: int,
        train: bool,
    ) -> TrainingOutput:
        """Run the TPG and the OAR on a packed batch, laid out by `woad_jax.training.packing`."""
        embedded = self.trunk(features, video, num_videos, train)
        flat = embedded.reshape(-1, self.trunk_size)
        _, logits = self.recognizer(self.initial_state(len(features)).oar, embedded, reset, train)
        for_tpg = jax.lax.stop_gradient(flat) if self.multi_label else flat
        return TrainingOutput(flat, self.generator(for_tpg, neighbours, train), logits)

    def padded(
        self,
        features: Float[Array, "videos time features"],
        mask: Bool[Array, "videos time"],
        train: bool = False,
    ) -> TrainingOutput:
        """Run on `features` with one video per row, and `mask` false on the trailing padding."""
        row, step = jnp.indices(mask.shape)
        index = row * mask.shape[1] + step
        has_previous, has_next = mask & (step > 0), jnp.pad(mask[:, 1:], ((0, 0), (0, 1)))
        neighbours = jnp.stack(
            [jnp.where(has_previous, index - 1, -1), jnp.where(has_next, index + 1, -1)]
        )
        video = jnp.where(mask, row, -1)
        return self(features, step == 0, neighbours.reshape(2, -1).T, video, len(mask), train)

    def propose(
        self, features: Float[Array, "steps features"], neighbours: Int[Array, "steps 2"]
    ) -> Float[Array, "steps outcomes"]:
        """Return the TPG's logits for each step, without dropout."""
        return self.generator(self.trunk(features), neighbours, train=False).logits

    def recognize(
        self,
        state: OnlineState,
        features: Float[Array, "batch time features"],
        reset: Bool[Array, "batch time"],
    ) -> tuple[OnlineState, OarLogits]:
        """Advance `state` through `features`, restarting at `reset`. Return it and the logits."""
        embedded = self.trunk(features)
        oar_state, logits = self.recognizer(state.oar, embedded, reset, train=False)
        if state.blend is None:
            return OnlineState(oar_state, None), logits
        flat = embedded.reshape(-1, self.trunk_size)
        no_neighbours = jnp.full((flat.shape[0], 2), -1)
        tpg_logits = self.generator(flat, no_neighbours, train=False).logits
        tpg_logits = tpg_logits.reshape(logits.action.shape)
        blend_state, logits = blend_logits(state.blend, logits, tpg_logits, reset)
        return OnlineState(oar_state, blend_state), logits

    @nn.nowrap
    def initial_state(self, batch: int) -> OnlineState:
        """Return the state of `batch` videos before their first step."""
        blend_state = BlendState.create_initial(batch, self.num_classes) if self.blend else None
        return OnlineState(self._create_oar().initial_state(batch), blend_state)

    @nn.nowrap
    def initial_weights(self, key: Array) -> Weights:
        """Return random weights, with statistics that leave the features unchanged."""
        features = jnp.zeros((1, 1, self.num_features))
        video = jnp.zeros((1, 1), int)
        return dict(self.init(key, features, video == 0, jnp.full((1, 2), -1), video, 1, False))

    @nn.nowrap
    def _create_oar(self) -> OnlineActionRecognizer:
        cores: dict[str, Callable[..., Core]] = {
            "lstm": functools.partial(Lstm, bias_std=float(self.paper_init)),
            "gru": Gru,
            "convolutions": CausalConvCore,
            "dense": functools.partial(FeedForward, kernel_init=self._get_kernel_init(0.1)),
        }
        return OnlineActionRecognizer(
            num_classes=self.num_classes,
            hidden_size=self.hidden_size,
            core=cores[self.core] if isinstance(self.core, str) else self.core,
            pool_steps=self.pool_steps,
            shortcut=self.shortcut,
            core_dropout=self.lstm_dropout,
            head_dropout=self.head_dropout,
            kernel_init=self._get_kernel_init(0.1),
            # Each class starts with an equal probability, 1 / (num_classes + 1).
            class_offset=-math.log(self.num_classes) if self.multi_label else 0.0,
            anticipation=self.anticipation,
            parent=None,
        )

    @nn.nowrap
    def _get_kernel_init(self, scale: float) -> nn.initializers.Initializer:
        if self.paper_init:
            return nn.initializers.normal(0.001)
        return nn.initializers.variance_scaling(scale**2, "fan_in", "normal")


def step(
    model: Any,
    weights: Weights,
    state: Any,
    features: Float[Array, "batch time features"],
    reset: Bool[Array, "batch time"],
    platform: str | None = None,
) -> tuple[Any, OnlineScores]:
    """Apply `model.recognize` with `weights` to `state`, `features` and `reset`, and then Eq. 4.

    Scoring and live detection both call this. It is in float32 on every device, so they agree.
    Pass `platform="cpu"` for faster matmuls if it will run there.
    """
    with use_full_precision(platform):
        result: Any = model.apply(weights, state, features, reset, method="recognize")
    state, logits = result
    probabilities = multi_label.compute_probabilities if model.multi_label else jax.nn.softmax
    start = jax.nn.softmax(logits.start)[..., 1]
    future = None if logits.future is None else probabilities(logits.future)
    return state, OnlineScores(probabilities(logits.action), start, future)
