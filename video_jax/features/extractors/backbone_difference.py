"""The appearance stream of recipes without optical flow, whose backbone runs at every step.

A step's features are its appearance, that of the previous step, and the absolute difference
between the backbone's maps of the two, which has no direction.
"""

import functools
import itertools
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from video_jax.features.backbones import BackboneOutput, run_backbone
from video_jax.features.extractors.appearance import BackboneExtractor
from video_jax.features.extractors.base import SourceClips, StreamState
from video_jax.features.spec import FeatureArray

_GRID_SIZE = 4  # cells a side, over which the finest map's difference is averaged


class BackboneDifferenceExtractor(BackboneExtractor):
    """Compares the backbone's outputs for consecutive steps."""

    def submit_steps(self, sources: SourceClips, live: bool) -> Callable[[], FeatureArray]:
        """Start the backbone on every clip, and return a function that waits for the features."""
        groups = [clips for _, clips in sources]
        if live:  # otherwise sources share no batch, since its size can change the rounding
            groups = [list(itertools.chain(*groups))]
        outputs = itertools.chain(*[run_backbone(self.backbone, group) for group in groups])
        states = [state for state, clips in sources for _ in clips]
        return lambda: np.stack(list(map(_compute_step, states, outputs)))


def _compute_step(state: StreamState, output: BackboneOutput) -> Float[np.ndarray, " size"]:
    previous, state.previous_output = state.previous_output or output, output
    components = [output.appearance, previous.appearance]
    if output.maps:
        pairs = zip(output.maps, previous.maps, strict=True)
        differences = [np.abs(np.subtract(*pair)) for pair in pairs]
        components += [_average_last_axis(d.reshape(-1, d.shape[-1]).T) for d in differences]
        by_position = _average_last_axis(differences[0])
        vertical, horizontal = map(_build_pooling_matrix, by_position.shape)
        components.append((vertical @ by_position @ horizontal.T).ravel())
    return np.concatenate(components)


def _average_last_axis(values: Float[np.ndarray, "*rest last"]) -> Float[np.ndarray, "*rest"]:
    return np.einsum("...i->...", values) / values.shape[-1]  # several times faster than np.mean


@functools.cache
def _build_pooling_matrix(length: int) -> Float[np.ndarray, "grid length"]:
    """Return the matrix that averages `length` values into `_GRID_SIZE` equal cells."""
    upsampled = np.eye(length, dtype=np.float32).repeat(_GRID_SIZE, axis=0)
    return upsampled.reshape(_GRID_SIZE, length, length).mean(axis=1)
