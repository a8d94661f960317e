"""The appearance stream: a backbone's output for each step, or for the latest keyframe."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from video_jax.features.backbones import Backbone, run_backbone
from video_jax.features.extractors.base import Extractor, SourceClips, StreamState
from video_jax.features.extractors.keyframe_rule import KeyframeRule
from video_jax.features.recipe import Recipe
from video_jax.features.spec import FeatureArray
from video_jax.media.decode import VideoReader
from video_jax.media.frame_converter import DecodedFrame, RGBFrame, resize_frame


class BackboneExtractor(Extractor):
    """The base of the extractors that prepare frames by a backbone's spec."""

    def __init__(self, recipe: Recipe, backbone: Backbone) -> None:
        self.backbone, spec = backbone, backbone.spec
        self.clip_length, self.stride, self.version = spec.clip_length, spec.stride, spec.version
        self.batch_sizes, self.chunk_size = spec.batch_sizes, max(spec.batch_sizes[0], 2)
        self._frame_size = spec.compute_frame_size(recipe)

    def convert_frame(self, reader: VideoReader, frame: DecodedFrame) -> RGBFrame:
        """Stretch the frame, or scale it and crop its centre."""
        if self.backbone.spec.crop_margin is None:
            return reader.to_rgb(frame, self._frame_size)
        display_size = np.array(reader.get_display_size(frame))
        scale = max(self._frame_size / display_size)
        scaled_width, scaled_height = (display_size * scale).round().astype(int).tolist()
        width, height = self._frame_size
        left, top = (scaled_width - width) // 2, (scaled_height - height) // 2
        scaled = reader.to_rgb(frame, (scaled_width, scaled_height))
        return scaled[top : top + height, left : left + width]

    def convert_image(self, image: RGBFrame, time: float) -> RGBFrame:
        """Stretch the image."""
        return resize_frame(image, self._frame_size)


@dataclasses.dataclass
class _AppearanceState(StreamState):
    keyframe_rule: KeyframeRule | None = None  # None: every step is a keyframe


class AppearanceExtractor(BackboneExtractor):
    """Runs the backbone at every step, or with `gate` only at keyframes."""

    def __init__(self, recipe: Recipe, backbone: Backbone, gate: bool) -> None:
        super().__init__(recipe, backbone)
        self._steps_per_second, self._gate = recipe.steps_per_second, gate
        if jax.default_backend() == "cpu":  # it would mostly compute a large batch's padding
            self.batch_sizes = self.batch_sizes[-2:]

    def initial_state(self) -> StreamState:
        """Return the state of a new source."""
        rule = KeyframeRule(self._steps_per_second) if self._gate else None
        return _AppearanceState(keyframe_rule=rule)

    def submit_steps(self, sources: SourceClips, live: bool) -> Callable[[], FeatureArray]:
        """Start the backbone on the keyframes, and return a function that waits for its output."""
        steps = [
            (state, clip, not self._gate or state.keyframe_rule.accept_frame(clip[-1]))
            for state, clips in sources
            for clip in clips
        ]
        keyframes = [clip for _, clip, is_keyframe in steps if is_keyframe]
        sizes = self.batch_sizes if live else self.batch_sizes[:1]
        outputs = run_backbone(self.backbone, keyframes, sizes)

        def fetch_features() -> FeatureArray:
            rows = []
            for state, _, is_keyframe in steps:
                if is_keyframe:
                    state.previous_output = next(outputs)
                rows.append(state.previous_output.appearance)
            return np.stack(rows)

        return fetch_features
