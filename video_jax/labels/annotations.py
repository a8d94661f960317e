"""The input and output types of the label file readers."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from video_jax.errors import InputError
from video_jax.labels.names import NameMatcher
from video_jax.labels.settings import LabelSettings


class Annotation(NamedTuple):
    """One record of a label file. With no label, it only declares the video."""

    origin: str  # file and line, for messages
    video: str
    label: str = ""
    start: float | None = None  # seconds; None for a tag
    end: float | None = None  # equal to the start for a point
    duration: float | None = None  # of the whole video
    split: str = ""
    group: str = ""
    annotator: str = ""
    vote_weight: float = 1.0  # above 1 for an annotator who breaks ties


class Span(NamedTuple):
    """One labelled segment in seconds, or a point, whose `start` equals its `end`."""

    label: str
    start: float
    end: float
    origin: str  # file and line, for messages

    @property
    def is_point(self) -> bool:
        """Whether the span has zero length."""
        return self.start == self.end


class LabelledVideo(NamedTuple):
    """A video with its segments, to be written to a label file."""

    name: str  # as written in a label table
    path: Path
    segments: list[tuple[str, float, float]]  # label, start and end in seconds


class Collection(NameMatcher):
    """The videos that labels may name, with their durations and frame times.

    `get_length` returns the seconds that a video's features cover, or None if unknown.
    """

    def __init__(
        self,
        names: Iterable[str] = (),
        video_paths: Mapping[str, Path] | None = None,
        settings: LabelSettings | None = None,
        get_length: Callable[[str], float | None] = lambda name: None,
    ) -> None:
        self.names = set(names)
        self.settings = settings or LabelSettings()
        super().__init__(self.names)
        self._video_paths, self.get_length = video_paths or {}, get_length
        self._times = functools.lru_cache(64)(self._read_frame_times)

    def find_by_file_name(self, path: Path) -> str | None:
        """Return the video that a label file is named after, if there is one."""
        stem = str(path.absolute().with_suffix(""))
        return self.find_video(stem) or self.find_video(re.sub(r"(?i)[_.-]labels?$", "", stem))

    def get_duration(self, name: str) -> float | None:
        """Return a video's length in seconds, if it is known."""
        return self.get_length(name) if (times := self._times(name)) is None else float(times[-1])

    def get_frame_rate(self, name: str) -> float | None:
        """Return the mean frame rate of the video file `name`, or None if there is no file."""
        return None if (times := self._times(name)) is None else (len(times) - 1) / times[-1]

    def get_frame_time(self, name: str, frame: float, stated_rate: float | None = None) -> float:
        """Return the start time of the 0-based `frame` of the video `name`.

        Uses `stated_rate`, the configured rate or the video file. Raises ValueError with none.
        """
        if rate := stated_rate or self.settings.frame_rate:
            return round(frame / rate, 9)
        if (times := self._times(name)) is None:
            raise ValueError(
                f"times are in frames, but there is no video file of {name} to take their rate"
                " from. Add a column fps, or set --config.data.frame_rate"
            )
        overrun = max(frame - (len(times) - 1), 0) * times[-1] / (len(times) - 1)
        return round(float(np.interp(frame, np.arange(len(times)), times) + overrun), 9)

    def _read_frame_times(self, name: str) -> np.ndarray | None:
        from video_jax.media.decode import VideoReader

        if (path := self._video_paths.get(name)) is None or path.is_dir():
            return None
        with VideoReader(path) as reader:
            times = reader.read_frame_edges()
        if len(times) < 2 or times[-1] <= 0:
            raise InputError(f"{path}: has no frame")
        return times
