"""Scanning a gated cell over packed rows, so that only the recurrent product is in the loop."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from video_jax.networks.matmul import (
    cast_kernel,
    compute_kernel_gradient,
    multiply_matrices,
    prevent_fusion,
    transpose_matrix,
)

State = Any  # a tuple of arrays [batch, hidden], of which the first is the hidden vector h
Cell = Callable[[Float[Array, "batch gates"], State], State]


def scan_gated_cell(
    cell: Cell,
    kernel: Float[Array, "hidden recurrent"],
    bias: Float[Array, " gates"],
    projected: Float[Array, "time batch gates"],
    reset: Bool[Array, "time batch"],
    state: State,
) -> tuple[Float[Array, "time batch hidden"], State]:
    """Run `cell` over inputs that are already `projected` to its gates, and return each h.

    The gates get `bias`, and the leading ones h @ `kernel` too. `state` is zeroed where `reset`.
    """
    dtype = jnp.result_type(kernel, bias, projected, *state)  # the gates reuse `projected`
    return _run_scan(cell, kernel, bias, projected.astype(dtype), reset, state)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _run_scan(cell: Cell, *arguments: Any) -> Any:
    return _run_forward(cell, *arguments)[0]


def _reset_state(state: State, reset: Bool[Array, " batch"]) -> State:
    return jax.tree.map(lambda leaf: jnp.where(reset[:, None], 0, leaf), state)


def _write_step(buffer: Array, time: Array, values: Array) -> Array:
    """Replace a step. `.at[].set` would check the index, with one more kernel on a GPU."""
    return jax.lax.dynamic_update_index_in_dim(buffer, values, time, 0)


def _run_forward(
    cell: Cell, kernel: Array, bias: Array, projected: Array, reset: Array, state: State
) -> tuple[Any, Any]:
    # The gates overwrite their inputs, since writing to newly allocated memory is slow on a CPU.
    def run_step(carry: tuple[State, Array], inputs: Any) -> tuple[Any, Any]:
        (state, buffer), (time, reset) = carry, inputs
        previous_state = _reset_state(state, reset)
        recurrent = jnp.pad(
            multiply_matrices(previous_state[0], operand),
            ((0, 0), (0, len(bias) - kernel.shape[1])),
        )
        # Without the barrier, XLA could read the buffer late, and would then have to copy it.
        gates = prevent_fusion(buffer[time] + bias + recurrent)
        next_state = cell(gates, previous_state)
        return (next_state, _write_step(buffer, time, gates)), (next_state[0], previous_state)

    operand, steps = cast_kernel(kernel), (jnp.arange(len(reset)), reset)
    (state, gates), (outputs, previous_states) = jax.lax.scan(run_step, (state, projected), steps)
    return (outputs, state), (operand, steps, previous_states, gates)


def _run_backward(
    cell: Cell, residuals: Any, cotangents: Any
) -> tuple[Array, Array, Array, None, State]:
    """Backpropagate through the scan, with the kernel's gradient as one product after it.

    Automatic differentiation would add to that gradient at every step.
    """
    operand, steps, previous_states, gates = residuals
    operand_t, recurrent = transpose_matrix(operand), operand.shape[1]

    def run_step(carry: tuple[State, Array], inputs: Any) -> tuple[Any, None]:
        (d_next, buffer), (time, reset, d_output, previous_state) = carry, inputs
        cell_vjp = jax.vjp(cell, buffer[time], previous_state)[1]
        d_gates, d_previous = prevent_fusion(cell_vjp(_add_to_hidden(d_next, d_output)))
        d_previous = _add_to_hidden(
            d_previous, multiply_matrices(d_gates[:, :recurrent], operand_t)
        )
        return (_reset_state(d_previous, reset), _write_step(buffer, time, d_gates)), None

    d_outputs, d_state = cotangents
    inputs = *steps, d_outputs, previous_states
    (d_state, d_gates), _ = jax.lax.scan(run_step, (d_state, gates), inputs, reverse=True)
    hiddens, flat = (jax.lax.collapse(array, 0, 2) for array in (previous_states[0], d_gates))
    return (
        compute_kernel_gradient(hiddens, flat[:, :recurrent]),
        flat.sum(axis=0),
        d_gates,
        None,
        d_state,
    )


def _add_to_hidden(state: State, increment: Float[Array, "batch hidden"]) -> State:
    (hidden, *others), structure = jax.tree.flatten(state)
    return jax.tree.unflatten(structure, [hidden + increment, *others])


_run_scan.defvjp(_run_forward, _run_backward)
