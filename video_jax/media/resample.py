"""Resampling a video to a fixed number of steps a second, without looking ahead."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from video_jax.media.decode import VideoReader
from video_jax.media.frame_converter import DecodedFrame

_JITTER = 1e-3  # seconds; Matroska rounds times to this

Converter = Callable[[DecodedFrame], Any]


class Step(NamedTuple):
    """One time step of a video."""

    end: float  # seconds
    input: Any  # made from the last frame before `end`, or a clip that ends there; or features


def sample_steps(reader: VideoReader, rate: float, convert: Converter) -> Iterator[Step]:
    """Yield a step of `reader` every 1 / `rate` seconds, with a frame passed through `convert`.

    The last step may be shorter.
    """

    def count_steps(time: float) -> int:
        return math.floor((time + _JITTER) * rate)

    def is_needed(time: float, duration: float) -> bool:
        # Half a frame of margin: a frame's duration only estimates the next frame's time.
        return count_steps(time + 1.5 * duration) > count_steps(time)

    def make_steps(frame: DecodedFrame, indices: range, limit: float) -> Iterator[Step]:
        converted = convert(frame)
        for index in indices:
            yield Step(min((index + 1) / rate, limit), converted)

    emitted, previous = 0, None
    for frame in reader.read_frames(is_needed):
        if previous is not None and (count := count_steps(frame.time)) > emitted:
            yield from make_steps(previous, range(emitted, count), math.inf)
            emitted = count
        previous = frame
    if previous is not None:
        total = max(emitted + 1, math.ceil((reader.end_time - _JITTER) * rate))
        yield from make_steps(previous, range(emitted, total), reader.end_time)


def sample_clips(
    reader: VideoReader, rate: float, length: int, convert: Converter
) -> Iterator[Step]:
    """Yield `rate` steps a second of `reader`, each a list of frames passed through `convert`.

    Each list has `length` frames, except that the last may have fewer.
    """
    for group in itertools.batched(sample_steps(reader, rate * length, convert), length):
        yield Step(group[-1].end, [step.input for step in group])


def throttle_frames(reader: VideoReader, rate: float) -> Iterator[DecodedFrame]:
    """Yield at most about `rate` frames a second, with as little decoding as possible.

    Frames that no other frame refers to are then left undecoded.
    """
    has_surplus, next_time = reader.frame_rate >= 1.5 * rate, 0.0

    def is_needed(time: float, duration: float) -> bool:
        return time >= next_time if reader.images else not has_surplus  # any image is skippable

    for frame in reader.read_frames(is_needed):
        if frame.time >= next_time:
            # Half a frame early, so that 29.97 and 30 frames a second are paced alike.
            next_time = frame.time + 1 / rate - 0.5 / reader.frame_rate
            yield frame
