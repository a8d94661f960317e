"""The frozen backbone's input: a clip's appearance and motion, each pooled over time."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Real

from video_jax.features.spec import MOTION_SIZE
from video_jax.training.scaling import regularize_std

PooledFeatures = Float[np.ndarray, " features"]


class _Components(NamedTuple):
    """The components of a stream's pooled features, in concatenation order."""

    mean: Any
    std: Any
    drift: Any  # how the features change with time


# The components' weights. Variation over time is harder to learn from few clips than the mean.
_APPEARANCE_WEIGHTS = _Components(mean=1.0, std=0.5, drift=0.5)
_MOTION_WEIGHTS = _Components(mean=2.0, std=1.0, drift=1.0)  # it has a third as many features


def _pool_stream(
    features: Float[np.ndarray, "time size"], times: Real[np.ndarray, " time"]
) -> PooledFeatures:
    """Return the mean, standard deviation and drift of one stream's features."""
    time_weights = (times - times.mean()) / max(times.std(), 1) / len(times)
    components = _Components(features.mean(axis=0), features.std(axis=0), time_weights @ features)
    return np.concatenate(components, dtype=np.float32)


def pool_streams(
    appearance: Float[np.ndarray, "frames appearance"],
    frame_indices: Real[np.ndarray, " frames"],
    motion: Float[np.ndarray, "steps motion"] | None,
) -> PooledFeatures:
    """Pool the `appearance` at `frame_indices`, and then any `motion` of the entire clip."""
    pooled = [_pool_stream(appearance, frame_indices)]
    if motion is not None:
        pooled.append(_pool_stream(motion, np.arange(len(motion))))
    return np.concatenate(pooled)


def compute_statistics(
    features: Float[np.ndarray, "clips features"], with_motion: bool
) -> dict[str, PooledFeatures]:
    """Return the mean and scale that standardise pooled features, and weight their components."""
    motion = np.repeat(_MOTION_WEIGHTS, MOTION_SIZE * with_motion)
    size = (features.shape[1] - len(motion)) // len(_APPEARANCE_WEIGHTS)
    weights = np.concatenate([np.repeat(_APPEARANCE_WEIGHTS, size), motion])
    scale = weights / regularize_std(features.std(axis=0))
    return {"mean": features.mean(axis=0), "scale": scale.astype(np.float32)}
