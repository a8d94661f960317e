"""The interface of a stream extractor."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from video_jax.features.spec import FeatureArray
from video_jax.media.decode import VideoReader
from video_jax.media.frame_converter import DecodedFrame, RGBFrame

Clip = list[Any]  # consecutive frames, as one extractor converts them


@dataclasses.dataclass
class StreamState:
    """What one stream of one source carries from step to step."""

    overlap: Clip = dataclasses.field(default_factory=list)  # the start of the next clip
    previous_output: Any = None  # of the backbone


SourceClips = Sequence[tuple[Any, Sequence[Clip]]]  # each source's state, and its next clips


class Extractor(abc.ABC):
    """Computes one stream from a clip for each step."""

    clip_length: int  # frames
    stride: int  # how many of them are new in each step
    batch_sizes: tuple[int, ...]  # the compiled sizes, in descending order
    chunk_size: int  # how many steps of a file to submit at once
    version: int  # incremented when the same recipe would give other features

    def initial_state(self) -> StreamState:
        """Return the state of a new source."""
        return StreamState()

    @abc.abstractmethod
    def convert_frame(self, reader: VideoReader, frame: DecodedFrame) -> Any:
        """Convert a decoded frame to an element of a clip."""

    @abc.abstractmethod
    def convert_image(self, image: RGBFrame, time: float) -> Any:
        """Convert an RGB image of any size, at `time` seconds, to an element of a clip."""

    @abc.abstractmethod
    def submit_steps(self, sources: SourceClips, live: bool) -> Callable[[], FeatureArray]:
        """Start as `Encoder.submit_steps` does. The function returns each clip's row, in order."""
