"""Caching the arrays that are computed from a clip, until its file changes."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from video_jax import cache
from video_jax.errors import wrap_read_errors
from video_jax.files import write_atomically
from video_jax.media.fingerprints import compute_fingerprint

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class ClipCache:
    """Stores arrays by clip and by `key`, which lists their other dependencies."""

    enabled: bool

    def load_arrays(self, clip: Path, key: list[Any]) -> Arrays | None:
        """Return the stored arrays, or None on a cache miss."""
        if not (self.enabled and (file := _get_cache_path(clip, key)).exists()):
            return None
        with wrap_read_errors(file, "a complete cache file; delete it"), np.load(file) as arrays:
            return dict(arrays)

    def save_arrays(self, clip: Path, key: list[Any], arrays: Arrays) -> None:
        """Store `arrays` under `clip` and `key`, if the cache is enabled."""
        if self.enabled:
            with write_atomically(_get_cache_path(clip, key)) as temporary_path:
                np.savez(temporary_path, allow_pickle=False, **arrays)

    def get_or_compute(self, clip: Path, key: list[Any], compute: Callable[[], Arrays]) -> Arrays:
        """Return the arrays under `clip` and `key`. On a miss, call `compute` and store them."""
        if (arrays := self.load_arrays(clip, key)) is None:
            self.save_arrays(clip, key, arrays := compute())
        return arrays


def _get_cache_path(clip: Path, key: list[Any]) -> Path:
    with wrap_read_errors(clip, "a video"):
        name = cache.compute_video_key(compute_fingerprint(clip), key)
    return cache.get_entry_path("clips", name[:2], f"{name}.npz")
