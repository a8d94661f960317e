"""Copying intervals of a file's audio into an MP4."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import av
import numpy as np
from jaxtyping import Float

from video_jax.media.clock import Seconds, is_jump

log = logging.getLogger(__name__)

RATE = 48_000
PADDING = 2048 / RATE  # the maximum that AAC frame padding adds to a file's duration
_FADE_SAMPLES = RATE // 200  # samples at each cut, to prevent clicks
_COPIED_TAGS = ("language", "title")

Samples = Float[np.ndarray, "2 samples"]


class AudioCopier:
    """Copies intervals in order, timed by the `origins` of the video's clock. Gaps are silent."""

    def __init__(self, track: Any, origins: Sequence[Seconds], container: Any) -> None:
        self._container, self._sample_count = container, 0
        self._stream = container.add_stream("aac", RATE, layout="stereo")
        self._stream.metadata.update({k: v for k, v in track.metadata.items() if k in _COPIED_TAGS})
        self._chunks = _decode_chunks(track, origins)
        self._chunk = next(self._chunks, None)

    def copy_interval(self, start: float, length: float) -> None:
        """Append `length` seconds of audio from `start`, faded in and out."""
        base = round(start * RATE)
        buffer = np.zeros((2, round(length * RATE)), np.float32)
        stop = base + buffer.shape[1]
        while self._chunk is not None and (offset := self._chunk[0]) < stop:
            samples = self._chunk[1]
            begin, end = max(offset, base), min(offset + samples.shape[1], stop)
            if begin < end:
                buffer[:, begin - base : end - base] = samples[:, begin - offset : end - offset]
            if offset + samples.shape[1] > stop:
                break
            self._chunk = next(self._chunks, None)
        index = np.arange(buffer.shape[1], dtype=np.float32)
        faded = buffer * np.minimum(np.minimum(index, index[::-1]) / _FADE_SAMPLES, 1)
        frame = av.AudioFrame.from_ndarray(faded, "fltp", "stereo")
        frame.sample_rate = RATE
        frame.pts = self._sample_count
        frame.time_base = Fraction(1, RATE)
        self._sample_count += buffer.shape[1]
        self._container.mux(self._stream.encode(frame))

    def flush(self) -> None:
        """Write the encoder's buffered packets."""
        self._container.mux(self._stream.encode())


def list_tracks(source: Any, name: str) -> list[int]:
    """Return the stream indices of a container's audio tracks, and log any that has no decoder."""
    indices = [stream.index for stream in source.streams.audio if stream.codec_context]
    if omitted_count := len(source.streams.audio) - len(indices):
        log.warning("%s: leaving out %d audio tracks that have no decoder.", name, omitted_count)
    return indices


def _decode_chunks(track: Any, origins: Sequence[Seconds]) -> Iterator[tuple[int, Samples]]:
    """Yield each chunk of audio, with the index of its first sample."""
    remaining = iter(origins)
    origin, last_time, end = next(remaining, 0), None, 0
    for frame in _decode_stereo(track):
        offset = end
        if frame.time is not None:
            if last_time is not None and is_jump(frame.time - last_time):  # the next recording
                origin = next(remaining, frame.time - end / RATE)
            offset, last_time = round((frame.time - origin) * RATE), frame.time
        offset = end if abs(offset - end) < RATE // 100 else offset  # timestamps are rounded
        end = offset + frame.samples
        yield offset, frame.to_ndarray()


def _decode_stereo(track: Any) -> Iterator[av.AudioFrame]:
    """Decode an audio stream. A resampler requires one layout and continuous timestamps."""
    last_spec, last_time, resampler = None, 0.0, av.AudioResampler()
    with contextlib.suppress(av.FFmpegError):  # the video reader reports a truncated file
        for packet in track.container.demux(track):
            # A corrupt packet becomes silence.
            with contextlib.suppress(av.FFmpegError, ValueError):
                for frame in packet.decode():
                    spec = frame.format.name, frame.layout.name, frame.rate
                    time = frame.time or 0.0
                    if spec != last_spec or is_jump(time - last_time):
                        resampler = av.AudioResampler("fltp", "stereo", RATE)
                    last_spec, last_time = spec, time
                    yield from resampler.resample(frame)
