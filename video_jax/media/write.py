"""Writing H.264 video that browsers and players accept."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.video.reformatter import ColorRange, Colorspace

from video_jax.files import write_atomically
from video_jax.limits import MIN_RATE
from video_jax.media.frame_converter import RGBFrame

_TIME_BASE = Fraction(1, 90_000)
_COLORSPACE = Colorspace.ITU601
_BT601 = 6  # FFmpeg's AVCOL_SPC_SMPTE170M; players guess BT.709 for large untagged video
_FRAGMENTED = {
    "movflags": "+frag_keyframe+empty_moov+default_base_moof",
    "frag_duration": "500000",  # microseconds
    "flush_packets": "1",
}


class VideoTrack:
    """The video stream of an open container. Frames keep their own times."""

    def __init__(self, container: Any, size: tuple[int, int], rate: float, **options: str) -> None:
        self._container, self._last_pts = container, -1
        nominal = Fraction(min(max(rate, MIN_RATE), 240)).limit_denominator(1001)
        settings = {"crf": "21", "preset": "veryfast", **options}
        self._stream = container.add_stream("libx264", nominal, options=settings)
        self._size = size[0] + size[0] % 2, size[1] + size[1] % 2  # even, for 4:2:0
        self._stream.codec_context.width, self._stream.codec_context.height = self._size
        self._stream.time_base = self._stream.codec_context.time_base = _TIME_BASE
        self._stream.codec_context.colorspace = _BT601
        self._frame_ticks = round(1 / (nominal * _TIME_BASE))

    def write_frame(self, rgb: RGBFrame, time: float) -> None:
        """Add a frame at `time` seconds."""
        frame = av.VideoFrame.from_ndarray(rgb, format="rgb24").reformat(
            *self._size, "yuv420p", dst_colorspace=_COLORSPACE, dst_color_range=ColorRange.MPEG
        )
        frame.pts = self._last_pts = max(round(time / _TIME_BASE), self._last_pts + 1)
        frame.time_base = _TIME_BASE
        self._mux_frame(frame)

    def flush(self) -> None:
        """Write the encoder's buffered packets."""
        self._mux_frame(None)

    def _mux_frame(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._frame_ticks  # or the file would end as its last frame starts
            self._container.mux(packet)


@contextlib.contextmanager
def create_mp4(path: Path) -> Iterator[Any]:
    """Yield an MP4 container to write, whose file is renamed to `path` once it is complete."""
    with (
        write_atomically(path) as partial,
        _open_mp4(partial, {"movflags": "+faststart"}) as container,
    ):
        yield container


@contextlib.contextmanager
def _open_mp4(path: Path, options: dict[str, str]) -> Iterator[Any]:
    try:
        with av.open(f"file:{path}", "w", "mp4", options=options) as container:
            yield container
    except av.FFmpegError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


@contextlib.contextmanager
def open_video_writer(
    path: Path, size: tuple[int, int], rate: float, **options: str
) -> Iterator[Callable[[RGBFrame, float], None]]:
    """Yield `write(frame, seconds)` for an MP4 at `path`. `options` go to x264.

    `size` is (width, height), and `rate` is the nominal frame rate.
    """
    with create_mp4(path) as container:
        track = VideoTrack(container, size, rate, **options)
        yield track.write_frame
        track.flush()


@contextlib.contextmanager
def open_live_video_writer(
    path: Path, size: tuple[int, int], rate: float
) -> Iterator[Callable[[RGBFrame, float], None]]:
    """Yield `write(frame, seconds)` for an MP4 at `path`, of frame `size` and nominal `rate`.

    The file is fragmented, so it is always playable and a kill loses only the last fragment.
    """
    with _open_mp4(path, _FRAGMENTED) as container:
        track = VideoTrack(container, size, rate, tune="zerolatency", g="60")
        try:
            yield track.write_frame
        finally:
            track.flush()


def write_video(path: Path, frames: Iterable[RGBFrame], rate: float, **options: str) -> None:
    """Write `frames` as an MP4 at `path`, at `rate` frames a second. `options` go to x264."""
    with contextlib.ExitStack() as stack:
        for index, frame in enumerate(frames):
            if index == 0:
                size = frame.shape[1], frame.shape[0]
                write = stack.enter_context(open_video_writer(path, size, rate, **options))
            write(frame, index / rate)
