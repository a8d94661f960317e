"""Optimizers that return the new parameters, so that a skipped update copies nothing."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import optax
from jaxtyping import Array, Bool

Params = Any


class Optimizer(NamedTuple):
    """`apply` maps (params, state, gradients, batch) to the new params and state."""

    init: Callable[[Params], optax.OptState]
    apply: Callable[[Params, optax.OptState, Params, Any], tuple[Params, optax.OptState]]


def wrap_optax(transformation: optax.GradientTransformation) -> Optimizer:
    """Return the optimizer that applies `transformation` at every iteration."""

    def apply(params: Params, state: Any, gradients: Params, batch: Any) -> tuple[Params, Any]:
        updates, state = transformation.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    return Optimizer(transformation.init, apply)


def make_conditional(
    optimizer: Optimizer, predicate: Callable[[Any], Bool[Array, ""]]
) -> Optimizer:
    """Return an optimizer that changes nothing where `predicate` of the batch is False."""

    def apply(params: Params, state: Any, gradients: Params, batch: Any) -> tuple[Params, Any]:
        def update(params: Params, state: Any) -> tuple[Params, Any]:
            return optimizer.apply(params, state, gradients, batch)

        return jax.lax.cond(predicate(batch), update, lambda *operands: operands, params, state)

    return Optimizer(optimizer.init, apply)


def partition_optimizer(optimizers: Mapping[str, Optimizer]) -> Optimizer:
    """Return the optimizer that applies each of `optimizers` to the params under its key."""

    def apply(params: Params, state: Any, gradients: Params, batch: Any) -> tuple[Params, Any]:
        new_params, new_state = {}, {}
        for key in params:
            arguments = params[key], state[key], gradients[key], batch
            new_params[key], new_state[key] = optimizers[key].apply(*arguments)
        return new_params, new_state

    return Optimizer(
        lambda params: {key: optimizers[key].init(params[key]) for key in params}, apply
    )
