"""The named feature streams and their layout, and the input specification of a backbone."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from video_jax.features.recipe import Recipe

# "motion" describes optical flow, and "appearance" is all that a backbone computes.
STREAM_NAMES = ("motion", "appearance")  # in the order in which a step concatenates them
MOTION_SIZE = 259
MAX_BATCH_SIZE = 16  # frames in one call of a bundled backbone

# Streams are joined and split on the last axis only, so one for regions may precede it.
FeatureArray = Float[np.ndarray, "steps *regions _size"]


@dataclasses.dataclass(frozen=True)
class BackboneSpec:
    """How frames are sampled, preprocessed and batched for a backbone.

    Attributes:
        pixel_mean: The mean that the backbone subtracts from each RGB channel, in [0, 1].
        pixel_std: The standard deviation by which it then divides.
        crop_margin: If None, frames are stretched to the recipe's size. Otherwise they keep their
            aspect ratio, and are cropped to that size plus this fraction of it on each side.
        clip_length: The frames in an input. Above 1, inputs have a time axis.
        stride: The new frames in each step. The other `clip_length - stride` are a source's state.
        batch_sizes: The batch sizes that the backbone is called with, in descending order.
        version: Incremented when the same weights and frames would give other features.
    """

    pixel_mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    pixel_std: tuple[float, ...] = (1.0, 1.0, 1.0)
    crop_margin: float | None = None
    clip_length: int = 1
    stride: int = 1
    batch_sizes: tuple[int, ...] = (MAX_BATCH_SIZE, 4, 1)
    version: int = 1

    def __post_init__(self) -> None:
        if not 1 <= self.stride <= self.clip_length:
            raise ValueError(f"stride must be in [1, {self.clip_length}], got {self.stride}")

    def compute_frame_size(self, recipe: Recipe) -> tuple[int, int]:
        """Return the width and height of the backbone's input frames, with their margin."""
        width, height = (n + 2 * round(n * (self.crop_margin or 0)) for n in recipe.size)
        return width, height


def compute_stream_sizes(recipe: Recipe | None, size: int) -> dict[str, int]:
    """Return the size of each stream in a step of `size` features, in concatenation order.

    External features, which have no `recipe`, are one appearance stream.
    """
    motion_size = MOTION_SIZE if recipe and recipe.motion == "flow" else 0
    sizes = {"motion": motion_size, "appearance": size - motion_size}
    return {name: sizes[name] for name in STREAM_NAMES if sizes[name]}


def concatenate_streams(streams: Mapping[str, Any]) -> Any:
    """Concatenate NumPy or JAX arrays by stream name into float32 steps."""
    arrays = [streams[name] for name in sorted(streams, key=STREAM_NAMES.index)]
    return arrays[0].__array_namespace__().concatenate(arrays, axis=-1, dtype=np.float32)


def compute_stream_columns(sizes: Mapping[str, int]) -> dict[str, slice]:
    """Return the columns of each stream, given their `sizes` in concatenation order."""
    edges = itertools.pairwise(itertools.accumulate(sizes.values(), initial=0))
    return {name: slice(*bounds) for name, bounds in zip(sizes, edges, strict=True)}


def split_streams(features: FeatureArray, sizes: Mapping[str, int]) -> dict[str, FeatureArray]:
    """Return a view of each stream in `features`, given their `sizes` in concatenation order."""
    return {name: features[..., columns] for name, columns in compute_stream_columns(sizes).items()}
