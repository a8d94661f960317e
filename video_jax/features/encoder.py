"""The causal encoder, which turns frames into the features of steps."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from video_jax.errors import InputError
from video_jax.features.backbones import Backbone, load_backbone
from video_jax.features.extractors.appearance import AppearanceExtractor
from video_jax.features.extractors.backbone_difference import BackboneDifferenceExtractor
from video_jax.features.extractors.base import Clip, Extractor, StreamState
from video_jax.features.extractors.flow import FlowExtractor
from video_jax.features.recipe import Recipe
from video_jax.features.spec import FeatureArray, concatenate_streams
from video_jax.media.decode import VideoReader
from video_jax.media.frame_converter import DecodedFrame, RGBFrame
from video_jax.media.resample import Step, sample_clips

EncoderState = dict[str, StreamState]  # of one source, by stream name
StepInput = dict[str, Clip]  # the new frames of one step, by stream name
Sources = Sequence[tuple[EncoderState, Sequence[StepInput]]]
SourceFeatures = list[FeatureArray]  # an array for each source


class Encoder:
    """Encodes the steps of any number of sources, whose states the caller holds."""

    def __init__(
        self, recipe: Recipe, extractors: Mapping[str, Extractor], backbone: Backbone | None = None
    ) -> None:
        """Compose the extractors, and record their checksum and version in `self.recipe`.

        Args:
            recipe: The settings. If it has a checksum, that and its version must match.
            extractors: One for each stream, by name. Their strides above 1 must be equal.
            backbone: The network that they use, if any.
        """
        self.extractors, self.backbone = extractors, backbone
        version = 1 + sum(extractor.version - 1 for extractor in extractors.values())
        self.recipe = recipe.pin_encoder(backbone.checksum if backbone else "", version)
        self.chunk_size = max(extractor.chunk_size for extractor in extractors.values())

    def initial_state(self) -> EncoderState:
        """Return the state of a new source."""
        return {name: extractor.initial_state() for name, extractor in self.extractors.items()}

    def read_steps(self, reader: VideoReader) -> Iterator[Step]:
        """Read a video as steps with a `StepInput`. A low frame rate gives repeated frames.

        An extractor with a stride of 1 gets each step's last frame.
        """
        stride = max(extractor.stride for extractor in self.extractors.values())
        dense = {name: e for name, e in self.extractors.items() if e.stride == stride}
        last_frame: Any = None  # the only one that is retained at full size

        def convert_frame(frame: DecodedFrame) -> dict[str, Any]:
            nonlocal last_frame
            last_frame = frame
            return {name: e.convert_frame(reader, frame) for name, e in dense.items()}

        rate = self.recipe.steps_per_second
        for end, frames in sample_clips(reader, rate, stride, convert_frame):
            frames += frames[-1:] * (stride - len(frames))
            step_input = {name: [frame[name] for frame in frames] for name in dense}
            for name in self.extractors.keys() - dense.keys():
                step_input[name] = [self.extractors[name].convert_frame(reader, last_frame)]
            yield Step(end, step_input)

    def convert_image(self, image: RGBFrame, time: float) -> StepInput:
        """Return the input of a step that has one RGB `image` of any size, at `time` seconds."""
        spec = self.backbone.spec if self.backbone else None
        if spec and (spec.stride > 1 or spec.crop_margin is not None):
            raise InputError("this run's encoder takes clips: give the video to detect_events")
        return {name: [e.convert_image(image, time)] for name, e in self.extractors.items()}

    def submit_steps(self, sources: Sources, live: bool = False) -> Callable[[], SourceFeatures]:
        """Start encoding on the device, and return a function that waits for the features.

        More may be submitted meanwhile, if the functions are called in the same order. `live`
        minimises latency. Without it, batch sizes do not depend on the other sources.
        """
        pending = {}
        for name, extractor in self.extractors.items():
            source_clips = [
                (state[name], [_build_clip(extractor, state[name], step[name]) for step in steps])
                for state, steps in sources
            ]
            pending[name] = extractor.submit_steps(source_clips, live)
        offsets = np.cumsum([len(steps) for _, steps in sources])[:-1]

        def fetch_features() -> SourceFeatures:
            streams = {name: fetch_stream() for name, fetch_stream in pending.items()}
            return np.split(concatenate_streams(streams), offsets)

        return fetch_features

    def encode(self, sources: Sources, live: bool = False) -> SourceFeatures:
        """Return the features of each source's next steps, and update the states."""
        return self.submit_steps(sources, live)()

    def warm_up(self) -> None:
        """Compile every batch size now, since compiling later would stall a live source."""
        for extractor in self.extractors.values():
            clip = [extractor.convert_image(np.zeros((8, 8, 3), np.uint8), 0.0)]
            clip *= extractor.clip_length
            for size in extractor.batch_sizes:
                extractor.submit_steps(
                    [(extractor.initial_state(), [clip]) for _ in range(size)], True
                )()


def _build_clip(extractor: Extractor, state: StreamState, frames: Clip) -> Clip:
    """Prepend the overlap with the previous clip, or at first copies of the first frame."""
    overlap_length = extractor.clip_length - extractor.stride
    clip = (state.overlap or frames[:1] * overlap_length) + frames
    state.overlap = clip[len(clip) - overlap_length :]
    return clip


def load_encoder(recipe: Recipe, backbone: Backbone | None = None, gate: bool = True) -> Encoder:
    """Return the encoder that `recipe` describes.

    Args:
        recipe: The encoder's settings.
        backbone: A network to use instead of the one that `recipe.weights` names.
        gate: Whether a recipe with optical flow encodes appearance only at keyframes.
    """
    if backbone is None and (recipe.weights or recipe.motion != "flow"):
        backbone = pretrained = load_backbone(recipe)
        recipe = recipe.relocate_weights(pretrained.source)
    extractors: dict[str, Extractor]
    if backbone is None:
        extractors = {"motion": FlowExtractor(recipe)}
    elif recipe.motion == "tvl1":
        extractors = {"appearance": AppearanceExtractor(recipe, backbone, gate=False)}
    elif recipe.motion == "backbone" or backbone.spec.clip_length > 1:  # a clip contains motion
        recipe = dataclasses.replace(recipe, motion="backbone")
        extractors = {"appearance": BackboneDifferenceExtractor(recipe, backbone)}
    else:
        appearance = AppearanceExtractor(recipe, backbone, gate)
        extractors = {"appearance": appearance, "motion": FlowExtractor(recipe)}
    return Encoder(recipe, extractors, backbone)
