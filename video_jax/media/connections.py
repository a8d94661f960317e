"""Reconnecting to a camera or URL, logging its outages, and recording how it ended."""

import logging
import math
import threading
import time
from collections.abc import Iterator

from video_jax.errors import InputError
from video_jax.media.concatenation import ConcatenatingReader
from video_jax.media.containers import SourceDownError
from video_jax.media.decode import VideoReader
from video_jax.media.sources import Source

log = logging.getLogger(__name__)

_MIN_BACKOFF, _MAX_BACKOFF = 0.25, 2.0  # seconds between retries
_MIN_DOWNLOAD_SPEED = 2.5  # times real time; a camera cannot sustain that
_LIVE_FORMATS = "rtsp", "hls", "mpjpeg"  # formats that are never a file of unknown length


class ReconnectingReader:
    """Iterates over one source's successive readers, retrying for `timeout` seconds if down."""

    def __init__(
        self, source: Source, timeout: float, picture_rate: float, stopped: threading.Event
    ) -> None:
        if not timeout >= 0:
            raise InputError(f"the reconnect timeout must be 0 or more seconds, got {timeout}")
        if source.ca_file:
            from video_jax.media import tls

            tls.create_context(source.ca_file)  # a bad file would fail like a source that is down
        self.disconnected = False  # whether the source failed before its end
        self._source, self._timeout, self._stopped = source, timeout, stopped
        self._picture_rate = picture_rate
        self._down_since: float | None = None
        self._is_outage_logged = False
        self._backoff = _MIN_BACKOFF

    def __iter__(self) -> Iterator[tuple[VideoReader, float]]:
        """Yield each open reader with its start time in seconds, which includes outages."""
        source = self._source
        if not source.is_live:
            with (
                ConcatenatingReader(source.file_paths, self._picture_rate)
                if source.file_paths
                else VideoReader(source.address, self._picture_rate, source.name)
            ) as file:
                yield file, 0.0
            return
        reader, offset = self._open_reader(resuming=False), 0.0
        while reader:
            with reader:
                self._log_recovery()
                first_hash = reader.hash_first_packet()
                yield reader, offset
            if not reader.live:
                self.disconnected = bool(reader.packets.failure)
                return
            last, failure = reader, reader.packets.failure
            # HTTP may not identify a file. A file downloads fast, and repeats on reconnection.
            is_fast = last.end_time > _MIN_DOWNLOAD_SPEED * last.packets.wait_time
            may_be_file = is_fast and not failure and last.format_name not in _LIVE_FORMATS
            cause = f"{failure or 'it ended'}, at {offset + last.end_time:.1f} s"
            if failure or not (may_be_file or last.format_name == "hls"):
                self._log_outage(cause)  # otherwise the retry shows whether it finished
            reader = self._reopen_reader(cause, may_be_file, resuming=last.format_name == "hls")
            if reader and (
                not reader.live or (may_be_file and reader.hash_first_packet() == first_hash)
            ):
                reader.close()  # a finished playlist is also a recording
                return
            offset += last.end_time + time.monotonic() - last.packets.arrival

    def _reopen_reader(self, cause: str, may_be_file: bool, resuming: bool) -> VideoReader | None:
        self._down_since = time.monotonic()
        try:
            return self._open_reader(resuming, cause)
        except SourceDownError:
            self.disconnected = not may_be_file
            if self.disconnected:
                log.warning("%s: reconnection timed out.", self._source.name)
            return None

    def _open_reader(self, resuming: bool, cause: str = "") -> VideoReader | None:
        """Retry until the source sends a packet. Return None if `stopped` is set first."""
        failure = SourceDownError(self._source.name, cause)
        while not self._stopped.is_set():
            if self._down_since is not None:
                if (remaining := self._down_since + self._timeout - time.monotonic()) <= 0:
                    raise failure
                if self._stopped.wait(min(self._backoff, remaining)):
                    break
                self._backoff = min(1.5 * self._backoff, _MAX_BACKOFF)
            try:
                return self._connect(resuming)
            except SourceDownError as error:
                failure, self._down_since = error, self._down_since or time.monotonic()
                self._log_outage(cause or error.cause)
        return None

    def _connect(self, resuming: bool) -> VideoReader:
        source = self._source
        reader = VideoReader(
            source.address, self._picture_rate, source.name, resuming, source.ca_file
        )
        if reader.hash_first_packet() is None:
            reader.close()
            raise SourceDownError(source.name, reader.packets.failure or "no picture")
        return reader

    def _log_outage(self, cause: str) -> None:
        if not self._is_outage_logged:
            limit = "" if self._timeout == math.inf else f" for {self._timeout:g} s"
            retry_note = f" Trying again{limit}." if self._timeout else ""
            log.warning("%s: is down (%s).%s", self._source.name, cause, retry_note)
        self._is_outage_logged = True

    def _log_recovery(self) -> None:
        if self._is_outage_logged and self._down_since is not None:
            downtime = time.monotonic() - self._down_since
            log.warning("%s: is back after %.1f s.", self._source.name, downtime)
        self._is_outage_logged, self._down_since, self._backoff = False, None, _MIN_BACKOFF
