"""Saving an image at each start event, and a short clip around it."""

import collections
import contextlib
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from video_jax.errors import wrap_write_errors
from video_jax.media.draw import encode_jpeg
from video_jax.media.fingerprints import compute_source_fingerprint
from video_jax.media.frame_converter import DecodedFrame, FrameConverter, RGBFrame
from video_jax.media.sources import DETECTED, Source, sanitize_file_name
from video_jax.media.write import open_live_video_writer
from video_jax.output_provenance import OwnedFile, create_numbered_files
from woad_jax.live.source_reader import SourceStep
from woad_jax.scoring.events import Event

_SECONDS_BEFORE, _SECONDS_AFTER = 4.0, 4.0  # around the event
_FRAME_RATE, _MAX_SIDE_LENGTH = 10, 640  # a clip's maximum frames per second, and pixels
_MAX_LABEL_LENGTH = 40  # characters in a file's name
_SUFFIXES = f"{DETECTED}.jpg", f"{DETECTED}.mp4"


class _Clip(NamedTuple):
    """A clip that is still being written."""

    start_time: float  # seconds
    end_time: float
    path: Path
    write: Callable[[RGBFrame, float], None]
    stack: contextlib.ExitStack


class ClipSaver:
    """Buffers the last seconds of one source, and saves them when an action starts."""

    def __init__(self, source: Source, stem: str, directory: Path) -> None:
        self._source, self._stem, self._directory = source, stem, directory
        self._recent: collections.deque[tuple[float, RGBFrame]] = collections.deque()
        self._latest: tuple[FrameConverter, DecodedFrame] | None = None
        self._open_clips: list[_Clip] = []

    def add_step(self, step: SourceStep) -> None:
        """Buffer the frames of `step`, and append them to the open clips."""
        for frame in step.frames:
            assert step.converter is not None
            self._latest = step.converter, frame
            if self._recent and frame.time < self._recent[-1][0] + 0.8 / _FRAME_RATE:
                continue
            size = step.converter.get_display_size(frame)
            scale = min(_MAX_SIDE_LENGTH / max(size), 1)
            width, height = (max(round(length * scale), 2) for length in size)
            resized = step.converter.to_rgb(frame, (width, height))
            self._recent.append((frame.time, resized))
            for clip in self._open_clips:
                with wrap_write_errors(clip.path):
                    clip.write(resized, frame.time - clip.start_time)
        while len(self._recent) > 1 and self._recent[0][0] < step.end - _SECONDS_BEFORE:
            self._recent.popleft()
        while self._open_clips and self._open_clips[0].end_time <= step.end:
            self._open_clips.pop(0).stack.close()

    def save_events(self, starts: Sequence[Event], arrival: float | None) -> dict[str, str]:
        """Save an image and open a clip for one step's `starts`. Return the paths by field name."""
        if not (starts and self._latest):
            return {}
        converter, frame = self._latest
        stack, event_time = contextlib.ExitStack(), starts[0].time
        timestamp = f"{event_time:08.1f}s"
        if arrival:
            timestamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(arrival))
        label = sanitize_file_name("_".join(event.label for event in starts))[:_MAX_LABEL_LENGTH]
        stem = f"{self._stem}.{timestamp}.{label}"
        with contextlib.ExitStack() as image_stack:
            if self._source.is_live:
                locations = [(self._directory, suffix) for suffix in _SUFFIXES]
                paths = targets = create_numbered_files(stem, locations)
            else:
                fingerprint = compute_source_fingerprint(self._source)
                outputs = [
                    OwnedFile(self._directory, stem, suffix, fingerprint) for suffix in _SUFFIXES
                ]
                paths = [output.resolve_path() for output in outputs]
                targets = [image_stack.enter_context(outputs[0].write_atomically())]
                targets.append(stack.enter_context(outputs[1].write_atomically()))
            with wrap_write_errors(paths[0]):
                targets[0].write_bytes(encode_jpeg(Image.fromarray(converter.to_rgb(frame))))
        start_time, (height, width, _) = self._recent[0][0], self._recent[0][1].shape
        writer = open_live_video_writer(targets[1], (width, height), _FRAME_RATE)
        write, end_time = stack.enter_context(writer), event_time + _SECONDS_AFTER
        self._open_clips.append(_Clip(start_time, end_time, paths[1], write, stack))
        with wrap_write_errors(paths[1]):
            for seconds, resized in self._recent:
                write(resized, seconds - start_time)
        return {"picture": str(paths[0]), "clip": str(paths[1])}

    def close(self) -> None:
        """Close the open clips early, as when the source has ended or disconnected."""
        self._recent.clear()
        while self._open_clips:
            self._open_clips.pop().stack.close()
