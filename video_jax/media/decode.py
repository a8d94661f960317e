"""Decoding with PyAV, one frame at a time, with presentation times."""

import functools
import heapq
import itertools
import logging
import math
import operator
import os
import zlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from time import monotonic
from typing import Any, Self

import av
import numpy as np
from jaxtyping import Float

from video_jax.errors import InputError
from video_jax.files import PathLike, compute_digest
from video_jax.limits import MAX_RATE, MIN_RATE
from video_jax.media import containers, sources
from video_jax.media.clock import Clock, Seconds
from video_jax.media.duplicate_packets import DuplicatePacketFilter
from video_jax.media.frame_converter import DecodedFrame, FrameConverter
from video_jax.media.images import ImageDirectory
from video_jax.media.packets import Packets

log = logging.getLogger(__name__)

DEFAULT_PICTURE_RATE = 25.0
_MAX_THREADS = 16  # as FFmpeg recommends
_MAX_REORDERED = 17  # frames that H.264 and HEVC may buffer, including the current one
_RATE_SECONDS = 1.0  # of received frames, before a live source's rate is estimated

FrameFilter = Callable[[float, float], bool]  # given a frame's time and duration


class VideoReader(FrameConverter):
    """Reads a file, a directory of numbered images, a camera or a URL. A context manager.

    `num_frames` and `end_time` cover what has been read so far, and `decode_errors` lists any
    corruption. Messages call the source `name`. `picture_rate` is for recordings with no rate.
    """

    def __init__(
        self,
        source: PathLike,
        picture_rate: float = 0.0,
        name: str = "",
        resuming: bool = False,
        ca_file: str = "",
    ) -> None:
        if picture_rate and not MIN_RATE <= picture_rate <= MAX_RATE:
            raise InputError(
                f"the picture rate must be from {MIN_RATE} to {MAX_RATE} a second,"
                f" got {picture_rate}"
            )
        super().__init__()
        self.name = name or sources.get_display_name(str(source))
        self.decode_errors: list[str] = []
        self.on_frame: Callable[[DecodedFrame], None] | None = None  # if set, none is skipped
        self.skips_duplicates = True
        self.duplicate_count = 0  # frames that were repeated, not decoded
        self.expected_duration: float | None
        self.live = False  # whether the source is real-time, and cannot be paused
        self.images: ImageDirectory | None = None
        self._container: Any = None
        self._rate_is_assumed = False
        if not sources.is_live(address := str(source)) and Path(source).is_dir():
            self.images = ImageDirectory(Path(source), self.name)
            self.clock = Clock(picture_rate or DEFAULT_PICTURE_RATE)
            self.expected_duration = len(self.images.paths) / self.frame_rate
            return
        self._opened = monotonic()
        self._reopen = functools.partial(VideoReader, source, picture_rate, name, ca_file=ca_file)
        self._container = containers.open_container(address, self.name, resuming, ca_file)
        try:
            self._init_stream(address, picture_rate)
        except InputError:
            self.close()
            raise

    def _init_stream(self, address: str, picture_rate: float) -> None:
        container = self._container
        stream = self._stream = containers.select_video_stream(container, self.name)
        codec = stream.codec_context
        self.format_name: str = container.format.name
        self.live = sources.is_live(address) and not containers.is_recording(container)
        timeout = containers.get_timeout(address) if self.live else math.inf
        self.packets = Packets(container, stream, timeout, self._opened)
        if self.live:
            codec.thread_type = "SLICE"  # each frame thread would add a frame of latency
        else:
            codec.thread_type = "AUTO"
            # Use more threads than cores, since a skipped frame still occupies a thread.
            codec.thread_count = min(4 * (os.cpu_count() or 1), _MAX_THREADS)
        self._aspect = stream.sample_aspect_ratio or Fraction(1)
        self._has_clock = containers.has_clock(container)
        rate = stream.guessed_rate if self._has_clock else codec.framerate
        if not (self._has_clock or (rate and rate <= 1000)):  # more is a time base, not a rate
            rate, self._rate_is_assumed = picture_rate, not (picture_rate or self.live)
        self.clock = Clock(float(rate or DEFAULT_PICTURE_RATE), self.live)
        self.expected_duration = None if self.live else containers.get_duration(container, stream)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the file, camera or connection."""
        if self._container is not None:
            self._container.close()

    @property
    def num_frames(self) -> int:
        """The number of frames read so far, including skipped ones."""
        return self.clock.count

    @property
    def end_time(self) -> float:
        """The end time in seconds of the frames read so far."""
        return self.clock.end

    @property
    def frame_rate(self) -> float:
        """The nominal frames per second, or the measured rate of a live source with no clock."""
        return self.clock.rate

    @property
    def pixels(self) -> int:
        """The pixel count of a frame, according to the stream."""
        return self._stream.codec_context.width * self._stream.codec_context.height

    def hash_first_packet(self) -> str | None:
        """Wait for a URL's or camera's first packet, and return its hash, or else None."""
        if (packet := self.packets.peek_packet()) is None:
            return None
        return compute_digest([packet.pts, self.expected_duration, zlib.crc32(bytes(packet))])

    def read_frames(self, is_needed: FrameFilter | None = None) -> Iterator[DecodedFrame]:
        """Yield the frames in order. Those that fail `is_needed` may be skipped, undecoded.

        With `is_needed`, a file's runs of duplicate packets are not decoded either.
        """
        is_needed = None if self.on_frame else is_needed
        for frame in (self._read_images if self.images else self._read_video)(is_needed):
            if self.on_frame:
                self.on_frame(frame)
            yield frame
        if not self.num_frames and not self.live:
            raise InputError(f"{self.name}: no frame could be decoded")
        if self._rate_is_assumed and self.num_frames > 1:
            _warn_assumed_rate(self.name)
        if self.decode_errors:
            *others, last = self.decode_errors
            log.warning("%s: %s%s", self.name, last, f" (and {len(others)} more)" if others else "")

    def read_frame_edges(self) -> Float[np.ndarray, " edges"]:
        """Return each frame's start time and the last one's end time, as `read_frames` gives them.

        Only a file in which some packets lack a timestamp is decoded. FFmpeg drops the timestamps
        of reordered FLV packets at a jump, and MPEG-PS may omit any.
        """
        times: list[float] = []
        for group in self._split_recordings():
            timestamps = [self._get_pts(packet) for packet in group if not packet.is_discard]
            if 0 < (missing_count := timestamps.count(None)) < len(timestamps):
                with self._reopen() as reader:  # only the decoder knows the display order
                    return np.array([*(f.time for f in reader.read_frames()), reader.end_time])
            times += map(self.clock.add_frame, timestamps if missing_count else sorted(timestamps))
        return np.array([*times, self.end_time])

    def _read_images(self, is_needed: FrameFilter | None) -> Iterator[DecodedFrame]:
        images = self.images
        assert images
        for index in range(len(images.paths)):
            time = self.clock.add_frame(None)
            at_edge = index in (0, len(images.paths) - 1)
            if at_edge or is_needed is None or is_needed(time, 1 / self.frame_rate):
                raw = av.VideoFrame.from_ndarray(images.read_image(index))
                yield DecodedFrame(index, time, raw)

    def _read_video(self, is_needed: FrameFilter | None) -> Iterator[DecodedFrame]:
        codec, clock = self._stream.codec_context, self.clock
        # Skip only in MP4 and Matroska. Elsewhere a packet's timestamp may be estimated, or two
        # packets may make one frame.
        is_indexed = self.format_name.startswith(("mov", "matroska")) and not self.live
        is_needed = is_needed if is_indexed and codec.name in ("h264", "hevc") else None
        pts_heap: list[Fraction] = []  # AVI timestamps not yet assigned to a frame
        last_frame, previous, elapsed = None, None, 0.0
        for group in self._split_recordings():
            skips = is_needed and self.skips_duplicates
            items = DuplicatePacketFilter(codec).split_packets(group) if skips else group
            for item in itertools.chain(items, [None]):  # None drains the decoder
                packet = None if isinstance(item, list) else item
                skip = bool(packet and is_needed and self._register_skip(packet, is_needed))
                codec.skip_frame = "NONREF" if skip else "DEFAULT"
                if packet and self._uses_dts:
                    packet.pts = packet.dts  # FFmpeg's pts is an estimate
                reorders = self._uses_dts and codec.has_b_frames
                frames = self._decode_packet(packet, pts_heap if reorders else None)
                for raw in frames:
                    pts = self._get_frame_pts(raw, pts_heap)
                    length = self._get_duration(raw) if self._has_clock else 0.0
                    time = clock.add_frame(pts, length, self.packets.wait_time - elapsed)
                    yield DecodedFrame(clock.count - 1, time, raw, previous)
                    previous = raw if raw.interlaced_frame else None
                    last_frame, elapsed = raw, self.packets.wait_time
                if isinstance(item, list):
                    yield from self._repeat_frame(last_frame, item)
                if self.live and not self._has_clock and clock.time > _RATE_SECONDS:
                    clock.rate = (clock.count - 1) / clock.time
            clock.count_skipped()
            codec.flush_buffers()
        self._check_truncation()

    def _repeat_frame(
        self, raw: av.VideoFrame | None, duplicates: list[av.Packet]
    ) -> Iterator[DecodedFrame]:
        """Yield `raw` again for each packet in `duplicates`. The decoder must be drained."""
        self._stream.codec_context.flush_buffers()
        self.duplicate_count += len(duplicates)
        previous = raw if raw and raw.interlaced_frame else None
        for packet in sorted(duplicates, key=operator.attrgetter("pts")):
            time = self.clock.add_frame(self._get_pts(packet), self._get_duration(packet))
            if raw is not None:
                yield DecodedFrame(self.clock.count - 1, time, raw, previous, is_duplicate=True)

    def _split_recordings(self) -> Iterator[Iterator[av.Packet]]:
        """Yield the packets of each concatenated recording, in which timestamps restart."""
        packets = iter(self.packets)
        first_packet = next(packets, None)

        def read_recording() -> Iterator[av.Packet]:
            nonlocal first_packet
            packet, first_packet, max_pts = first_packet, None, -math.inf
            while packet is not None:
                pts = self._get_pts(packet)
                if pts is not None and packet.is_keyframe and pts < max_pts:
                    first_packet = packet
                    return
                if pts is not None:
                    max_pts = pts if packet.is_keyframe else max(max_pts, pts)
                yield packet
                packet = next(packets, None)

        while first_packet is not None:
            yield read_recording()

    @property
    def _uses_dts(self) -> bool:
        """Whether the container has only decoding timestamps."""
        return self.format_name in ("avi", "asf")

    def _get_pts(self, packet: av.Packet) -> Any:
        ticks = packet.dts if self._uses_dts else packet.pts
        return ticks * self._stream.time_base if self._has_clock and ticks is not None else None

    def _get_frame_pts(self, raw: av.VideoFrame, pts_heap: list[Fraction]) -> Seconds | None:
        if not self._has_clock:
            return self.packets.arrival if self.live else None
        if not pts_heap:
            return None if raw.pts is None else raw.pts * self._stream.time_base
        # More pending timestamps than the decoder can buffer mean that it dropped frames.
        while len(pts_heap) > _MAX_REORDERED + self._stream.codec_context.thread_count:
            heapq.heappop(pts_heap)
        return heapq.heappop(pts_heap)

    def _register_skip(self, packet: av.Packet, is_needed: FrameFilter) -> bool:
        pts, length = self._get_pts(packet), self.clock.get_duration(self._get_duration(packet))
        start = None if pts is None or packet.is_discard else self.clock.predict_time(pts)
        if skip := start is not None and not is_needed(start, length):
            self.clock.mark_skippable(pts, length)
        return skip

    def _get_duration(self, item: av.Packet | av.VideoFrame) -> float:
        return float((item.duration or 0) * self._stream.time_base)

    def _decode_packet(
        self, packet: av.Packet | None, pts_heap: list[Fraction] | None
    ) -> list[av.VideoFrame]:
        try:
            frames = self._stream.codec_context.decode(packet)
        except av.FFmpegError:
            self._record_error(f"a damaged frame near {self.end_time:.2f} s was lost")
            return []
        if pts_heap is not None and packet and (pts := self._get_pts(packet)) is not None:
            heapq.heappush(pts_heap, pts)
        if any(frame.is_corrupt for frame in frames):
            self._record_error(f"a frame near {self.end_time:.2f} s is damaged")
        return frames

    def _check_truncation(self) -> None:
        if self.live:
            return
        if failure := self.packets.failure:
            self._record_error(f"unreadable after {self.end_time:.2f} s ({failure})")
        duration = containers.get_total_duration(self._container)
        if duration and 0 < self.packets.max_timestamp < duration - 0.5:
            self.packets.failure = failure or "cut short"
            self._record_error(f"cut short: {self.end_time:.2f} s of {duration:.2f} s")

    def _record_error(self, message: str) -> None:
        self.decode_errors = [*self.decode_errors[-998:], message]  # a camera may run for months


@functools.lru_cache(64)  # once for a video that is read several times
def _warn_assumed_rate(name: str) -> None:
    log.warning(
        "%s: states no frame rate, so %g a second is assumed. To give it, use --picture-rate, or"
        " encoder.picture_rate in a config.",
        name, DEFAULT_PICTURE_RATE,
    )  # fmt: skip
