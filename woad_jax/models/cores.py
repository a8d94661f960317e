"""Recurrent cores: the part of the OAR that carries state from one step to the next."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from video_jax.networks.matmul import apply_kernel
from woad_jax.models.recurrence import scan_gated_cell


class Core(nn.Module):
    """The interface of a core. Its state is any tree of arrays with the batch as the first axis."""

    hidden_size: int

    @nn.nowrap
    def initial_state(self, batch: int) -> Any:
        """Return the state before a video's first step. It can't depend on the weights."""
        raise NotImplementedError

    def __call__(
        self, state: Any, inputs: Float[Array, "batch time trunk"], reset: Bool[Array, "batch time"]
    ) -> tuple[Any, Float[Array, "batch time hidden"]]:
        """Advance `state` through the steps, and return it with each step's hidden vector h.

        Where `reset` is set, a new video or window begins, and the step must start from
        `initial_state`. No output may depend on a later step.
        """
        raise NotImplementedError


class LstmState(NamedTuple):
    """The hidden and cell states, h and c."""

    hidden: Float[Array, "batch hidden"]
    cell: Float[Array, "batch hidden"]


def _apply_lstm_cell(gates: Float[Array, "batch gates"], state: LstmState) -> LstmState:
    input_gate, forget_gate, candidate, output_gate = jnp.split(gates, 4, axis=-1)
    cell = nn.sigmoid(forget_gate) * state.cell + nn.sigmoid(input_gate) * jnp.tanh(candidate)
    return LstmState(nn.sigmoid(output_gate) * jnp.tanh(cell), cell)


class Lstm(Core):
    """The paper's core (Eq. 2)."""

    bias_std: float = 0.0  # of the initial biases

    @nn.nowrap
    def initial_state(self, batch: int) -> LstmState:
        """Return zeros."""
        return LstmState(*jnp.zeros((2, batch, self.hidden_size)))

    @nn.compact
    def __call__(
        self,
        state: LstmState,
        inputs: Float[Array, "batch time trunk"],
        reset: Bool[Array, "batch time"],
    ) -> tuple[LstmState, Float[Array, "batch time hidden"]]:
        """Project all the inputs in one matmul, then scan over the steps."""
        gates = 4 * self.hidden_size
        orthogonal = nn.initializers.orthogonal()
        normal = nn.initializers.normal(self.bias_std)
        input_kernel = self.param("input_kernel", orthogonal, (inputs.shape[-1], gates))
        kernel = self.param("hidden_kernel", orthogonal, (self.hidden_size, gates))
        # Two biases, as in PyTorch: their sum has twice the variance and twice the Adam step.
        biases = [self.param(name, normal, (gates,)) for name in ("input_bias", "hidden_bias")]
        projected = apply_kernel(inputs.swapaxes(0, 1), input_kernel)
        bias = biases[0] + biases[1]
        hidden, state = scan_gated_cell(_apply_lstm_cell, kernel, bias, projected, reset.T, state)
        return state, hidden.swapaxes(0, 1)


def _apply_gru_cell(gates: Float[Array, "batch gates"], state: tuple[Array]) -> tuple[Array]:
    reset_gate, update_gate, from_hidden, from_input = jnp.split(gates, 4, axis=-1)
    candidate = jnp.tanh(from_input + nn.sigmoid(reset_gate) * from_hidden)
    return (candidate + nn.sigmoid(update_gate) * (state[0] - candidate),)


class Gru(Core):
    """MiniROAD's core: PyTorch's GRU, and then a ReLU."""

    @nn.nowrap
    def initial_state(self, batch: int) -> Float[Array, "batch hidden"]:
        """Return zeros."""
        return jnp.zeros((batch, self.hidden_size))

    @nn.compact
    def __call__(
        self,
        state: Float[Array, "batch hidden"],
        inputs: Float[Array, "batch time trunk"],
        reset: Bool[Array, "batch time"],
    ) -> tuple[Float[Array, "batch hidden"], Float[Array, "batch time hidden"]]:
        """Project all the inputs in one matmul, then scan over the steps."""
        limit, gates = self.hidden_size**-0.5, 3 * self.hidden_size

        def create_parameter(name: str, *rows: int) -> Array:
            uniform = functools.partial(jax.random.uniform, minval=-limit, maxval=limit)
            return self.param(name, lambda key: uniform(key, (*rows, gates)))

        kernel = create_parameter("hidden_kernel", self.hidden_size)
        bias = create_parameter("hidden_bias")
        input_kernel = create_parameter("input_kernel", inputs.shape[-1])
        projected = apply_kernel(inputs.swapaxes(0, 1), input_kernel)
        projected += create_parameter("input_bias")
        # The candidate's two terms stay separate: the reset gate scales only the hidden one.
        input_gates, candidate = jnp.split(projected, [2 * self.hidden_size], -1)
        projected = jnp.concatenate([input_gates, jnp.zeros_like(candidate), candidate], axis=-1)
        bias = jnp.pad(bias, (0, self.hidden_size))
        hidden, (state,) = scan_gated_cell(
            _apply_gru_cell, kernel, bias, projected, reset.T, (state,)
        )
        return state, nn.relu(hidden.swapaxes(0, 1))


class FeedForward(Core):
    """Two dense layers with no memory: the paper's ablation without an RNN (Table 9)."""

    kernel_init: nn.initializers.Initializer

    @nn.nowrap
    def initial_state(self, batch: int) -> None:
        """Return no state."""

    @nn.compact
    def __call__(
        self,
        state: None,
        inputs: Float[Array, "batch time trunk"],
        reset: Bool[Array, "batch time"],
    ) -> tuple[None, Float[Array, "batch time hidden"]]:
        """Transform each step independently."""
        for name in ("dense_0", "dense_1"):
            dense = nn.Dense(self.hidden_size, kernel_init=self.kernel_init, name=name)
            inputs = nn.relu(dense(inputs))
        return None, inputs


class CausalConvCore(Core):
    """Causal convolutions with growing dilation, and a 31-step receptive field. Not in the paper.

    From few videos they learn temporal patterns better than an LSTM does.
    """

    dilations: tuple[int, ...] = (1, 2, 4, 8)

    @nn.nowrap
    def initial_state(self, batch: int) -> tuple[Array, ...]:
        """Return each layer's input history, as zeros."""
        return tuple(jnp.zeros((batch, 2 * d, self.hidden_size)) for d in self.dilations)

    @nn.compact
    def __call__(
        self,
        state: tuple[Array, ...],
        inputs: Float[Array, "batch time trunk"],
        reset: Bool[Array, "batch time"],
    ) -> tuple[tuple[Array, ...], Float[Array, "batch time hidden"]]:
        """Apply residual layers of three taps each."""
        hidden = nn.Dense(self.hidden_size, name="projection")(inputs)
        kernel_init = nn.initializers.variance_scaling(0.3, "fan_in", "normal")
        new_state = []
        for recent, dilation in zip(state, self.dilations, strict=True):
            taps, recent = delayed(recent, hidden, reset, (2 * dilation, dilation))
            name = f"convolution_{dilation}"
            layer = nn.Dense(self.hidden_size, kernel_init=kernel_init, name=name)
            hidden += nn.relu(layer(jnp.concatenate([*taps, hidden], axis=-1)))
            new_state.append(recent)
        return tuple(new_state), hidden


def delayed(
    recent: Float[Array, "batch history size"],
    values: Float[Array, "batch time size"],
    reset: Bool[Array, "batch time"],
    delays: Iterable[int],
) -> tuple[list[Float[Array, "batch time size"]], Float[Array, "batch history size"]]:
    """Return `values` shifted by each of `delays` steps, with zeros before the latest `reset`.

    `recent` holds the steps that precede `values`. Its updated value is returned too.
    """
    history_length, time = recent.shape[1], values.shape[1]
    history = jnp.concatenate([recent, values], axis=1)
    video = jnp.pad(jnp.cumsum(reset, axis=1), ((0, 0), (history_length, 0)))[..., None]
    spans = (slice(history_length - delay, history_length - delay + time) for delay in delays)
    taps = [
        jnp.where(video[:, span] == video[:, history_length:], history[:, span], 0)
        for span in spans
    ]
    return taps, jnp.where(video[:, time:] == video[:, -1:], history[:, time:], 0)
