"""Checking that a user's core is online: it gives the same outputs live as in training."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from video_jax.errors import InputError
from woad_jax.models.cores import Core

_STEP_COUNT, _RESET_STEP = 24, 15
_TOLERANCE = 1e-3  # relative to the largest output
_WEIGHT_NOISE = 0.05  # so that zero-initialized weights don't mask a violation


def check_causality(core_class: Callable[..., Core], hidden_size: int, input_size: int) -> None:
    """Raise an InputError unless a core with random weights meets the contract of `Core`.

    Args:
        core_class: Builds the core from its hidden size.
        hidden_size: The width of its output.
        input_size: The width of its input.
    """
    core = core_class(hidden_size=hidden_size)
    rng = np.random.default_rng(0)
    inputs, noise = rng.standard_normal((2, 2, _STEP_COUNT, input_size), np.float32)
    reset = np.isin(np.tile(np.arange(_STEP_COUNT), (2, 1)), [0, _RESET_STEP])
    weights = jax.jit(core.init)(jax.random.key(0), core.initial_state(2), inputs, reset)

    def add_noise(leaf: Array) -> Array:
        scale = _WEIGHT_NOISE / np.sqrt(np.prod(leaf.shape[:-1]))
        return leaf + (scale * rng.standard_normal(leaf.shape, np.float32)).astype(leaf.dtype)

    weights = {**weights, "params": jax.tree.map(add_noise, weights.get("params", {}))}
    apply = jax.jit(core.apply)

    def run_core(inputs: np.ndarray, chunk_size: int = _STEP_COUNT) -> np.ndarray:
        state, outputs = core.initial_state(2), []
        for start_index in range(0, _STEP_COUNT, chunk_size):
            steps = slice(start_index, start_index + chunk_size)
            with jax.default_matmul_precision("highest"):
                state, hidden = apply(weights, state, inputs[:, steps], reset[:, steps])
            outputs.append(hidden)
        return np.asarray(jnp.concatenate(outputs, axis=1))

    expected, middle = run_core(inputs), _RESET_STEP // 2
    is_early = (np.arange(_STEP_COUNT) < middle)[:, None]
    checks = {
        "is not causal: an output depends on later steps. Use `delayed` for earlier ones": (
            run_core(np.where(is_early, inputs, noise)), slice(middle),
        ),
        "gives other outputs one step at a time, as when it is live. Carry earlier steps in its"
        " state": (run_core(inputs, 1), slice(None)),
        "carries its state past `reset`, where another video begins": (
            run_core(np.where(np.arange(_STEP_COUNT)[:, None] < _RESET_STEP, noise, inputs)),
            slice(_RESET_STEP, None),
        ),
    }  # fmt: skip
    for violation, (actual, steps) in checks.items():
        if np.abs(actual - expected)[:, steps].max() > _TOLERANCE * np.abs(expected).max():
            raise InputError(f"Extensions.core: {type(core).__name__} {violation}.")
