"""Finding, without decoding them, the H.264 or HEVC packets that duplicate the previous frame.

A small, brief event may cost an encoder only a few bytes. Coded noise or a constant bit rate would
hide that, so packets count as duplicates only if all are nearly empty and nearly identical.
"""

import collections
import itertools
import math
from collections.abc import Iterator
from typing import Any

import av
import numpy as np

_SIZE_TOLERANCE = 12  # bytes above the smallest packet so far, as headers differ
_HEADER_BYTES, _PIXELS_PER_BYTE = 48, 16_000  # these bound the size of a duplicate frame's packet
_MIN_RUN, _MAX_RUN = 12, 100_000  # packets; fewer save no time, and more are not buffered
_RARITY, _TAIL = 20, 4  # a signature is rare below 1 in `_RARITY`; the tail may be rare
_THUMBNAIL_SIZE, _MAX_DIFFERENCE = (160, 90), 3  # I-frames must match within these grey levels


class DuplicatePacketFilter:
    """Finds the runs of duplicate packets in one video stream, whose decoder is `codec`."""

    def __init__(self, codec: Any) -> None:
        self._codec = codec
        self._limit = _HEADER_BYTES + codec.width * codec.height // _PIXELS_PER_BYTE
        self._cached: tuple[av.Packet, np.ndarray | None] | None = None

    def split_packets(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet | list[av.Packet]]:
        """Yield `packets`, with each run of duplicates as one list.

        A run repeats the frame that is displayed before it. It ends at an I-frame that matches the
        previous I-frame and starts a closed GOP.
        """
        keyframe, max_pts = None, -math.inf
        run: list[av.Packet] = []
        for packet, following in itertools.pairwise(itertools.chain(packets, [None])):
            assert packet is not None
            is_valid = packet.pts is not None and not (packet.is_discard or packet.is_corrupt)
            pts = packet.pts or 0
            self._limit = min(self._limit, packet.size + _SIZE_TOLERANCE)
            is_small = is_valid and packet.size <= self._limit and not packet.is_keyframe
            if is_small and len(run) < _MAX_RUN and pts > max_pts:
                run.append(packet)
                continue
            is_closed = packet.is_keyframe and (not following or (following.pts or 0) > pts)
            start = _find_run_start(run) if is_valid and is_closed else len(run)
            if keyframe and len(run) - start >= _MIN_RUN and self._are_similar(keyframe, packet):
                yield from run[:start]
                yield run[start:]
            else:
                yield from run
            yield packet
            max_pts, run = max([max_pts, pts, *(p.pts or 0 for p in run)]), []
            keyframe = packet if packet.is_keyframe else keyframe
        yield from run

    def _are_similar(self, previous: av.Packet, current: av.Packet) -> bool:
        a, b = self._decode_thumbnail(previous), self._decode_thumbnail(current)
        return a is not None and b is not None and np.abs(a - b).max() <= _MAX_DIFFERENCE

    def _decode_thumbnail(self, packet: av.Packet) -> np.ndarray | None:
        """Decode an I-frame independently to a grey thumbnail, or return None if it is corrupt."""
        if not self._cached or self._cached[0] is not packet:
            decoder: Any = av.CodecContext.create(self._codec.name, "r")
            decoder.extradata, decoder.thread_count = self._codec.extradata, 1
            try:
                frames = [*decoder.decode(packet), *decoder.decode(None)]
            except av.FFmpegError:
                frames = []
            scaled = (f.reformat(*_THUMBNAIL_SIZE, "gray", interpolation="AREA") for f in frames)
            self._cached = packet, next((f.to_ndarray().astype(np.int16) for f in scaled), None)
        return self._cached[1]


def _find_run_start(run: list[av.Packet]) -> int:
    """Return the index in `run` from which all packets are duplicates, displayed after the rest.

    Duplicates of one frame type differ only in their headers, so rare final bytes indicate motion.
    """
    # x264 sets the very last bit at random.
    signatures = [(packet.size, int.from_bytes(bytes(packet)[-2:]) >> 1) for packet in run]
    counts, start, max_pts = collections.Counter(signatures), len(run), -math.inf
    for index, (packet, signature) in enumerate(zip(run[:-_TAIL], signatures, strict=False)):
        if counts[signature] < max(len(run) / _RARITY, 3):
            start = len(run)
        elif (packet.pts or 0) > max_pts:
            start = min(start, index)
        max_pts = max(max_pts, packet.pts or 0)
    return start
