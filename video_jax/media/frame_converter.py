"""Converting decoded frames to pixels as a player shows them."""

import collections
import threading
from fractions import Fraction
from typing import NamedTuple

import av
import av.filter
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter
from jaxtyping import UInt8

from video_jax.errors import InputError
from video_jax.media import hdr

_MIN_THREADED_PIXELS = 128 * 128  # a smaller output is faster in one thread
_UNTAGGED = 2  # FFmpeg's AVCOL_SPC_UNSPECIFIED

RGBFrame = UInt8[np.ndarray, "height width 3"]


class DecodedFrame(NamedTuple):
    """A frame in the decoder's pixel format, with its index and time."""

    frame_index: int  # 0-based, including skipped frames
    time: float  # seconds since the first frame
    raw: av.VideoFrame
    previous: av.VideoFrame | None = None  # the previous frame, if it is interlaced
    is_duplicate: bool = False  # whether it repeats the frame that was yielded before it


class FrameConverter:
    """Converts the frames of one video, whose pixels have this `aspect` ratio."""

    def __init__(self, aspect: Fraction = Fraction(1)) -> None:
        self._aspect = aspect
        # Creating a scaler is slow, so one is cached per size. Scalers are not thread-safe.
        self._scalers: dict[object, VideoReformatter] = collections.defaultdict(VideoReformatter)
        # Duplicate packets repeat one frame, which is converted once.
        self._cache: dict[object, tuple[av.VideoFrame, np.ndarray]] = {}
        self._mirrored: bool | None = None  # set at the first frame

    def get_display_size(self, frame: DecodedFrame) -> tuple[int, int]:
        """Return the frame's width and height as a player shows it."""
        width = round(frame.raw.width * self._aspect)
        height = frame.raw.height
        return (height, width) if _count_rotations(frame) % 2 else (width, height)

    def to_rgb(self, frame: DecodedFrame, size: tuple[int, int] | None = None) -> RGBFrame:
        """Convert a frame to RGB as a player shows it, or resized to `size` (width, height)."""
        return hdr.apply_tone_mapping(self._get_pixels(frame, size, "rgb24"), frame.raw.color_trc)

    def to_grey(
        self, frame: DecodedFrame, size: tuple[int, int]
    ) -> UInt8[np.ndarray, "height width"]:
        """Return a frame's luma, rotated as a player shows it and resized to `size`."""
        return self._get_pixels(frame, size, "gray")

    def _get_pixels(
        self, frame: DecodedFrame, size: tuple[int, int] | None, pix_fmt: str
    ) -> np.ndarray:
        key = size, pix_fmt, threading.get_ident()
        raw, pixels = self._cache.get(key, (None, None))
        if raw is not frame.raw or pixels is None or raw.interlaced_frame:
            pixels = self._convert_pixels(frame, size, pix_fmt, self._scalers[key])
            self._cache[key] = frame.raw, pixels
        return pixels

    def _convert_pixels(
        self,
        frame: DecodedFrame,
        size: tuple[int, int] | None,
        pix_fmt: str,
        scaler: VideoReformatter,
    ) -> np.ndarray:
        turns, raw = _count_rotations(frame), frame.raw
        width, height = (size or self.get_display_size(frame))[:: -1 if turns % 2 else 1]
        if raw.interlaced_frame and 2 * height > raw.height:  # half height hides combing
            raw = _deinterlace_frame(raw, frame.previous)
        is_hd = raw.width >= 1280 or raw.height > 576
        is_untagged = raw.colorspace == _UNTAGGED and not raw.format.is_rgb
        colorspace = Colorspace.ITU709 if is_hd and is_untagged and pix_fmt != "gray" else None
        threads = int(width * height < _MIN_THREADED_PIXELS)  # 0 is one per core
        pixels = scaler.reformat(
            raw, width, height, pix_fmt, colorspace, interpolation="AREA", threads=threads
        ).to_ndarray()
        if self._mirrored is None:
            self._mirrored = _is_mirrored(frame)
        return np.ascontiguousarray(np.rot90(pixels[::-1] if self._mirrored else pixels, turns))


def resize_frame(rgb: RGBFrame, size: tuple[int, int]) -> RGBFrame:
    """Resize an RGB frame to `size` (width, height), with the filter used on decoded frames."""
    if rgb.ndim != 3 or rgb.shape[2] != 3 or rgb.dtype != np.uint8 or not rgb.size:
        raise InputError(f"expected uint8 RGB [height, width, 3], got {rgb.dtype} {rgb.shape}")
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb))
    return np.array(frame.reformat(*size, interpolation="AREA").to_ndarray())


def _deinterlace_frame(raw: av.VideoFrame, prior: av.VideoFrame | None) -> av.VideoFrame:
    """Deinterlace to the first field. Both are kept where `previous` shows no motion."""
    shape = raw.width, raw.height, raw.format.name
    matches = prior is not None and (prior.width, prior.height, prior.format.name) == shape
    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=raw.width, height=raw.height, format=raw.format, time_base=Fraction(1, 25)
    )
    method = graph.add("yadif") if matches else graph.add("estdif", "mode=frame")
    graph.link_nodes(source, method, graph.add("buffersink")).configure()
    for frame in (prior, raw, None) if matches else (raw, None):
        graph.vpush(frame)
    return [graph.vpull() for _ in range(1 + matches)][-1]


def _is_mirrored(frame: DecodedFrame) -> bool:
    """Return whether the display matrix holds a reflection, as a front camera's may."""
    if (matrix := frame.raw.side_data.get("DISPLAYMATRIX")) is None:
        return False
    return bool(np.linalg.det(np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2]) < 0)


def _count_rotations(frame: DecodedFrame) -> int:
    return round(frame.raw.rotation / 90) % 4  # anticlockwise, as np.rot90 turns
