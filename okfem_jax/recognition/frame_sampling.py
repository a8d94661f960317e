"""Selection of a recognizer's input frames: a clip's keyframes, or a baseline sampling."""

import dataclasses
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int
from ml_collections import ConfigDict

from okfem_jax.extraction.keyframer import Keyframer, ModuleFrame
from okfem_jax.recognition.cache import Arrays, ClipCache
from okfem_jax.stream import Policy
from video_jax.media.decode import VideoReader
from video_jax.migrations.stores import compute_v1_fingerprint

_BUDGET_FACTOR = 0.8  # of frames.share, since the running threshold overshoots on short clips

FrameIndices = Int[np.ndarray, " selected"]


class FrameSample(NamedTuple):
    """The selected frames of a clip."""

    indices: FrameIndices
    fraction: float  # of the clip's frames
    stride: int  # the distance in frames between consecutive inputs of the module


class FrameSampler:
    """Applies `config.frames` to clips. The keyframe module runs once on each."""

    def __init__(self, config: ConfigDict, keyframer: Keyframer, cache: ClipCache) -> None:
        self._frames, self._seed = config.frames, config.seed
        self._keyframer, self._cache = keyframer, cache
        leaves = jax.tree.leaves(keyframer.weights)
        checksums = [zlib.crc32(np.asarray(leaf).tobytes()) for leaf in leaves]
        self.module_key = [dataclasses.asdict(keyframer.module), checksums]

    def select_frames(self, path: Path) -> FrameSample:
        """Return the selected frames of the clip at `path`, in order."""
        frames = self._frames
        if frames.choice in ("all", "random") and frames.budget:
            key: list[Any] = ["count"]
            compute_mask = _make_empty_mask
        else:
            key = [self.module_key, frames.share if frames.budget else None]
            compute_mask = self._run_gate
        gate_output = self._cache.get_or_compute(path, key, lambda: compute_mask(path))
        keep = gate_output["keep"]
        all_indices, max_count = np.arange(len(keep)), max(int(frames.share * len(keep)), 1)
        indices = _subsample_evenly(all_indices[keep], max_count if frames.budget else len(keep))
        if frames.choice == "all":
            indices = all_indices
        elif frames.choice == "even":  # the midpoints of as many equal intervals
            indices = ((np.arange(len(indices)) + 0.5) * len(keep) / len(indices)).astype(int)
        elif frames.choice != "keyframes":
            excludes_keyframes = frames.choice == "others" and not keep.all()
            pool = all_indices[~keep] if excludes_keyframes else all_indices
            # Stored runs depend on this seed, which need not be unique per video.
            rng = np.random.default_rng([self._seed, int(compute_v1_fingerprint(path), 16)])
            indices = np.sort(rng.permutation(pool)[:max_count])
        indices = indices if frames.windows else _subsample_evenly(indices, frames.most)
        return FrameSample(indices, len(indices) / len(keep), int(gate_output.get("stride", 1)))

    def _run_gate(self, path: Path) -> Arrays:
        """Return the keyframe mask. S(t) > 0 is calibrated only at the module's training rate."""
        module, budget = self._keyframer.module, self._frames.budget
        with VideoReader(path) as reader:
            stride = 1 if budget else max(round(reader.frame_rate / module.frames_per_second), 1)
            rate = _BUDGET_FACTOR * self._frames.share * reader.frame_rate if budget else 0.0
            frames = (
                ModuleFrame(frame.time, reader.to_rgb(frame, module.size), frame.frame_index)
                for frame in reader.read_frames()
                if frame.frame_index % stride == 0
            )
            decisions = self._keyframer.begin(Policy(0.0, rate)).decide_frames(frames)
            keyframe_indices = [decision.frame.number for decision in decisions if decision.keep]
        keep = np.isin(range(reader.num_frames), keyframe_indices)
        return {"keep": keep, "stride": np.array(stride)}


def _subsample_evenly(indices: FrameIndices, max_count: int) -> FrameIndices:
    positions = np.linspace(0, len(indices) - 1, min(max_count, len(indices)))
    return indices[positions.round().astype(int)]


def _make_empty_mask(path: Path) -> Arrays:
    with VideoReader(path) as reader:
        return {"keep": np.zeros(sum(1 for _ in reader.read_frames()), bool)}
