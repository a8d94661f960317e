"""The low-resolution copy of a video that is embedded in a report, so that it plays anywhere."""

import base64
import itertools
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from video_jax.errors import InputError

log = logging.getLogger(__name__)

_MAX_SIDE_LENGTH, _FRAME_RATE = 384, 12  # pixels, and frames per second
_MAX_FRAMES = 1500  # over the whole video, and as many again around its events
_SECONDS_BEFORE, _SECONDS_AFTER = 2.0, 3.0  # around an event


class PreviewSource(NamedTuple):
    """A video file or image directory, with the event times that need the full frame rate."""

    path: str
    picture_rate: float = 0.0
    event_times: Sequence[float] = ()  # seconds, the most important first


def encode_preview(source: PreviewSource, start: float, end: float) -> str | None:
    """Encode `source` from `start` to `end` seconds as a data URL. A long video is subsampled."""
    try:
        with tempfile.TemporaryDirectory() as directory:
            _write_preview(path := Path(directory, "a.mp4"), source, start, end)
            return f"data:video/mp4;base64,{base64.b64encode(path.read_bytes()).decode()}"
    except InputError as error:
        log.warning("The report has no video preview: %s", error)
        return None


def _write_preview(path: Path, source: PreviewSource, start: float, end: float) -> None:
    from video_jax.media.decode import VideoReader
    from video_jax.media.write import open_video_writer

    frame_times = _compute_frame_times(source.event_times, start, end)

    def should_decode(time: float, duration: float) -> bool:
        lower, upper = np.searchsorted(frame_times, [time - duration, time + duration / 2])
        return bool(upper > lower)

    with VideoReader(source.path, source.picture_rate) as reader:
        frames = reader.read_frames(should_decode)
        first_frame, previous_index = next(frames), 0
        display_size = np.array(reader.get_display_size(first_frame))
        scaled_size = display_size * min(1, _MAX_SIDE_LENGTH / display_size.max())
        size = tuple(np.maximum(scaled_size // 2 * 2, 2).astype(int).tolist())
        with open_video_writer(path, size, _FRAME_RATE, crf="30") as write_frame:
            for frame in itertools.chain([first_frame], frames):
                if frame.time >= end:
                    break
                if (index := np.searchsorted(frame_times, frame.time + 1e-3)) > previous_index:
                    time = frame.time - start if previous_index else 0.0
                    write_frame(reader.to_rgb(frame, size), time)
                    previous_index = int(index)
            write_frame(reader.to_rgb(frame, size), max(end - start - 1 / _FRAME_RATE, 0))


def _compute_frame_times(
    event_times: Sequence[float], start: float, end: float
) -> Float[np.ndarray, " frames"]:
    """Return the preview's frame times, which are all on one grid."""
    frame_count = max(int((end - start) * _FRAME_RATE), 1)
    offsets = np.arange(-_SECONDS_BEFORE * _FRAME_RATE, _SECONDS_AFTER * _FRAME_RATE).astype(int)
    event_subset = np.array(event_times[: _MAX_FRAMES // len(offsets)])
    starts = ((event_subset - start) * _FRAME_RATE).astype(int)
    dense_indices = (starts[:, None] + offsets).clip(0, frame_count - 1)
    sparse_indices = np.arange(0, frame_count, 1 + frame_count // _MAX_FRAMES)
    return start + np.union1d(sparse_indices, dense_indices) / _FRAME_RATE
