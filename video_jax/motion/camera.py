"""Camera motion compensation for a flow field."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_FIT_COUNT = 8
_TOLERANCE_DECAY = 0.5  # the ratio of each fit's tolerance to the previous one's
_MIN_TOLERANCE = 0.1  # pixels
_RIDGE = 0.01  # regularises the camera motion towards zero where there is little texture
_CORNER_WEIGHT = 2.0  # extra weight of the corners over the centre, where the actor usually is


def subtract_camera_motion(
    flow: Float[Array, "2 batch rows columns"], texture: Float[Array, "batch rows columns"]
) -> Float[Array, "2 batch rows columns"]:
    """Subtract the affine flow (a pan, zoom or roll) that fits most of the frame.

    The fit is reweighted with decreasing tolerance, so independent motion is rejected as outliers.
    """
    y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in flow.shape[2:]), indexing="ij")
    basis = np.stack([np.ones(x.size), x.ravel(), y.ravel()]).astype(np.float32)
    prior = (1 + _CORNER_WEIGHT * (x**2 + y**2).ravel() / 2).astype(np.float32)
    cells = flow.reshape(*flow.shape[:2], -1)
    confidence = prior * (0.1 + texture.reshape(cells.shape[1:]))

    def refine_fit(index: Array, residual: Array) -> Array:
        tolerance = _MIN_TOLERANCE * _TOLERANCE_DECAY ** jnp.minimum(index + 3 - _FIT_COUNT, 0)
        weights = confidence / jnp.square(1 + jnp.square(residual / tolerance).sum(axis=0))
        weights /= weights.sum(axis=1, keepdims=True)
        # Solve each coefficient separately: the basis is nearly orthogonal, and the fit iterates.
        coefficients = ((weights * residual) @ basis.T) / (weights @ np.square(basis).T + _RIDGE)
        return residual - coefficients @ basis

    with jax.default_matmul_precision("highest"):
        return jax.lax.fori_loop(0, _FIT_COUNT, refine_fit, cells).reshape(flow.shape)
