"""From a clip's file to a recognizer's inputs. Each expensive step is cached."""

import dataclasses
import io
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from ml_collections import ConfigDict
from PIL import Image

from okfem_jax.extraction.keyframer import Keyframer
from okfem_jax.models.module import KeyframeModule
from okfem_jax.recognition.cache import Arrays, ClipCache
from okfem_jax.recognition.frame_sampling import FrameIndices, FrameSample, FrameSampler
from okfem_jax.recognition.networks import Keyframes
from okfem_jax.recognition.pooled import PooledFeatures, pool_streams
from video_jax.arrays import iterate_padded_batches
from video_jax.errors import InputError
from video_jax.features.backbones import load_backbone
from video_jax.features.encoder import Encoder
from video_jax.features.extractors.flow import FlowExtractor
from video_jax.features.recipe import Recipe
from video_jax.features.spec import MOTION_SIZE, split_streams
from video_jax.media.decode import VideoReader
from video_jax.media.draw import encode_jpeg
from video_jax.media.frame_converter import DecodedFrame
from video_jax.motion.descriptors import MAP_SHAPE

_MOTION_RECIPE = Recipe(weights="", steps_per_second=5.0)
_MOTION_SIZES = {"descriptors": MOTION_SIZE, "maps": math.prod(MAP_SHAPE)}
_BATCH_SIZES = 16, 4, 1
_CHUNK_SIZE = 64  # frames that are buffered at once

_encode_frames = jax.jit(KeyframeModule.encode, static_argnums=0)


class Windows(NamedTuple):
    """The network's inputs for one clip. Each is a window of consecutive selected frames."""

    load_window: Callable[[int], PooledFeatures | Keyframes]
    starts: Int[np.ndarray, " windows"]  # of the fewest windows that cover every selected frame

    def sample_window(self, rng: np.random.Generator) -> PooledFeatures | Keyframes:
        """Return a window at a random start, for training."""
        return self.load_window(int(rng.integers(self.starts[-1] + 1)))


class ClipReader:
    """Selects a clip's frames, and converts them to the network's inputs."""

    def __init__(
        self,
        config: ConfigDict,
        keyframer: Keyframer,
        recipe: Recipe | None = None,
        cached: bool = True,
    ) -> None:
        """Load the frozen backbone, if `config` has one.

        Args:
            config: The recognition config.
            keyframer: The module that selects keyframes.
            recipe: The frozen backbone's recipe, if a trained run has recorded it.
            cached: Whether to use the disk cache.
        """
        self._window_length, self._cache = config.frames.most, ClipCache(cached)
        self._keyframer, self._with_offsets = keyframer, config.model.key_features
        self._sampler = FrameSampler(config, keyframer, self._cache)
        self.select_frames = self._sampler.select_frames
        width, height = self._size = config.frames.width, config.frames.height
        self.recipe: Recipe | None = None
        if config.model.backbone == "frozen":
            recipe = recipe or Recipe(config.model.weights, width=width, height=height)
            backbone = self._backbone = load_backbone(recipe)
            if backbone.spec.clip_length > 1:
                raise InputError(
                    f"{config.model.weights}: encodes clips, but the frozen backbone takes single"
                    " frames. Use DINOv2 or a ResNet, or set config.model.backbone to i3d."
                )
            recipe = dataclasses.replace(recipe, weights=backbone.source, motion="backbone")
            self.recipe = recipe.pin_encoder(backbone.checksum, backbone.spec.version)
        extractors = {"motion": FlowExtractor(_MOTION_RECIPE, with_map=True)}
        self._motion_encoder = Encoder(_MOTION_RECIPE, extractors) if config.model.motion else None

    def compute_window_starts(self, sample: FrameSample) -> Int[np.ndarray, " windows"]:
        """Return the start index of each window. Pooled features are one window."""
        max_start = 0 if self.recipe else max(len(sample.indices) - self._window_length, 0)
        window_count = 1 + math.ceil(max_start / self._window_length)
        return np.linspace(0, max_start, window_count).round().astype(int)

    def read_clip(self, path: Path) -> Windows:
        """Return a clip's inputs."""
        sample = self.select_frames(path)
        starts = self.compute_window_starts(sample)
        if not self.recipe:
            return Windows(self._make_window_loader(path, sample), starts)
        motion = self._encode_motion(path, self._motion_encoder) if self._motion_encoder else {}
        appearance = self._encode_appearance(path, sample.indices, self.recipe, motion.get("maps"))
        features = pool_streams(appearance, sample.indices, motion.get("descriptors"))
        return Windows(lambda start: features, starts)

    def _compute_per_frame(
        self,
        path: Path,
        indices: FrameIndices,
        size: tuple[int, int],
        key: list[Any],
        encode_batch: Callable[[np.ndarray, np.ndarray], Any],
    ) -> np.ndarray:
        """Return a row of `encode_batch(frames, times)` for each of `indices`, cached by frame."""
        rows = {}
        if cached := self._cache.load_arrays(path, key):
            rows = dict(zip(cached["numbers"].tolist(), cached["rows"], strict=True))
        if missing := [index for index in indices.tolist() if index not in rows]:
            computed: list[np.ndarray] = []
            with VideoReader(path) as reader:
                frames = _read_frames_at(reader, missing)
                inputs = ((reader.to_rgb(frame, size), frame.time) for frame in frames)
                for chunk in itertools.batched(inputs, _CHUNK_SIZE):
                    images, times = map(np.array, zip(*chunk, strict=True))
                    for valid, batch in iterate_padded_batches(np.arange(len(chunk)), _BATCH_SIZES):
                        outputs = np.asarray(encode_batch(images[batch], times[batch]))
                        computed.extend(outputs[: valid.stop - valid.start])
            rows |= zip(missing, computed, strict=True)
            cached = {"numbers": np.array(list(rows)), "rows": np.array(list(rows.values()))}
            self._cache.save_arrays(path, key, cached)
        return np.array([rows[index] for index in indices.tolist()])

    def _encode_appearance(
        self,
        path: Path,
        indices: FrameIndices,
        recipe: Recipe,
        maps: Float[np.ndarray, "steps cells"] | None,
    ) -> Float[np.ndarray, "frames size"]:
        """Encode the frames at `indices`. Motion `maps` weight the actor above the background."""
        # The clip's mean is added, since an actor may pause.
        focus = None if maps is None else (maps + maps.mean(axis=0)).reshape(-1, *MAP_SHAPE)

        def encode_batch(frames: np.ndarray, times: np.ndarray) -> Any:
            steps = (times * _MOTION_RECIPE.steps_per_second).astype(int)
            batch_focus = None if focus is None else focus.take(steps, 0, mode="clip")
            return self._backbone(frames, batch_focus).appearance

        key = [recipe.get_identity(), *["focus"] * (focus is not None)]
        return self._compute_per_frame(path, indices, self._size, key, encode_batch)

    def _compute_offsets(
        self, path: Path, indices: FrameIndices
    ) -> Float[np.ndarray, "frames rows columns 2"]:
        module, weights = self._keyframer.module, self._keyframer.weights

        def encode_batch(frames: np.ndarray, times: np.ndarray) -> Any:
            return _encode_frames(module, weights, frames).offsets

        key = ["offsets", self._sampler.module_key]
        return self._compute_per_frame(path, indices, module.size, key, encode_batch)

    def _encode_motion(self, path: Path, encoder: Encoder) -> Arrays:
        """Return the descriptors and maps of the entire clip, regardless of the selected frames."""

        def encode_clip() -> Arrays:
            state = encoder.initial_state()
            with VideoReader(path) as reader:
                inputs = (step.input for step in encoder.read_steps(reader))
                chunks = itertools.batched(inputs, encoder.chunk_size)
                return {"rows": np.concatenate([encoder.encode([(state, c)])[0] for c in chunks])}

        key = ["maps", encoder.recipe.get_identity()]
        rows = self._cache.get_or_compute(path, key, encode_clip)["rows"]
        return split_streams(rows, _MOTION_SIZES)

    def _make_window_loader(self, path: Path, sample: FrameSample) -> Callable[[int], Keyframes]:
        """Return a loader of windows with D(t). K_fa is not cached: its kernel W is trained."""
        lags = [sample.stride, 0] if self._with_offsets else [0]
        required = np.unique(pairs := np.maximum(sample.indices[:, None] - lags, 0))
        fields = self._compute_offsets(path, required) if self._with_offsets else None
        key = ["jpegs", self._size, required.tolist()]
        stored = self._cache.get_or_compute(path, key, lambda: self._encode_jpegs(path, required))
        files = dict(zip(required, np.split(stored["bytes"], stored["ends"][:-1]), strict=True))
        # Short clips are padded by repetition, so that only one shape is compiled.
        length = min(len(pairs), self._window_length)
        positions = np.linspace(0, length, self._window_length, endpoint=False).astype(int)

        def load_window(start: int) -> Keyframes:
            window = pairs[start + positions]
            images = {n: np.asarray(Image.open(io.BytesIO(files[n]))) for n in np.unique(window)}
            frames: Any = np.array([[images[index] for index in pair] for pair in window])
            offsets: Any = None if fields is None else fields[np.searchsorted(required, window)]
            return Keyframes(frames, offsets)

        return load_window

    def _encode_jpegs(self, path: Path, indices: FrameIndices) -> Arrays:
        with VideoReader(path) as reader:
            frames = _read_frames_at(reader, indices.tolist())
            images = (Image.fromarray(reader.to_rgb(frame, self._size)) for frame in frames)
            files = list(map(encode_jpeg, images))
        ends = np.cumsum(list(map(len, files)))
        return {"bytes": np.frombuffer(b"".join(files), np.uint8), "ends": ends}


def _read_frames_at(reader: VideoReader, indices: Sequence[int]) -> Iterator[DecodedFrame]:
    requested = set(indices)
    frames = (frame for frame in reader.read_frames() if frame.frame_index in requested)
    return itertools.islice(frames, len(requested))
