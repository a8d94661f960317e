"""The distance of a step from the training data, and its effect on two-stream fusion.

A network is overconfident on out-of-distribution input. In a novel scene, motion therefore gets all
the weight if it is reliable. In an extremely novel scene it always does.

A distance is the root mean square difference from the nearest cluster centre of the training steps,
in standardized features. Unrelated steps of the training videos are about 1 from their mean.
"""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

CENTRE_COUNT = 64  # the number of cluster centres
NOVEL_DISTANCES = 1.3, 1.8  # over these, appearance's weight falls to 0 if motion is reliable
_EXTREME_DISTANCES = 2.7, 3.2  # and over these, it does so regardless
_RELIABLE_WEIGHTS = 0.3, 0.45  # over these fusion weights, motion becomes reliable


def standardize_features(
    statistics: Mapping[str, Any], features: Float[Any, "*steps size"]
) -> Float[Any, "*steps size"]:
    """Standardise a stream's features, given the `statistics` in its model's weights."""
    return (features - statistics["trunk"]["mean"]) * statistics["trunk"]["scale"]


def compute_distance(
    centres: Float[Any, "centres size"], values: Float[Any, "*steps size"]
) -> Float[Any, "*steps"]:
    """Return each step's distance from the nearest centre, for NumPy or JAX arrays."""
    nearest = ((centres * centres).sum(axis=-1) - 2 * (values @ centres.T)).min(axis=-1)
    return (abs(nearest + (values * values).sum(axis=-1)) / values.shape[-1]) ** 0.5


def adjust_motion_weight(
    base_weight: Float[Array, ""], distance: Float[Array, "*steps"]
) -> Float[Array, "*steps"]:
    """Return motion's fusion weight: `base_weight`, increased with appearance's `distance`."""
    reliability = _rescale_to_unit(base_weight, _RELIABLE_WEIGHTS)
    novelty = reliability * _rescale_to_unit(distance, NOVEL_DISTANCES)
    novelty = jnp.maximum(novelty, _rescale_to_unit(distance, _EXTREME_DISTANCES))
    return base_weight + (base_weight > 0) * (1 - base_weight) * novelty


def _rescale_to_unit(
    values: Float[Array, "*steps"], bounds: tuple[float, float]
) -> Float[Array, "*steps"]:
    """Map `bounds` linearly to [0, 1], and clip `values` outside them."""
    return jnp.clip((values - bounds[0]) / (bounds[1] - bounds[0]), 0, 1)
