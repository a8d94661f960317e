"""The weights that are bundled with the package."""

import importlib.resources
from pathlib import Path
from typing import Any

import jax
import safetensors.numpy
from flax import traverse_util

from okfem_jax.models.module import Weights
from video_jax.files import write_bytes

WEIGHTS_DIRECTORY = Path(str(importlib.resources.files("okfem_jax.models")))


def load_bundled_weights(name: str = "compact") -> Weights:
    """Read the bundled weights `name`; by default, the compact module's."""
    flat = safetensors.numpy.load_file(WEIGHTS_DIRECTORY / f"{name}.safetensors")
    return traverse_util.unflatten_dict(flat, sep="/")


def write_weights(weights: Weights, path: Path) -> None:
    """Write `weights` to `path` in the format of the bundled weights."""
    flat: Any = traverse_util.flatten_dict(jax.device_get(weights), sep="/")
    write_bytes(path, safetensors.numpy.save(flat))
