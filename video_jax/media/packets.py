"""Reading a video stream's packets, and recording their arrival times and any failure."""

import errno
import time
from collections.abc import Iterator
from typing import Any

import av

from video_jax.media.containers import describe_error

_POLL_INTERVAL = 0.005  # seconds


class Packets:
    """An iterator over one stream's packets, which ends after `timeout` seconds without one."""

    def __init__(self, container: Any, stream: Any, timeout: float, start_time: float) -> None:
        """Start reading. `start_time` is the monotonic time at which opening `container` began."""
        self.failure = ""  # why reading stopped, or "" at a normal end of stream
        self.max_timestamp = 0.0  # the latest timestamp of any stream, in seconds
        self.wait_time = time.monotonic() - start_time  # total seconds spent waiting for packets
        self.arrival = time.monotonic()  # of the last packet
        self._container, self._stream, self._timeout = container, stream, timeout
        self._packets = self._read_packets()
        self._peeked: av.Packet | None = None

    def __iter__(self) -> Iterator[av.Packet]:
        if self._peeked:
            yield self._peeked
        yield from self._packets

    def peek_packet(self) -> av.Packet | None:
        """Wait for the first packet and return it. It is still yielded."""
        self._peeked = self._peeked or next(self._packets, None)
        return self._peeked

    def _read_packets(self) -> Iterator[av.Packet]:
        requested = time.monotonic()
        try:
            for packet in self._demux_packets():
                received = time.monotonic()
                if packet and packet.pts is not None and packet.time_base:
                    end = (packet.pts + (packet.duration or 0)) * packet.time_base
                    self.max_timestamp = max(self.max_timestamp, float(end))
                if packet and packet.size and packet.stream_index == self._stream.index:
                    self.wait_time, self.arrival = self.wait_time + received - requested, received
                    yield packet
                    requested = time.monotonic()
                elif received - requested > self._timeout:  # audio may continue without video
                    self.failure = "no picture"
                    return
        except av.FFmpegError as error:
            # FFmpeg reports the end of an HTTP response of unknown length as an I/O error.
            if error.errno != errno.EIO or self._timeout == float("inf"):
                self.failure = describe_error(error)

    def _demux_packets(self) -> Iterator[av.Packet | None]:
        while True:
            try:
                yield from self._container.demux()
                return
            except av.error.BlockingIOError:  # AVFoundation raises this between any two frames
                time.sleep(_POLL_INTERVAL)
                yield None
