"""Reductions shared by all losses."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def compute_masked_mean(
    values: Float[Array, "*items"], mask: Bool[Array, "*items"]
) -> Float[Array, ""]:
    """Return the mean of the values where `mask` is set, or 0 if there are none."""
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(), 1)
