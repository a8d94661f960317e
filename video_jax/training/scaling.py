"""Feature standardization."""

import numpy as np
from jaxtyping import Float

_FLOOR = 0.1  # this fraction of the mean standard deviation is added to each


def regularize_std(std: Float[np.ndarray, "*groups size"]) -> Float[np.ndarray, "*groups size"]:
    """Return the divisor that standardizes features: `std`, bounded away from 0."""
    mean_std = std.mean(axis=-1, keepdims=True)
    return np.where(mean_std > 1e-30, std + _FLOOR * mean_std, 1)
